package decide

import (
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	maxLastError = 1 << 10
	// The ladder of delay levels serves retries from its third step on.
	firstRetryLevel = 3
)

// A Retry is a failed message on its way back to its group, or to the group's dead letters.
type Retry struct {
	Group    string
	Record   record.View
	dead     bool
	schedule Schedule
}

// Retried prepares the copy of a message that failed in group g. It runs before the sequencer.
func (p *Policy) Retried(g fact.Group, failed record.View, originID []byte, h *remoting.SendBackHeader) Retry {
	m := failed.Message()
	limit := g.MaxRetries
	if h.MaxReconsumeTimes.Or(-1) >= 0 {
		limit = h.MaxReconsumeTimes.Value
	}
	// Where Apache would drop the message for want of a retry queue, it is kept as a dead letter.
	r := Retry{Group: g.Name, dead: h.DelayLevel < 0 || m.ReconsumeTimes >= limit || g.RetryQueues == 0}
	switch {
	case r.dead:
	case h.DelayMillis > 0:
		r.schedule.After = min(h.DelayMillis, p.MaxDelay.Milliseconds())
	case h.DelayLevel > 0:
		r.schedule.After = p.levelDelay(int64(h.DelayLevel))
	default:
		r.schedule.After = p.backoff(g.Backoff, max(m.ReconsumeTimes, 0))
	}

	properties := failed.Properties().Without(append([]string{record.PropertyLastError}, timerProperties...)...)
	if !remoting.HoldsCopies(m.Topic) { // Its sender may have passed on, or made up, the origin of another message.
		properties = properties.Without(record.PropertyOriginMessageID, record.PropertyRetryTopic)
	}
	if properties.Get(record.PropertyRetryTopic) == nil {
		properties = appendIfRoom(properties, record.PropertyRetryTopic, string(m.Topic))
	}
	if properties.Get(record.PropertyOriginMessageID) == nil {
		properties = appendIfRoom(properties, record.PropertyOriginMessageID, string(originID))
	}
	if h.LastError != "" {
		lastError := strings.NewReplacer("\x01", " ", "\x02", " ").Replace(h.LastError[:min(len(h.LastError), maxLastError)])
		properties = appendIfRoom(properties, record.PropertyLastError, lastError)
	}
	m.Properties, m.ReconsumeTimes, m.PreparedPosition = properties, m.ReconsumeTimes+1, 0
	return r.of(m)
}

// appendIfRoom cuts the value to what the properties can still take.
func appendIfRoom(properties record.Properties, name, value string) record.Properties {
	room := record.MaxPropertiesSize - len(properties) - len(name) - 2
	if room <= 0 {
		return properties
	}
	return properties.Append(name, strings.ToValidUTF8(value[:min(len(value), room)], ""))
}

func (p *Policy) backoff(b fact.Backoff, retries int32) int64 {
	switch {
	case len(b.Delays) > 0:
		return b.Delays[min(int(retries), len(b.Delays)-1)]
	case b.Initial > 0:
		delay := b.Initial
		for range min(retries, 64) {
			delay = min(delay*b.Multiplier, b.Max)
		}
		return delay
	}
	return p.levelDelay(firstRetryLevel + int64(retries))
}

// Redriven prepares a dead letter for a fresh round of attempts.
func Redriven(group string, letter record.View) Retry {
	m := letter.Message()
	m.ReconsumeTimes, m.PreparedPosition = 0, letter.Position()
	return Retry{Group: group}.of(m)
}

// Buried prepares a dead letter of a message that a stock client sends back as an ordinary one.
func Buried(group string, m record.Message) Retry {
	m.Properties = record.Properties(m.Properties).Without(timerProperties...)
	return Retry{Group: group, dead: true}.of(m)
}

func (r Retry) of(m record.Message) Retry {
	m.Topic = []byte(remoting.RetryTopic(r.Group))
	if r.dead {
		m.Topic = []byte(remoting.DeadLetterTopic(r.Group))
	}
	m.SysFlag &^= record.TransactionMask
	r.Record = record.Append(make([]byte, 0, m.Size()), &m)
	return r
}

// Size bounds what the retry adds to the log, beside a group and a topic.
func (r Retry) Size() int { return len(r.Record) + fact.RecordOverhead + parkRowSize }

// SendBack stores a retry. Only a lack of replicas or of room refuses it, since its consumer cannot go on without it.
func (p *Policy) SendBack(d *Draft, r Retry) (landing fact.Landing, _ error) {
	if d.Weak != nil {
		return landing, d.Weak
	}
	if r.schedule.After > 0 {
		if err := p.roomToPark(d, len(r.Record), p.MaxParkedBytes/retriesShare); err != nil {
			return landing, err
		}
	}
	g, err := p.EnsureGroup(d, r.Group)
	if err != nil {
		return landing, err
	}
	var topic fact.Topic
	if r.dead {
		topic, err = ensureTopic(d, remoting.DeadLetterTopic(g.Name), 1)
	} else {
		topic, err = EnsureRetryTopic(d, g)
	}
	if err != nil {
		return landing, err
	}
	if err := d.NeedForRecords(r.Size() + fact.RowSize); err != nil { // The row is for a redrive's mark.
		return landing, err
	}
	var number int32
	if !r.dead && topic.ReadQueues > 1 {
		number = int32(d.Position() % int64(topic.ReadQueues))
	}
	return place(d, topic.Queue(number), r.Record, r.schedule), nil
}

// Clear marks a dead letter, and with it stores redriven unless that is nil. It reports whether the mark is new.
func (p *Policy) Clear(d *Draft, q fact.Queue, offset int64, redriven *Retry) (bool, error) {
	span := fact.SpanOf(q, offset)
	cleared, _ := d.State.Cleared.Latest(span)
	if cleared.Has(offset) {
		return false, nil
	}
	err := d.Need(fact.RowSize)
	if err == nil && redriven != nil {
		_, err = p.SendBack(d, *redriven)
	}
	if err != nil {
		return false, err
	}
	cleared.Span = span
	d.State.Cleared.Put(d.Batch, cleared.With(offset))
	return true, nil
}
