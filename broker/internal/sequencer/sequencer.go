// Package sequencer turns commands into batches of facts, one batch for one place in the log.
//
// It is the only place where anything is decided. Commands that arrive while a batch is being written
// form the next one, so there is no linger timer. Like the replica, it has no goroutine of its own.
package sequencer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting"
)

// Two rounds keep the disk and the network busy. More are begun only for a batch that is large already.
const (
	eagerRounds = 2
	maxRounds   = 12
	worthyBytes = 64 << 10
)

// A Sequencer decides while its replica leads. Only its Inbox may be used from other goroutines.
type Sequencer struct {
	Inbox *Inbox
	// Crowded is set by the owner while the disks should take no new messages.
	Crowded error
	// Holders is set by the owner too: who keeps old files from going, for those who are refused.
	Holders string
	// CommitTook, if the owner sets it, is told how long each batch took. Without it the real clock is never read.
	CommitTook func(time.Duration)

	replica   *replica.Replica
	now       func() time.Time
	minInSync int

	term   uint64 // Of the leadership that rounds and proposals belong to; 0 if none.
	draft  Draft
	taken  []Command
	next   int // The first of taken that is undecided.
	rounds []round
	spare  [][]decided
}

// A round is the commands of one batch, waiting to be answered.
type round struct {
	index    uint64 // Of its entry. A round without facts waits for the entry before it,
	ticket   uint64 // and for a majority to confirm the leadership.
	commands []decided
	proposed time.Time // Zero unless its commit is yet to be timed.
}

type decided struct {
	command Command
	wait    Wait
	err     error
}

// New returns a sequencer whose Held commands wait for minInSync replicas, or for a majority if that is more.
func New(r *replica.Replica, s *state.State, now func() time.Time, minInSync int) *Sequencer {
	draft := Draft{Batch: &fact.Batch{}, State: s, ends: map[fact.Queue]*queueEnd{}}
	return &Sequencer{Inbox: newInbox(), replica: r, now: now, minInSync: minInSync, draft: draft}
}

// Decide makes one round if it can, and reports whether it did. Call the replica's Advance next.
func (s *Sequencer) Decide() bool {
	at, ok := s.replica.Next()
	if !ok || s.term != s.replica.Term() || !s.worthARound() {
		return false
	}
	d := &s.draft
	s.refill() // Before the clock is read, so that no command is decided at a time before it came.
	// Store times never fall, even if the clock does, or differs from the last leader's.
	d.reset(at, max(s.now().UnixMilli(), d.Time(), d.State.Time()), min(s.replica.MaxEntry(), replica.MaxEntrySize))
	d.Crowded, d.Weak = s.Crowded, s.weakness()
	r := round{index: at.Index, commands: s.decideBatch()}
	if d.Empty() {
		r.ticket = s.replica.Confirm()
	} else if r.index++; s.replica.Propose(at, d.Take(replica.EntryBuffer)) != nil {
		s.refuse(r.commands)
		s.resign()
		return true
	} else if s.CommitTook != nil {
		r.proposed = time.Now()
	}
	s.rounds = append(s.rounds, r)
	return true
}

func (s *Sequencer) worthARound() bool {
	flying, applied := 0, s.draft.State.Applied().Index
	for _, r := range s.rounds {
		if r.index > applied || r.ticket > s.replica.Confirmed() {
			flying++
		}
	}
	if flying >= maxRounds {
		return false
	}
	if s.next < len(s.taken) {
		return true
	}
	waiting := s.Inbox.size()
	return waiting >= worthyBytes || (waiting > 0 && flying < eagerRounds)
}

func (s *Sequencer) refill() bool {
	if s.next == len(s.taken) {
		clear(s.taken)
		s.taken, s.next = s.Inbox.take(s.taken[:0]), 0
	}
	return len(s.taken) > 0
}

func (s *Sequencer) decideBatch() (commands []decided) {
	if last := len(s.spare) - 1; last >= 0 {
		commands, s.spare = s.spare[last], s.spare[:last]
	}
	d := &s.draft
	if format, _ := d.State.Format.Latest(fact.Only{}); format.Level == 0 && d.Need(fact.RowSize) == nil {
		d.State.Format.Put(d.Batch, fact.Format{Level: 1})
	}
	for ; s.next < len(s.taken) && !d.filled(); s.next++ {
		c := s.taken[s.next]
		err := d.Need(c.Size())
		if err == nil || err == errNoRoom { //nolint:errorlint // Need's error is never wrapped.
			err = s.decide(c, err)
		}
		if err == errNextBatch { //nolint:errorlint // As above.
			break
		}
		wait := c.Wait()
		if err != nil {
			wait, err = Committed, s.explain(err) // A refusal may rest on proposals.
		}
		commands = append(commands, decided{c, wait, err})
	}
	return commands
}

