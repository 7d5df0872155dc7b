package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

// A verdict is an operator's way to settle a transaction.
type verdict struct {
	verb    string
	deliver bool
	decide  func(*client.Admin, context.Context, client.Transaction) (client.TxState, error)
}

var (
	commit   = verdict{"commit", true, (*client.Admin).CommitTransaction}
	rollback = verdict{"roll back", false, (*client.Admin).RollbackTransaction}
)

// A txOutcome is how a transaction stands after a command.
type txOutcome struct {
	ID       string         `json:"id"`
	Position int64          `json:"position"`
	State    client.TxState `json:"state"`
}

func (v verdict) run(s *session) error {
	f := s.flags()
	position := int64(value(f, "position", parseCount))
	if f.err != nil {
		return f.err
	}
	found, err := s.namedTransactions()
	if len(found) == 0 {
		return err
	}
	if found = slices.DeleteFunc(found, func(t client.Transaction) bool { return position != 0 && t.Position != position }); len(found) == 0 {
		return fail.With(client.ErrNotFound, "no transaction with key or id %q is at position %d; mqadmin tx find lists them", s.arg(1), position)
	}
	waiting := slices.DeleteFunc(slices.Clone(found), func(t client.Transaction) bool { return !t.Waits() })
	if err != nil && len(waiting) == 0 { // The one that is meant may be out of reach.
		return err
	} else if err != nil {
		s.notef("%v", err)
	}
	switch {
	case len(waiting) == 0:
		return v.tooLate(s, found)
	case len(waiting) > 1 && !s.cli.Bool("all"): // An application that tried twice may have saved only one of them.
		return usagef("%s have the key or id %q; see mqadmin tx find, and then give one's id or --position, or --all",
			counted(len(waiting), "undecided transaction"), s.arg(1))
	}
	if err := v.approve(s, found, len(waiting)); err != nil {
		return err
	}
	return v.decideEach(s, waiting)
}

func committed(t client.Transaction) bool { return !t.Waits() && t.State != client.TxRolledBack }

// tooLate succeeds if things are as the operator wants them: a message with the key was delivered, or none was.
func (v verdict) tooLate(s *session, settled []client.Transaction) error {
	t := settled[max(0, slices.IndexFunc(settled, committed))]
	if committed(t) != v.deliver {
		return fail.With(client.ErrAlreadySettled, "transaction %s was %s first, and that stands", t.ID, t.State)
	}
	return s.out.say(txOutcome{t.ID, t.Position, t.State}, "Transaction %s was %s already.", t.ID, t.State)
}

func (v verdict) approve(s *session, found []client.Transaction, waiting int) error {
	step := fmt.Sprintf("%s %s of %s, whatever its producers would say", v.verb, counted(waiting, "transaction"), s.arg(0))
	if slices.ContainsFunc(found, committed) {
		step += "; another with that key is committed already"
	}
	if s.cli.Bool("dry-run") {
		return s.endDryRun(step)
	}
	shown := newTable(foundHeading...)
	for _, t := range found {
		shown.add(viewFound(t).cells()...)
	}
	return s.confirm(step, shown)
}

// decideEach goes on past a transaction whose producer decided the other way meanwhile.
func (v verdict) decideEach(s *session, waiting []client.Transaction) (lost error) {
	for _, t := range waiting {
		state, err := v.decide(s.admin, s.ctx, t)
		if err == nil {
			err = s.out.say(txOutcome{t.ID, t.Position, state}, "Transaction %s is %s.", t.ID, state)
		}
		if errors.Is(err, client.ErrAlreadySettled) {
			lost = errors.Join(lost, err)
		} else if err != nil {
			return errors.Join(lost, err)
		}
	}
	return lost
}

func resumeTransactions(s *session) error {
	chosen, named := s.admin.Transactions(s.ctx, client.TxFilter{Topic: s.arg(0), Group: s.cli.String("group"), State: client.TxExhausted}), s.arg(1) != ""
	if named {
		chosen = s.exhaustedWithKey
	}
	resumed, err := s.resumeEach(chosen, named)
	switch {
	case err != nil && resumed > 0 && !s.cli.Bool("dry-run"):
		return fmt.Errorf("resumed only %s: %w", counted(resumed, "transaction"), err)
	case err != nil:
		return err
	case s.cli.Bool("dry-run"):
		return s.endDryRun("resume " + counted(resumed, "transaction"))
	case resumed == 0:
		return s.out.say(tally{}, "No such transaction is exhausted; the check-backs of pending ones go on by themselves.")
	}
	return s.out.say(tally{resumed}, "Resumed %s.", counted(resumed, "transaction"))
}

// exhaustedWithKey fails if all that the arguments name are settled.
func (s *session) exhaustedWithKey(yield func(client.Transaction, error) bool) {
	found, err := s.namedTransactions()
	if err == nil && !found[0].Waits() {
		err = fail.With(client.ErrAlreadySettled, "transaction %s was %s first, and that stands", found[0].ID, found[0].State)
	}
	for _, t := range found {
		if group := s.cli.String("group"); t.State == client.TxExhausted && (group == "" || group == t.Group) && !yield(t, nil) {
			return
		}
	}
	if err != nil {
		yield(client.Transaction{}, err)
	}
}

// resumeEach passes over one that was settled meanwhile, unless the operator named it.
func (s *session) resumeEach(chosen iter.Seq2[client.Transaction, error], named bool) (resumed int, _ error) {
	bar := s.startProgress()
	defer bar.end()
	for t, err := range chosen {
		if err == nil && !s.cli.Bool("dry-run") {
			_, err = s.admin.ResumeTransaction(s.ctx, t)
		}
		if err == nil {
			resumed++
			bar.count(resumed, "transaction", -1)
		} else if named || !errors.Is(err, client.ErrAlreadySettled) {
			return resumed, err
		}
	}
	return resumed, nil
}
