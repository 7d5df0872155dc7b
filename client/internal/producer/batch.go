package producer

import (
	"container/list"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
)

// A batch is the messages of one request. They are stored, retried and failed together.
type batch struct {
	*storage // Nil once it is retired.

	topic   *topic
	stream  *stream       // Nil while it waits for a queue.
	element *list.Element // In Producer.live.
	serial  uint64
	born    time.Time
	keyed   bool // Its messages have keys, so it never moves to another queue.
	size    int  // The length of body, which outlives it as a hint for the next batch.
	charged int

	calls, callbacks int // How many items have either.

	sealed      bool   // It takes no more messages.
	sequence    uint64 // Zero: not numbered yet.
	attempts    int
	flying      bool // An attempt awaits its answer.
	maybeStored bool // An earlier attempt went unanswered, so only the same queue can tell.
	stored      bool
	result      result
	finished    bool
	err         error
}

// An item is one message of a batch.
type item struct {
	id       ID
	size     int32
	hash     int32 // Of its key.
	call     *call // Shared by the messages of an atomic send.
	callback Callback
}

// A result is a broker's acknowledgement.
type result struct {
	remoting.ProduceResultHeader
	exceptions remoting.ProduceResult
}

// A send is the part of a batch that one call to the producer added.
type send struct {
	storage
	firstItem, firstByte int
}

// newBatch returns an empty batch. One that takes over messages from origin takes over its deadline too.
func (p *Producer) newBatch(t *topic, keyed bool, size int, now time.Time, origin *batch) *batch {
	b := &batch{storage: p.memory.get(size), topic: t, keyed: keyed, born: now}
	if origin != nil {
		b.serial, b.attempts, b.element = origin.serial, origin.attempts, p.live.InsertBefore(b, origin.element)
	} else {
		p.serial++
		b.serial, b.element = p.serial, p.live.PushBack(b)
	}
	t.batches++
	t.used = now
	if p.expiry == nil {
		p.expiry = time.AfterFunc(p.config.DeliveryTimeout, p.expire)
	}
	return b
}

// partOf returns a sealed batch with a copy of one of b's sends.
func (p *Producer) partOf(b *batch, s send) *batch {
	part := p.newBatch(b.topic, b.keyed, len(s.body), b.born, b)
	part.sealed = true
	p.copySend(part, s)
	return part
}

func (p *Producer) copySend(to *batch, s send) {
	to.body = append(to.body, s.body...)
	for _, it := range s.items {
		to.add(it)
	}
	p.charge(to)
}

// add records the message that was last appended to the body.
func (b *batch) add(it item) {
	b.items = append(b.items, it)
	b.size += int(it.size)
	if it.call != nil {
		it.call.batch = b
		b.calls++
	} else if it.callback != nil {
		b.callbacks++
	}
}

// remove takes out a call's send.
func (b *batch) remove(s send) {
	b.size -= len(s.body)
	b.calls -= len(s.items)
	b.body = slices.Delete(b.body, s.firstByte, s.firstByte+len(s.body))
	b.items = slices.Delete(b.items, s.firstItem, s.firstItem+len(s.items))
}

func (b *batch) sends() iter.Seq[send] {
	return func(yield func(send) bool) {
		first, start, end := 0, 0, 0
		for i, it := range b.items {
			end += int(it.size)
			if it.call != nil && i+1 < len(b.items) && b.items[i+1].call == it.call {
				continue
			}
			if !yield(send{storage{b.body[start:end], b.items[first : i+1]}, first, start}) {
				return
			}
			first, start = i+1, end
		}
	}
}

// isOneSend reports whether nobody shares the batch.
func (b *batch) isOneSend() bool {
	first := b.items[0].call
	return len(b.items) == 1 || first != nil && first == b.items[len(b.items)-1].call
}

// certain reports that no broker has the batch, nor will through an attempt already made.
func (b *batch) certain() bool { return !b.flying && !b.maybeStored && !b.stored }

func (b *batch) movable() bool { return !b.keyed && b.certain() }

func (b *batch) queue() Queue {
	if b.stream == nil {
		return Queue{Topic: b.topic.name}
	}
	return b.stream.queue
}

func (b *batch) event(err error) Event {
	return Event{b.queue(), len(b.items), b.size, b.attempts, time.Since(b.born), err}
}

// explain returns the error for a batch that is cut short by why, with what has been holding it up.
func (b *batch) explain(why error) error {
	last := b.topic.cause
	if b.stream != nil {
		last = b.stream.cause
	}
	return b.failure(last, why)
}

// failure gives an error the class that fits this batch: last may have been a neighbour's.
func (b *batch) failure(last, why error) error {
	err := cluster.GiveUp(last, why, !b.certain())
	if _, class := cluster.Classify(err); class == remoting.ClassUnknown && b.certain() {
		return remoting.Errorf(remoting.NotSent, "not sent: %w", err)
	}
	return err
}

// receipts yields each item of a finished batch with its receipt, which for a failure names only the message.
func (b *batch) receipts() iter.Seq2[*item, Receipt] {
	return func(yield func(*item, Receipt) bool) {
		var text strings.Builder // One allocation for all the ids.
		text.Grow(len(b.items) * len(ID{}))
		for i := range b.items {
			text.Write(b.items[i].id[:])
		}
		ids, queue := text.String(), b.queue()
		offset, exceptions := b.result.QueueOffset, b.result.exceptions
		for i := range b.items {
			r := Receipt{ID: ids[i*len(ID{}):][:len(ID{})], Queue: queue, Offset: NoOffset}
			switch {
			case b.err != nil || b.topic.acks == remoting.AcksNone:
			case len(exceptions) > 0 && int(exceptions[0].Index) == i:
				r.except(exceptions[0])
				exceptions = exceptions[1:]
			default:
				r.Offset = offset
				offset++
			}
			if !yield(&b.items[i], r) {
				return
			}
		}
	}
}

func (r *Receipt) except(e remoting.ProduceException) {
	r.Position = e.Position
	if e.Duplicate {
		r.ID, r.Duplicate, r.Queue.ID = "", true, int(e.QueueID)
	}
	if !e.Parked {
		r.Offset = e.QueueOffset
	}
}

// without removes b, which is nearly always the first.
func without(batches []*batch, b *batch) []*batch {
	switch i := slices.Index(batches, b); {
	case i < 0:
		return batches
	case i == 0 && len(batches) > 1:
		batches[0] = nil
		return batches[1:]
	default:
		return slices.Delete(batches, i, i+1)
	}
}
