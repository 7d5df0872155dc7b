package consumequeue

import (
	"github.com/perigeemq/perigeemq/store/internal/cachefile"
)

// State is what a checkpoint keeps of a table. Extents are not in it: each file lists its own.
type State struct {
	Files  []cachefile.State[Usage]
	Queues []QueueState
}

// QueueState is one queue's bounds.
type QueueState struct {
	_msgpack   struct{} `msgpack:",as_array"` //nolint:unused // Read by the encoder.
	Topic      int64
	Queue      int32
	First, End int64
}

// Snapshot returns the table's state, and a function for another goroutine that makes that state durable.
func (t *Table) Snapshot() (state State, sync func() error) {
	state.Queues = make([]QueueState, 0, len(t.queues))
	for id, q := range t.queues {
		state.Queues = append(state.Queues, QueueState{Topic: id.Topic, Queue: id.Queue, First: q.first, End: q.next})
	}
	state.Files, sync = t.files.Snapshot()
	return state, sync
}

// Load cuts the table back to a state; the zero State empties it. Damaged files are a base.ErrCorrupt.
func (t *Table) Load(state State) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unpublished = nil
	t.queues = make(map[ID]*queue, len(state.Queues))
	for _, saved := range state.Queues {
		id := ID{Topic: saved.Topic, Queue: saved.Queue}
		q := &queue{seed: id.seed(), first: saved.First, next: saved.End}
		q.end.Store(saved.End)
		t.queues[id], t.highest = q, max(t.highest, id.Queue)
	}
	if err := t.files.Load(state.Files); err != nil {
		return err
	}
	for _, f := range t.files.Files() {
		if err := t.loadExtents(f); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) loadExtents(f *file) error {
	directory := make([]byte, f.State.Usage.Extents*extentSize)
	if err := f.Read(directory, directoryOffset(f)); err != nil {
		return err
	}
	for at := len(directory) - extentSize; at >= 0; at -= extentSize {
		id, x, sound := parseExtent(directory[at:], f)
		if !sound || int64(x.slot)+int64(x.capacity) > f.State.Usage.Slots {
			return f.Damaged(directoryOffset(f) + int64(at))
		}
		if q := t.queues[id]; q != nil {
			q.add(x)
			q.recent = int64(x.capacity)
		}
	}
	return nil
}
