package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
	"github.com/perigeemq/perigeemq/tools/internal/keyflag"
	"github.com/perigeemq/perigeemq/tools/internal/tlsflag"
)

const defaultNameServer = "127.0.0.1:9876"

func contextCommands() command {
	return command{name: "context", summary: "save clusters under names", verbs: []command{
		{name: "ls", summary: "list the saved clusters", flags: []cli.Flag{namesFlag()}, run: listContexts, offline: true},
		{
			name: "add", args: "NAME ADDRESSES", summary: "save a cluster's NameServers, keys and TLS flags, or replace them", run: addContext, offline: true,
			examples: []string{"staging 10.0.0.1:9876,10.0.0.2:9876", "production mq.example.com:9876 --tls-ca ca.pem --access-key operator"},
			details:  "With --access-key, the secret may come from PERIGEE_SECRET_KEY. It is saved in a file that only you can read, and never shown.",
			flags:    []cli.Flag{toggle("force", "do not ask before a saved secret is dropped")},
		},
		{name: "use", args: "[CONTEXT]", summary: "make a saved cluster the usual one, or none", examples: []string{"staging"}, run: useContext, offline: true},
		{
			name: "rm", args: "CONTEXT", summary: "forget a saved cluster", run: removeContext, offline: true,
			flags: []cli.Flag{toggle("force", "do not ask before a saved secret is dropped")}, examples: []string{"staging"},
		},
	}}
}

// A savedContext is a cluster under a name.
type savedContext struct {
	Name        string          `json:"name"`
	NameServers []string        `json:"nameServers"`
	InUse       bool            `json:"inUse"`
	TLS         *tlsflag.Choice `json:"tls,omitempty"`
	keyflag.Keys
}

func (c savedContext) cells() []string {
	cells := []string{c.Name, joined(c.NameServers), "", "", c.AccessKey}
	if c.InUse {
		cells[2] = "yes"
	}
	if c.TLS != nil && c.TLS.SkipVerify {
		cells[3] = "unverified"
	} else if c.TLS != nil {
		cells[3] = "verified"
	}
	return cells
}

// chooseCluster prefers a flag to the environment, and that to the context in use.
func (s *session) chooseCluster() (chosen savedContext, err error) {
	name := s.cli.String("context")
	if given := cmp.Or(s.cli.String("namesrvAddr"), s.getenv("NAMESRV_ADDR")); given != "" && name == "" {
		chosen.NameServers, err = parseAddresses(given)
		return chosen, err
	}
	saved, err := s.loadContexts()
	if err != nil {
		return chosen, err
	}
	if name != "" {
		i, err := saved.find(name)
		if err != nil {
			return chosen, err
		}
		return saved[i], nil
	}
	if i := slices.IndexFunc(saved, func(c savedContext) bool { return c.InUse }); i >= 0 {
		return saved[i], nil
	}
	return savedContext{NameServers: []string{defaultNameServer}}, nil
}

func parseAddresses(text string) ([]string, error) {
	addresses := strings.Fields(strings.NewReplacer(";", " ", ",", " ").Replace(text))
	malformed := func(address string) bool {
		host, port, _ := net.SplitHostPort(address)
		_, err := strconv.ParseUint(port, 10, 16)
		return host == "" || err != nil
	}
	if len(addresses) == 0 || slices.ContainsFunc(addresses, malformed) {
		return nil, usagef("the NameServers are given as %q; write HOST:PORT for each, as in %s", text, defaultNameServer)
	}
	return addresses, nil
}

type contexts []savedContext

func (saved contexts) find(name string) (int, error) {
	i := slices.IndexFunc(saved, func(c savedContext) bool { return c.Name == name })
	if i < 0 {
		return i, fail.With(client.ErrNotFound, "no context is named %q; mqadmin context ls lists them", name)
	}
	return i, nil
}

func (p process) contextFile() string {
	return filepath.Join(p.configDir, "perigeemq", "contexts.json")
}

