package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func configCommands() command {
	return command{name: "config", summary: "show and change the settings of running servers", verbs: []command{
		{
			name: "ls", args: "[KEY...]", summary: "list the settings of every replica", run: listSettings,
			details:  "Replicas that agree on a setting share a line. The last column says whether `config set` can change it, and what it was\nat the start if it has been changed.",
			flags:    append(serverFlags(), toggle("changeable", "only the settings that can be changed at run time")),
			examples: []string{"--changeable", "flushDiskType fileReservedTime --broker broker-a"},
		},
		{
			name: "set", args: "KEY=VALUE...", summary: "change settings of every running replica, until it stops", run: changeSettings,
			details:  "A server changes all the settings or none. It writes no file, so make the same change in its configuration.",
			flags:    guarded(serverFlags()...),
			examples: []string{"fileReservedTime=168 maxCommitLogSize=500GiB", "autoCreateTopicEnable=false --broker broker-a --force"},
		},
	}}
}

func serverFlags() []cli.Flag {
	return []cli.Flag{repeatable("broker", "only the replicas of this `BROKER` group"), nameServersFlag()}
}

func nameServersFlag() cli.Flag {
	return toggle("nameservers", "the NameServers, in place of the brokers")
}

// A configured is one server and its settings.
type configured struct {
	broker, address string // A NameServer has no broker.
	settings        []client.Setting
}

func (c configured) String() string { return strings.TrimSpace(c.broker + " " + c.address) }

func (c configured) setting(key string) (client.Setting, error) {
	if i := slices.IndexFunc(c.settings, func(s client.Setting) bool { return s.Key == key }); i >= 0 {
		return c.settings[i], nil
	}
	return client.Setting{}, fail.With(client.ErrNotFound, "%s has no setting %q; `mqadmin config ls` lists them", c, key)
}

// configuredServers reads the settings of every chosen server, and so fails before any change if one does not answer.
func (s *session) configuredServers() ([]configured, error) {
	servers, err := s.chosenServers()
	for i := 0; err == nil && i < len(servers); i++ {
		servers[i].settings, err = s.admin.Settings(s.ctx, servers[i].address)
	}
	return servers, err
}

func (s *session) chosenServers() (servers []configured, _ error) {
	f := s.flags()
	if f.exclusive("broker", "nameservers"); f.err != nil {
		return nil, f.err
	}
	if s.cli.Bool("nameservers") {
		for _, address := range s.nameServers {
			servers = append(servers, configured{address: address})
		}
		return servers, nil
	}
	names, err := splitLists(s.cli.StringSlice("broker")), error(nil)
	if len(names) == 0 {
		if names, err = s.allBrokers(); err == nil {
			err = s.noteDown("")
		}
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		set, err := s.admin.Replicas(s.ctx, name)
		if err != nil {
			return nil, err
		}
		for _, replica := range set.Replicas {
			if replica.Address == "" {
				s.notef("Replica %s of %s does not answer, and is left out.", replica.Name, name)
			} else {
				servers = append(servers, configured{broker: name, address: replica.Address})
			}
		}
	}
	return servers, nil
}

type settingView struct {
	Broker     string   `json:"broker,omitempty"`
	Servers    []string `json:"servers"`
	Key        string   `json:"key"`
	Value      string   `json:"value"`
	AtStart    string   `json:"atStart"`
	Changeable bool     `json:"changeable"`

	everywhere bool
}

func (v settingView) cells() []string {
	where, atRunTime := joined(v.Servers), "fixed"
	if v.everywhere {
		where = "all"
	}
	if v.Value != v.AtStart {
		atRunTime = "changed from " + v.AtStart
	} else if v.Changeable {
		atRunTime = "changeable"
	}
	return []string{orDash(v.Broker), where, v.Key, orDash(v.Value), atRunTime}
}

func listSettings(s *session) error {
	servers, err := s.configuredServers()
	if err != nil {
		return err
	}
	type agreed struct {
		broker string
		client.Setting
	}
	keys, holders, sizes := s.cli.Args().Slice(), map[agreed][]string{}, map[string]int{}
	for _, server := range servers {
		sizes[server.broker]++
		for _, key := range keys {
			if _, err := server.setting(key); err != nil {
				return err
			}
		}
		for _, setting := range server.settings {
			if (len(keys) == 0 || slices.Contains(keys, setting.Key)) && (setting.Changeable || !s.cli.Bool("changeable")) {
				holders[agreed{server.broker, setting}] = append(holders[agreed{server.broker, setting}], server.address)
			}
		}
	}
	var views []settingView
	for a, addresses := range holders {
		views = append(views, settingView{a.broker, addresses, a.Key, a.Value, a.AtStart, a.Changeable, len(addresses) == sizes[a.broker]})
	}
	slices.SortFunc(views, func(a, b settingView) int {
		return slices.Compare([]string{a.Broker, a.Key, a.Servers[0]}, []string{b.Broker, b.Key, b.Servers[0]})
	})
	return list(s.out, all(views), "BROKER", "SERVERS", "KEY", "VALUE", "AT RUN TIME")
}

func changeSettings(s *session) error {
	values := map[string]string{}
	for _, arg := range s.cli.Args().Slice() {
		key, text, paired := strings.Cut(arg, "=")
		if _, twice := values[key]; !paired || twice {
			return usagef("write each setting once, as KEY=VALUE; %q is not", key)
		}
		values[key] = text
	}
	servers, err := s.configuredServers()
	if err != nil {
		return err
	}
	var steps []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		for _, server := range servers {
			if err := server.mayChange(key); err != nil {
				return err
			}
		}
		steps = append(steps, key+" to "+values[key])
	}
	// A shorter retention deletes messages at once.
	if err := s.approve(fmt.Sprintf("set %s on %s", strings.Join(steps, " and "), counted(len(servers), "server"))); err != nil {
		return err
	}
	var changes []change
	for _, server := range servers {
		made, err := s.changeOn(server, values)
		if changes = append(changes, made...); err != nil && len(changes) > 0 {
			_ = s.showChanges(changes) // The failure is the one to report.
		}
		if err != nil {
			return err
		}
	}
	if len(changes) > 0 {
		defer s.notef("This lasts until each server stops; make the same change in its configuration.")
	}
	return s.showChanges(changes)
}

func (c configured) mayChange(key string) error {
	var changeable []string
	for _, setting := range c.settings {
		if setting.Changeable {
			changeable = append(changeable, setting.Key)
		}
	}
	if slices.Contains(changeable, key) {
		return nil
	}
	return usagef("%q cannot be changed while %s runs; these can: %s", key, c, joined(changeable))
}

// changeOn returns the changes as the server has understood them.
func (s *session) changeOn(server configured, values map[string]string) (changes []change, _ error) {
	if err := s.admin.ChangeSettings(s.ctx, server.address, values); err != nil {
		return nil, err
	}
	after, err := s.admin.Settings(s.ctx, server.address)
	for _, now := range after {
		if before, _ := server.setting(now.Key); before.Value != now.Value {
			changes = append(changes, change{Broker: server.broker, Server: server.address, Setting: now.Key, From: before.Value, To: now.Value})
		}
	}
	return changes, err
}
