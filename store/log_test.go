package store_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/perigeemq/perigeemq/store"
)

func TestOldEntriesAreFoundWithoutATable(t *testing.T) {
	config := tiny(t)
	config.FileSize = 1 << 20
	o := start(t, config)
	rng := rand.New(rand.NewPCG(1, 2))
	entries := make([]store.Entry, 6000)
	for i := range entries {
		size := rng.IntN(500)
		if i%1000 == 7 {
			size = 100 << 10
		}
		entries[i] = store.Entry{Index: uint64(i + 1), Term: uint64(1 + i/700), Data: bytes.Repeat([]byte{byte(i)}, size)}
	}
	must(t, o.Log().Append(entries))
	o.applied = o.Log().End()
	must(t, o.checkpoint())
	o.restart()

	for _, i := range append(rng.Perm(len(entries))[:300], 0, 7, 8, len(entries)-1) {
		want := entries[i]
		mark, err := o.Log().MarkAfter(want.Index)
		if term, _ := o.Log().Term(want.Index); mark != markAfter(want) || term != want.Term || err != nil {
			t.Fatalf("entry %d has term %d and mark %v (%v), want %v", want.Index, term, mark, err, markAfter(want))
		}
		if !sameEntry(o.entries(want.Index, want.Index+1)[0], want) {
			t.Fatalf("entry %d is not what was appended", want.Index)
		}
	}
	if !slices.EqualFunc(o.entries(1, 6001), entries, sameEntry) {
		t.Error("reading the whole log gives other entries")
	}
}

func TestEntriesKeepsToItsLimits(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 10, 60)...)
	must(t, o.trim(5))
	size := len(o.entries(6, 7)[0].Data)
	for _, tc := range []struct {
		lo, hi   uint64
		maxBytes int
		want     int
		err      error
	}{
		{6, 9, 1 << 20, 3, nil},
		{6, 99, 1 << 20, 45, nil},
		{6, 99, 0, 1, nil},
		{6, 99, 30 * size, 30, nil},
		{6, 99, 30*size - 1, 29, nil},
		{5, 9, 1 << 20, 0, store.ErrTrimmed},
		{51, 99, 1 << 20, 0, store.ErrNotFound},
	} {
		entries, err := o.Log().Entries(tc.lo, tc.hi, tc.maxBytes)
		if wantError(t, err, tc.err); len(entries) != tc.want {
			t.Errorf("Entries(%d, %d, %d) returned %d, want %d", tc.lo, tc.hi, tc.maxBytes, len(entries), tc.want)
		}
	}
}

func TestAppendRefusesWhatDoesNotContinueTheLog(t *testing.T) {
	o := start(t, tiny(t))
	o.term = 2
	o.send(message{queue: orders})
	end := o.Log().End()
	for name, entries := range map[string][]store.Entry{
		"a gap":               {{Index: 3, Term: 2}},
		"a repeat":            {{Index: 1, Term: 2}},
		"an older term":       {{Index: 2, Term: 1}},
		"a gap later on":      {{Index: 2, Term: 2}, {Index: 4, Term: 2}},
		"more than a file is": {{Index: 2, Term: 2, Data: make([]byte, o.Log().MaxEntrySize()+1)}},
	} {
		if o.Log().Append(entries) == nil || o.Log().End() != end {
			t.Errorf("%s was not refused whole", name)
		}
	}
	must(t, o.Log().Append([]store.Entry{{Index: 2, Term: 2, Data: make([]byte, o.Log().MaxEntrySize())}}))
}

func TestWhatACheckpointCoversIsNeverCut(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 5)...)
	must(t, o.checkpoint())
	for range 2 {
		if o.Log().Truncate(4) == nil {
			t.Fatal("an entry below the checkpoint was cut")
		}
		o.restart()
	}
	o.wantAll(orders, sent)
}

func TestACheckpointOutsideTheLogIsRefused(t *testing.T) {
	o := start(t, tiny(t))
	o.send(message{queue: orders})
	o.applied.Index++
	if o.checkpoint() == nil {
		t.Error("it was written")
	}
}

func TestACancelledCallStops(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 5)...)
	ctx, cancel := context.WithCancel(background)
	cancel()
	_, read := o.Read(ctx, store.ReadRequest{Queue: orders}, nil)
	_, find := o.Find(ctx, store.FindRequest{Topic: orders.Topic, Key: "key-1"})
	for _, err := range []error{read, find, o.Log().Verify(ctx, store.Mark{})} {
		wantError(t, err, context.Canceled)
	}
}
