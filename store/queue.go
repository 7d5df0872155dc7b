package store

import (
	"fmt"

	"github.com/perigeemq/perigeemq/store/internal/consumequeue"
)

// Bounds returns a queue's first offset and its end. Both are 0 for a queue never written.
func (s *Store) Bounds(q QueueID) (first, end int64) { return s.queues.Bounds(q) }

// Queues returns every queue that was written or given a first offset, sorted.
func (s *Store) Queues() []QueueID { return s.queues.IDs() }

// OffsetAtPosition returns the first offset whose record is at or after a position, else the queue's end.
func (s *Store) OffsetAtPosition(q QueueID, position int64) (int64, error) {
	offset, err := s.queues.Search(q, func(e consumequeue.Entry) bool { return e.Position >= position })
	return offset, s.noticed(err)
}

// OffsetAtTime returns the first offset stored at or after a time, else the queue's end. Store times never fall.
func (s *Store) OffsetAtTime(q QueueID, unixMilli int64) (int64, error) {
	offset, err := s.queues.Search(q, func(e consumequeue.Entry) bool { return e.StoreTime >= unixMilli })
	return offset, s.noticed(err)
}

// StoreTime returns when the message at an offset was stored, or [ErrNotFound].
func (s *Store) StoreTime(q QueueID, offset int64) (int64, error) {
	e, err := s.queues.At(q, offset)
	if err != nil {
		return 0, fmt.Errorf("offset %d: %w", offset, s.noticed(err))
	}
	return e.StoreTime, nil
}

// Holds reports whether a queue's entry at an offset points to a position. Only that makes a position from a client
// trustworthy, since a body can imitate a record.
func (s *Store) Holds(q QueueID, offset, position int64) bool {
	e, err := s.queues.At(q, offset)
	return s.noticed(err) == nil && e.Position == position
}
