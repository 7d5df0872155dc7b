package state

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting/unpack"
)

// A Row is a fact that states the whole value of its key.
type Row[K comparable] interface{ Key() K }

// A Placed is a row and the position of the fact that last stated it.
type Placed[V any] struct {
	Row      V     `msgpack:"r"`
	Position int64 `msgpack:"p"`
}

// A Table holds one kind of row, and gives that kind its apply, checkpoint and carry.
//
// Get, Len and Select show applied rows to any goroutine. Latest, Put and Delete are the sequencer's:
// they also see what it has proposed since.
type Table[K comparable, V Row[K]] struct {
	kind     fact.Kind
	proposed proposals[K, V]
	applied  func(row V, deleted bool) error // What else an applied row causes; may be nil.
	dead     func(*Census, V) bool           // Nil if a row ends only by being deleted.
	owner    func(V) int64                   // The id under which Of finds a row; may be nil.
	tallies  []*Tally[V]

	mu    sync.RWMutex
	owned map[int64]map[K]struct{}
	rows  map[K]Placed[V] // Written by the applying goroutine, which therefore reads it unlocked.
}

// proposals are the rows that were decided but are not applied yet.
type proposals[K comparable, V any] map[K]proposal[V]

type proposal[V any] struct {
	Placed[V]
	deleted bool
}

// settle forgets the proposal for key if the fact at position is its latest.
func (p proposals[K, V]) settle(key K, position int64) {
	if latest, ok := p[key]; ok && latest.Position == position {
		delete(p, key)
	}
}

// table is what State needs of every Table.
type table interface {
	apply(d *fact.Decoder, f fact.Fact) error
	Len() int
	dropProposals()
	clear()
	capture() (encode func() ([]byte, error))
	restore(encoded []byte) error
	stale(before int64, c *Census) []Carry
	forget(before int64)
}

func newTable[K comparable, V Row[K]](s *State, kind fact.Kind) *Table[K, V] {
	t := &Table[K, V]{kind: kind, proposed: proposals[K, V]{}, rows: map[K]Placed[V]{}, owned: map[int64]map[K]struct{}{}}
	s.tables[kind] = t
	return t
}

// Get returns the applied row.
func (t *Table[K, V]) Get(key K) (V, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	placed, ok := t.rows[key]
	return placed.Row, ok
}

// Len counts the applied rows.
func (t *Table[K, V]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.rows)
}

// Select returns the applied rows that keep accepts (all, if it is nil), in the order of the log.
func (t *Table[K, V]) Select(keep func(V) bool) []V {
	if keep == nil {
		t.mu.RLock()
		all := t.all()
		t.mu.RUnlock()
		slices.SortFunc(all, byPosition)
		return rowsOf(all)
	}
	return rowsOf(t.placed(func(p Placed[V]) bool { return keep(p.Row) }))
}

func (t *Table[K, V]) all() []Placed[V] {
	return slices.AppendSeq(make([]Placed[V], 0, len(t.rows)), maps.Values(t.rows))
}

func rowsOf[V any](placed []Placed[V]) []V {
	rows := make([]V, len(placed))
	for i, p := range placed {
		rows[i] = p.Row
	}
	return rows
}

func (t *Table[K, V]) placed(keep func(Placed[V]) bool) []Placed[V] {
	var kept []Placed[V]
	t.mu.RLock()
	for _, p := range t.rows {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	t.mu.RUnlock()
	slices.SortFunc(kept, byPosition)
	return kept
}

func byPosition[V any](a, b Placed[V]) int { return cmp.Compare(a.Position, b.Position) }

// Latest returns the row as it will be once everything proposed is applied.
func (t *Table[K, V]) Latest(key K) (V, bool) {
	placed, ok := t.latest(key)
	return placed.Row, ok
}

func (t *Table[K, V]) latest(key K) (Placed[V], bool) {
	if p, ok := t.proposed[key]; ok {
		if p.deleted {
			return Placed[V]{}, false
		}
		return p.Placed, true
	}
	placed, ok := t.rows[key]
	return placed, ok
}

// AtMost bounds how many rows there will be once everything proposed is applied.
func (t *Table[K, V]) AtMost() int { return len(t.rows) + len(t.proposed) }

// Put proposes row.
func (t *Table[K, V]) Put(b *fact.Batch, row V) { t.propose(b, row, false) }

// Delete proposes to delete row.
func (t *Table[K, V]) Delete(b *fact.Batch, row V) { t.propose(b, row, true) }

func (t *Table[K, V]) propose(b *fact.Batch, row V, deleted bool) {
	t.count(row, deleted)
	t.proposed[row.Key()] = proposal[V]{Placed[V]{row, fact.AddRow(b, t.kind, row, deleted)}, deleted}
}

func (t *Table[K, V]) apply(d *fact.Decoder, f fact.Fact) error {
	row, err := fact.Decode[V](d, f)
	if err != nil {
		return err
	}
	key := row.Key()
	if len(t.tallies) > 0 {
		if _, own := t.proposed[key]; !own {
			t.forgetTallies()
		}
	}
	t.mu.Lock()
	if f.Deleted {
		t.unset(key)
	} else {
		t.set(key, Placed[V]{row, f.Position})
	}
	t.mu.Unlock()
	t.proposed.settle(key, f.Position)
	if t.applied == nil {
		return nil
	}
	return t.applied(row, f.Deleted)
}

func (t *Table[K, V]) dropProposals() {
	clear(t.proposed)
	t.forgetTallies()
}

func (t *Table[K, V]) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows, t.owned = map[K]Placed[V]{}, map[int64]map[K]struct{}{}
	t.forgetTallies()
}

// capture only copies the rows, so that the slow part runs off the applying goroutine.
func (t *Table[K, V]) capture() func() ([]byte, error) {
	rows := t.all()
	return func() ([]byte, error) {
		slices.SortFunc(rows, byPosition)
		return encode(rows)
	}
}

func (t *Table[K, V]) restore(encoded []byte) error {
	var rows []Placed[V]
	if err := unpack.Unmarshal(encoded, &rows); err != nil {
		return err
	}
	for _, p := range rows {
		t.set(p.Row.Key(), p)
	}
	return nil
}

// A Carry states one row again, unless it has been changed or deleted in the meantime.
// It calls need with the bytes that it is about to add, and gives up if that fails.
type Carry func(b *fact.Batch, need func(bytes int) error) error

// Dead reports whether the row is of no more use.
func (t *Table[K, V]) Dead(c *Census, row V) bool { return t.dead != nil && t.dead(c, row) }

// forget drops the rows that a trim has left behind. They were dead, or they would have been carried.
func (t *Table[K, V]) forget(before int64) {
	if t.dead == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, p := range t.rows {
		if p.Position < before {
			t.unset(key)
		}
	}
	t.forgetTallies()
}

func (t *Table[K, V]) stale(before int64, c *Census) []Carry {
	var carries []Carry
	for _, p := range t.placed(func(p Placed[V]) bool { return p.Position < before && !t.Dead(c, p.Row) }) {
		key := p.Row.Key()
		carries = append(carries, func(b *fact.Batch, need func(int) error) error {
			latest, ok := t.latest(key)
			if !ok || latest.Position >= before {
				return nil
			}
			err := need(fact.SizeOf(latest.Row))
			if err == nil {
				t.Put(b, latest.Row)
			}
			return err
		})
	}
	return carries
}
