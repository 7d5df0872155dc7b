package park

import (
	"cmp"
	"math"

	"github.com/tidwall/btree"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// A Cursor is a place in the order of parks: by what they wait for, then due time, then id.
type Cursor struct {
	waiting fact.Waiting
	due, id int64
}

// First is the place before every park that waits for that.
func First(waiting fact.Waiting) Cursor { return Cursor{waiting: waiting} }

// CursorAt is the place of p.
func CursorAt(p fact.Park) Cursor { return Cursor{p.Waiting, p.Due, p.ID} }

// After is the place that follows the park with that due time and id.
func After(waiting fact.Waiting, due, id int64) Cursor {
	return Cursor{waiting, max(due, 0), max(id, 0)}.Next()
}

// Next is the place just after c.
func (c Cursor) Next() Cursor {
	c.id = min(c.id, math.MaxInt64-1) + 1
	return c
}

func (c Cursor) compare(d Cursor) int {
	return cmp.Or(cmp.Compare(c.waiting, d.waiting), cmp.Compare(c.due, d.due), cmp.Compare(c.id, d.id))
}

func (c Cursor) less(d Cursor) bool { return c.compare(d) < 0 }

// A layer holds the changes since some checkpoint. It hides what lies below it under the same id.
type layer struct {
	changes map[int64]change
	byDue   *btree.BTreeG[Cursor]
	moved   map[int64]int64 // The ids of carried parks, by position.
}

type change struct {
	park     fact.Park
	released bool
	hides    bool // A lower layer has this id.
}

func newLayer() *layer {
	return &layer{
		changes: map[int64]change{},
		byDue:   btree.NewBTreeGOptions(Cursor.less, btree.Options{NoLocks: true}),
		moved:   map[int64]int64{},
	}
}

// put states p; existed says whether the table had its id.
func (l *layer) put(p fact.Park, existed bool) {
	l.changes[p.ID] = change{park: p, hides: l.remove(p.ID, existed)}
	l.byDue.Set(CursorAt(p))
	if p.Position != p.ID {
		l.moved[p.Position] = p.ID
	}
}

func (l *layer) release(id int64, existed bool) {
	if l.remove(id, existed) {
		l.changes[id] = change{released: true, hides: true}
	}
}

// remove takes id out of this layer and reports whether a lower one has it.
func (l *layer) remove(id int64, existed bool) (below bool) {
	old, ok := l.changes[id]
	if !ok {
		return existed
	}
	delete(l.changes, id)
	if !old.released {
		l.byDue.Delete(CursorAt(old.park))
		delete(l.moved, old.park.Position)
	}
	return old.hides
}

// absorb takes in the changes of the layer above.
func (l *layer) absorb(upper *layer) {
	for id, c := range upper.changes {
		if c.released {
			l.release(id, c.hides)
		} else {
			l.put(c.park, c.hides)
		}
	}
}

func (l *layer) has(id int64) bool {
	if l == nil {
		return false
	}
	_, ok := l.changes[id]
	return ok
}

// scan appends the parks from there on that upper does not hide, through the first that is past until or limit.
func (l *layer) scan(parks []fact.Park, from Cursor, until int64, limit int, upper *layer) []fact.Park {
	l.byDue.Ascend(from, func(c Cursor) bool {
		if c.waiting != from.waiting {
			return false
		}
		if upper.has(c.id) {
			return true
		}
		parks = append(parks, l.changes[c.id].park)
		limit--
		return limit >= 0 && c.due <= until
	})
	return parks
}

// between appends the parks that lie in [from, to) and that upper does not hide.
func (l *layer) between(parks []fact.Park, from, to int64, upper *layer) []fact.Park {
	for id, c := range l.changes {
		if !c.released && from <= c.park.Position && c.park.Position < to && !upper.has(id) {
			parks = append(parks, c.park)
		}
	}
	return parks
}
