// Package park indexes parked messages by id, due time and position.
//
// Changes gather in memory and reach the disk at checkpoints, since the log is their write-ahead log.
// A half that is settled between two checkpoints never touches the disk.
package park

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// Totals counts what is parked.
type Totals struct {
	Count [fact.Waitings]int64 `msgpack:"c"`
	Bytes int64                `msgpack:"b"`
}

func (t *Totals) add(p fact.Park, sign int64) {
	t.Count[p.Waiting] += sign
	t.Bytes += sign * int64(p.Size)
}

const maxScanned = 4096

// A Table holds the applied parks. One goroutine applies; any may read.
type Table struct {
	disk   *disk
	sooner chan struct{}

	mu      sync.Mutex
	active  *layer
	frozen  *layer // Being written to the disk, or nil.
	written int64  // The disk reflects every fact before this position.
	totals  Totals
	floor   [fact.Waitings]Cursor // No live park sorts before it, so scans skip what was released.
	// scanned is what scans have read from the disk since it last changed. A due park is looked up twice more.
	scanned map[int64]fact.Park
}

// Open opens the table that a checkpoint saw at version. It fails if the file has since been lost or damaged.
// The zero Version starts an empty table.
func Open(path string, version Version) (*Table, error) {
	d, summary, err := openDisk(path, version)
	if err != nil {
		return nil, err
	}
	t := &Table{disk: d, sooner: make(chan struct{}, 1)}
	t.start(summary)
	return t, nil
}

func (t *Table) start(s summary) {
	t.active, t.frozen, t.written, t.totals = newLayer(), nil, s.Written, s.Totals
	t.scanned = map[int64]fact.Park{}
	for waiting := range t.floor {
		t.floor[waiting] = First(fact.Waiting(waiting))
	}
}

// Clear forgets every park. It must not run beside a write from [Table.Freeze].
func (t *Table) Clear() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.start(summary{})
	return t.disk.clear()
}

// Close closes the file.
func (t *Table) Close() error { return t.disk.close() }

// Apply takes in the park, or its release, that the fact at position states.
func (t *Table) Apply(p fact.Park, released bool, position int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if position < t.written {
		return nil // A crash fell between writing the table and writing the checkpoint.
	}
	old, had, err := t.get(p.ID)
	if err != nil {
		return err
	}
	if had {
		t.totals.add(old, -1)
	}
	if released {
		t.active.release(p.ID, had)
		return nil
	}
	t.totals.add(p, 1)
	t.active.put(p, had)
	if at := CursorAt(p); at.less(t.floor[p.Waiting]) {
		t.floor[p.Waiting] = at
		if p.Waiting == fact.ForTime {
			select {
			case t.sooner <- struct{}{}:
			default:
			}
		}
	}
	return nil
}

// Sooner signals a timed message that is due before all that the last scan saw.
func (t *Table) Sooner() <-chan struct{} { return t.sooner }

// Totals counts what is parked now.
func (t *Table) Totals() Totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.totals
}

// Unwritten is how many changes are in memory only.
func (t *Table) Unwritten() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.frozen == nil {
		return len(t.active.changes)
	}
	return len(t.active.changes) + len(t.frozen.changes)
}

// Get finds a park by its id.
func (t *Table) Get(id int64) (fact.Park, bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.get(id)
}

func (t *Table) get(id int64) (fact.Park, bool, error) {
	if c, ok := t.inMemory(id); ok {
		return c.park, !c.released, nil
	}
	if id >= t.written {
		return fact.Park{}, false, nil
	}
	if p, ok := t.scanned[id]; ok {
		return p, true, nil
	}
	return t.disk.get(id)
}

func (t *Table) inMemory(id int64) (change, bool) {
	c, ok := t.active.changes[id]
	if !ok && t.frozen != nil {
		c, ok = t.frozen.changes[id]
	}
	return c, ok
}

func (t *Table) shadowed(id int64) bool {
	_, ok := t.inMemory(id)
	return ok
}

// At finds the park whose record lies at position now.
func (t *Table) At(position int64) (fact.Park, bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id, ok := t.active.moved[position]
	if !ok && t.frozen != nil {
		id, ok = t.frozen.moved[position]
	}
	if !ok {
		found, err := t.disk.between(position, position+1, 1, func(int64) bool { return false })
		if err != nil {
			return fact.Park{}, false, err
		}
		if id = position; len(found) > 0 {
			id = found[0].ID
		}
	}
	p, ok, err := t.get(id)
	return p, ok && p.Position == position, err
}

// Scan returns up to limit parks that wait for the same thing as from, starting there, by due time.
// Those due after until are left out; next is when the first of them is due, or math.MaxInt64.
func (t *Table) Scan(from Cursor, until int64, limit int) (parks []fact.Park, next int64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	floor := &t.floor[from.waiting]
	fromStart := !floor.less(from)
	if fromStart {
		from = *floor
	}
	if parks, err = t.disk.scan(from, until, limit, t.shadowed); err != nil {
		return nil, 0, err
	}
	t.noteScanned(parks)
	parks = t.active.scan(parks, from, until, limit, nil)
	if t.frozen != nil {
		parks = t.frozen.scan(parks, from, until, limit, t.active)
	}
	slices.SortFunc(parks, func(a, b fact.Park) int { return CursorAt(a).compare(CursorAt(b)) })
	if fromStart {
		if *floor = (Cursor{waiting: from.waiting, due: math.MaxInt64}); len(parks) > 0 {
			*floor = CursorAt(parks[0])
		}
	}
	for i, p := range parks {
		if i == limit || p.Due > until {
			return parks[:i], p.Due, nil
		}
	}
	return parks, math.MaxInt64, nil
}

func (t *Table) noteScanned(parks []fact.Park) {
	if len(t.scanned)+len(parks) > maxScanned {
		clear(t.scanned)
	}
	for _, p := range parks[:min(len(parks), maxScanned)] {
		t.scanned[p.ID] = p
	}
}

// Between returns up to limit parks whose records lie in [from, to), by position.
func (t *Table) Between(from, to int64, limit int) ([]fact.Park, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	parks, err := t.disk.between(from, to, limit, t.shadowed)
	if err != nil {
		return nil, err
	}
	parks = t.active.between(parks, from, to, nil)
	if t.frozen != nil {
		parks = t.frozen.between(parks, from, to, t.active)
	}
	slices.SortFunc(parks, func(a, b fact.Park) int { return cmp.Compare(a.Position, b.Position) })
	return parks[:min(limit, len(parks))], nil
}

// Freeze sets aside the changes made before position. The caller then runs write, on any goroutine,
// and freezes again only after it has returned. A failed write loses nothing.
func (t *Table) Freeze(position int64) (write func() (Version, error)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.frozen == nil {
		t.frozen = t.active
	} else {
		t.frozen.absorb(t.active)
	}
	t.active = newLayer()
	frozen, s := t.frozen, summary{Written: t.written, Totals: t.totals}
	return func() (Version, error) {
		if len(frozen.changes) > 0 {
			s.Written = position
			if err := t.disk.write(frozen, s); err != nil {
				return Version{}, err
			}
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.frozen, t.written = nil, s.Written
		clear(t.scanned)
		return t.disk.version(s.Written)
	}
}
