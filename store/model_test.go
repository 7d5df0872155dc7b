package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// A model runs operations on a store and on plain slices, and checks that the two agree. Any operation may be cut
// short by a crash; the model then allows it to have happened, or not.
type model struct {
	*owner
	rng *rand.Rand

	base       store.Mark // Before the first of history.
	history    []modelEntry
	committed  uint64     // No cut goes below this index.
	durable    uint64     // Entries up to this index survive everything.
	trimmed    uint64     // The log never starts after this index.
	saved      store.Mark // A checkpoint at least this far is on disk,
	savedStart uint64     // and with it a start at least this far.
	restarting *store.Mark
	pending    func() error // Commits a checkpoint that was begun earlier.

	fuse      int // The crash comes with so many more changes to the disk, unless it is zero.
	crash     crash
	crashed   bool
	sentSoFar int
}

type modelEntry struct {
	store.Entry
	messages []message
}

type crash string

const (
	kill           crash = "kill"
	totalPowerLoss crash = "power loss that keeps nothing unsynced"
	powerLoss      crash = "power loss that keeps some pages"
)

var (
	crashes     = []crash{kill, totalPowerLoss, powerLoss}
	modelQueues = []store.QueueID{orders, {Topic: 1, Queue: 1}, refunds}
	errKilled   = errors.New("killed")
)

const modelKeys = 5

func newModel(t reporter, config store.Config, seed uint64) *model {
	m := &model{owner: &owner{t: t, config: config, term: 1}, rng: rand.New(rand.NewPCG(seed, 0))}
	m.fs().Intercept(func(op faultfs.Op, _ string) error {
		if m.fuse > 0 && op != faultfs.Read && op != faultfs.Open && op != faultfs.Map {
			if m.fuse--; m.fuse == 0 {
				m.crashNow(m.crash)
			}
		}
		if m.crashed {
			return errKilled
		}
		return nil
	})
	return m
}

func (m *model) crashNow(how crash) {
	m.crashed = true
	switch how {
	case totalPowerLoss:
		m.fs().PowerLoss(nil)
	case powerLoss:
		m.fs().PowerLoss(m.rng)
	}
}

// do runs an operation, which may fail only by a crash, and recovers from that.
func (m *model) do(operation func() error) {
	if err := operation(); m.crashed {
		m.recover()
	} else {
		must(m.t, err)
	}
}

func (m *model) end() uint64 { return m.base.Index + uint64(len(m.history)) }

func (m *model) through(index uint64) []modelEntry { return m.history[:index-m.base.Index] }

func (m *model) markAt(index uint64) store.Mark {
	if index == m.base.Index {
		return m.base
	}
	return markAfter(m.history[index-m.base.Index-1].Entry)
}

func (m *model) recover() {
	for m.crashed || m.Store == nil {
		m.stop()
		m.crashed, m.pending = false, nil
		if err := m.reopen(); !m.crashed {
			must(m.t, err)
			m.accept()
			if err := m.apply(m.committed); !m.crashed {
				must(m.t, err)
			}
		}
	}
	m.check()
}

// accept checks that what Open found is allowed, and makes it the model's.
func (m *model) accept() {
	start, end := m.Log().Start(), m.Log().End()
	if at := m.restarting; at != nil && start == *at {
		m.startAt(*at)
	}
	m.restarting = nil
	if end.Index < m.durable || end.Index > m.end() || start.Index < m.savedStart || start.Index > m.trimmed {
		m.t.Fatalf("the log holds (%d, %d], want a start from %d to %d and an end from %d to %d",
			start.Index, end.Index, m.savedStart, m.trimmed, m.durable, m.end())
	}
	found := m.Recovery()
	if found.Applied.Index < m.saved.Index || found.SetAside || found.Applied != m.markAt(found.Applied.Index) ||
		found.State == nil && found.Applied != start ||
		found.State != nil && !bytes.Equal(found.State, stateAt(found.Applied)) {
		m.t.Fatalf("Recovery() = %+v, want a checkpoint from %+v on", found, m.saved)
	}
	m.history, m.durable = m.through(end.Index), end.Index
	m.committed = max(min(m.committed, end.Index), start.Index)
}

func (m *model) startAt(at store.Mark) {
	m.base, m.history, m.saved, m.pending, m.restarting = at, nil, store.Mark{}, nil, nil
	m.committed, m.durable, m.trimmed, m.savedStart = at.Index, at.Index, at.Index, at.Index
}

