package sequencer

import (
	"errors"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

const (
	maxTarget  = 512 << 10
	maxReserve = 32 << 20
	raftRoom   = 2 << 10 // Always left for the entries that begin a term, or the broker could not start.
)

var (
	errNextBatch = errors.New("the batch is full")
	errNoRoom    = remoting.Errorf(remoting.DiskFull, "the broker's disk is full; free some space, or let consumers catch up so that old files can go")
)

// A Draft is the batch being decided, and the state as it will be once all that was proposed is applied.
type Draft struct {
	*fact.Batch
	State *state.State

	// Crowded says why the disks should take no new messages, or is nil. Those that are stored already may still move on.
	Crowded error
	// Weak says that fewer replicas keep up than the operator asked for, or is nil.
	Weak error

	ends  map[fact.Queue]*queueEnd
	last  *queueEnd // The one of ends that was used last in this batch, or nil.
	limit int
	roomy int  // The batch may grow to this size and leave the reserve alone.
	tight bool // The disk has only its reserve, which is for small facts that help to free space.
}

// A queueEnd is a queue's next offset, and the store time of the last message that this leader has put in it.
type queueEnd struct {
	queue        fact.Queue
	next, stored int64
}

func (d *Draft) reset(at store.Mark, unixMilli int64, limit int) {
	d.Reset(at, unixMilli)
	d.last, d.limit, d.roomy, d.tight = nil, limit, 0, false
}

// target is the size at which a batch is closed. It is well below a file's, so little of each file goes unused.
func (d *Draft) target() int { return min(maxTarget, d.limit/8) }

func (d *Draft) filled() bool { return len(d.Bytes()) >= d.target() }

// Tight reports whether the disk has only its reserve.
func (d *Draft) Tight() bool { return d.tight }

// Limit is the most that one batch can hold.
func (d *Draft) Limit() int { return d.limit }

// Need checks that so many more bytes can be added. Decide returns its error as it is.
func (d *Draft) Need(bytes int) error {
	size := len(d.Bytes()) + bytes
	switch {
	case size <= d.roomy:
		return nil
	case fact.EmptySize+bytes > d.limit:
		return remoting.Errorf(remoting.TooLarge, "the request needs %d bytes of the log at once, and the limit is %d; "+
			"send less, or raise mappedFileSizeCommitLog", bytes, d.limit)
	case size > d.limit:
		return errNextBatch
	}
	log, ahead := d.State.Store.Log(), min(size+d.target(), d.limit)
	if !d.tight && log.Room(store.EntryHeaderSize+ahead+min(log.MaxEntrySize()/8, maxReserve)) == nil {
		d.roomy = ahead
		return nil
	}
	d.tight = true
	if log.Room(store.EntryHeaderSize+size+raftRoom) != nil {
		return errNoRoom
	}
	return nil
}

// NeedForRecords is [Draft.Need] for messages, which may not use the disk's reserve.
func (d *Draft) NeedForRecords(bytes int) error {
	if err := d.Need(bytes); err != nil || !d.tight {
		return err
	}
	return errNoRoom
}

// End returns the offset that a queue's next message will get.
func (d *Draft) End(q fact.Queue) int64 { return d.end(q).next }

func (d *Draft) end(q fact.Queue) *queueEnd {
	if d.last != nil && d.last.queue == q {
		return d.last
	}
	if d.last = d.ends[q]; d.last == nil {
		d.last = &queueEnd{queue: q}
		_, d.last.next = d.State.Store.Bounds(q.ID())
		d.ends[q] = d.last
	}
	return d.last
}

// Enqueue adds a copy of rec at the end of a queue.
func (d *Draft) Enqueue(q fact.Queue, rec record.View) fact.Landing {
	return d.EnqueueAt(q, rec, d.Time())
}

// EnqueueAt is [Draft.Enqueue] with the store time nearest to stored that keeps the queue's times from falling.
// The caller sees to it that stored is not before a message of an earlier leader.
func (d *Draft) EnqueueAt(q fact.Queue, rec record.View, stored int64) fact.Landing {
	end := d.end(q)
	end.next, end.stored = end.next+1, min(max(stored, end.stored), d.Time())
	return fact.Landing{Number: q.Number, Offset: end.next - 1, Position: d.AddRecordAt(fact.KindMessage, q.ID(), end.next-1, rec, end.stored)}
}

// SkipTo moves a queue's end forward, to go with a fact that starts the queue there.
func (d *Draft) SkipTo(q fact.Queue, offset int64) { d.end(q).next = offset }

// Park adds a copy of rec that is in no queue yet, and the park for it. A park that has an id keeps it.
func (d *Draft) Park(q fact.Queue, rec record.View, p fact.Park) fact.Landing {
	p.Position, p.Size, p.Topic = d.AddRecord(fact.KindParkedRecord, q.ID(), 0, rec), int32(len(rec)), q.Topic
	if p.ID == 0 {
		p.ID = p.Position
	}
	d.State.Parks.Put(d.Batch, p)
	return fact.Landing{Parked: true, Number: q.Number, Position: p.Position}
}

// DropTopic proposes to delete a topic.
func (d *Draft) DropTopic(t fact.Topic) {
	d.State.Topics.Delete(d.Batch, fact.Topic{ID: t.ID, Name: t.Name})
	d.last = nil
	for number := range t.Queues() { // Any that it once had beyond these are never asked for again.
		delete(d.ends, t.Queue(number))
	}
}
