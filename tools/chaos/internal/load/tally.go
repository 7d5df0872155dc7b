package load

import (
	"iter"
	"sync/atomic"
)

// A kind is something that a soak must have seen happen.
type kind int

const (
	plain kind = iota
	keyed
	batched
	compressed
	oneWay
	deduplicated
	timers
	carried
	recalled
	recalledLate
	committed
	rolledBack
	checkedBack
	retried
	deadLettered
	filteredByTag
	filteredBySQL
	processed
	visits
	removed
	kept
	kinds
)

var kindNames = [kinds]string{
	plain: "plain messages", keyed: "keyed messages", batched: "batches", compressed: "compressed messages read back",
	oneWay: "one-way messages handled", deduplicated: "repeats dropped by their dedup key",
	timers: "short timers", carried: "timers that outlived their file", recalled: "timers recalled at once", recalledLate: "timers recalled after their file had gone",
	committed: "transactions committed", rolledBack: "transactions rolled back", checkedBack: "check-backs answered",
	retried: "retries that succeeded", deadLettered: "dead letters", filteredByTag: "messages through a tag filter", filteredBySQL: "messages through an SQL filter",
	processed: "messages processed exactly once", visits: "visits by a new client", removed: "topics and groups removed", kept: "messages left on each replica",
}

// A Tally counts what has happened, by kind. It is safe for concurrent use.
type Tally struct{ counts [kinds]atomic.Int64 }

func (t *Tally) add(k kind) { t.counts[k].Add(1) }

func (t *Tally) addIf(happened bool, k kind) {
	if happened {
		t.add(k)
	}
}

func (t *Tally) set(k kind, count int) { t.counts[k].Store(int64(count)) }

// All yields every kind's name and count.
func (t *Tally) All() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for k, name := range kindNames {
			if !yield(name, t.counts[k].Load()) {
				return
			}
		}
	}
}
