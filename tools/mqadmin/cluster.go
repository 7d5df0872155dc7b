package main

import (
	"context"
	"maps"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func clusterCommands() command {
	return command{name: "cluster", summary: "show the broker groups", verbs: []command{
		{
			name: "ls", summary: "list the broker groups that are running", run: listBrokers,
			flags: []cli.Flag{option("cluster", "only those of this `CLUSTER`"), option("topic", "only those that hold this `TOPIC`"), namesFlag()},
		},
		{
			name: "info", args: "[BROKER]", summary: "show the figures that broker groups report", run: showFigures,
			flags: []cli.Flag{nameServersFlag()}, examples: []string{"broker-a"},
		},
		{
			name: "forget", args: "NAME", summary: "stop reporting a broker group that is down for good", run: forgetBroker,
			examples: []string{"broker-c"},
			details:  "It deletes nothing, and the group is known again if it comes back. Topics made by topic add also need topic edit --forget.",
		},
	}}
}

func namesFlag() cli.Flag { return toggle("names", "print only the names, one a line") }

type brokerView struct {
	Name      string   `json:"name"`
	Cluster   string   `json:"cluster"`
	Leader    string   `json:"leader"`
	Followers []string `json:"followers"`
}

func (b brokerView) cells() []string {
	return []string{b.Name, b.Cluster, orDash(b.Leader), joined(b.Followers)}
}

func listBrokers(s *session) error {
	brokers, err := s.listedBrokers()
	if err != nil || s.cli.Bool("names") {
		return s.printNames(namesOf(brokers), err)
	}
	view := func(b client.Broker) brokerView {
		return brokerView{b.Name, b.Cluster, b.Leader, append([]string{}, b.Followers...)}
	}
	if err := list(s.out, viewed(all(brokers), 0, view), "BROKER", "CLUSTER", "LEADER", "FOLLOWERS"); err != nil {
		return err
	}
	return s.noteDown(s.cli.String("topic"))
}

func (s *session) listedBrokers() ([]client.Broker, error) {
	brokers, err := s.admin.Brokers(s.ctx)
	if cluster := s.cli.String("cluster"); err == nil && cluster != "" {
		if brokers = slices.DeleteFunc(brokers, func(b client.Broker) bool { return b.Cluster != cluster }); len(brokers) == 0 {
			return nil, fail.With(client.ErrNotFound, "no broker group of cluster %q is running", cluster)
		}
	}
	if err != nil || !s.cli.IsSet("topic") {
		return brokers, err
	}
	topic, err := s.admin.Topic(s.ctx, s.cli.String("topic"))
	return slices.DeleteFunc(brokers, func(b client.Broker) bool {
		_, holds := shareOn(topic, b.Name)
		return !holds
	}), err
}

func (s *session) printNames(names []string, err error) error {
	if err != nil {
		return err
	}
	return s.out.names(names)
}

func (s *session) brokerNames() ([]string, error) {
	brokers, err := s.admin.Brokers(s.ctx)
	return namesOf(brokers), err
}

func namesOf(brokers []client.Broker) (names []string) {
	for _, b := range brokers {
		names = append(names, b.Name)
	}
	return names
}

// chosenBrokers returns the broker group that the first argument names, or else all.
func (s *session) chosenBrokers() ([]string, error) {
	if s.arg(0) != "" {
		return []string{s.arg(0)}, nil
	}
	return s.allBrokers()
}

// allBrokers fails if there is none.
func (s *session) allBrokers() ([]string, error) {
	names, err := s.brokerNames()
	if err == nil && len(names) == 0 {
		err = fail.With(client.ErrRetriable, "no broker is registered with %s; start one with that namesrvAddr", joined(s.nameServers))
	}
	return names, err
}

func showFigures(s *session) error {
	if s.cli.Bool("nameservers") {
		if s.arg(0) != "" {
			return usagef("name a broker group or give --nameservers, not both")
		}
		return s.printFigures("NameServer:", s.nameServers, s.admin.NameServerStats)
	}
	names, err := s.chosenBrokers()
	if err != nil {
		return err
	}
	return s.printFigures("broker:", names, s.admin.BrokerStats)
}

func (s *session) printFigures(label string, names []string, read func(context.Context, string) (map[string]string, error)) error {
	for i, name := range names {
		figures, err := read(s.ctx, name)
		if err != nil {
			return err
		}
		var t table
		if i > 0 {
			t.add()
		}
		t.add(label, name)
		for _, key := range slices.Sorted(maps.Keys(figures)) {
			t.add(key+":", figures[key])
		}
		view := struct {
			Name    string            `json:"name"`
			Figures map[string]string `json:"figures"`
		}{name, figures}
		if err := s.out.show(view, t); err != nil {
			return err
		}
	}
	return nil
}
