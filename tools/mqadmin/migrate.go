package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
	"github.com/perigeemq/perigeemq/tools/internal/migrate"
	"github.com/perigeemq/perigeemq/tools/internal/remote"
	"github.com/perigeemq/perigeemq/tools/internal/tlsflag"
)

func migrateCommand() command {
	return command{
		name: "migrate", summary: "copy topics, groups, messages and positions from Apache RocketMQ", run: runMigration,
		details: "It only reads the source, keeps queues, offsets and store times, and then compares both sides. It may be stopped\n" +
			"at any moment; run again, it copies what is new. docs/migration.md has the steps of a cut-over.",
		flags: []cli.Flag{
			option("from", "the `ADDRESSES` of the source's NameServers"),
			option("from-context", "the source is the cluster saved under this `NAME`, with its keys and TLS flags"),
			option("from-access-key", "sign requests to the source as the admin account with this `KEY`, whose secret is in PERIGEE_FROM_SECRET_KEY"),
			option("from-cluster", "only the source's brokers in the cluster of this `NAME`"),
			repeatable("broker", "copy a broker to a group of another name, as `SOURCE=TARGET`"),
			repeatable("topic", "only the topics that fit this `PATTERN`, and unless --group is given the groups that read them"),
			repeatable("group", "only the groups that fit this `PATTERN`, and unless --topic is given the topics that they read"),
			repeatable("exclude", "leave out the topics and groups that fit this `PATTERN`"),
			toggle("final", "the source's clients have stopped: also hand over pending timers and retries, and fail if anything is left"),
			toggle("leave-pending", "accept that undecided halves, and timers that cannot be read, stay at the source"),
			toggle("skip-gaps", "where the source's retention has overtaken the copy, drop the older messages at the target and go on"),
			toggle("no-verify", "do not compare both sides afterwards"),
			toggle("verify-only", "only compare both sides"),
			dryRunFlag(),
		},
		examples: []string{"--from 10.0.0.1:9876 --dry-run", "--from 10.0.0.1:9876 --topic 'orders*'", "--from 10.0.0.1:9876 --final"},
	}
}

func (s *session) migrationConfig() (migrate.Config, error) {
	f := s.flags()
	f.exclusive("verify-only", "no-verify", "dry-run")
	f.exclusive("verify-only", "final")
	f.exclusive("from", "from-context")
	config := migrate.Config{
		Target:  remote.Endpoint{NameServers: s.nameServers, Conn: remoting.ConnConfig{Dial: s.dialer.Dial, Signer: s.signer}},
		Cluster: s.cli.String("from-cluster"), Brokers: f.pairs("broker"),
		Topics: splitLists(s.cli.StringSlice("topic")), Groups: splitLists(s.cli.StringSlice("group")), Exclude: splitLists(s.cli.StringSlice("exclude")),
		Final: s.cli.Bool("final"), LeavePending: s.cli.Bool("leave-pending"), SkipGaps: s.cli.Bool("skip-gaps"), SkipVerify: s.cli.Bool("no-verify"),
		Timeout: s.timeout,
	}
	if f.err != nil {
		return config, f.err
	}
	for from, to := range config.Brokers {
		if to == "" {
			return config, usagef("--broker %s= names no target", from)
		}
	}
	var err error
	config.Source, err = s.migrationSource()
	return config, err
}

// migrationSource takes nothing from the flags and variables that describe the target.
func (s *session) migrationSource() (source remote.Endpoint, err error) {
	var cluster savedContext
	switch name := s.cli.String("from-context"); {
	case name != "":
		cluster, err = s.savedCluster(name)
	case s.cli.IsSet("from"):
		cluster.NameServers, err = parseAddresses(s.cli.String("from"))
	default:
		err = usagef("--from is missing; it names the source's NameServers, and -n the target's")
	}
	if err != nil {
		return source, err
	}
	dialer, err := cluster.TLS.Dialer()
	if err != nil {
		return source, usageError(err.Error())
	}
	if accessKey := s.cli.String("from-access-key"); accessKey != "" {
		if cluster.AccessKey, cluster.SecretKey = accessKey, s.getenv("PERIGEE_FROM_SECRET_KEY"); cluster.SecretKey == "" {
			return source, usagef("--from-access-key needs the account's secret in PERIGEE_FROM_SECRET_KEY")
		}
	}
	conn := remoting.ConnConfig{Dial: dialer.Dial, Signer: remoting.NewSigner(cluster.AccessKey, cluster.SecretKey)}
	return remote.Endpoint{NameServers: cluster.NameServers, Conn: conn}, nil
}

func (s *session) savedCluster(name string) (savedContext, error) {
	saved, err := s.loadContexts()
	if err != nil {
		return savedContext{}, err
	}
	i, err := saved.find(name)
	if err != nil {
		return savedContext{}, err
	}
	return saved[i], nil
}

