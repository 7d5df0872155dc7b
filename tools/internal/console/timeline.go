package console

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

// A life is a message's trace, in words and colours.
type life struct {
	Link, ID, Topic, Tag, Keys string
	Began                      time.Time
	State                      status
	Steps                      []step
	Outcomes                   []outcome
	Gaps                       []string
}

type step struct {
	status
	client.TraceEvent
	Place string
	After time.Duration // Since the first step.
}

type outcome struct {
	status
	client.TraceOutcome
}

// A kind that a later broker adds is shown by its name.
var eventStatus = map[client.EventKind]status{
	client.EventStored:       {good, "Stored"},
	client.EventHalf:         {busy, "Stored as a half message"},
	client.EventChecked:      {busy, "Checked back"},
	client.EventExhausted:    {warning, "Exhausted, its check-backs spent"},
	client.EventResumed:      {busy, "Check-backs resumed"},
	client.EventCommitted:    {good, "Committed"},
	client.EventRolledBack:   {neutral, "Rolled back"},
	client.EventDeduplicated: {neutral, "Dropped as a duplicate"},
	client.EventDelayed:      {busy, "Stored with a delay"},
	client.EventReleased:     {busy, "Released"},
	client.EventRecalled:     {neutral, "Recalled"},
	client.EventRetry:        {warning, "Failed"},
	client.EventDeadLettered: {bad, "Dead-lettered"},
	client.EventRedriven:     {busy, "Redriven"},
	client.EventPurged:       {neutral, "Purged"},
	client.EventSkipped:      {warning, "Skipped by a reset"},
	client.EventRewound:      {busy, "Rewound by a reset"},
	client.EventExpired:      {bad, "Expired unread"},
}

var outcomeTone = map[client.OutcomeKind]tone{
	client.OutcomeHandled: good, client.OutcomePending: busy, client.OutcomeRetrying: warning, client.OutcomeSkipped: warning,
	client.OutcomeDeadLettered: bad, client.OutcomeExpired: bad,
}

func viewLife(traced client.Life) life {
	l := life{
		Link: messageLink(traced.Topic, traced.ID, traced.Queue, traced.Offset), ID: traced.ID, Topic: traced.Topic,
		Tag: preview(traced.Tag), Keys: preview(strings.Join(traced.Keys, " ")), State: statusOf(traced.State), Gaps: traced.Gaps,
	}
	for _, event := range traced.Events {
		s := step{status: statusOf(event.Kind), TraceEvent: event}
		if !event.Time.IsZero() {
			l.Began = cmp.Or(l.Began, event.Time)
			s.After = event.Time.Sub(l.Began)
		}
		switch {
		case event.Attempt == 0:
		case event.Kind == client.EventRetry:
			s.Text = fmt.Sprintf("Attempt %d failed", event.Attempt)
		case event.Kind == client.EventDeadLettered:
			s.Text += fmt.Sprintf(" after attempt %d", event.Attempt)
		case event.Kind == client.EventChecked:
			s.Text = fmt.Sprintf("Check-back %d", event.Attempt)
		}
		if event.Kind == client.EventReleased && event.Group != "" {
			s.Text = "Released for another attempt"
		}
		if event.Offset >= 0 && event.Queue.Topic != "" {
			s.Place = fmt.Sprintf("%v@%d", event.Queue, event.Offset)
		}
		l.Steps = append(l.Steps, s)
	}
	for _, o := range traced.Outcomes {
		l.Outcomes = append(l.Outcomes, outcome{status{cmp.Or(outcomeTone[o.Kind], neutral), string(o.Kind)}, o})
	}
	return l
}

func statusOf(kind client.EventKind) status {
	return cmp.Or(eventStatus[kind], status{neutral, string(kind)})
}
