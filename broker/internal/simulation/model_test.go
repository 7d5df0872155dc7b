package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

// A model is the broker's rules over maps and slices. It knows things by name, and has no log, batches, ids or positions.
// Each method takes one command and returns the answer that is due.
type model struct {
	now     int64
	topics  map[string]modelTopic
	groups  map[string]bool // False for one that is deleted but for its offsets.
	queues  map[queueName][]string
	streams map[streamName]stream
	keys    map[keyName]takenKey
	offsets map[use]progress
	locks   map[use]holder
	parks   map[parkName]parked
}

type (
	modelTopic struct {
		queues int32
		window int64
	}
	queueName struct {
		topic  string
		number int32
	}
	streamName struct {
		queueName
		producer uint64
	}
	stream struct {
		epoch     uint32
		floor     uint64
		sequences []uint64
		answers   []string
	}
	keyName  struct{ topic, key string }
	takenKey struct {
		until   int64
		landing string
	}
	// A use is one group's of one queue.
	use struct {
		queueName
		group string
	}
	progress struct {
		next       int64
		generation int  // The number of the command that began it, or reset it last.
		unfollowed bool // No member has followed that reset.
	}
	holder struct {
		member string
		lapsed bool
	}
	parkName struct {
		body string
		half bool
	}
	parked struct {
		letter
		home    queueName // The zero value once its topic is deleted.
		waiting fact.Waiting
		due     int64
		checks  int32
	}
	// A letter is a message. No two have one body.
	letter struct {
		body, key string
		delay     int64
		half      bool
	}
)

const (
	done    = "done"
	settled = "settled already"

	remembered  = 8 // Sends of one stream.
	gracePeriod = 1000
)

func refused(reason remoting.Reason) string { return "refused: " + reason.Error() }

func newModel() *model {
	return &model{
		topics: map[string]modelTopic{}, groups: map[string]bool{}, queues: map[queueName][]string{}, streams: map[streamName]stream{},
		keys: map[keyName]takenKey{}, offsets: map[use]progress{}, locks: map[use]holder{}, parks: map[parkName]parked{},
	}
}

func (m *model) clone() *model {
	return &model{
		m.now, maps.Clone(m.topics), maps.Clone(m.groups), maps.Clone(m.queues), maps.Clone(m.streams),
		maps.Clone(m.keys), maps.Clone(m.offsets), maps.Clone(m.locks), maps.Clone(m.parks),
	}
}

// plus leaves the list to the clones that share it.
func plus[T any](list []T, item T) []T { return append(slices.Clip(list), item) }

func (m *model) putTopic(name string, t modelTopic, onlyNew bool) string {
	if _, exists := m.topics[name]; exists && onlyNew {
		return refused(remoting.TopicExists)
	}
	m.topics[name] = t
	return done
}

func (m *model) deleteTopic(name string) string {
	delete(m.topics, name)
	maps.DeleteFunc(m.queues, func(q queueName, _ []string) bool { return q.topic == name })
	maps.DeleteFunc(m.streams, func(s streamName, _ stream) bool { return s.topic == name })
	maps.DeleteFunc(m.keys, func(k keyName, _ takenKey) bool { return k.topic == name })
	m.forget(func(u use) bool { return u.topic == name })
	for id, p := range m.parks {
		if p.home.topic == name {
			p.home = queueName{}
			m.parks[id] = p
		}
	}
	return done
}

func (m *model) putGroup(name string) string {
	m.groups[name] = true
	return done
}

func (m *model) deleteGroup(name string, keepOffsets bool) string {
	if !keepOffsets {
		delete(m.groups, name)
		m.forget(func(u use) bool { return u.group == name })
	} else if m.groups[name] {
		m.groups[name] = false
	}
	return done
}

func (m *model) forget(gone func(use) bool) {
	maps.DeleteFunc(m.offsets, func(u use, _ progress) bool { return gone(u) })
	maps.DeleteFunc(m.locks, func(u use, _ holder) bool { return gone(u) })
}