func runMigration(s *session) error {
	config, err := s.migrationConfig()
	if err != nil {
		return err
	}
	bar, phase := s.startProgress(), migrate.Phase("")
	config.Progress = func(p migrate.Progress) {
		if p.Phase != phase { // Each has its own rate.
			bar.end()
			bar, phase = s.startProgress(), p.Phase
		}
		if bar.due() {
			bar.draw(float64(p.Done)/float64(max(p.Total, 1)), fmt.Sprintf("%s %s of %s, %s a second",
				p.Phase, count(p.Done), counted(p.Total, "message"), count(int64(float64(p.Done)/time.Since(bar.began).Seconds()))))
		}
	}
	view, work := migrationView{copies: true, verifies: !config.SkipVerify, final: config.Final}, migrate.Copy
	if s.cli.Bool("dry-run") {
		view, work = migrationView{DryRun: true, final: config.Final}, migrate.Plan
	} else if s.cli.Bool("verify-only") {
		view, work = migrationView{verifies: true}, migrate.Verify
	}
	view.Report, err = work(s.ctx, config)
	bar.end()
	if view.OK = err == nil; !view.OK && len(view.Topics)+len(view.Problems) == 0 {
		return migrationFailure(err)
	}
	return cmp.Or(migrationFailure(err), s.out.show(view, view.tables()...))
}

func migrationFailure(err error) error {
	_, misnamed := errors.AsType[migrate.ChoiceError](err)
	failure, refused := errors.AsType[*remoting.Error](err)
	switch {
	case misnamed:
		return usageError(err.Error())
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("%w; run it again to go on from here", errInterrupted)
	case tlsflag.Hint(err) != "":
		return fmt.Errorf("%w; save the source's TLS flags with mqadmin context add, and use --from-context", err)
	case errors.Is(err, remoting.Denied), errors.Is(err, remoting.Forbidden):
		return fmt.Errorf("%w; a migration needs an admin's account on both sides, by --from-access-key and --access-key", err)
	case refused && failure.Class() != remoting.ClassFinal:
		return fail.With(client.ErrRetriable, "%v; run it again to go on from here", err)
	}
	return err
}

type migrationView struct {
	OK     bool `json:"ok"`
	DryRun bool `json:"dryRun"`
	migrate.Report

	copies, verifies, final bool
}

func (v migrationView) tables() []table {
	topics := newTable("TOPIC", "BROKERS", "QUEUES", "MESSAGES", "COPIED", "POSITIONS", "TIMERS TAKEN", "TIMERS LEFT", "HALVES LEFT", "VERIFIED", "FAILURES")
	if v.DryRun {
		topics[0][4] = "TO COPY"
	}
	var sum migrate.TopicReport
	var remarks table
	for _, t := range v.Topics {
		topics.add(t.Topic, joined(t.Brokers), count(t.Queues), count(t.Messages), countIf(v.copies || v.DryRun, t.Copied), count(t.Positions),
			count(t.HandedOver), count(t.Timers), count(t.Halves), countIf(v.verifies, t.Verified), count(t.Failures))
		sum.Copied, sum.Positions, sum.Verified, sum.Newer = sum.Copied+t.Copied, sum.Positions+t.Positions, sum.Verified+t.Verified, sum.Newer+t.Newer
		sum.Timers, sum.Halves, sum.Retimed = sum.Timers+t.Timers, sum.Halves+t.Halves, sum.Retimed+t.Retimed
		if t.Expired > 0 {
			remarks.add(fmt.Sprintf("%s: %s expired at the source before the copy came to them.", t.Topic, counted(t.Expired, "message")))
		}
		for _, problem := range t.Problems {
			remarks.add(t.Topic + ": " + problem)
		}
	}
	for _, line := range append(v.Problems, v.Notes...) {
		remarks.add(line)
	}
	if v.DryRun {
		remarks.add("Groups: " + joined(v.Groups))
		remarks.add("Left out as the source's own: " + joined(v.LeftOut))
	}
	if v.OK {
		remarks = append(remarks, v.summary(sum)...)
	}
	if len(remarks) == 0 {
		return []table{topics}
	}
	return []table{topics, remarks}
}

func (v migrationView) summary(sum migrate.TopicReport) (lines table) {
	say := func(when bool, format string, args ...any) {
		if when {
			lines.add(fmt.Sprintf(format, args...))
		}
	}
	what := counted(len(v.Topics), "topic") + " and " + counted(len(v.Groups), "group")
	say(v.DryRun, "This would copy %s and %s, of %s.", counted(sum.Copied, "message"), counted(sum.Positions, "position"), what)
	say(v.copies, "Copied %s and %s, of %s.", counted(sum.Copied, "message"), counted(sum.Positions, "position"), what)
	say(v.verifies, "Verified %s, and found no difference.", counted(sum.Verified, "message"))
	say(sum.Retimed > 0, "The store time of %s had to change, since a clock was wrong.", counted(sum.Retimed, "message"))
	say(sum.Newer > 0, "The source has moved on meanwhile, by %s messages and positions. Run again to copy those.", count(sum.Newer))
	say(sum.Timers > 0 && !v.final, "Timers, delays and retries that wait only at the source: %s. --final hands them over.", count(sum.Timers))
	say(sum.Timers > 0 && v.final && v.DryRun, "It would hand over %s.", counted(sum.Timers, "timer"))
	say(sum.Halves > 0, "Undecided halves at the source: %s. They are copied only once they are committed there.", count(sum.Halves))
	return lines
}

func countIf(known bool, n int64) string {
	if !known {
		return "-"
	}
	return count(n)
}
