package decide

import (
	"crypto/sha256"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	// growth is what a stored record may gain on its way through retries, and the rows that go with it.
	// A message is taken only if a batch has that much room beside it, so that it can always move on.
	growth = 8 << 10

	keptBytes = 1 << 20
)

// A Send stores messages in one queue, all or none. It can be used again after Reset.
type Send struct {
	Topic  string
	Queue  int32 // Negative lets the broker pick.
	Create int32 // If positive, an absent topic is created with so many queues.
	Lax    bool  // It does not ask for minInSyncReplicas.
	Sequenced

	// The results.
	Receipt  fact.Receipt
	Landings []fact.Landing // One for each message; empty if this repeats an earlier send.
	Due      int64          // Of the last message that was delayed, or 0.
	Created  bool           // The send created its topic.

	records []byte
	items   []item
	rows    int // A bound on the bytes of the rows that go with the records.
}

type item struct {
	size     int
	schedule Schedule
	group    string // The producer group of a half.
	keyed    bool
	key      [16]byte
}

// Reset makes s an empty send, and keeps its memory unless that is large.
func (s *Send) Reset() {
	if cap(s.records) > keptBytes {
		*s = Send{}
	}
	*s = Send{Landings: s.Landings[:0], records: s.records[:0], items: s.items[:0]}
}

// Grow makes room for so many records, of so many bytes together.
func (s *Send) Grow(count, bytes int) {
	if cap(s.records) < bytes {
		s.records = make([]byte, 0, bytes)
	}
	s.items, s.Landings = slices.Grow(s.items, count), slices.Grow(s.Landings, count)
}

// Add encodes a message, whose properties are valid and have those traits. It runs before the sequencer.
func (s *Send) Add(p *Policy, m *record.Message, t *Traits, now int64) (err error) {
	it := item{size: m.Size()}
	m.SysFlag &^= record.TransactionMask
	if t.Timed() {
		if it.schedule, err = p.scheduleOf(t, now); err != nil {
			return err
		}
	}
	if t.Half {
		if it.schedule, err = p.firstCheckOf(t); err != nil {
			return err
		}
		if err := remoting.ValidateGroup(t.Group); err != nil {
			return illegal("a half message names its producer group in property %s: %v", record.PropertyProducerGroup, err)
		}
		it.group, m.SysFlag = string(t.Group), m.SysFlag|record.TransactionPrepared
	}
	if it.schedule != (Schedule{}) {
		s.rows += parkRowSize + len(it.group)
	}
	if it.keyed = len(t.DedupKey) > 0; it.keyed {
		it.key, s.rows = hashKey(t.DedupKey), s.rows+dedupRowSize
	}
	s.records, s.items = record.Append(s.records, m), append(s.items, it)
	return nil
}

// Bounds on the facts of rows.
const (
	parkRowSize  = 96
	dedupRowSize = 96
)

func hashKey(key []byte) [16]byte {
	sum := sha256.Sum256(key)
	return [16]byte(sum[:16])
}

// Len counts the messages.
func (s *Send) Len() int { return len(s.items) }

// Bytes is the size of their records.
func (s *Send) Bytes() int { return len(s.records) }

// Size bounds what the messages add to the log.
func (s *Send) Size() int { return len(s.records) + len(s.items)*fact.RecordOverhead + s.rows }

// Store decides the send.
func (s *Send) Store(p *Policy, d *Draft) error {
	if s.Repeats(d) {
		return nil
	}
	topic, q, err := s.vet(p, d)
	if err != nil {
		return err
	}
	stream, err := s.continued(d, q)
	if err != nil {
		return err
	}
	if err := d.NeedForRecords(s.Size() + s.streamSize(stream)); err != nil {
		return err
	}
	s.write(d, &topic, q)
	s.remember(d, stream)
	return nil
}

// vet returns where the messages go, or why they may not.
func (s *Send) vet(p *Policy, d *Draft) (topic fact.Topic, q fact.Queue, err error) {
	if err = s.admit(p, d); err == nil {
		topic, q, err = s.target(d)
	}
	if err == nil && topic.DedupWindow > 0 && d.State.Dedups.AtMost()+len(s.items) > MaxDedupKeys && s.bringsNewKey(d, topic.ID) {
		err = errTooManyKeys
	}
	return topic, q, err
}

