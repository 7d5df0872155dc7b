package state

import (
	"errors"
	"testing"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t testing.TB, dir string) *store.Store {
	t.Helper()
	st, err := store.Open(store.Config{Dir: dir, FileSize: 64 << 10, FS: faultfs.New()})
	must(t, err)
	t.Cleanup(func() { must(t, st.Close()) })
	return st
}

func openState(t testing.TB, dir string) *State {
	t.Helper()
	s, err := Open(openStore(t, dir), dir, zerolog.Nop())
	must(t, err)
	return s
}

// propose appends the entry that decide fills, and leaves it to the caller to apply.
func propose(t testing.TB, s *State, decide func(*fact.Batch)) store.Entry {
	t.Helper()
	var b fact.Batch
	log := s.Store.Log()
	b.Reset(log.End(), 1)
	decide(&b)
	entries := []store.Entry{{Term: 1, Index: log.End().Index + 1, Data: b.Bytes()}}
	must(t, log.Append(entries))
	return entries[0]
}

func TestReadersSeeAppliedRowsAndTheSequencerItsLatest(t *testing.T) {
	s := openState(t, t.TempDir())
	want := func(applied, latest int64) {
		t.Helper()
		shown, _ := s.Offsets.Get(fact.GroupQueue{})
		decided, _ := s.Offsets.Latest(fact.GroupQueue{})
		if shown.Next != applied || decided.Next != latest {
			t.Errorf("readers see %d and the sequencer %d, want %d and %d", shown.Next, decided.Next, applied, latest)
		}
	}
	first := propose(t, s, func(b *fact.Batch) { s.Offsets.Put(b, fact.Offset{Next: 1}) })
	second := propose(t, s, func(b *fact.Batch) { s.Offsets.Put(b, fact.Offset{Next: 2}) })
	want(0, 2)
	must(t, s.Apply(first))
	want(1, 2)
	propose(t, s, func(b *fact.Batch) { s.Offsets.Delete(b, fact.Offset{}) })
	must(t, s.Apply(second))
	want(2, 0)
	s.DropProposals()
	want(2, 2)
}

func TestACarryNeverUndoesALaterChange(t *testing.T) {
	s := openState(t, t.TempDir())
	must(t, s.Apply(propose(t, s, func(b *fact.Batch) {
		for _, name := range []string{"kept", "changed", "deleted"} {
			s.Groups.Put(b, fact.Group{Name: name})
		}
	})))
	cut := s.Position()
	carries := s.Stale(cut, s.Census(0))
	must(t, s.Apply(propose(t, s, func(b *fact.Batch) {
		s.Groups.Put(b, fact.Group{Name: "changed", Paused: true})
		s.Groups.Delete(b, fact.Group{Name: "deleted"})
		for _, carry := range carries {
			must(t, carry(b, func(int) error { return nil }))
		}
	})))
	if groups := s.Groups.Select(nil); len(groups) != 2 || !groups[0].Paused || groups[1].Name != "kept" || len(s.Stale(cut, s.Census(0))) > 0 {
		t.Errorf("the groups are %+v, and %d are stale", groups, len(s.Stale(cut, s.Census(0))))
	}
}

func TestParksAreCountedByWholeEntries(t *testing.T) {
	s := openState(t, t.TempDir())
	must(t, s.Apply(propose(t, s, func(b *fact.Batch) { s.Parks.Put(b, fact.Park{ID: 1, Position: 1, Waiting: fact.ForTime}) })))
	s.Groups.applied = func(fact.Group, bool) error {
		if timers := s.Parked().Count[fact.ForTime]; timers != 1 {
			t.Errorf("%d timers are counted in mid-entry, want 1", timers)
		}
		return nil
	}
	must(t, s.Apply(propose(t, s, func(b *fact.Batch) {
		s.Parks.Release(b, 1, fact.Delivered)
		s.Groups.Put(b, fact.Group{Name: "after the release"})
	})))
	if timers := s.Parked().Count[fact.ForTime]; timers != 0 {
		t.Errorf("%d timers are counted after the entry, want 0", timers)
	}
}

func TestWhatALaterReleaseWroteStopsApply(t *testing.T) {
	for name, write := range map[string]func(*fact.Batch){
		"a level":        func(b *fact.Batch) { fact.AddRow(b, fact.KindFormat, fact.Format{Level: fact.Level + 1}, false) },
		"a kind of fact": func(b *fact.Batch) { fact.AddRow(b, 127, fact.Format{}, false) },
		"a kind of park": func(b *fact.Batch) { fact.AddRow(b, fact.KindPark, fact.Park{Waiting: fact.Waitings}, false) },
	} {
		s := openState(t, t.TempDir())
		if err := s.Apply(propose(t, s, write)); !errors.Is(err, ErrNewerFormat) || s.Position() != 0 {
			t.Errorf("%s: Apply() = %v, and the state is at %d", name, err, s.Position())
		}
	}
}

func TestTheCachesOfALaterReleaseAreLeftToIt(t *testing.T) {
	dir := t.TempDir()
	later := openState(t, dir)
	later.Format.applied = nil
	must(t, later.Apply(propose(t, later, func(b *fact.Batch) { later.Format.Put(b, fact.Format{Level: fact.Level + 1}) })))
	_, err := later.BeginCheckpoint()()
	must(t, errors.Join(err, later.Store.Close()))

	st := openStore(t, dir)
	if _, err := Open(st, dir, zerolog.Nop()); !errors.Is(err, ErrNewerFormat) || st.Recovery().Rebuilt {
		t.Errorf("Open() error = %v, and the caches were emptied = %t", err, st.Recovery().Rebuilt)
	}
}

func TestTheEndOfAnImportBringsNoQueueBack(t *testing.T) {
	s := openState(t, t.TempDir())
	topic := fact.Topic{ID: 1, Name: "copies", ReadQueues: 1}
	copied := fact.Import{Queue: topic.Queue(0), First: 7, End: 7}
	must(t, s.Apply(propose(t, s, func(b *fact.Batch) {
		s.Topics.Put(b, topic)
		s.Imports.Put(b, copied)
		s.Topics.Delete(b, topic)
		s.Imports.Delete(b, copied)
	})))
	if queues := s.Store.Queues(); len(queues) > 0 {
		t.Errorf("the store has the queues %v", queues)
	}
}
