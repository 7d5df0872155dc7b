package leader

import (
	"errors"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/server"
	"github.com/perigeemq/perigeemq/store"
)

// endTransaction reads the half here, not apart, so that a connection's commits reach their queues in order.
func (s *Session) endTransaction(r *server.Request) error {
	var h remoting.EndTransactionHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	answer := AnswerTo(r)
	switch h.Outcome {
	case remoting.OutcomeUndecided:
		answer.finish(nil)
		return nil
	case remoting.OutcomeCommit, remoting.OutcomeRollback:
	default:
		return remoting.Errorf(remoting.Invalid, "commitOrRollback is %d; use 8 to commit or 12 to roll back", h.Outcome)
	}
	late := func(a Answer) error { return s.lateDecision(a, &h) }
	p, waits, err := s.state.Parks.Get(h.Position)
	if err != nil {
		return err
	}
	if !waits {
		return s.apart(r, late)
	}
	half, err := decide.Load(s.state, p)
	if err != nil {
		return err
	}
	if !decides(&h, half.Record) {
		return noSuchHalf(&h)
	}
	command := &sequencer.Func{Until: sequencer.Held, Bytes: len(half.Record)}
	command.Decider = func(d *decide.Draft) error { return decide.Release(d, half.ID, fact.RolledBack) }
	if h.Outcome == remoting.OutcomeCommit {
		committed := decide.Committed(half)
		command.Decider = func(d *decide.Draft) error { return s.Policy.Commit(d, committed) }
	} else {
		command.Bytes = 0 // A rollback must fit on a full disk.
	}
	command.Then = func(err error) {
		if errors.Is(err, decide.ErrSettled) {
			if err = s.spawn(func() { s.guarded(answer, late) }); err == nil {
				return
			}
		}
		answer.finish(err)
	}
	s.inbox.Submit(s.ctx, command, s.willBlock)
	return nil
}

// decides reports whether a decision is about that record. Its position alone does not show that:
// after a failover another half may lie where an unacknowledged one did.
func decides(h *remoting.EndTransactionHeader, rec record.View) bool {
	traits := decide.TraitsOf(rec.Properties())
	return rec.SysFlag()&record.TransactionMask == record.TransactionPrepared &&
		string(traits.Group) == h.Group && (string(traits.UniqueKey) == h.UniqueKey || string(traits.UniqueKey) == h.TransactionID)
}

func noSuchHalf(h *remoting.EndTransactionHeader) error {
	return remoting.Errorf(remoting.NotFound, "producer group %.128q has no half message %.128q at position %d", h.Group, h.UniqueKey, h.Position)
}

// lateDecision tells a producer whether the outcome that came first is the one that it wants.
func (s *Session) lateDecision(a Answer, h *remoting.EndTransactionHeader) error {
	half, err := s.store.ReadRecord(h.Position, nil)
	if errors.Is(err, store.ErrCorrupt) {
		return err
	}
	if err != nil || !decides(h, half) {
		return noSuchHalf(h)
	}
	topic, err := s.topic(string(half.Topic()))
	if err != nil {
		return noSuchHalf(h)
	}
	// A park is gone a moment before its delivered copy can be found, and that would pass for a rollback.
	if err := s.inbox.Do(s.ctx, func(*decide.Draft) error { return nil }); err != nil {
		return err
	}
	s.lateDecisions.Add(1)
	first, told := remoting.OutcomeRollback, "rolled back"
	wanted := store.FindRequest{Topic: topic.ID, Key: string(decide.TraitsOf(half.Properties()).UniqueKey), UniqueKey: true, From: half.StoreTime()}
	for rec, err := range s.find(wanted) {
		if err != nil {
			return err
		}
		if rec.PreparedPosition() == h.Position {
			first, told = remoting.OutcomeCommit, "committed"
			break
		}
	}
	if first != h.Outcome {
		s.Logger.Warn().Str("group", h.Group).Str("id", h.UniqueKey).Str("outcome", told).Msg("a late decision contradicts a transaction's outcome, which stands")
		return remoting.Errorf(remoting.AlreadySettled, "transaction %.128q was %s already", h.UniqueKey, told)
	}
	a.finish(nil)
	return nil
}
