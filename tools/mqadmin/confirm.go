package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

// errDryRun ends a command that has said what it would do. It is no failure.
var errDryRun = errors.New("dry run")

func dryRunFlag() cli.Flag { return toggle("dry-run", "say what would happen, and change nothing") }

// guarded adds the flags of a command that destroys something.
func guarded(flags ...cli.Flag) []cli.Flag {
	return append(flags, dryRunFlag(), toggle("force", "do not ask"))
}

// A plan is what a dry run prints.
type plan struct {
	DryRun bool   `json:"dryRun"`
	Would  string `json:"would"`
}

// approve returns nil if a destructive step may go ahead. The step reads like "delete topic orders with 5 messages".
func (s *session) approve(step string) error {
	if s.cli.Bool("dry-run") {
		return s.endDryRun(step)
	}
	return s.confirm(step)
}

func (s *session) endDryRun(step string) error {
	if err := s.out.say(plan{true, step}, "This would %s.", step); err != nil {
		return err
	}
	return errDryRun
}

// unasked reports that approve will say yes, so the cost of describing the step can be saved.
func (s *session) unasked() bool { return s.cli.Bool("force") && !s.cli.Bool("dry-run") }

// confirm asks the person at the terminal, after showing them the tables.
func (s *session) confirm(step string, tables ...table) error {
	if s.cli.Bool("force") {
		return nil
	}
	if !s.terminal.stdin || !s.terminal.stderr {
		return usagef("this would %s; there is no terminal to ask on, so add %s", step, cmp.Or(s.unaskFlag, "--force"))
	}
	if err := (output{w: s.stderr}).show(nil, tables...); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(s.stderr, "This will %s. Go on? [y/N] ", printable(step)); err != nil {
		return err
	}
	input := s.input()
	defer input.Close()
	answer, err := bufio.NewReader(io.LimitReader(input, 256)).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || answer != "y" && answer != "yes" {
		return errors.New("not confirmed; nothing was changed")
	}
	return nil
}

// A change is a line of the difference that an edit makes.
type change struct {
	Broker  string `json:"broker,omitempty"`
	Server  string `json:"server,omitempty"`
	Setting string `json:"setting"`
	From    string `json:"from"`
	To      string `json:"to"`
	DryRun  bool   `json:"dryRun,omitempty"`
}

// A setting is a name and a value, as people read them.
type setting struct{ name, value string }

func settingsTable(settings ...setting) (t table) {
	for _, s := range settings {
		t.add(s.name+":", s.value)
	}
	return t
}

// difference compares two lists of the same settings.
func difference(broker string, before, after []setting) (changes []change) {
	for i, old := range before {
		if old != after[i] {
			changes = append(changes, change{Broker: broker, Setting: old.name, From: old.value, To: after[i].value})
		}
	}
	return changes
}

func (s *session) showChanges(changes []change) error {
	if len(changes) == 0 {
		s.notef("The settings are so already.")
	} else if s.cli.Bool("dry-run") {
		defer s.notef("This was a dry run; nothing was changed.")
	}
	for _, c := range changes {
		where := c.Setting
		if place := strings.TrimSpace(c.Broker + " " + c.Server); place != "" {
			where += " on " + place
		}
		c.DryRun = s.cli.Bool("dry-run")
		if err := s.out.say(c, "%s: %s -> %s", where, c.From, c.To); err != nil {
			return err
		}
	}
	return nil
}
