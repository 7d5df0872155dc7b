package main

import (
	"errors"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func txCommands() command {
	producers := func() cli.Flag { return option("group", "only those of this producer group `NAME`") }
	deciding := func() []cli.Flag {
		return guarded(toggle("all", "decide every undecided transaction that has the key"),
			option("position", "only the one at this `POSITION`, where several share an id"))
	}
	const late = "If it has the other outcome already, that stands, and the exit code is 1."
	return command{name: "tx", summary: "list, find and decide half messages", verbs: []command{{
		name: "ls", args: "[TOPIC]", summary: "list the transactions that wait for a decision", run: listTransactions,
		details: "Pending ones come first, and then the exhausted ones, whose check-backs are spent. With --json it prints the whole messages.",
		flags: []cli.Flag{
			producers(), toggle("pending", "only those that the broker still checks back on"),
			toggle("exhausted", "only those whose check-backs are spent"), limitFlag(),
		},
		examples: []string{"orders --exhausted"},
	}, {
		name: "find", args: "TOPIC KEY-OR-ID", summary: "show how the transactions with a key or an id stand", run: findTransactions,
		details:  "A committed or rolled-back one is found until retention removes it.",
		examples: []string{"orders order-1042"},
	}, {
		name: "commit", args: "TOPIC KEY-OR-ID", summary: "deliver an undecided transaction's message", run: commit.run,
		details: late, flags: deciding(), examples: []string{"orders order-1042"},
	}, {
		name: "rollback", args: "TOPIC KEY-OR-ID", summary: "discard an undecided transaction's message", run: rollback.run,
		details: late, flags: deciding(), examples: []string{"orders order-1042"},
	}, {
		name: "resume", args: "[TOPIC] [KEY-OR-ID]", summary: "start the check-backs of exhausted transactions again", run: resumeTransactions,
		details: "Each gets all its check-backs again, the first at once. Without a key it resumes all of a topic, or of the cluster.",
		flags:   []cli.Flag{producers(), dryRunFlag()}, examples: []string{"orders order-1042", "--group checkout"},
	}}}
}

type txView struct {
	messageView
	State     client.TxState `json:"state"`
	Group     string         `json:"group"`
	Position  int64          `json:"position"`
	AgeMillis *int64         `json:"ageMs,omitempty"`
	Checks    *int           `json:"checks,omitempty"`
	SettledAt time.Time      `json:"settledAt,omitzero"`
}

func viewTransaction(t client.Transaction) txView {
	view := txView{messageView: viewMessage(t.Message), State: t.State, Group: t.Group, Position: t.Position, SettledAt: t.SettledAt}
	if view.ID, view.Queue = t.ID, queueName(t.Queue); t.Waits() {
		view.AgeMillis, view.Checks = new(t.Age.Milliseconds()), &t.Checks
	}
	return view
}

func (v txView) waiting() (age, checks string) {
	if v.Checks == nil {
		return "-", "-"
	}
	return formatDuration((time.Duration(*v.AgeMillis) * time.Millisecond).Round(time.Second)), count(*v.Checks)
}

func (v txView) cells() []string {
	age, checks := v.waiting()
	return []string{string(v.State), age, checks, v.ID, v.Topic, v.Group, preview(joined(v.Keys)), preview(string(v.body))}
}

// A foundView is a transaction whose topic is known, and that may be settled.
type foundView struct{ txView }

var foundHeading = []string{"STATE", "AGE", "CHECKS", "SETTLED", "ID", "POSITION", "GROUP", "BODY"}

func viewFound(t client.Transaction) foundView { return foundView{viewTransaction(t)} }

func (v foundView) cells() []string {
	age, checks := v.waiting()
	return []string{string(v.State), age, checks, localTime(v.SettledAt), v.ID, plain(v.Position), v.Group, preview(string(v.body))}
}

func listTransactions(s *session) error {
	f := s.flags()
	f.exclusive("pending", "exhausted")
	filter, limit := client.TxFilter{Topic: s.arg(0), Group: s.cli.String("group")}, value(f, "limit", parseCount)
	if f.err != nil {
		return f.err
	}
	for _, state := range []client.TxState{client.TxPending, client.TxExhausted} {
		if s.cli.Bool(string(state)) {
			filter.State = state
		}
	}
	err := list(s.out, viewed(s.admin.Transactions(s.ctx, filter), limit, viewTransaction), "STATE", "AGE", "CHECKS", "ID", "TOPIC", "GROUP", "KEYS", "BODY")
	return s.endListing(filter.Topic, limit, err)
}

// namedTransactions returns at least one transaction that the arguments name, or an error. It may return both.
func (s *session) namedTransactions() ([]client.Transaction, error) {
	found, err := s.admin.FindTransactions(s.ctx, s.arg(0), s.arg(1))
	switch {
	case err != nil && !errors.Is(err, client.ErrIncomplete):
		return nil, err
	case err == nil && len(found) == 0:
		return nil, fail.With(client.ErrNotFound, "topic %q has no transaction with key or id %q; retention may have removed it", s.arg(0), s.arg(1))
	}
	return found, err
}

func findTransactions(s *session) error {
	found, incomplete := s.namedTransactions()
	if len(found) > 0 {
		if err := list(s.out, viewed(all(found), 0, viewFound), foundHeading...); err != nil {
			return err
		}
	}
	return incomplete
}
