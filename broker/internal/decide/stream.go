package decide

import (
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

const (
	window = 8 // The most sends of one stream that a producer has unsettled.

	maxTimeout = time.Hour
	// lateness is how long after its sender gave up a send may still arrive, and must be known for a repeat.
	lateness = time.Minute

	receiptSize = 40
	asideSize   = 48
)

// Sequenced makes a send idempotent, unless it is the zero value.
type Sequenced struct {
	Producer      uint64
	Epoch         uint32
	Sequence      uint64
	Floor         uint64 // All lower sequences are settled or given up.
	TimeoutMillis int64
}

// Repeats reports whether the send was stored before, and then sets its Receipt to the first one.
func (s *Send) Repeats(d *Draft) bool {
	if s.Producer == 0 {
		return false
	}
	topic, _ := d.State.Topics.Latest(s.Topic)
	stream, _ := d.State.Producers.Latest(fact.Stream{Producer: s.Producer, Queue: topic.Queue(s.Queue)})
	for _, receipt := range stream.Window {
		if receipt.Sequence == s.Sequence && stream.Epoch == s.Epoch {
			s.Receipt = receipt
			return true
		}
	}
	return false
}

// continued returns the stream with the receipts that are still of use, if the send is its next.
func (s *Send) continued(d *Draft, q fact.Queue) (stream fact.Producer, _ error) {
	if s.Producer == 0 {
		return stream, nil
	}
	key := fact.Stream{Producer: s.Producer, Queue: q}
	stream, known := d.State.Producers.Latest(key)
	switch {
	case !known && d.State.Producers.AtMost() >= MaxStreams:
		return stream, remoting.Errorf(remoting.QuotaExceeded, "the broker tracks %d pairs of producer and queue, which is the most; "+
			"use one client for many sends", MaxStreams)
	case known && s.Epoch < stream.Epoch:
		return stream, remoting.Errorf(remoting.Fenced, "the producer's epoch is %d, and one with epoch %d has taken over", s.Epoch, stream.Epoch)
	case !known || s.Epoch > stream.Epoch:
		stream = fact.Producer{Stream: key, Epoch: s.Epoch}
	}
	var last uint64
	if len(stream.Window) > 0 {
		last = stream.Window[len(stream.Window)-1].Sequence
	}
	if s.Sequence <= last || (s.Sequence != last+1 && s.Sequence != s.Floor) {
		return stream, remoting.Errorf(remoting.OutOfSequence, "send %d cannot follow send %d", s.Sequence, last)
	}
	for len(stream.Window) >= window || (len(stream.Window) > 0 && stream.Window[0].Sequence < s.Floor) {
		stream.Window = stream.Window[1:]
	}
	return stream, nil
}

// streamSize bounds the stream's row once it has this send's receipt.
func (s *Send) streamSize(stream fact.Producer) int {
	if s.Producer == 0 {
		return 0
	}
	size := 2*receiptSize + receiptSize + min(s.rows/parkRowSize, len(s.items))*asideSize
	for _, receipt := range stream.Window {
		size += receiptSize + len(receipt.Asides)*asideSize
	}
	return size
}

func (s *Send) remember(d *Draft, stream fact.Producer) {
	if s.Producer != 0 {
		stream.Expires = d.Time() + min(max(s.TimeoutMillis, 0), maxTimeout.Milliseconds()) + lateness.Milliseconds()
		stream.Window = append(slices.Clip(stream.Window), s.Receipt)
		d.State.Producers.Put(d.Batch, stream)
	}
}
