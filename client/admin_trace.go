package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// One request of a trace holds at most so many keys, and about so many bytes of them.
const (
	traceKeys  = 2048
	traceBytes = 1 << 20
)

// Trace tells the lives of messages from the brokers' logs alone: it needs nothing of producers or consumers. A key
// that no message has is no error. With [ErrIncomplete] comes what the broker groups that run can tell. Under access
// control it takes an administrator.
func (a *Admin) Trace(ctx context.Context, query TraceQuery) (Trace, error) {
	if err := query.validate(); err != nil {
		return Trace{}, err
	}
	down, err := a.DownBrokers(ctx, query.Topic)
	if err != nil {
		return Trace{}, err
	}
	running, err := a.Brokers(ctx)
	if err != nil {
		return Trace{}, err
	}
	names, err := a.brokerNames(ctx)
	if err != nil {
		return Trace{}, err
	}
	parts, err := gather(names, func(broker string) ([]tracePart, error) {
		part, err := a.traceOn(ctx, broker, query, positionsOn(broker, running, query.Keys))
		return []tracePart{part}, err
	})
	if err != nil {
		return Trace{}, err
	}
	trace := joinTraces(parts)
	if len(down) == 0 && len(trace.Messages) == 0 && !slices.ContainsFunc(parts, func(p tracePart) bool { return !p.noTopic }) {
		return trace, errorf(ErrTopicNotFound, "topic %q does not exist", query.Topic)
	}
	for _, name := range down {
		trace.Gaps = append(trace.Gaps, name+" is down, so what it holds is left out")
	}
	return trace, incomplete(down)
}

func (q TraceQuery) validate() error {
	var errs []error
	if q.Topic != "" {
		errs = append(errs, remoting.ValidateTopic(q.Topic))
	}
	for _, group := range q.Groups {
		errs = append(errs, remoting.ValidateGroup(group))
	}
	switch {
	case len(q.Keys) == 0 || slices.Contains(q.Keys, ""):
		return errorf(ErrInvalid, "the key or id to trace is empty")
	case slices.ContainsFunc(q.Keys, func(key string) bool { return len(key) > record.MaxPropertiesSize }):
		return errorf(ErrInvalid, "no key or id has more than %d bytes", record.MaxPropertiesSize)
	case q.Max < 0 || q.Max > remoting.MaxTraceMessages:
		return errorf(ErrInvalid, "a trace tells of at most %d messages of a key, and not of %d", remoting.MaxTraceMessages, q.Max)
	}
	return publicError(errors.Join(errs...))
}

// positionsOn returns the position that each key names if it is an offset id, unless its address is another group's.
func positionsOn(broker string, running []Broker, keys []string) []int64 {
	positions := make([]int64, len(keys))
	for i, key := range keys {
		if len(key) < 32 { // Spares most keys the making of an error.
			continue
		}
		host, position, err := record.ParseOffsetID(key)
		if err == nil && !slices.ContainsFunc(running, func(b Broker) bool { return b.Name != broker && slices.Contains(b.addresses(), host.String()) }) {
			positions[i] = position
		}
	}
	return positions
}

// A tracePart is what one broker group tells.
type tracePart struct {
	lives   []tracedLife
	gaps    []string
	noTopic bool
}

type tracedLife struct {
	Life
	key   int
	stray bool // Its broker group has only retries or dead letters of it.
}

func (a *Admin) traceOn(ctx context.Context, broker string, query TraceQuery, positions []int64) (part tracePart, _ error) {
	request := remoting.TraceQuery{Topic: query.Topic, Groups: query.Groups, Max: int32(cmp.Or(query.Max, defaultMaxFound)), NoEvents: query.NoEvents}
	var page remoting.TracePage
	for from := 0; from < len(query.Keys); from += page.Keys {
		to := from
		for bytes := 0; to < len(query.Keys) && to-from < traceKeys && bytes < traceBytes; to++ {
			bytes += len(query.Keys[to])
		}
		request.Keys, request.Positions, page = query.Keys[from:to], positions[from:to], remoting.TracePage{}
		if _, err := a.ask(ctx, broker, remoting.CodeTrace, nil, &request, &page); err != nil {
			return part, err
		}
		for _, m := range page.Messages {
			part.lives = append(part.lives, tracedLife{lifeFromWire(broker, request.Keys[m.Key], m), from + m.Key, m.Stray})
		}
		for _, i := range page.Crowded {
			part.gaps = append(part.gaps, fmt.Sprintf("%s has older messages with key %q too", broker, request.Keys[i]))
		}
	}
	if part.noTopic = page.NoTopic; page.Trimmed && !page.NoTopic {
		removed := "the oldest part of its log"
		if page.KeptFrom > 0 {
			removed = "what it stored before " + time.UnixMilli(page.KeptFrom).Format(time.RFC3339)
		}
		part.gaps = append(part.gaps, fmt.Sprintf("retention on %s has removed %s", broker, removed))
	}
	return part, nil
}