// missing returns the refusal if there is no such queue, or "".
func (m *model) missing(q queueName) string {
	switch t, exists := m.topics[q.topic]; {
	case !exists:
		return refused(remoting.TopicNotFound)
	case q.number >= t.queues:
		return refused(remoting.QueueNotFound)
	}
	return ""
}

func (m *model) send(q queueName, letters []letter) string {
	if refusal := m.missing(q); refusal != "" {
		return refusal
	}
	var landings []string
	from := len(m.queues[q])
	for i, l := range letters {
		switch first, taken := m.firstWith(q.topic, l.key); {
		case taken:
			landings = append(landings, "duplicate of "+first)
		case l.half:
			m.parks[parkName{l.body, true}] = parked{letter: l, home: q, waiting: fact.ForDecision, due: m.now + gracePeriod + 1}
			landings = append(landings, l.body+" parked")
		case i == 0 || l.delay > 0:
			landings = append(landings, m.place(q, l))
		default: // A receipt leaves it to be counted from the first offset.
			m.place(q, l)
		}
	}
	return fmt.Sprint("stored: ", strings.Join(landings, ", "), "; from offset ", from)
}

func (m *model) firstWith(topic, key string) (landing string, taken bool) {
	first := m.keys[keyName{topic, key}]
	return first.landing, m.topics[topic].window > 0 && m.now < first.until
}

func (m *model) place(q queueName, l letter) string {
	landing := l.body + " parked"
	if l.delay > 0 {
		m.parks[parkName{l.body, false}] = parked{letter: l, home: q, waiting: fact.ForTime, due: m.now + l.delay + 1}
	} else {
		landing = fmt.Sprintf("%s at %d/%d", l.body, q.number, len(m.queues[q]))
		m.queues[q] = plus(m.queues[q], l.body)
	}
	if window := m.topics[q.topic].window; window > 0 && l.key != "" {
		m.keys[keyName{q.topic, l.key}] = takenKey{m.now + window, landing}
	}
	return landing
}

func (m *model) sendOnce(name streamName, epoch uint32, sequence, floor uint64, letters []letter) string {
	s := m.streams[name]
	if epoch > s.epoch {
		s = stream{epoch: epoch}
	}
	if i := slices.Index(s.sequences, sequence); epoch == s.epoch && i >= max(0, len(s.sequences)-remembered) && sequence >= s.floor {
		return "again " + s.answers[i]
	}
	last := slices.Max(plus(s.sequences, 0))
	switch {
	case m.missing(name.queueName) != "":
		return m.missing(name.queueName)
	case epoch < s.epoch:
		return refused(remoting.Fenced)
	case sequence <= last, sequence > last+1 && sequence > floor:
		return refused(remoting.OutOfSequence)
	}
	answer := m.send(name.queueName, letters)
	m.streams[name] = stream{epoch, max(s.floor, floor), plus(s.sequences, sequence), plus(s.answers, answer)}
	return answer
}

// onPark runs a command if its message still waits.
func (m *model) onPark(name parkName, command func(parked)) string {
	p, waits := m.parks[name]
	if !waits {
		return settled
	}
	command(p)
	return done
}

func (m *model) withdraw(name parkName) string {
	return m.onPark(name, func(parked) { delete(m.parks, name) })
}

// release commits a half, or fires a timer.
func (m *model) release(name parkName) string {
	return m.onPark(name, func(p parked) {
		delete(m.parks, name)
		t, alive := m.topics[p.home.topic]
		if !alive {
			return
		}
		q := queueName{p.home.topic, p.home.number % t.queues}
		if !name.half {
			m.queues[q] = plus(m.queues[q], p.body)
		} else if _, taken := m.firstWith(q.topic, p.key); !taken {
			m.place(q, p.letter)
		}
	})
}

