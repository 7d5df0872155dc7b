package producer

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// topicLife is how long a topic that nothing is sent to is remembered.
const topicLife = 10 * time.Minute

// A topic batches one kind of send to one topic, and picks the queues.
type topic struct {
	p          *Producer
	name       string
	wireName   []byte
	kind       Kind
	acks       remoting.Acks
	producerID uint64 // Zero: not idempotent. Never reused, so sequences can start at 1.

	route   cluster.Route // The groups that are up. Nil until it is found.
	layout  cluster.Route // Those that keys are shared among, up or not.
	streams map[Queue]*stream
	spread  []*stream // The queues for messages without a key.
	turn    int       // The next of those.
	byKey   []*stream // The queues for messages with one. Nil until the first such message has needed them.

	loose    backlog // Batches without keys, which wait for a queue with room.
	unrouted backlog // Batches with mixed keys, which wait for byKey.
	batches  int     // Those that are not retired.
	used     time.Time
	cause    error // The latest failure, until something succeeds.

	stale, resolving bool
	stopWatching     func()
}

// A backlog is batches in send order.
type backlog struct {
	batches []*batch
	last    *batch // The newest. It takes more messages until it is sealed, wherever it has moved.
}

// topicFor returns the target's topic, new if need be. The caller holds p.mu.
func (p *Producer) topicFor(to Target, now time.Time) (*topic, error) {
	if p.closed {
		return nil, cluster.ErrClosed()
	}
	if t := p.topics[to.Kind][to.Topic]; t != nil {
		return t, nil
	}
	if err := remoting.ValidateTopic(to.Topic); err != nil {
		return nil, err
	}
	return p.newTopic(to, now), nil
}

func (p *Producer) newTopic(to Target, now time.Time) *topic {
	p.forgetIdleTopics(now)
	var random [10]byte
	rand.Read(random[:])
	t := &topic{
		p: p, name: to.Topic, wireName: []byte(to.Topic), kind: to.Kind, acks: p.config.Acks,
		streams: map[Queue]*stream{}, turn: int(binary.BigEndian.Uint16(random[8:])),
	}
	switch to.Kind {
	case Half:
		t.acks = remoting.AcksAll
	case OneWay:
		t.acks = remoting.AcksNone
	}
	if to.Kind == Half || p.config.Idempotent && t.acks == remoting.AcksAll {
		t.producerID = binary.BigEndian.Uint64(random[:]) | 1
	}
	t.stopWatching = p.config.Cluster.Watch(t.name, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		t.resolveSoon()
	})
	p.topics[t.kind][t.name] = t
	return t
}

// forgetIdleTopics keeps a topic with a group missing: it may be the only record of where keys belong.
func (p *Producer) forgetIdleTopics(now time.Time) {
	if now.Sub(p.swept) < topicLife {
		return
	}
	p.swept = now
	for _, topics := range p.topics {
		for _, t := range topics {
			if t.batches == 0 && now.Sub(t.used) > topicLife && len(t.layout) <= len(t.route) {
				t.forget()
			}
		}
	}
}

func (t *topic) forget() {
	t.stopWatching()
	if t.p.topics[t.kind][t.name] == t {
		delete(t.p.topics[t.kind], t.name)
	}
}

// batchFor returns the batch that a send of size bytes joins, with room made for it.
func (t *topic) batchFor(keyed bool, hash int32, size int, now time.Time, origin *batch) *batch {
	var s *stream
	line := &t.loose
	if keyed && t.byKey == nil {
		line = &t.unrouted
	} else if keyed {
		s = streamOfKey(t.byKey, hash)
		line = &s.backlog
	}

	capacity := size
	if b := line.last; b != nil {
		// A batch has one deadline, so a latecomer may lose only a sliver of its time.
		if !b.sealed && b.size+size <= t.batchLimit() && now.Sub(b.born) <= t.p.config.DeliveryTimeout/100 {
			t.p.memory.grow(b, size)
			return b
		}
		capacity = max(size, min(b.size, t.batchLimit()))
	}

	b := t.p.newBatch(t, keyed, capacity, now, origin)
	line.last = b
	if s != nil {
		s.push(b)
		return b
	}
	line.batches = append(line.batches, b)
	if keyed || t.route == nil {
		t.resolveSoon()
	}
	t.assign()
	return b
}