// appendBatch adds an entry with messages of these sizes.
func (m *model) appendBatch(sizes ...int) error {
	m.next = map[store.QueueID]int64{}
	for _, e := range m.history {
		for _, sent := range e.messages {
			m.next[sent.queue]++
		}
	}
	var messages []message
	for _, size := range sizes {
		m.sentSoFar++
		messages = append(messages, message{
			queue: modelQueues[size%len(modelQueues)], body: strings.Repeat("m", size), time: int64(m.sentSoFar),
			id: fmt.Sprint("id-", m.sentSoFar), keys: fmt.Sprint("key-", m.sentSoFar%modelKeys),
		})
	}
	e := m.entry(messages)
	e.Position, e.Kind = m.markAt(m.end()).Position, uint8(len(sizes))
	m.history = append(m.history, modelEntry{e, messages})
	return m.Log().Append([]store.Entry{{Term: e.Term, Index: e.Index, Kind: e.Kind, Data: e.Data}})
}

func (m *model) commit(through uint64) error {
	m.committed = through
	return m.apply(through)
}

func (m *model) syncLog() error {
	_, err := m.Log().Sync()
	if err == nil {
		m.durable = m.end()
	}
	return err
}

func (m *model) truncate(after uint64) error {
	m.term++
	m.durable = min(m.durable, after)
	err := m.Log().Truncate(after)
	if err == nil {
		m.history = m.through(after)
	}
	return err
}

func (m *model) begin() error {
	commit, applied, start := m.beginCheckpoint(), m.applied, m.Log().Start().Index
	m.pending = func() error {
		m.pending = nil
		err := commit()
		if err == nil {
			m.durable, m.saved, m.savedStart = m.end(), applied, start
		}
		return err
	}
	return nil
}

func (m *model) finish() error {
	if m.pending == nil {
		return nil
	}
	return m.pending()
}

func (m *model) trimThrough(index uint64) error {
	m.trimmed = max(m.trimmed, index)
	return m.trim(index)
}

func (m *model) restartLog() error {
	m.term++
	at := store.Mark{Position: m.markAt(m.end()).Position + 1000, Index: m.end() + 10, Term: m.term}
	m.restarting = &at
	err := m.Restart(at)
	if err == nil {
		m.startAt(at)
		m.applied = at
	}
	return err
}

func (m *model) discardCaches() error {
	m.saved, m.pending = store.Mark{}, nil
	if err := m.DiscardCaches(); err != nil {
		return err
	}
	m.applied = m.Recovery().Applied
	return m.apply(m.committed)
}

// loseCheckpoint removes the file after a power loss. Trims within the first file are then forgotten.
func (m *model) loseCheckpoint() error {
	m.crashNow(powerLoss)
	m.stop()
	m.saved, m.savedStart = store.Mark{}, m.base.Index
	if err := os.Remove(m.path("checkpoint")); !errors.Is(err, fs.ErrNotExist) {
		must(m.t, err)
	}
	return nil
}

func (m *model) check() {
	m.checkLog()
	start := m.Log().Start().Index
	byQueue, byKey := map[store.QueueID][]message{}, map[store.FindRequest][]message{}
	for _, e := range m.through(m.applied.Index)[start-m.base.Index:] {
		for _, sent := range e.messages {
			request := store.FindRequest{Topic: sent.queue.Topic, Key: sent.keys, Max: 1 << 20}
			byQueue[sent.queue] = append(byQueue[sent.queue], sent)
			byKey[request] = slices.Insert(byKey[request], 0, sent)
		}
	}
	for _, q := range modelQueues {
		m.wantQueue(q, byQueue[q])
	}
	for key := range modelKeys {
		for _, topic := range []int64{orders.Topic, refunds.Topic} {
			request := store.FindRequest{Topic: topic, Key: fmt.Sprint("key-", key), Max: 1 << 20}
			m.wantFound(request, byKey[request]...)
		}
	}
}

func (m *model) checkLog() {
	log := m.Log()
	start, synced, end := log.Start(), log.Synced(), log.End()
	if start != m.markAt(start.Index) || end != m.markAt(m.end()) || synced.Index < max(m.durable, start.Index) {
		m.t.Fatalf("start, synced and end are %v, %v and %v, want entries to %d, synced to %d",
			start, synced, end, m.end(), m.durable)
	}
	want := m.history[start.Index-m.base.Index:]
	if !slices.EqualFunc(m.entries(start.Index+1, end.Index+1), want, func(got store.Entry, want modelEntry) bool {
		return sameEntry(got, want.Entry)
	}) {
		m.t.Fatalf("the entries in (%d, %d] are not those that were appended", start.Index, end.Index)
	}
	for _, e := range want {
		mark, err := log.MarkAfter(e.Index)
		if term, _ := log.Term(e.Index); err != nil || mark != markAfter(e.Entry) || term != e.Term {
			m.t.Fatalf("entry %d has term %d and mark %v (%v), want %v", e.Index, term, mark, err, markAfter(e.Entry))
		}
	}
}

func sameEntry(a, b store.Entry) bool {
	return markAfter(a) == markAfter(b) && a.Kind == b.Kind && bytes.Equal(a.Data, b.Data)
}