func (m *model) check(name parkName, last bool) string {
	return m.onPark(name, func(p parked) {
		if p.checks++; last {
			p.waiting = fact.ForOperator
		}
		m.parks[name] = p
	})
}

func (m *model) resume(name parkName) string {
	return m.onPark(name, func(p parked) {
		if p.waiting == fact.ForOperator {
			p.waiting, p.checks, p.due = fact.ForDecision, 0, m.now
			m.parks[name] = p
		}
	})
}

// onUse runs a command if its queue exists, and creates its group.
func (m *model) onUse(u use, command func() string) string {
	if refusal := m.missing(u.queueName); refusal != "" {
		return refusal
	}
	m.groups[u.group] = true
	return command()
}

func (m *model) commit(u use, next int64, number int) string {
	if next > int64(len(m.queues[u.queueName])) {
		return refused(remoting.Invalid)
	}
	if !m.offsets[u].unfollowed {
		m.advance(u, next, number)
	}
	return done
}

func (m *model) advance(u use, next int64, number int) {
	if p, stored := m.offsets[u]; stored {
		number = p.generation
	}
	m.offsets[u] = progress{next: next, generation: number}
}

func (m *model) reset(u use, next int64, number int) string {
	m.offsets[u] = progress{next, number, true}
	return done
}

func (m *model) follow(u use, generation int) string {
	if p := m.offsets[u]; p.unfollowed && p.generation == generation {
		m.offsets[u] = progress{next: p.next, generation: generation}
	}
	return done
}

func (m *model) progressOf(u use) progress {
	if p, stored := m.offsets[u]; stored {
		return p
	}
	return progress{next: remoting.NoOffset}
}

func (m *model) lock(u use, want holder) string {
	if held, locked := m.locks[u]; locked && held.member != want.member && !held.lapsed {
		return "granted: false"
	}
	m.locks[u] = want
	return "granted: true"
}

func (m *model) unlock(u use, member string) string {
	if m.locks[u].member != member {
		return "unlocked: false"
	}
	delete(m.locks, u)
	return "unlocked: true"
}

type output struct {
	queueName
	letters []letter
}

func (m *model) step(u use, member string, from progress, to int64, outputs []output, number int) string {
	switch p := m.progressOf(u); {
	case !m.groups[u.group] || m.locks[u].member != member:
		return refused(remoting.Fenced)
	case p.generation != from.generation || p.unfollowed:
		return refused(remoting.Conflict)
	case p.next == to:
		return fmt.Sprint("stepped to: ", to)
	case p.next != from.next:
		return refused(remoting.Conflict)
	case to > int64(len(m.queues[u.queueName])):
		return refused(remoting.Invalid)
	}
	for _, o := range outputs {
		if refusal := m.missing(o.queueName); refusal != "" {
			return refusal
		}
	}
	for _, o := range outputs {
		m.send(o.queueName, o.letters)
	}
	m.advance(u, to, number)
	return fmt.Sprint("stepped to: ", to)
}

// contents lists all that a client can see.
func (m *model) contents() (lines []string) {
	for name, t := range m.topics {
		lines = append(lines, fmt.Sprintln("topic", name, t.queues, t.window))
	}
	for name, alive := range m.groups {
		lines = append(lines, fmt.Sprintln("group", name, alive))
	}
	for q, bodies := range m.queues {
		lines = append(lines, fmt.Sprintln("queue", q, bodies))
	}
	for u, p := range m.offsets {
		lines = append(lines, fmt.Sprintln("offset", u, p.next, p.unfollowed))
	}
	for u, h := range m.locks {
		lines = append(lines, fmt.Sprintln("lock", u, h.member))
	}
	for _, p := range m.parks {
		lines = append(lines, fmt.Sprintln("park", p.body, p.waiting, p.due, p.checks))
	}
	return slices.Sorted(slices.Values(lines))
}