// write adds the messages, for which the batch has room.
func (s *Send) write(d *Draft, topic *fact.Topic, q fact.Queue) {
	s.Queue, s.Receipt = q.Number, fact.Receipt{Sequence: s.Sequence, Offset: d.End(q)}
	rest := s.records
	for i := range s.items {
		it := &s.items[i]
		landing, duplicate := s.land(d, topic, q, it, rest[:it.size])
		if duplicate || landing.Parked {
			s.Receipt.Asides = append(s.Receipt.Asides, fact.Aside{Index: int32(i), Duplicate: duplicate, Landing: landing})
		}
		s.Landings, rest = append(s.Landings, landing), rest[it.size:]
	}
	s.Receipt.Position = s.Landings[0].Position
}

var errTooManyKeys = remoting.Errorf(remoting.QuotaExceeded, "the broker remembers %d deduplication keys, which is the most; shorten a topic's %s",
	MaxDedupKeys, remoting.AttributeDedupWindow)

func (s *Send) bringsNewKey(d *Draft, topic int64) bool {
	return slices.ContainsFunc(s.items, func(it item) bool {
		_, known := d.State.Dedups.Latest(fact.DedupKey{Topic: topic, Hash: it.key})
		return it.keyed && !known
	})
}

func (s *Send) admit(p *Policy, d *Draft) error {
	switch {
	case d.Crowded != nil:
		return d.Crowded
	case d.Weak != nil && !s.Lax:
		return d.Weak
	case s.Size()+growth > d.Limit():
		return remoting.Errorf(remoting.TooLarge, "the send takes %d bytes of the log, and the limit is %d; send less at once, or raise mappedFileSizeCommitLog",
			s.Size(), d.Limit()-growth)
	case s.rows == 0:
		return nil
	}
	for i := range s.items {
		if s.items[i].schedule != (Schedule{}) {
			return p.roomToPark(d, len(s.records), 0)
		}
	}
	return nil
}

func (s *Send) target(d *Draft) (topic fact.Topic, q fact.Queue, err error) {
	topic, exists := d.State.Topics.Latest(s.Topic)
	if !exists {
		if s.Create <= 0 {
			return topic, q, NoTopic(s.Topic)
		}
		if topic, err = ensureTopic(d, s.Topic, s.Create); err != nil {
			return topic, q, err
		}
		s.Created = true
	}
	if remoting.Perm(topic.Perm)&remoting.PermWrite == 0 || topic.WriteQueues == 0 {
		return topic, q, remoting.Errorf(remoting.Forbidden, "topic %q is closed to sends on this broker; see its perm", s.Topic)
	}
	number := s.Queue
	if number < 0 {
		number = int32(d.Position() % int64(topic.WriteQueues)) // As good as random, and the same in a replay.
	}
	q, err = QueueOf(topic, number)
	return topic, q, err
}

func (s *Send) land(d *Draft, topic *fact.Topic, q fact.Queue, it *item, rec record.View) (_ fact.Landing, duplicate bool) {
	dedup := fact.DedupKey{Topic: topic.ID, Hash: it.key}
	keyed := it.keyed && topic.DedupWindow > 0
	if keyed {
		if first, seen := firstWith(d, dedup); seen {
			return first, true
		}
	}
	if it.group != "" { // A half takes its key only when it commits, so that a rollback leaves the key free.
		return d.Park(q, rec, fact.Park{Waiting: fact.ForDecision, Due: it.schedule.due(d.Time()), Group: it.group}), false
	}
	landing := place(d, q, rec, it.schedule)
	if landing.Parked {
		s.Due = it.schedule.due(d.Time())
	}
	if keyed {
		d.State.Dedups.Put(d.Batch, fact.Dedup{DedupKey: dedup, Expires: d.Time() + topic.DedupWindow, Landing: landing})
	}
	return landing, false
}

func firstWith(d *Draft, key fact.DedupKey) (fact.Landing, bool) {
	first, ok := d.State.Dedups.Latest(key)
	return first.Landing, ok && first.Expires > d.Time()
}

// place puts a record in its queue, or parks it until it is due.
func place(d *Draft, q fact.Queue, rec record.View, schedule Schedule) fact.Landing {
	if due := schedule.due(d.Time()); due > d.Time() {
		return d.Park(q, rec, fact.Park{Waiting: fact.ForTime, Due: due})
	}
	return d.Enqueue(q, rec)
}
