// Package consumequeue maps a queue and an offset to a record in the log.
//
// All queues share one series of files, in which each is given extents that grow with its traffic. So thousands of
// queues cost one mapping and one sync, where a file for each would cost thousands of both. Every queue starts a new
// extent in a new file, so that a file covers one stretch of the log and is dropped with it.
package consumequeue

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/perigeemq/perigeemq/store/internal/cachefile"
	"github.com/perigeemq/perigeemq/store/internal/disk"
)

const (
	minExtent = 8
	// An extent takes at most this fraction of a file, which bounds what a queue that falls silent wastes.
	minExtentsPerFile = 32
)

// A Table is every queue. One goroutine writes it; Bounds, IDs, Read and Search may be called from any.
type Table struct {
	files       *cachefile.Series[Usage]
	fileEntries int

	// The writer changes queues, and each one's first and extents, under mu, and reads them without it.
	mu     sync.RWMutex
	queues map[ID]*queue

	unpublished []*queue
	highest     int32 // No queue has had a higher number.
}

type queue struct {
	seed    uint32
	first   int64
	end     atomic.Int64 // What readers see of next.
	next    int64
	tail    extent   // The last of extents, if there is one.
	extents []extent // By first offset. Each ends where the next begins, if not sooner.

	// Entries in tail's file and in the one before it, which size the next extent.
	recent, earlier int64
}

// New returns a table in a folder, which [Table.Load] must follow.
func New(pool *disk.Pool, dir string, fileEntries int) *Table {
	return &Table{files: cachefile.New(pool, dir, Usage.fits), fileEntries: fileEntries}
}

// Append adds an entry. An empty queue may start at any later offset. If it fails, it can be tried again.
func (t *Table) Append(id ID, offset int64, e Entry) error {
	q := t.queues[id]
	if q == nil || offset > q.next && q.first == q.next {
		q = t.raise(id, offset)
	}
	if offset != q.next {
		return fmt.Errorf("queue %d of topic %d ends at offset %d and cannot take offset %d",
			id.Queue, id.Topic, q.next, offset)
	}
	if offset >= q.tail.end() || q.tail.file != t.files.Active() {
		if err := t.extend(id, q, math.MaxInt64); err != nil {
			return err
		}
	}
	if err := t.files.Write(func(data []byte) { e.put(data[q.tail.fileOffset(offset):], q.seed, offset) }); err != nil {
		return err
	}
	q.tail.file.State.Last = max(q.tail.file.State.Last, e.Position)
	if q.next == q.end.Load() {
		t.unpublished = append(t.unpublished, q)
	}
	q.next++
	q.recent++
	return nil
}

// Skip moves a queue's end up to an offset. However many it passes, they share one entry, which has no size.
func (t *Table) Skip(id ID, end int64, e Entry) error {
	q := t.queues[id]
	if q == nil || q.first == q.next {
		t.SetFirst(id, end)
		return nil
	}
	if end <= q.next {
		return nil
	}
	if err := t.extend(id, q, 1); err != nil {
		return err
	}
	if err := t.Append(id, q.next, e); err != nil {
		return err
	}
	q.next = end
	return nil
}

// extend gives a queue a new extent in the active file, of at most so many entries.
func (t *Table) extend(id ID, q *queue, most int64) error {
	if f := t.files.Active(); f == nil || freeSlots(f) < 1 {
		if err := t.files.Roll(FileSize(t.fileEntries), Usage{}); err != nil {
			return err
		}
	}
	f := t.files.Active()
	if q.tail.file != f {
		q.earlier, q.recent = q.recent, 0
	}
	wanted := min(max(q.recent, q.earlier)/2, int64(t.fileEntries/minExtentsPerFile))
	capacity := min(max(wanted, minExtent), freeSlots(f), most)
	x := extent{file: f, first: q.next, slot: uint32(f.State.Usage.Slots), capacity: uint32(capacity)}
	if err := t.files.Write(func(data []byte) { x.put(data[directoryOffset(f)-extentSize:], id) }); err != nil {
		return err
	}
	f.State.Usage.Slots += capacity
	f.State.Usage.Extents++

	t.mu.Lock()
	defer t.mu.Unlock()
	q.add(x)
	return nil
}

// add makes x the tail, in place of any extents that it overtakes.
func (q *queue) add(x extent) {
	for len(q.extents) > 0 && q.extents[len(q.extents)-1].first >= x.first {
		q.extents = q.extents[:len(q.extents)-1]
	}
	q.extents, q.tail = append(q.extents, x), x
}

// Publish shows readers what was appended.
func (t *Table) Publish() {
	for _, q := range t.unpublished {
		q.end.Store(q.next)
	}
	t.unpublished = t.unpublished[:0]
}

// SetFirst raises a queue's first offset, and its end too if that is lower.
func (t *Table) SetFirst(id ID, offset int64) {
	if first, _ := t.Bounds(id); offset > first {
		t.raise(id, offset)
	}
}

func (t *Table) raise(id ID, first int64) *queue {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[id]
	if q == nil {
		q = &queue{seed: id.seed()}
		t.queues[id], t.highest = q, max(t.highest, id.Queue)
	}
	q.raise(first)
	return q
}

func (q *queue) raise(first int64) {
	q.first = max(q.first, first)
	q.next = max(q.next, first)
	q.end.Store(max(q.end.Load(), first))
}

// DropTopic forgets a topic's queues. Their slots go with the files that they are in.
func (t *Table) DropTopic(topic int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if int(t.highest) >= len(t.queues) {
		maps.DeleteFunc(t.queues, func(id ID, _ *queue) bool { return id.Topic == topic })
		return
	}
	for number := range t.highest + 1 {
		delete(t.queues, ID{Topic: topic, Queue: number})
	}
}

// Trim takes out the files that point only before a log position, and returns them for the caller to remove.
func (t *Table) Trim(position int64) []*disk.File {
	retired := t.files.Trim(position)
	if len(retired) == 0 {
		return nil
	}
	oldest := t.files.Files()[0].State.Number
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, q := range t.queues {
		kept := slices.IndexFunc(q.extents, func(x extent) bool { return x.file.State.Number >= oldest })
		if kept < 0 {
			q.extents, q.tail = nil, extent{}
			q.raise(q.next)
		} else {
			q.extents = slices.Delete(q.extents, 0, kept)
			q.raise(q.extents[0].first)
		}
	}
	return retired
}

// Close unmaps the active file.
func (t *Table) Close() { t.files.Close() }
