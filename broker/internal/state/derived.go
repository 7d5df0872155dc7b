package state

import "slices"

// A Tally is a sum over a table's rows, as they will be once everything proposed is applied. It is the sequencer's.
type Tally[V any] struct {
	weigh func(V) int
	rows  func(yield func(V) bool)
	sum   int
	known bool // Else rows have changed that were not proposed here, and it is worked out when next needed.
}

func (t *Table[K, V]) tally(weigh func(V) int) *Tally[V] {
	t.tallies = append(t.tallies, &Tally[V]{weigh: weigh, rows: t.eachLatest})
	return t.tallies[len(t.tallies)-1]
}

// Sum returns the tally.
func (t *Tally[V]) Sum() int {
	if !t.known {
		t.sum, t.known = 0, true
		for row := range t.rows {
			t.sum += t.weigh(row)
		}
	}
	return t.sum
}

func (t *Table[K, V]) eachLatest(yield func(V) bool) {
	for key, p := range t.rows {
		if _, changing := t.proposed[key]; !changing && !yield(p.Row) {
			return
		}
	}
	for _, p := range t.proposed {
		if !p.deleted && !yield(p.Row) {
			return
		}
	}
}

// count comes before the proposal that it counts.
func (t *Table[K, V]) count(row V, deleted bool) {
	for _, tally := range t.tallies {
		if old, had := t.Latest(row.Key()); had {
			tally.sum -= tally.weigh(old)
		}
		if !deleted {
			tally.sum += tally.weigh(row)
		}
	}
}

func (t *Table[K, V]) forgetTallies() {
	for _, tally := range t.tallies {
		tally.known = false
	}
}

// Of returns the applied rows that belong to an id, in the order of the log. See [State] for the tables that can tell.
func (t *Table[K, V]) Of(id int64) []V {
	t.mu.RLock()
	placed := make([]Placed[V], 0, len(t.owned[id]))
	for key := range t.owned[id] {
		placed = append(placed, t.rows[key])
	}
	t.mu.RUnlock()
	slices.SortFunc(placed, byPosition)
	return rowsOf(placed)
}

// set and unset are called with mu held.
func (t *Table[K, V]) set(key K, p Placed[V]) {
	if t.owner != nil {
		id := t.owner(p.Row)
		if old, had := t.rows[key]; !had || t.owner(old.Row) != id {
			if t.unset(key); t.owned[id] == nil {
				t.owned[id] = map[K]struct{}{}
			}
			t.owned[id][key] = struct{}{}
		}
	}
	t.rows[key] = p
}

func (t *Table[K, V]) unset(key K) {
	if old, had := t.rows[key]; had && t.owner != nil {
		id := t.owner(old.Row)
		if delete(t.owned[id], key); len(t.owned[id]) == 0 {
			delete(t.owned, id)
		}
	}
	delete(t.rows, key)
}
