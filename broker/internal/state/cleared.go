package state

import (
	"iter"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// IsCleared reports whether the message at an offset is a dead letter that was purged or redriven.
func (s *State) IsCleared(q fact.Queue, offset int64) bool {
	marks, _ := s.Cleared.Get(fact.SpanOf(q, offset))
	return marks.Has(offset)
}

// Uncleared yields the other offsets in [from, to).
func (s *State) Uncleared(q fact.Queue, from, to int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for offset := from; offset < to; {
			span := fact.SpanOf(q, offset)
			marks, _ := s.Cleared.Get(span)
			for ; offset < min(to, span.First+fact.ClearedSpan); offset++ {
				if !marks.Has(offset) && !yield(offset) {
					return
				}
			}
		}
	}
}
