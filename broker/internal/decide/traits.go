package decide

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// timerProperties are all that can delay a message.
var timerProperties = []string{
	record.PropertyDelayLevel, record.PropertyTimerDelaySeconds, record.PropertyTimerDelayMillis, record.PropertyTimerDeliverAt,
}

// Traits are the properties that change what the broker does with a message. They alias the properties.
type Traits struct {
	Half                                     bool
	UniqueKey, Group, DedupKey, ReplyTo      []byte
	immunity, level, seconds, millis, moment []byte
}

// TraitsOf reads them in one pass.
func TraitsOf(properties record.Properties) (t Traits) {
	for name, value := range properties.All() {
		switch string(name) {
		case record.PropertyUniqueKey:
			t.UniqueKey = value
		case record.PropertyTransactional:
			t.Half = bytes.EqualFold(value, []byte("true"))
		case record.PropertyProducerGroup:
			t.Group = value
		case record.PropertyDedupKey:
			t.DedupKey = value
		case record.PropertyReplyToClient:
			t.ReplyTo = value
		case record.PropertyCheckImmunity:
			t.immunity = value
		case record.PropertyDelayLevel:
			t.level = value
		case record.PropertyTimerDelaySeconds:
			t.seconds = value
		case record.PropertyTimerDelayMillis:
			t.millis = value
		case record.PropertyTimerDeliverAt:
			t.moment = value
		}
	}
	return t
}

// Timed reports whether the message asks to be delayed.
func (t *Traits) Timed() bool { return len(t.level)+len(t.seconds)+len(t.millis)+len(t.moment) > 0 }

// A Schedule says when something is due. The zero value is at once.
type Schedule struct {
	After int64 // In ms from when it is stored,
	At    int64 // or else in Unix ms.
}

// due rounds up, since the store time was rounded down and nothing may come early.
func (s Schedule) due(stored int64) int64 {
	if s.After > 0 {
		return stored + s.After + 1
	}
	return s.At
}

// scheduleOf reads a message's delay, in Apache's order of precedence.
func (p *Policy) scheduleOf(t *Traits, now int64) (s Schedule, err error) {
	level, err := whole(record.PropertyDelayLevel, t.level)
	switch {
	case err != nil:
	case level > 0:
		s.After = p.levelDelay(level)
	case len(t.seconds) > 0:
		s.After, err = whole(record.PropertyTimerDelaySeconds, t.seconds)
		s.After = 1000 * min(max(s.After, 0), math.MaxInt32)
	case len(t.millis) > 0:
		s.After, err = whole(record.PropertyTimerDelayMillis, t.millis)
	default:
		s.At, err = whole(record.PropertyTimerDeliverAt, t.moment)
	}
	if err == nil && max(s.After, max(s.At, 0)-now) > p.MaxDelay.Milliseconds() {
		err = illegal("the message is due more than %d days ahead, which is the limit (timerMaxDelaySec)", p.MaxDelay/(24*time.Hour))
	}
	return s, err
}

func (p *Policy) levelDelay(level int64) int64 {
	return p.DelayLevels[min(level, int64(len(p.DelayLevels)))-1].Milliseconds()
}

// firstCheckOf returns when a half's producers are first asked.
func (p *Policy) firstCheckOf(t *Traits) (Schedule, error) {
	seconds, err := whole(record.PropertyCheckImmunity, t.immunity)
	if len(t.immunity) == 0 || seconds < 0 {
		return Schedule{After: p.TransactionTimeout.Milliseconds()}, err
	}
	return Schedule{After: max(1000*min(seconds, math.MaxInt32), 1)}, err
}

func whole(name string, text []byte) (int64, error) {
	if len(text) == 0 {
		return 0, nil
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, illegal("property %s is %.64q, which is not a whole number", name, text)
	}
	return n, nil
}

// illegal is an error in a message, under the status that stock producers expect for one.
func illegal(format string, args ...any) error {
	return remoting.Errorf(remoting.Invalid, format, args...).WithStatus(remoting.StatusMessageIllegal)
}
