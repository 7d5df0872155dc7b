package producer

import (
	"errors"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
)

const (
	// window is how many batches of a stream may be unsettled. Brokers remember as many results.
	window = 8
	// shunPeriod is how long a queue that refused a batch is passed over, unless a new route comes first.
	shunPeriod = 5 * time.Second
)

// A stream sends one queue's batches in order.
//
// A broker takes the sequence after the last that it stored, or else the floor, which is that of the
// stream's first batch. So a batch never overtakes one that is still being tried, and one that
// failed or moved leaves a gap that the floor steps over. No number is given to a second batch.
type stream struct {
	backlog // Those that are numbered come first.

	topic    *topic
	lane     *lane
	queue    Queue
	sequence uint64 // The last one given out.
	loose    int    // How many of the batches have no keys.
	flying   int    // Unanswered attempts, also of batches that were given up.
	state    streamState
	listed   bool // In lane.ready.

	cause        error // The latest failure, until something succeeds.
	shunnedUntil time.Time
}

type streamState uint8

const (
	running   streamState = iota
	rewinding             // Once every attempt is answered, it starts again from its first batch.
	retrying              // The same, with a back-off in between.
	resting               // In that back-off.
)

func (s *stream) healthy(now time.Time) bool {
	return s.lane.healthy(now) && !now.Before(s.shunnedUntil)
}

func (s *stream) push(b *batch) {
	s.batches = append(s.batches, b)
	s.adopt(b)
	s.lane.schedule(s)
}

func (s *stream) adopt(b *batch) {
	b.stream = s
	if !b.keyed {
		s.loose++
	}
	if s.lane.batches++; s.lane.batches == 1 {
		s.lane.heard = time.Now()
	}
}

func (s *stream) remove(b *batch) {
	s.batches = without(s.batches, b)
	if !b.keyed {
		s.loose--
	}
	s.lane.batches--
}

// next returns the batch to write now, or nil.
func (s *stream) next() *batch {
	if s.state != running {
		return nil
	}
	for i, b := range s.batches[:min(window, len(s.batches))] {
		if b.flying || b.stored {
			continue
		}
		if b.sequence == 0 {
			s.sequence++
			b.sequence = s.sequence
		}
		// Without sequences, only waiting keeps a key's messages in order through a retry.
		unguarded := b.keyed && s.topic.producerID == 0
		if i > 0 && (unguarded || b.sequence != s.batches[i-1].sequence+1) {
			return nil
		}
		return b
	}
	return nil
}

// launch starts an attempt at the batch that next returned.
func (s *stream) launch(b *batch) remoting.ProduceHeader {
	t, config := s.topic, &s.topic.p.config
	b.sealed, b.flying = true, true
	b.attempts++
	s.flying++
	header := remoting.ProduceHeader{
		Topic: t.wireName, QueueID: int32(s.queue.ID), Group: t.p.group, Acks: t.acks, DefaultQueues: config.DefaultQueues,
	}
	if t.producerID != 0 {
		header.ProducerID, header.Sequence, header.Floor = t.producerID, b.sequence, s.batches[0].sequence
		header.TimeoutMillis = config.DeliveryTimeout.Milliseconds()
	}
	return header
}

// land ends an attempt. First says whether the batch led the stream when it was written.
func (s *stream) land(b *batch, first bool, stored result, err error) {
	s.flying--
	b.flying = false
	s.lane.heard = time.Now()
	switch {
	case err == nil:
		s.cause, s.topic.cause, s.lane.down = nil, nil, false
		if !b.finished {
			b.stored, b.result = true, stored
		}
	case !first && errors.Is(err, remoting.OutOfSequence): // The fault is an earlier batch's.
		if !b.finished {
			b.attempts--
		}
		s.state = max(s.state, rewinding)
	default:
		s.refused(b, err)
	}
	s.advance()
}

