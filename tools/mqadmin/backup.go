package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/broker/offline"
	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func backupCommands() command {
	return command{name: "backup", summary: "back up running brokers, and restore them", stores: true, verbs: []command{{
		name: "take", args: "FOLDER [BROKER...]", summary: "back up every broker group, or the named ones, while they serve", run: takeBackup,
		details: "Each group gets a folder in FOLDER, with all that it had acknowledged when the command began. Run again, it adds only\n" +
			"what is new, and finishes a backup that was cut short.",
		flags: []cli.Flag{
			option("from", "the `SOURCE`: leader, or a replica's host:port; by default a follower if one answers"),
			toggle("leaderless", "take what a replica knows to be committed, for a group that has no leader"),
		},
		examples: []string{"/backups/week-05", "/backups/week-05 broker-a --from 10.0.0.3:10911"},
	}, {
		name: "verify", args: "FOLDER", summary: "check a backup's checksums and facts, and show the times that it can restore", run: verifyBackup, offline: true,
		details:  "It exits with 7 if the backup is damaged, and 8 if it is incomplete.",
		examples: []string{"/backups/week-05"},
	}, {
		name: "restore", args: "FOLDER STORE", summary: "make a new store from the backup of one broker group", run: restoreBackup, offline: true,
		details: "STORE must be missing or empty. Start a broker on it alone, or with peers whose stores are empty. That is a new\n" +
			"group, which the old one's replicas can neither join nor lead.",
		flags:    []cli.Flag{option("until", "leave out what was stored after this `TIME`, a date or an age")},
		examples: []string{"/backups/week-05/broker-a /var/lib/perigeemq/store", "/backups/week-05/broker-a /tmp/store --until 2026-01-31T09:30:00Z"},
	}}}
}

var backupHeading = []string{"BROKER", "STATE", "SIZE", "RESTORES FROM", "UNTIL"}

// addBackup adds a row for each period.
func (t *table) addBackup(b offline.Backup, state string, more ...string) {
	about := []string{b.Broker, state, size(b.Bytes)}
	if len(b.Periods) == 0 {
		b.Periods = make([]offline.Period, 1)
	}
	for _, p := range b.Periods {
		t.add(slices.Concat(about, []string{localTime(p.From), localTime(p.Until)}, more)...)
		about, more = make([]string, len(about)), nil
	}
}

// showAll prints a line of JSON for each item, or else the tables.
func showAll[T any](out output, items []T, tables ...table) error {
	if out.json {
		for _, item := range items {
			if err := out.writeJSON(item); err != nil {
				return err
			}
		}
		return nil
	}
	return out.show(nil, tables...)
}

type takenView struct {
	offline.Backup
	Added int64  `json:"added"`
	Error string `json:"error,omitempty"`
}