func (p process) loadContexts() (saved contexts, _ error) {
	if p.configDir == "" {
		return nil, nil
	}
	file, err := os.Open(p.contextFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoder := json.NewDecoder(text(file))
	decoder.DisallowUnknownFields() // A misspelt inUse would send commands to another cluster.
	if err := decoder.Decode(&saved); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: %w; mend or delete it", file.Name(), err)
	}
	return saved, nil
}

// editContexts replaces the file whole, so that a crash leaves the old one.
func (s *session) editContexts(edit func(contexts) (contexts, error)) error {
	if s.configDir == "" {
		return errors.New("there is no folder for settings; set HOME")
	}
	saved, err := s.loadContexts()
	if err != nil {
		return err
	}
	if saved, err = edit(saved); err != nil {
		return err
	}
	data, err := json.MarshalIndent(saved, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.contextFile()), 0o700); err != nil {
		return err
	}
	fresh := fmt.Sprintf("%s.%d", s.contextFile(), os.Getpid())
	defer os.Remove(fresh)
	if err := os.WriteFile(fresh, append(data, '\n'), 0o600); err != nil {
		return err
	}
	if err := os.Rename(fresh, s.contextFile()); err != nil {
		return err
	}
	return listContexts(s)
}

func (saved contexts) names() (names []string) {
	for _, c := range saved {
		names = append(names, c.Name)
	}
	return names
}

func listContexts(s *session) error {
	saved, err := s.loadContexts()
	if err != nil {
		return err
	}
	if address := s.getenv("NAMESRV_ADDR"); address != "" {
		defer s.notef("NAMESRV_ADDR is set to %s, and beats the context in use.", address)
	}
	for i := range saved {
		saved[i].SecretKey = ""
	}
	if s.cli.Bool("names") {
		return s.out.names(saved.names())
	}
	return list(s.out, all(saved), "CONTEXT", "NAMESERVERS", "IN USE", "TLS", "ACCOUNT")
}

func addContext(s *session) error {
	addresses, err := parseAddresses(s.arg(1))
	if err != nil {
		return err
	}
	overTLS, err := tlsflag.Read(s.cli, func(string) string { return "" }, nil) // Variables are about the usual cluster.
	if err == nil {
		_, err = overTLS.Dialer()
	}
	var keys keyflag.Keys
	if err == nil && (s.cli.IsSet("access-key") || s.cli.IsSet("secret-key")) {
		keys, err = keyflag.Read(s.cli, s.getenv, keys)
	}
	if err != nil {
		return usageError(err.Error())
	}
	return s.editContexts(func(saved contexts) (contexts, error) {
		if i, err := saved.find(s.arg(0)); err == nil {
			old := saved[i]
			saved[i].NameServers, saved[i].TLS, saved[i].Keys = addresses, overTLS, keys
			return saved, s.confirmDropping(old, keys)
		}
		return append(saved, savedContext{Name: s.arg(0), NameServers: addresses, TLS: overTLS, Keys: keys}), nil
	})
}

func useContext(s *session) error {
	return s.editContexts(func(saved contexts) (contexts, error) {
		if _, err := saved.find(s.arg(0)); err != nil && s.arg(0) != "" {
			return nil, err
		}
		for i := range saved {
			saved[i].InUse = saved[i].Name == s.arg(0)
		}
		return saved, nil
	})
}

func removeContext(s *session) error {
	return s.editContexts(func(saved contexts) (contexts, error) {
		i, err := saved.find(s.arg(0))
		if err != nil {
			return nil, err
		}
		old := saved[i]
		return slices.Delete(saved, i, i+1), s.confirmDropping(old, keyflag.Keys{})
	})
}

// confirmDropping asks if a secret would go and no other takes its place, since it may be written down nowhere else.
func (s *session) confirmDropping(old savedContext, next keyflag.Keys) error {
	if old.SecretKey == "" || next.SecretKey != "" {
		return nil
	}
	return s.confirm(fmt.Sprintf("drop the secret of %s that is saved with context %s", old.AccessKey, old.Name))
}