func (s *stream) refused(b *batch, err error) {
	p := s.topic.p
	_, class := cluster.Classify(err)
	if class == remoting.ClassFinal {
		s.state = max(s.state, rewinding)
	} else {
		s.state = max(s.state, retrying)
		s.troubled(err)
	}
	if b.finished {
		return
	}
	b.maybeStored = b.maybeStored || class == remoting.ClassUnknown

	switch {
	case errors.Is(err, remoting.QueueNotFound), errors.Is(err, remoting.TopicNotFound), errors.Is(err, remoting.Forbidden):
		// The route may be old, as when a broker group is being drained.
		s.shun(!errors.Is(err, remoting.QueueNotFound))
		if b.movable() && s.topic.hasAlternative(s) {
			return
		}
		if errors.Is(err, remoting.QueueNotFound) { // This batch is tied to the queue, but a new send will have the new route.
			p.finish(b, b.failure(remoting.Errorf(remoting.NotSent, "the topic's queues have changed; send again: %w", err), nil))
			return
		}
	case errors.Is(err, remoting.TooLarge), errors.Is(err, remoting.Invalid):
		if b.certain() && !b.isOneSend() {
			s.split(b)
			return
		}
	}
	p.retryOrFail(b, err)
}

func (s *stream) troubled(err error) { s.cause, s.topic.cause, s.lane.down = err, err, true }

func (s *stream) shun(wholeGroup bool) {
	until := time.Now().Add(shunPeriod)
	for _, other := range s.topic.streams { // Not only those of the route, which s may have left.
		if other == s || wholeGroup && other.lane == s.lane {
			other.shunnedUntil = until
		}
	}
	s.topic.p.config.Cluster.Invalidate(s.topic.name)
}

// split gives each send of a refused batch one of its own, so that a bad message fails alone.
// No later batch can have been stored past the refused one, so they may all take new numbers.
func (s *stream) split(b *batch) {
	p, at := s.topic.p, slices.Index(s.batches, b)
	var parts []*batch
	for send := range b.sends() {
		part := p.partOf(b, send)
		part.attempts--
		s.adopt(part)
		parts = append(parts, part)
	}
	s.remove(b)
	p.retire(b)
	for _, later := range s.batches[at:] {
		later.sequence = 0
	}
	s.batches = slices.Insert(s.batches, at, parts...)
}

// unreachable counts a failure to connect as an attempt at each batch that waits.
func (s *stream) unreachable(err error) {
	s.troubled(err)
	for _, b := range slices.Clone(s.batches) {
		if !b.flying && !b.stored {
			b.attempts++
			s.topic.p.retryOrFail(b, err)
		}
	}
	s.topic.takeBack(s)
	s.advance()
}

// advance does whatever the last change has made possible.
func (s *stream) advance() {
	p := s.topic.p
	for len(s.batches) > 0 && s.batches[0].stored { // Only from the front, so that callbacks keep the queue's order.
		p.finish(s.batches[0], nil)
	}
	if s.flying == 0 && (s.state == rewinding || s.state == retrying) {
		if !s.healthy(time.Now()) {
			s.topic.takeBack(s)
		}
		if s.state == rewinding {
			s.state = running
		} else {
			s.state = resting
			time.AfterFunc(p.config.Cluster.Backoff(), s.resume)
		}
	}
	s.topic.assign()
	s.lane.schedule(s)
}

func (s *stream) resume() {
	s.topic.p.mu.Lock()
	defer s.topic.p.mu.Unlock()
	s.giveUpNearDeadline()
	s.state = running
	s.lane.schedule(s)
}

// giveUpNearDeadline fails the batches whose next attempt might be cut short by the delivery timeout,
// which would turn a plain refusal into an unknown outcome.
func (s *stream) giveUpNearDeadline() {
	p := s.topic.p
	lastAttempt := p.config.DeliveryTimeout - min(p.config.DeliveryTimeout/8, time.Second)
	for _, b := range slices.Clone(s.batches) {
		if !b.finished && b.certain() && time.Since(b.born) > lastAttempt {
			p.fail(b, b.explain(p.timedOut()))
		}
	}
}