// batchLimit is where automatic batching stops. A buffer holds several batches, and parked messages take far more of
// the log than of a batch.
func (t *topic) batchLimit() int {
	limit := batchBytes
	if t.kind == Timed || t.kind == Half {
		limit /= 4
	}
	return min(limit, t.p.config.BufferBytes/4)
}

func streamOfKey(streams []*stream, hash int32) *stream {
	return streams[record.QueueOfHash(hash, len(streams))]
}

// assign hands loose batches to the queues in turn.
func (t *topic) assign() {
	for len(t.loose.batches) > 0 {
		s := t.pick()
		if s == nil {
			return
		}
		b := t.loose.batches[0]
		t.loose.batches = without(t.loose.batches, b)
		s.push(b)
	}
}

// pick returns the next healthy queue with room. If none is healthy, any will do: it is the
// attempts that find out what is wrong, and when it is over.
func (t *topic) pick() *stream {
	now := time.Now()
	for _, needHealth := range [...]bool{true, false} {
		anyFull := false
		for range t.spread {
			t.turn = (t.turn + 1) % len(t.spread)
			s := t.spread[t.turn]
			if needHealth && !s.healthy(now) {
				continue
			}
			if s.loose < window {
				return s
			}
			anyFull = true
		}
		if anyFull {
			break
		}
	}
	return nil
}

// hasAlternative reports whether a batch would fare better in another queue than s.
func (t *topic) hasAlternative(s *stream) bool {
	now := time.Now()
	return slices.ContainsFunc(t.spread, func(other *stream) bool { return other != s && other.healthy(now) })
}

// takeBack makes loose again whatever in s may go elsewhere, if there is a better place.
func (t *topic) takeBack(s *stream) {
	if s.loose == 0 || !t.hasAlternative(s) {
		return
	}
	for _, b := range slices.Clone(s.batches) {
		if b.movable() {
			s.remove(b)
			b.stream, b.sequence = nil, 0
			t.loose.batches = append(t.loose.batches, b)
		}
	}
	slices.SortStableFunc(t.loose.batches, func(a, b *batch) int { return cmp.Compare(a.serial, b.serial) })
}

// streamsOf returns the streams of a route's queues, in order.
func (t *topic) streamsOf(route cluster.Route) []*stream {
	var streams []*stream
	for _, share := range route {
		for id := range int(share.WriteQueues) {
			queue := Queue{t.name, share.BrokerName, id}
			if t.streams[queue] == nil {
				t.streams[queue] = &stream{topic: t, queue: queue, lane: t.p.lane(share.BrokerName)}
			}
			streams = append(streams, t.streams[queue])
		}
	}
	return streams
}

func (t *topic) setRoute(route cluster.Route) {
	t.route, t.cause = route, nil
	t.spread = t.streamsOf(slices.DeleteFunc(slices.Clone(route), func(share remoting.QueueData) bool {
		return share.Perm&remoting.PermWrite == 0
	}))
	if len(t.spread) == 0 {
		t.spread = t.streamsOf(route) // The brokers will say why not, or have changed their mind.
	}
	for _, s := range t.spread {
		s.shunnedUntil = time.Time{}
	}
	t.assign()
}

// setLayout fixes where keys go, and sorts out the messages that waited for that.
func (t *topic) setLayout(layout cluster.Route) {
	t.layout, t.byKey = layout, t.streamsOf(layout)
	waiting := t.unrouted.batches
	t.unrouted = backlog{}
	for _, mixed := range waiting {
		for s := range mixed.sends() {
			t.p.copySend(t.batchFor(true, s.items[0].hash, len(s.body), mixed.born, mixed), s)
		}
		t.p.retire(mixed)
	}
}