func lifeFromWire(broker, key string, m remoting.TracedMessage) Life {
	life := Life{
		Key: key, ID: m.ID, Topic: m.Topic, Tag: m.Tag, Keys: strings.FieldsFunc(m.Keys, func(r rune) bool { return r == ' ' }),
		State: EventKind(m.State), Queue: Queue{m.Topic, broker, int(m.QueueID)}, Offset: m.Offset, Gaps: m.Gaps,
	}
	for _, e := range m.Events {
		life.Events = append(life.Events, TraceEvent{
			Kind: EventKind(e.Kind), Time: timeOrZero(e.Time), Group: e.Group, Queue: Queue{e.Topic, broker, int(e.QueueID)}, Offset: e.Offset,
			Attempt: int(e.Attempt), Due: timeOrZero(e.Due), Detail: e.Detail,
		})
	}
	for _, o := range m.Outcomes {
		life.Outcomes = append(life.Outcomes, TraceOutcome{Group: o.Group, Kind: OutcomeKind(o.Kind), Reason: o.Reason, Note: o.Note})
	}
	return life
}

func joinTraces(parts []tracePart) (trace Trace) {
	var lives []tracedLife
	for _, part := range parts {
		lives, trace.Gaps = append(lives, part.lives...), append(trace.Gaps, part.gaps...)
	}
	slices.SortStableFunc(lives, func(a, b tracedLife) int { return cmp.Or(cmp.Compare(a.key, b.key), a.began().Compare(b.began())) })
	for len(lives) > 0 {
		n := 1
		for n < len(lives) && lives[n].key == lives[0].key {
			n++
		}
		trace.Messages, lives = appendJoined(trace.Messages, lives[:n]), lives[n:]
	}
	return trace
}

func (l *Life) began() time.Time {
	if len(l.Events) == 0 {
		return time.Time{}
	}
	return l.Events[0].Time
}

// appendJoined appends the lives of one key. A stock client may hand a message back to another broker group than
// the one it came from, so a stray may be a part of another life.
func appendJoined(joined []Life, lives []tracedLife) []Life {
	adopted := make([]bool, len(lives))
	for i, stray := range lives {
		var homes []*Life
		for j := 0; j < len(lives) && stray.stray; j++ {
			if l := &lives[j]; !l.stray && l.ID == stray.ID && l.Topic == stray.Topic && l.Offset >= 0 && l.Queue.Broker != stray.Queue.Broker {
				homes = append(homes, &l.Life)
			}
		}
		for _, home := range homes {
			home.adopt(stray.Life, len(homes) == 1)
		}
		adopted[i] = len(homes) > 0
	}
	for i, l := range lives {
		if !adopted[i] {
			joined = append(joined, l.Life)
		}
	}
	return joined
}

// adopt takes in the copies that another broker group holds. Each side takes a copy that went to the other for handled.
func (l *Life) adopt(stray Life, surely bool) {
	for _, e := range stray.Events {
		i := slices.IndexFunc(l.Events, func(own TraceEvent) bool { return own.Time.After(e.Time) })
		if i < 0 || e.Time.IsZero() {
			i = len(l.Events)
		}
		l.Events = slices.Insert(l.Events, max(i, min(len(l.Events), 1)), e)
	}
	for _, o := range stray.Outcomes {
		if !surely {
			o = TraceOutcome{Group: o.Group, Kind: OutcomeUnknown, Reason: "several messages share its id, and the group sent one of them back without saying which"}
		}
		i, has := slices.BinarySearchFunc(l.Outcomes, o.Group, func(own TraceOutcome, group string) int { return cmp.Compare(own.Group, group) })
		switch {
		case !has:
			l.Outcomes = slices.Insert(l.Outcomes, i, o)
		case o.Kind != OutcomeHandled || l.Outcomes[i].Kind == OutcomeHandled:
			l.Outcomes[i] = o
		}
	}
}
