package life

import (
	"cmp"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// The events, in the words of the wire.
const (
	stored       = "stored"
	half         = "half"
	checked      = "checked"
	exhausted    = "exhausted"
	resumed      = "resumed"
	committed    = "committed"
	rolledBack   = "rolled back"
	deduplicated = "deduplicated"
	delayed      = "delayed"
	released     = "released"
	recalled     = "recalled"
	retry        = "retry"
	deadLettered = "dead-lettered"
	redriven     = "redriven"
	purged       = "purged"
	skipped      = "skipped"
	rewound      = "rewound"
	expired      = "expired"
)

var markEvents = map[fact.MarkKind]string{
	fact.MarkChecked: checked, fact.MarkExhausted: exhausted, fact.MarkResumed: resumed,
	fact.MarkRecalled: recalled, fact.MarkPurged: purged, fact.MarkExpired: expired,
}

// A timeline is events, and where in the log each belongs.
type timeline []placedEvent

type placedEvent struct {
	remoting.TraceEvent
	place int64
}

// add returns the event, which is valid until the next.
func (t *timeline) add(kind string, p piece) *placedEvent {
	*t = append(*t, placedEvent{remoting.TraceEvent{
		Kind: kind, Group: p.topic.group, Topic: p.topic.Name, QueueID: p.QueueID(), Offset: p.offset(), Time: p.StoreTime(),
	}, p.Position()})
	return &(*t)[len(*t)-1]
}

func (t *timeline) inOrder() []remoting.TraceEvent {
	slices.SortStableFunc(*t, func(a, b placedEvent) int { return cmp.Compare(a.place, b.place) })
	events := make([]remoting.TraceEvent, len(*t))
	for i, e := range *t {
		events[i] = e.TraceEvent
	}
	return events
}

// addOwn tells a message's way into its queue, and returns how far it has come.
func (t *timeline) addOwn(pieces []piece) (state string, gaps []string) {
	if first := pieces[0]; first.Position() != first.subject() {
		gaps = append(gaps, "retention has removed its first record, so the log cannot tell all of its beginning")
	}
	last := pieces[len(pieces)-1]
	for i, p := range pieces {
		state = t.addStep(p, state, pieces[i+1:])
		if !p.cleared && isLoose(p, pieces[i+1:]) { // On a disk that is short of room, these leave no record.
			state = either(state == delayed, recalled, rolledBack)
			e := t.add(state, last)
			e.Time, gaps = 0, append(gaps, "the log has no record of when it was "+state)
		}
	}
	if state == half && slices.ContainsFunc(pieces, func(p piece) bool { return p.waits && p.park.Waiting == fact.ForOperator }) {
		state = exhausted
	}
	return state, gaps
}

// addStep adds the events of one piece, and returns the state that follows the one before.
func (t *timeline) addStep(p piece, before string, later []piece) string {
	original := p.Position() == p.subject()
	switch {
	case p.expired():
		e := t.add(stored, p)
		e.Time, e.place = p.mark.Stored, p.place()
		return stored
	case p.mark.Kind == fact.MarkRecalled:
		t.add(recalled, p)
		return recalled
	case p.mark.Kind != 0:
		e := t.add(markEvents[p.mark.Kind], p)
		if e.Attempt = p.mark.Check; before != half && len(*t) > 1 { // The answer overtook the mark of its question.
			t.putBeforeDecision(e)
		}
		return before
	case p.queued && original:
		t.add(stored, p)
		return stored
	case p.queued:
		timed := before == delayed || before == "" && new(decide.TraitsOf(p.Properties())).Timed()
		t.add(either(p.phase() == record.TransactionCommit && !timed, committed, released), p)
		return stored
	case p.phase() == record.TransactionRollback:
		state := either(fact.Outcome(p.QueueOffset()) == fact.Repeated, deduplicated, rolledBack)
		t.add(state, p)
		return state
	case p.phase() == record.TransactionPrepared:
		if before == "" {
			e := t.add(half, p)
			e.Time, e.Detail = parkedAt(p, original), string(p.Properties().Get(record.PropertyProducerGroup))
		}
		return half
	case before != delayed:
		at := parkedAt(p, original || before == half)
		if p.phase() == record.TransactionCommit && !original {
			t.add(committed, p).Time = at
		}
		e := t.add(delayed, p)
		e.Time, e.Due = at, dueOf(p, later)
	}
	return delayed
}

func (t *timeline) putBeforeDecision(e *placedEvent) {
	for _, decision := range *t {
		if decision.Kind == committed || decision.Kind == rolledBack || decision.Kind == deduplicated {
			e.place, e.Time = decision.place-1, min(e.Time, cmp.Or(decision.Time, e.Time))
		}
	}
}

// parkedAt returns when a record was first parked, or 0. One that was carried has the time of that.
func parkedAt(p piece, original bool) int64 {
	if original || p.waits && p.park.ID == p.Position() {
		return p.StoreTime()
	}
	return p.park.Stored
}

// dueOf returns when a park that still waits is due, or 0.
func dueOf(p piece, later []piece) int64 {
	for _, carried := range later {
		if carried.waits && carried.subject() == p.subject() {
			p = carried
		}
	}
	return p.park.Due
}

// addCopies tells of one group's retries and dead letters.
func (t *timeline) addCopies(pieces []piece) {
	parked := map[int64]bool{}
	for i, p := range pieces {
		original := p.Position() == p.subject()
		switch {
		case p.mark.Kind != 0:
			t.add(markEvents[p.mark.Kind], p)
		case p.topic.dead:
			t.addFailure(deadLettered, p)
			if isLoose(p, pieces[i+1:]) {
				t.add(purged, p).Time = 0
			}
		case p.queued && !original && !parked[p.subject()] && p.ReconsumeTimes() == 0:
			t.add(redriven, p)
		case p.queued && !original:
			t.add(released, p)
		case !parked[p.subject()]:
			e := t.addFailure(retry, p)
			e.Time, e.Due, parked[p.subject()] = parkedAt(p, original), dueOf(p, pieces[i+1:]), true
		}
	}
}

func (t *timeline) addFailure(kind string, p piece) *placedEvent {
	e := t.add(kind, p)
	e.Attempt, e.Detail = p.ReconsumeTimes(), string(p.Properties().Get(record.PropertyLastError))
	return e
}

// addMoves tells of the resets that passed over a message, and of its expiry.
func (t *timeline) addMoves(entry piece, group string, at progress) {
	for _, move := range at.moves {
		if move.By == fact.ByReset && entry.queued && move.Covers(entry.offset()) { // Moves end with their messages.
			e := t.add(either(move.From < move.To, skipped, rewound), entry)
			e.Group, e.Time, e.Detail, e.place = group, move.Time, move.Note, move.Position
		}
	}
	if slices.Contains(entry.mark.Groups, at.group) {
		t.add(expired, entry).Group = group
	}
}

func either(first bool, a, b string) string {
	if first {
		return a
	}
	return b
}
