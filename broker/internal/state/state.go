// Package state is what the committed log adds up to: queues, topics, groups, offsets, parks and the rest.
//
// Apply never decides. It reads no clock and no setting, so every replica, and every rebuild, comes to the
// same state. It accepts facts about things that it has not met, because a trimmed log starts in mid-story.
package state

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/store"
)

// ErrNewerFormat means that the log was written by a later release.
var ErrNewerFormat = errors.New("the log is in a newer format: use the release that wrote it, or a later one")

// State is applied by one goroutine, which also runs the sequencer.
//
// [Table.Of] finds Topics and Groups by their own id, and Offsets and Locks by their group's.
type State struct {
	Store *store.Store

	Format      *Table[fact.Only, fact.Format]
	Topics      *Table[string, fact.Topic]
	Groups      *Table[string, fact.Group]
	Offsets     *Table[fact.GroupQueue, fact.Offset]
	Locks       *Table[fact.GroupQueue, fact.Lock]
	Producers   *Table[fact.Stream, fact.Producer]
	Dedups      *Table[fact.DedupKey, fact.Dedup]
	Cleared     *Table[fact.Span, fact.Cleared]
	Expired     *Table[fact.GroupQueue, fact.Expired]
	Moves       *Table[fact.GroupQueue, fact.Moves]
	Eras        *Table[fact.GroupQueue, fact.Eras]
	Imports     *Table[fact.ImportKey, fact.Import]
	Losses      *Table[int64, fact.Loss]
	QueueStarts *Table[fact.Queue, fact.QueueStart]
	Trim        *Table[fact.Only, fact.Trim]
	Parks       *Parks

	PlainTopics, CopyTopics, CountedQueues *Tally[fact.Topic]

	Arrivals     Arrivals
	TopicNews    TopicNews
	TopicChanges await.Signal
	Changes      await.Signal // That a held pull must hear of: to a topic or a group, or a reset of offsets.

	tables   [fact.Kinds]table // By kind; nil where a kind has no Table.
	decoder  fact.Decoder
	applied  store.Mark
	position atomic.Int64 // applied.Position, for other goroutines.
	time     atomic.Int64 // Of the last applied batch.
	touched  []store.QueueID
	stalled  int64 // The position of the fact at which Apply found the disk full, or 0.

	showing sync.Mutex  // Makes a delivered message leave the count and enter its queue at once.
	parked  park.Totals // Guarded by showing.

	saving   sync.Mutex // Keeps Restart and a checkpoint's writing apart.
	restarts int        // Guarded by saving.
}

func newState(st *store.Store) *State {
	s := &State{Store: st}
	s.Format = newTable[fact.Only, fact.Format](s, fact.KindFormat)
	s.Topics = newTable[string, fact.Topic](s, fact.KindTopic)
	s.Groups = newTable[string, fact.Group](s, fact.KindGroup)
	s.Offsets = newTable[fact.GroupQueue, fact.Offset](s, fact.KindOffset)
	s.Locks = newTable[fact.GroupQueue, fact.Lock](s, fact.KindLock)
	s.Producers = newTable[fact.Stream, fact.Producer](s, fact.KindProducer)
	s.Dedups = newTable[fact.DedupKey, fact.Dedup](s, fact.KindDedup)
	s.Cleared = newTable[fact.Span, fact.Cleared](s, fact.KindCleared)
	s.Expired = newTable[fact.GroupQueue, fact.Expired](s, fact.KindExpired)
	s.Moves = newTable[fact.GroupQueue, fact.Moves](s, fact.KindMoves)
	s.Eras = newTable[fact.GroupQueue, fact.Eras](s, fact.KindEras)
	s.Imports = newTable[fact.ImportKey, fact.Import](s, fact.KindImport)
	s.QueueStarts = newTable[fact.Queue, fact.QueueStart](s, fact.KindQueueStart)
	s.Trim = newTable[fact.Only, fact.Trim](s, fact.KindTrim)
	s.Format.applied, s.Topics.applied, s.Trim.applied = checkFormat, s.topicApplied, s.trimApplied
	s.Groups.applied, s.Offsets.applied, s.Imports.applied = s.groupApplied, s.offsetApplied, s.importApplied
	s.Topics.owner, s.Groups.owner = func(t fact.Topic) int64 { return t.ID }, func(g fact.Group) int64 { return g.ID }
	s.Offsets.owner, s.Locks.owner = func(o fact.Offset) int64 { return o.Group }, func(l fact.Lock) int64 { return l.Group }
	s.tallyTopics()
	s.defineDeaths()
	s.defineLosses()
	return s
}

// Applied is the place after the last applied entry. It is for the applying goroutine.
func (s *State) Applied() store.Mark { return s.applied }

// Position is where the applied part of the log ends.
func (s *State) Position() int64 { return s.position.Load() }

// Time is when the last applied batch was decided, in Unix ms.
func (s *State) Time() int64 { return s.time.Load() }

// OldestTime returns when the first entry that the log still has was decided, in Unix ms.
func (s *State) OldestTime() (int64, bool) {
	const untimedEntries = 16 // Raft's own.
	log := s.Store.Log()
	first := log.Start().Index + 1
	for index := first; index < first+untimedEntries && index <= log.End().Index; index++ {
		if entries, err := log.Entries(index, index+1, 0); err == nil {
			if decided, timed := fact.Time(entries[0]); timed {
				return decided, true
			}
		}
	}
	return 0, false
}

func (s *State) moveTo(applied store.Mark) {
	s.applied, s.stalled = applied, 0
	s.position.Store(applied.Position)
}

