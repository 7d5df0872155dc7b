package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func traceCommand() command {
	return command{
		name: "trace", args: "KEY-OR-ID", summary: "tell a message's life, and what each group did with it", run: traceMessages,
		details: "It takes a business key, the id of a receipt or a transaction, or the offset message id of Apache RocketMQ's clients.",
		flags: []cli.Flag{
			option("topic", "look only in this `TOPIC`"),
			repeatable("group", "tell only of this consumer `GROUP`; may be repeated"),
			&cli.StringFlag{Name: "limit", Value: "64", Usage: "tell of at most this `NUMBER` of messages on each broker group"},
		},
		examples: []string{"order-1042", "order-1042 --topic orders --group billing"},
	}
}

func traceMessages(s *session) error {
	f := s.flags()
	query := client.TraceQuery{
		Keys: []string{s.arg(0)}, Topic: s.cli.String("topic"), Groups: splitLists(s.cli.StringSlice("group")), Max: value(f, "limit", parseCount),
	}
	if f.err != nil {
		return f.err
	}
	for _, group := range query.Groups { // A mistyped one would be told to have everything pending.
		if _, err := s.admin.Group(s.ctx, group); errors.Is(err, client.ErrGroupNotFound) {
			return err
		}
	}
	trace, err := s.admin.Trace(s.ctx, query)
	for i, life := range trace.Messages {
		if err := s.showLife(life, i > 0); err != nil {
			return err
		}
	}
	for _, gap := range trace.Gaps {
		s.notef("Note: %s.", gap)
	}
	if err == nil && len(trace.Messages) == 0 {
		return fail.With(client.ErrNotFound, "the log has no message with key or id %q", s.arg(0))
	}
	return err
}

type lifeView struct {
	ID       string        `json:"id"`
	Topic    string        `json:"topic"`
	Tag      string        `json:"tag,omitempty"`
	Keys     []string      `json:"keys,omitempty"`
	State    string        `json:"state"`
	Place    string        `json:"place"`
	Events   []eventView   `json:"events"`
	Outcomes []outcomeView `json:"outcomes"`
	Gaps     []string      `json:"gaps,omitempty"`
}

type eventView struct {
	Event   string    `json:"event"`
	Time    time.Time `json:"time,omitzero"`
	Group   string    `json:"group,omitempty"`
	Topic   string    `json:"topic"`
	Place   string    `json:"place"`
	Attempt int       `json:"attempt,omitempty"`
	Due     time.Time `json:"due,omitzero"`
	Detail  string    `json:"detail,omitempty"`
}

type outcomeView struct {
	Group   string `json:"group"`
	Outcome string `json:"outcome"`
	Reason  string `json:"reason,omitempty"`
	Note    string `json:"note,omitempty"`
}

// whereabouts is a place as far as it is known.
func whereabouts(q client.Queue, offset int64) string {
	switch {
	case offset >= 0:
		return placeName(q, offset)
	case q.ID >= 0:
		return queueName(q)
	}
	return q.Broker
}

func (s *session) showLife(life client.Life, follows bool) error {
	view := lifeView{
		ID: life.ID, Topic: life.Topic, Tag: life.Tag, Keys: life.Keys, State: string(life.State), Place: whereabouts(life.Queue, life.Offset),
		Outcomes: []outcomeView{}, Gaps: life.Gaps,
	}
	title := fmt.Sprintf("Message %s in %s, keys %s, tag %s", life.ID, life.Topic, joined(life.Keys), orDash(life.Tag))
	events, outcomes := newTable("TIME", "EVENT", "GROUP", "PLACE", "DETAIL"), newTable("GROUP", "OUTCOME", "DETAIL")
	for _, e := range life.Events {
		place := whereabouts(e.Queue, e.Offset)
		view.Events = append(view.Events, eventView{string(e.Kind), e.Time, e.Group, e.Queue.Topic, place, e.Attempt, e.Due, e.Detail})
		events.add(localTime(e.Time), string(e.Kind), orDash(e.Group), e.Queue.Topic+" "+place, orDash(eventDetail(e)))
	}
	for _, o := range life.Outcomes {
		view.Outcomes = append(view.Outcomes, outcomeView{o.Group, string(o.Kind), o.Reason, o.Note})
		outcomes.add(o.Group, string(o.Kind), cmp.Or(o.Note, o.Reason, "-"))
	}
	if len(life.Outcomes) == 0 {
		outcomes = table{{"No group reads " + life.Topic + "."}}
		if life.State != client.EventStored {
			outcomes = table{{"It has not entered its queue, so no group has seen it."}}
		}
	}
	tables := []table{{{title}}, events, outcomes}
	if follows {
		tables = append([]table{nil}, tables...)
	}
	for _, gap := range life.Gaps {
		tables = append(tables, table{{"Note: " + gap + "."}})
	}
	return s.out.show(view, tables...)
}

func eventDetail(e client.TraceEvent) string {
	var parts []string
	switch {
	case e.Kind == client.EventHalf:
		return "producer group " + e.Detail
	case e.Kind == client.EventChecked:
		return fmt.Sprint("check-back ", e.Attempt)
	case e.Attempt > 0:
		parts = append(parts, fmt.Sprintf("attempt %d failed", e.Attempt))
	}
	if !e.Due.IsZero() {
		parts = append(parts, "due "+localTime(e.Due))
	}
	if e.Detail != "" {
		parts = append(parts, e.Detail)
	}
	return strings.Join(parts, "; ")
}
