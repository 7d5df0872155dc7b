package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/tools/internal/backlog"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
	"github.com/perigeemq/perigeemq/tools/internal/remote"
)

func orderFlag() cli.Flag {
	return option("order-by", "what keeps messages without an order key in `ORDER`: their queue (the default), their first key, property=NAME, or none")
}

func forwardCommand() command {
	return command{
		name: "forward", args: "GROUP TOPIC", summary: "move a group's backlog into a wider topic", run: forward,
		details: "It pauses the group, whose members must have stopped, copies what the group has yet to handle, and moves it past\n" +
			"that. It may be stopped at any moment, and run again to finish. docs/runbook.md has all the steps.",
		flags: guarded(
			option("to", "the `TOPIC` that takes the backlog"),
			option("to-context", "that topic is in the cluster saved under this `NAME`, with its keys and TLS flags"),
			orderFlag(),
			toggle("abandon", "give up an unfinished forward, so that the group can be resumed where it was"),
		),
		examples: []string{"billing orders --to orders-wide --dry-run", "billing orders --to orders --to-context standby --order-by key"},
	}
}

// topicHere is a topic in the session's cluster.
func (s *session) topicHere(name string) backlog.Topic {
	endpoint := remote.Endpoint{NameServers: s.nameServers, Conn: remoting.ConnConfig{Dial: s.dialer.Dial, Signer: s.signer}}
	return backlog.Topic{Name: name, Admin: s.admin, Endpoint: endpoint, Timeout: s.timeout}
}

type forwardView struct {
	Group  string `json:"group"`
	Topic  string `json:"topic"`
	To     string `json:"to"`
	DryRun bool   `json:"dryRun"`
	backlog.Report
}

func forward(s *session) error {
	f := s.flags()
	job := backlog.Forward{Group: s.arg(0), From: s.topicHere(s.arg(1)), Order: value(f, "order-by", backlog.ParseOrder)}
	f.exclusive("to", "abandon")
	switch {
	case f.err != nil:
		return f.err
	case s.cli.Bool("abandon"):
		return s.abandon(job)
	case !s.cli.IsSet("to"):
		return usagef("--to is missing; it names the wider topic, which mqadmin topic add creates")
	}
	there := s
	if name := s.cli.String("to-context"); name != "" {
		var err error
		if there, err = s.visit(name); err != nil {
			return fmt.Errorf("--to-context %s: %w", name, err)
		}
		defer there.disconnect()
	}
	job.To = there.topicHere(s.cli.String("to"))

	view := forwardView{Group: job.Group, Topic: job.From.Name, To: job.To.Name, DryRun: s.cli.Bool("dry-run")}
	var bar copyProgress
	job.Progress = bar.show
	job.Approve = func(plan backlog.Report) error {
		defer bar.start(s)
		if view.Report = plan; view.DryRun {
			return cmp.Or(s.out.show(view, view.table(), table{{"This would " + view.step() + "."}}), errDryRun)
		}
		return s.confirm(view.step(), view.table())
	}
	var err error
	view.Report, err = job.Run(s.ctx)
	if bar.end(); err != nil {
		return copyFailure(err, view.Counts)
	}
	if view.Messages == 0 && !view.Resumed {
		return s.out.say(view, "Group %s has no backlog in %s; nothing was changed.", view.Group, view.Topic)
	}
	closing := countsSummary("Forwarded", view.To, view.Counts)
	if view.Handled > 0 {
		closing.add(fmt.Sprintf("Also handled by the group, since a member was still running: %s.", count(view.Handled)))
	}
	closing.add(fmt.Sprintf("Group %s is past them, and paused. Once they are handled: %s", view.Group, shellLine("mqadmin", "group", "resume", view.Group)))
	return s.out.show(view, view.table(), closing)
}

func (v forwardView) step() string {
	where := fmt.Sprintf("of %s to the %s of %s", v.Topic, counted(v.TargetQueues, "queue"), v.To)
	if v.Resumed {
		return fmt.Sprintf("forward the last %s of %s %s, and move %s past them",
			count(v.Messages-v.Earlier), counted(v.Messages, "message"), where, v.Group)
	}
	return fmt.Sprintf("pause %s, forward %s %s, and move the group past them", v.Group, counted(v.Messages, "message"), where)
}

func (v forwardView) table() table {
	t := newTable("QUEUE", "FROM", "END", "MESSAGES")
	for _, span := range v.Spans {
		t.add(queueName(client.Queue{Broker: span.Broker, ID: int(span.Queue)}), plain(span.From), plain(span.End), count(span.End-span.From))
	}
	t.add("total", "", "", count(v.Messages))
	return t
}

func (s *session) abandon(job backlog.Forward) error {
	view := forwardView{Group: job.Group, Topic: job.From.Name}
	err := job.Abandon(s.ctx, func(to string) error {
		view.To = to
		return s.approve(fmt.Sprintf("give up the forward to %s, so that %s also handles the messages that are there already", to, job.Group))
	})
	if err != nil {
		return copyFailure(err, backlog.Counts{})
	}
	return s.out.say(view, "Gave up the forward to %s. Group %s is where it was, and still paused.", view.To, view.Group)
}

// A copyProgress is a bar that begins once the work does, and rates only this run's.
type copyProgress struct{ bar *progress }

func (p *copyProgress) start(s *session) { p.bar = s.startProgress() }

func (p *copyProgress) show(c backlog.Counts) {
	p.bar.count(int(c.Stored), "message", share(int(c.Done()), int(c.Messages)))
}

func (p *copyProgress) end() {
	if p.bar != nil {
		p.bar.end()
	}
}

func countsSummary(verb, to string, c backlog.Counts) table {
	lines := table{{fmt.Sprintf("%s %s to %s.", verb, counted(c.Stored, "message"), to)}}
	for _, remark := range []struct {
		n    int64
		what string
	}{
		{c.Earlier, "There already"},
		{c.Duplicates, "Dropped there as duplicates"},
		{c.Expired, "Lost to retention before their turn"},
		{c.ByQueue, "Not spread, since only their queue orders them (see --order-by)"},
	} {
		if remark.n > 0 {
			lines.add(fmt.Sprintf("%s: %s.", remark.what, count(remark.n)))
		}
	}
	return lines
}

// copyFailure says how far a forward or an import has come, and gives a broker's refusal its exit code.
func copyFailure(err error, c backlog.Counts) error {
	failure, refused := errors.AsType[*remoting.Error](err)
	switch {
	case errors.Is(err, context.Canceled):
		err = errInterrupted
	case errors.Is(err, remoting.Denied):
		err = fmt.Errorf("%w; this needs an admin's account", err)
	case refused && failure.Class() != remoting.ClassFinal, errors.Is(err, context.DeadlineExceeded):
		err = fail.With(client.ErrRetriable, "%v", err)
	}
	if c.Stored == 0 && !errors.Is(err, errInterrupted) || errors.Is(err, backlog.ErrAbandoned) {
		return err
	}
	return fmt.Errorf("%w; %s of %s are done, and running it again goes on from there", err, count(c.Done()), counted(c.Messages, "message"))
}