// brokersToBackUp counts a group that is down, so that a backup cannot lack one and look complete.
func (s *session) brokersToBackUp() ([]string, error) {
	brokers, err := s.admin.Brokers(s.ctx)
	if err != nil {
		return nil, err
	}
	names, err := s.admin.DownBrokers(s.ctx, "")
	for _, b := range brokers {
		names = append(names, b.Name)
	}
	named := s.cli.Args().Tail()
	for _, name := range named {
		if err == nil && !slices.Contains(names, name) {
			err = fail.With(client.ErrNotFound, "there is no broker group %q; there is %s", name, joined(names))
		}
	}
	if len(named) > 0 {
		names = named
	} else if err == nil && len(names) == 0 {
		err = fail.With(client.ErrNotFound, "no broker is registered with the NameServers")
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

func (s *session) connConfig() remoting.ConnConfig {
	return remoting.ConnConfig{Dial: s.dialer.Dial, Signer: s.signer}
}

func parseSource(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err != nil && text != "leader" {
		return "", errors.New("write leader, or the host:port that a replica serves clients on")
	}
	return text, nil
}

func (s *session) locator(broker, source string) func(context.Context) (string, []string, error) {
	return func(ctx context.Context) (leader string, sources []string, _ error) {
		brokers, err := s.admin.Brokers(ctx)
		if i := slices.IndexFunc(brokers, func(b client.Broker) bool { return b.Name == broker }); i >= 0 {
			leader, sources = brokers[i].Leader, slices.Clone(brokers[i].Followers)
		}
		switch source {
		case "":
			sources = append(sources, leader)
		case "leader":
			sources = []string{leader}
		default:
			sources = []string{source}
		}
		return leader, slices.DeleteFunc(sources, func(address string) bool { return address == "" }), err
	}
}

// backupFolder keeps a broker's name from leading out of the folder.
func backupFolder(folder, broker string) string {
	name := url.PathEscape(broker)
	if strings.Trim(name, ".") == "" {
		name = strings.ReplaceAll(name, ".", "%2E")
	}
	return filepath.Join(folder, name)
}

// wholeBackup returns the folder that backup take was given, and whether this one is a broker group's inside that.
func wholeBackup(folder string) (whole string, inside bool) {
	if found, err := offline.Backups(folder); err == nil && found[0] == folder {
		return filepath.Join(folder, ".."), true
	}
	return folder, false
}

func takeBackup(s *session) error {
	f := s.flags()
	source := value(f, "from", parseSource)
	names, err := s.brokersToBackUp()
	if err = cmp.Or(f.err, err); err != nil {
		return err
	}
	if whole, inside := wholeBackup(s.arg(0)); inside { // A second backup would grow inside it, where no restore looks.
		return usagef("%s is the backup of one broker group; name the folder above it, %s", s.arg(0), whole)
	}
	if len(names) > 1 && strings.Contains(source, ":") {
		return usagef("--from %s is a replica of one broker group, so name that: %s", source, joined(names))
	}
	bar, taken, failures := s.startProgress(), make([]takenView, len(names)), make([]error, len(names))
	report := bar.shared(len(names))
	var running sync.WaitGroup
	for i, name := range names { // All at once, so that their points in time are close.
		running.Go(func() {
			taken[i].Backup, taken[i].Added, failures[i] = offline.Take(s.ctx, offline.TakeConfig{
				Dir: backupFolder(s.arg(0), name), Broker: name, Locate: s.locator(name, source), Conn: s.connConfig(),
				Leaderless: s.cli.Bool("leaderless"), Patience: s.timeout, Progress: report(i),
			})
		})
	}
	running.Wait()
	bar.end()

	t := newTable(append(backupHeading, "ADDED")...)
	for i, name := range names {
		state := "complete"
		if taken[i].Broker = name; failures[i] != nil {
			state, taken[i].Error, failures[i] = "failed", failures[i].Error(), fmt.Errorf("%s: %w", name, failures[i])
		}
		t.addBackup(taken[i].Backup, state, size(taken[i].Added))
	}
	return errors.Join(showAll(s.out, taken, t), takeFailure(failures))
}

// shared gives each of several jobs a part of one bar.
func (p *progress) shared(jobs int) func(job int) offline.Progress {
	var mu sync.Mutex
	var allDone, allTotal int64
	last := make([]struct{ done, total int64 }, jobs)
	return func(job int) offline.Progress {
		return func(done, total int64) {
			mu.Lock()
			defer mu.Unlock()
			allDone, allTotal = allDone+done-last[job].done, allTotal+total-last[job].total
			last[job].done, last[job].total = done, total
			p.bytes(allDone, allTotal)
		}
	}
}

// takeFailure is retriable only if all of them are.
func takeFailure(failures []error) error {
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	if len(failures) == 0 {
		return nil
	}
	text := strings.ReplaceAll(errors.Join(failures...).Error(), "\n", "; ")
	if !slices.ContainsFunc(failures, func(err error) bool { return !errors.Is(err, offline.ErrUnavailable) }) {
		return fail.With(client.ErrRetriable, "%s", text)
	}
	return errors.New(text)
}

type checkedView struct {
	offline.Backup
	offline.Report
}

func verifyBackup(s *session) error {
	folders, err := offline.Backups(s.arg(0))
	if err != nil {
		return missing(err)
	}
	var checked []checkedView
	var all offline.Report
	t, bar := newTable(append(backupHeading, "MESSAGES")...), s.startProgress()
	for _, folder := range folders {
		backup, report, err := offline.VerifyBackup(s.ctx, folder, bar.bytes)
		if bar.end(); err != nil {
			return missing(err)
		}
		checked, all.Findings, all.Omitted = append(checked, checkedView{backup, report}), append(all.Findings, report.Findings...), all.Omitted+report.Omitted
		t.addBackup(backup, report.Verdict.String(), count(report.Messages))
	}
	if err := showAll(s.out, checked, append(findingTables(all), t)...); err != nil {
		return err
	}
	if slices.ContainsFunc(all.Findings, func(f offline.Finding) bool { return f.Severity == offline.DamagedLog }) {
		return exitError{exitDamagedLog, "the backup is damaged; take a new one into another folder"}
	}
	if len(all.Findings) > 0 {
		whole, _ := wholeBackup(s.arg(0))
		return exitError{exitIncomplete, "the backup is incomplete; to finish it, run: " + shellLine("mqadmin", "backup", "take", whole)}
	}
	return nil
}

func restoreBackup(s *session) error {
	f := s.flags()
	until := value(f, "until", parseMoment)
	folders, err := offline.Backups(s.arg(0))
	if err = cmp.Or(f.err, missing(err)); err != nil {
		return err
	}
	if len(folders) > 1 {
		return usagef("a store is of one broker group, so name the folder of one: %s", joined(folders))
	}
	bar := s.startProgress()
	report, err := offline.Restore(s.ctx, offline.RestoreConfig{Backup: folders[0], Dir: s.arg(1), Until: until, Progress: bar.bytes})
	if bar.end(); err != nil {
		return missing(err)
	}
	defer s.notef("Before you start a broker on it, see that fileReservedTime is longer than the age of the messages that you need.")
	return s.out.show(report, settingsTable(append([]setting{{"Restored", s.arg(1)}}, logSettings(report)...)...))
}