// Apply takes in the next committed entry. After [store.ErrDiskFull] it may be given the same entry again;
// after any other error the state is of no further use.
func (s *State) Apply(e store.Entry) error {
	for f, err := range fact.All(e) {
		if err == nil && f.Position >= s.stalled {
			err = s.applyFact(f)
		}
		if err != nil {
			s.stalled = f.Position
			return fmt.Errorf("apply the fact at position %d: %w", f.Position, err)
		}
	}
	if decided, ok := fact.Time(e); ok {
		s.time.Store(decided)
	}
	s.show()
	s.moveTo(e.End())
	s.Arrivals.announce(s.touched)
	s.touched = s.touched[:0]
	return nil
}

func (s *State) show() {
	s.showing.Lock()
	defer s.showing.Unlock()
	s.Store.Publish()
	s.parked = s.Parks.Totals()
}

// Parked counts the parks as of the last entry that readers of the queues can see.
func (s *State) Parked() park.Totals {
	s.showing.Lock()
	defer s.showing.Unlock()
	return s.parked
}

// Stalled reports whether an entry is only partly applied, so that no checkpoint may begin.
func (s *State) Stalled() bool { return s.stalled != 0 }

func (s *State) applyFact(f fact.Fact) error {
	switch {
	case f.Kind == fact.KindMessage || f.Kind == fact.KindParkedRecord:
		topic, rec, err := f.Record()
		if err != nil {
			return err
		}
		if f.Kind == fact.KindParkedRecord {
			return s.Store.IndexOnly(topic, rec)
		}
		if q := (store.QueueID{Topic: topic, Queue: rec.QueueID()}); len(s.touched) == 0 || s.touched[len(s.touched)-1] != q {
			s.touched = append(s.touched, q)
		}
		return s.enqueue(topic, rec)
	case f.Kind == fact.KindPark:
		return s.Parks.apply(&s.decoder, f)
	case int(f.Kind) < len(s.tables) && s.tables[f.Kind] != nil:
		return s.tables[f.Kind].apply(&s.decoder, f)
	}
	return fmt.Errorf("its kind, %d, is unknown: %w", f.Kind, ErrNewerFormat)
}

// Level is that of the facts that the group writes, or 0 before it has written any.
func (s *State) Level() int {
	format, _ := s.Format.Get(fact.Only{})
	return format.Level
}

func checkFormat(f fact.Format, _ bool) error {
	if f.Level > fact.Level {
		return fmt.Errorf("level %d, and this build knows up to %d: %w", f.Level, fact.Level, ErrNewerFormat)
	}
	return nil
}

func (s *State) topicApplied(t fact.Topic, deleted bool) error {
	if deleted {
		s.Store.DropTopic(t.ID)
	}
	s.TopicNews.add(t.Name, deleted)
	s.TopicChanges.Raise()
	if deleted || !s.isNew(t.ID) {
		s.Changes.Raise()
	}
	return nil
}

func (s *State) groupApplied(g fact.Group, deleted bool) error {
	if deleted || g.Paused || !s.isNew(g.ID) {
		s.Changes.Raise()
	}
	return nil
}

// isNew reports whether the entry that is being applied has created what has that id. No held pull waits for that.
func (s *State) isNew(id int64) bool { return id >= s.applied.Position }

func (s *State) offsetApplied(o fact.Offset, _ bool) error {
	if o.Reset != 0 {
		s.Changes.Raise()
	}
	return nil
}

func (s *State) importApplied(i fact.Import, deleted bool) error {
	if deleted { // Its topic is gone, and this would bring the queue back.
		return nil
	}
	return s.Store.SetFirstOffset(i.ID(), i.First)
}

func (s *State) trimApplied(t fact.Trim, _ bool) error {
	for _, table := range s.eachTable {
		table.forget(t.Position)
	}
	if t.Index < s.Store.Log().Start().Index {
		return nil // A rebuild meets earlier trims too, and what they carried may be gone.
	}
	topics := s.TopicsByID()
	for _, start := range s.QueueStarts.Select(nil) {
		if _, alive := topics[start.Topic]; alive {
			if err := s.Store.SetFirstOffset(start.ID(), start.First); err != nil {
				return err
			}
		}
	}
	s.Store.Trim(store.Mark(t))
	return nil
}

// Whole reports whether the state has everything that was carried past the start of the log.
// It has not while a replica that began from a snapshot is still copying.
func (s *State) Whole() bool {
	trim, _ := s.Trim.Get(fact.Only{})
	return trim.Index >= s.Store.Log().Start().Index
}

// TopicsByID returns the applied topics.
func (s *State) TopicsByID() map[int64]fact.Topic {
	topics := map[int64]fact.Topic{}
	for _, t := range s.Topics.Select(nil) {
		topics[t.ID] = t
	}
	return topics
}

// GroupsByID returns the applied groups.
func (s *State) GroupsByID() map[int64]fact.Group {
	groups := map[int64]fact.Group{}
	for _, g := range s.Groups.Select(nil) {
		groups[g.ID] = g
	}
	return groups
}

// DropProposals forgets what was proposed, when this replica stops leading.
func (s *State) DropProposals() {
	for _, t := range s.eachTable {
		t.dropProposals()
	}
	clear(s.Parks.proposed)
}

func (s *State) eachTable(yield func(fact.Kind, table) bool) {
	for kind, t := range s.tables {
		if t != nil && !yield(fact.Kind(kind), t) {
			return
		}
	}
}
