package index

import (
	"context"
	"errors"
	"slices"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

// A Query asks for a key's records that were stored from From to To, in Unix milliseconds.
type Query struct {
	Topic    int64
	Key      []byte
	From, To int64
}

// Find calls visit with the position of each candidate, newest first, until it returns false. Candidates are of the
// right topic, but their key may only share a hash, their time is right only to the second, and they may repeat.
func (x *Index) Find(ctx context.Context, q Query, visit func(position int64) bool) error {
	for _, f := range slices.Backward(x.files.Files()) {
		more, err := x.findIn(ctx, f, q, visit)
		if errors.Is(err, base.ErrTrimmed) {
			return nil
		}
		if err != nil || !more {
			return err
		}
	}
	return nil
}

func (x *Index) findIn(ctx context.Context, f *file, q Query, visit func(position int64) bool) (more bool, err error) {
	hash, from, to := hashKey(q.Topic, q.Key), seconds(q.From), seconds(q.To)

	x.mu.RLock()
	usage, inMemory := f.State.Usage, f == x.linked
	slot := usage.slot(hash)
	var number uint32
	if inMemory {
		number = x.heads[slot]
	}
	x.mu.RUnlock()
	if usage.Count == 0 || usage.To < from || usage.From > to {
		return true, nil
	}

	b := make([]byte, entrySize)
	if !inMemory {
		if err := f.Read(b[:slotSize], usage.slotOffset(slot)); err != nil {
			return false, err
		}
		if number = parseSlot(b); number > usage.Count {
			return false, f.Damaged(usage.slotOffset(slot))
		}
	}
	for number != 0 {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		if err := f.Read(b, entryOffset(number)); err != nil {
			return false, err
		}
		e, sound := parseEntry(b, number)
		if !sound || usage.slot(e.hash) != slot || e.previous >= number {
			return false, f.Damaged(entryOffset(number))
		}
		if e.hash == hash && e.topic == q.Topic && from <= e.second && e.second <= to && !visit(e.position) {
			return false, nil
		}
		number = e.previous
	}
	return true, nil
}
