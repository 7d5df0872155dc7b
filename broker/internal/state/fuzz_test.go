package state

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting/fuzztest"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

func stateEveryKind(b *fact.Batch) {
	q := fact.Queue{Topic: 9, Number: 1}
	use, attributes := fact.GroupQueue{Group: 8, Queue: q}, map[string]string{"a": "b"}
	rec := record.Append(nil, &record.Message{Topic: []byte("orders"), Properties: record.Properties{}.Append(record.PropertyKeys, "k")})
	fact.AddRow(b, fact.KindFormat, fact.Format{Level: fact.Level}, false)
	fact.AddRow(b, fact.KindTopic, fact.Topic{ID: q.Topic, Name: "orders", ReadQueues: 2, Attributes: attributes}, false)
	fact.AddRow(b, fact.KindGroup, fact.Group{ID: 8, Name: "billing", Backoff: fact.Backoff{Delays: []int64{1}}, Forwards: []fact.Forward{{}}}, false)
	b.AddRecord(fact.KindMessage, q.ID(), 0, rec)
	parked := b.AddRecord(fact.KindParkedRecord, q.ID(), fact.MarkOffset, fact.Mark{Kind: fact.MarkExpired, Groups: []int64{8}}.On(rec))
	fact.AddRow(b, fact.KindPark, fact.ParkRow{ID: parked, Position: parked, Size: 90, Waiting: fact.ForTime, Due: 5, Group: "g"}, false)
	fact.AddRow(b, fact.KindPark, fact.ParkRow{ID: parked, Outcome: fact.Delivered}, true)
	fact.AddRow(b, fact.KindOffset, fact.Offset{GroupQueue: use, Next: 1}, false)
	fact.AddRow(b, fact.KindLock, fact.Lock{GroupQueue: use, Owner: "o"}, false)
	fact.AddRow(b, fact.KindProducer, fact.Producer{Window: fact.Receipts{{Sequence: 1, Asides: fact.Asides{{Index: 1}}}}}, false)
	fact.AddRow(b, fact.KindDedup, fact.Dedup{Expires: 7}, false)
	fact.AddRow(b, fact.KindCleared, fact.Cleared{Span: fact.SpanOf(q, 0)}.With(3), false)
	fact.AddRow(b, fact.KindExpired, fact.Expired{GroupQueue: use}, false)
	fact.AddRow(b, fact.KindMoves, fact.Moves{GroupQueue: use, List: []fact.Move{{To: 1, Note: "n"}}}, false)
	fact.AddRow(b, fact.KindEras, fact.Eras{GroupQueue: use, List: []fact.Era{{From: 1}}}, false)
	fact.AddRow(b, fact.KindImport, fact.Import{First: 1}, false)
	fact.AddRow(b, fact.KindLoss, fact.Loss{At: 1, Until: 2, Ends: []fact.QueueEnd{{Queue: q, End: 3}}}, false)
	fact.AddRow(b, fact.KindQueueStart, fact.QueueStart{Queue: q, First: 1}, false)
	fact.AddRow(b, fact.KindTrim, fact.Trim{}, false)
}

func openSmall(t testing.TB, dir string) *State {
	st, err := store.Open(store.Config{Dir: dir, FileSize: 16 << 10, QueueFileEntries: 32, IndexEntries: 32, FS: faultfs.New()})
	must(t, err)
	s, err := Open(st, dir, zerolog.Nop())
	must(t, err)
	t.Cleanup(func() {
		must(t, s.Close())
		must(t, st.Close())
	})
	return s
}

// savedState is the state's part of a checkpoint, without the parks.
func savedState(t testing.TB, s *State) []byte {
	tables, err := s.captureTables()()
	must(t, err)
	encoded, err := encode(snapshot{Time: s.Time(), Tables: tables})
	must(t, err)
	return encoded
}

// FuzzFacts takes its input for an entry that has passed its checksum. Whatever can be applied must fit a checkpoint.
func FuzzFacts(f *testing.F) {
	f.Add(propose(f, openSmall(f, f.TempDir()), stateEveryKind).Data)
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		s, entries := openSmall(t, dir), []store.Entry{{Term: 1, Index: 1, Data: data}}
		if s.Store.Log().Append(entries) != nil {
			t.Skip("the entry is larger than a file")
		}
		var err error
		fuzztest.Proportionate(t, len(data), func() {
			for found := range fact.Scavenge(data, store.EntryHeaderSize) {
				if _, _, err := found.Record(); err != nil {
					t.Errorf("a scavenged fact has no record: %v", err)
				}
			}
			for stated := range fact.All(entries[0]) {
				if _, rec, err := stated.Record(); err == nil {
					fact.MarkIn(rec)
				}
				_, _, _ = stated.Row(new(fact.Decoder))
			}
			err = s.Apply(entries[0])
		})
		if err != nil {
			return
		}
		saved, restored := savedState(t, s), newState(s.Store)
		must(t, restored.restore(saved, filepath.Join(dir, parksFile)))
		if again := savedState(t, restored); len(again) != len(saved) { // A map is written in any order.
			t.Errorf("the checkpoint %q came back as %q", saved, again)
		}
	})
}

func FuzzCheckpoint(f *testing.F) {
	dir := f.TempDir()
	sample := openSmall(f, dir)
	must(f, sample.Apply(propose(f, sample, stateEveryKind)))
	f.Add(savedState(f, sample))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := newState(sample.Store)
		var err error
		fuzztest.Proportionate(t, len(data), func() {
			_, _ = ReadSaved(data, dir)
			err = s.restore(bytes.Clone(data), filepath.Join(dir, parksFile))
		})
		if err != nil {
			return
		}
		s.Stale(1<<62, s.Census(0))
		if _, err := ReadSaved(savedState(t, s), dir); err != nil {
			t.Errorf("the next checkpoint cannot be read: %v", err)
		}
	})
}