func (s *Sequencer) explain(refusal error) error {
	if s.Holders == "" || !errors.Is(refusal, remoting.DiskFull) {
		return refusal
	}
	return fmt.Errorf("%w. The log is held by %s", refusal, s.Holders)
}

// A Repeater is a [Command] that may repeat an earlier one, and then needs no room on the disk.
type Repeater interface {
	Repeats(d *Draft) bool
}

func (s *Sequencer) decide(c Command, noRoom error) error {
	if _, asksForRoom := c.(*Func); asksForRoom || noRoom == nil {
		return c.Decide(&s.draft)
	}
	if r, ok := c.(Repeater); ok && r.Repeats(&s.draft) {
		return nil
	}
	return noRoom
}

func (s *Sequencer) weakness() error {
	if s.minInSync > 1 {
		if inSync := s.replica.InSync(); inSync < s.minInSync {
			return remoting.Errorf(remoting.TooFewReplicas, "%d replicas are in sync and minInSyncReplicas is %d; "+
				"bring the others back, or lower the setting", inSync, s.minInSync)
		}
	}
	return nil
}

// Settle answers what has become safe to answer, and follows changes of leadership. Call it after the replica's Apply.
func (s *Sequencer) Settle() {
	leading := s.replica.Leading()
	if s.term != 0 && (!leading || s.term != s.replica.Term()) {
		s.resign()
	}
	if !leading {
		s.refuseUndecided(errNotLeader)
		return
	}
	if s.term == 0 && s.draft.State.Applied() != s.draft.State.Store.Log().End() {
		return // After a refused proposal the term goes on, and the earlier ones are forgotten but may still commit.
	}
	s.term = s.replica.Term()
	if len(s.rounds) == 0 {
		return
	}
	held, weak := s.draft.State.Applied().Index, error(nil)
	if s.minInSync > len(s.replica.Members().Voters())/2+1 {
		held, weak = s.replica.HeldBy(s.minInSync), s.weakness()
	}
	for i := range s.rounds {
		s.answer(&s.rounds[i], held, weak)
	}
	s.rounds = slices.DeleteFunc(s.rounds, func(r round) bool {
		if len(r.commands) == 0 && len(s.spare) < maxRounds {
			s.spare = append(s.spare, r.commands)
		}
		return len(r.commands) == 0
	})
}

func (s *Sequencer) committed(r *round) bool {
	return r.index <= s.draft.State.Applied().Index && r.ticket <= s.replica.Confirmed()
}

func (s *Sequencer) answer(r *round, held uint64, weak error) {
	committed := s.committed(r)
	if committed && !r.proposed.IsZero() {
		s.CommitTook(time.Since(r.proposed))
		r.proposed = time.Time{}
	}
	if !committed && r.index > s.replica.Stable() {
		return
	}
	r.commands = slices.DeleteFunc(r.commands, func(c decided) bool {
		switch {
		case c.wait == Appended, committed && (c.wait == Committed || r.index <= held):
			c.command.Done(c.err)
		case committed && weak != nil:
			c.command.Done(remoting.Errorf(remoting.OutcomeUnknown, "stored by a majority only: %v", weak))
		default:
			return false
		}
		return true
	})
}

// resign answers every round and forgets the proposals.
func (s *Sequencer) resign() {
	for i := range s.rounds {
		r := &s.rounds[i]
		term, _ := s.draft.State.Store.Log().Term(r.index)
		survived := term == s.term && s.committed(r)
		for _, c := range r.commands {
			switch {
			case survived && (c.wait != Held || s.minInSync <= len(s.replica.Members().Voters())/2+1):
				c.command.Done(c.err)
			case c.err != nil:
				c.command.Done(errNotLeader)
			default:
				c.command.Done(errDeposed)
			}
		}
	}
	s.rounds, s.term = nil, 0
	s.draft.State.DropProposals()
	clear(s.draft.ends)
}

func (s *Sequencer) refuse(commands []decided) {
	for _, c := range commands {
		c.command.Done(errDeposed) // Not errNotLeader: it may repeat a send of an earlier round.
	}
}

func (s *Sequencer) refuseUndecided(cause error) {
	for s.refill() {
		for ; s.next < len(s.taken); s.next++ {
			s.taken[s.next].Done(cause)
		}
	}
}

// Stop fails what is undecided, now and from now on, with cause, and answers what was decided as after a lost leadership.
func (s *Sequencer) Stop(cause error) {
	s.Inbox.close(cause)
	s.resign()
	s.refuseUndecided(cause)
}

// Tight reports whether the last batch had only the disk's reserve.
func (s *Sequencer) Tight() bool { return s.draft.tight }

// Idle reports whether nothing waits for a decision or an answer.
func (s *Sequencer) Idle() bool {
	return len(s.rounds) == 0 && s.next == len(s.taken) && s.Inbox.size() == 0
}
