package history

import (
	"slices"
	"testing"
	"time"
)

// The messages of the sound history.
const (
	first ID = iota
	second
	unanswered // Its sender gave up, but it was stored.
	vanished   // Its sender gave up, and it was not.
	timer
	rolledBack
)

var (
	ledger  = Group{Name: "ledger", Topic: "orders", Ordered: true}
	workers = Group{Name: "workers", Topic: "jobs"}
)

func order(offset int64) Place { return Place{"orders", 0, offset} }
func job(offset int64) Place   { return Place{"jobs", 0, offset} }

// sound has a live reader, a complete one, a repeated delivery and two commits of unknown outcome.
func sound() *History {
	h, keyed := new(History), Message{Topic: "orders", Key: "ann"}
	h.End(h.Begin(keyed), Accepted, order(0))
	h.End(h.Begin(keyed), Accepted, order(1))
	h.Begin(keyed)
	h.Begin(keyed)
	h.End(h.Begin(Message{Topic: "jobs", Due: time.UnixMilli(500)}), Accepted, Place{})
	h.End(h.Begin(Message{Topic: "jobs"}), Refused, Place{})

	log := []Sighting{{first, order(0), 1}, {second, order(1), 2}, {unanswered, order(2), 3}, {timer, job(0), 500}}
	h.AddView(View{Reader: "live", Sightings: slices.Clone(log[:3])})
	h.AddView(View{Reader: "final", Sightings: log, Complete: true})
	h.Finish(ledger, first, second, first, second, unanswered)
	h.Finish(workers, timer)
	for _, call := range []OffsetCall{
		{Offset: NoOffset, Begin: 1, End: 2},
		{Commit: true, Offset: 7, Unknown: true, Begin: 3, End: 4}, // It lands after the next one.
		{Commit: true, Offset: 8, Begin: 5, End: 6},
		{Offset: 8, Begin: 7, End: 8},
		{Commit: true, Offset: 9, Unknown: true, Begin: 9, End: 10},
		{Offset: 7, Begin: 11, End: 12},
	} {
		h.AddOffsetCall(call)
	}
	return h
}

func TestSoundHistoryPasses(t *testing.T) {
	if violations := sound().Check(); len(violations) > 0 {
		t.Errorf("Check() = %v", violations)
	}
}

// trim takes the first orders from the complete view.
func trim(h *History, count int64) {
	view := &h.views[1]
	view.Sightings, view.Starts = view.Sightings[count:], map[Place]int64{order(0): count}
}

func TestWhatWasReadMayBeTrimmedAndWhatIsFilteredOutPassedOver(t *testing.T) {
	h := sound()
	trim(h, 2)
	h.Finish(Group{Name: "even", Topic: "orders", OneIn: 2}, first, unanswered)
	if violations := h.Check(); len(violations) > 0 {
		t.Errorf("Check() = %v", violations)
	}
}

func TestEachBrokenPromiseIsFound(t *testing.T) {
	const live, final = 0, 1
	appears := func(id ID, place Place) func(*History) {
		return func(h *History) {
			h.views[final].Sightings = append(h.views[final].Sightings, Sighting{id, place, 600})
		}
	}
	missing := func(id ID) func(*History) {
		return func(h *History) {
			h.views[final].Sightings = slices.DeleteFunc(h.views[final].Sightings, func(s Sighting) bool { return s.ID == id })
		}
	}
	lookUp := func(offset int64) func(*History) {
		return func(h *History) { h.AddOffsetCall(OffsetCall{Offset: offset, Begin: 20, End: 21}) }
	}
	for name, tc := range map[string]struct {
		damage func(*History)
		want   Promise
	}{
		"an acknowledged message is gone":    {func(h *History) { h.End(vanished, Accepted, order(3)) }, NothingLost},
		"a timer never fires":                {missing(timer), NothingLost},
		"a message that was read is gone":    {missing(unanswered), NothingLost},
		"a message that was handled is gone": {func(h *History) { h.Finish(ledger, vanished) }, NothingLost},
		"nobody reads to the end":            {func(h *History) { h.views[final].Complete = false }, NothingLost},

		"a garbled body appears":           {appears(Garbled, job(1)), NothingInvented},
		"an unsent message appears":        {appears(99, job(1)), NothingInvented},
		"a rolled back message appears":    {appears(rolledBack, job(1)), NothingInvented},
		"a message is in another topic":    {appears(vanished, job(1)), NothingInvented},
		"a rolled back message is handled": {func(h *History) { h.Finish(workers, rolledBack) }, NothingInvented},

		"a retry is stored again": {appears(unanswered, order(3)), StoredOnce},
		"a timer fires twice":     {appears(timer, job(1)), StoredOnce},
		"a timer fires early":     {func(h *History) { h.views[final].Sightings[3].StoredAt-- }, NeverEarly},

		"readers disagree":             {func(h *History) { h.views[live].Sightings[2].ID = vanished }, OneOrder},
		"two receipts name one offset": {func(h *History) { h.End(vanished, Accepted, order(1)) }, OneOrder},
		"a reader skips an offset":     {func(h *History) { h.views[live].Sightings = h.views[live].Sightings[1:] }, NoGaps},

		"a key's messages swap": {func(h *History) {
			h.views[live].Sightings[2].ID, h.views[final].Sightings[2].ID = vanished, vanished
			appears(unanswered, order(3))(h)
		}, KeyOrder},
		"a key moves to another queue": {appears(vanished, Place{"orders", 1, 0}), KeyOrder},
		"an ordered group jumps ahead": {func(h *History) { h.finished[ledger] = []ID{second, first, second, unanswered} }, KeyOrder},
		"a group skips a message":      {func(h *History) { h.finished[ledger] = []ID{first, second} }, AllHandled},
		"a group does nothing":         {func(h *History) { h.Finish(Group{Name: "idle", Topic: "jobs"}) }, AllHandled},

		"a filter lets another through": {func(h *History) { h.Finish(Group{Topic: "orders", OneIn: 2}, first, second, unanswered) }, Filtered},
		"a filter drops its own":        {func(h *History) { h.Finish(Group{Topic: "orders", OneIn: 2}, first) }, AllHandled},

		"a message is trimmed that nobody read": {func(h *History) { trim(h, 2); h.views[live].Sightings = h.views[live].Sightings[:1] }, NothingLost},
		"a message after the trim is gone":      {func(h *History) { trim(h, 2); missing(unanswered)(h) }, NothingLost},
		"a trimmed message is stored again":     {func(h *History) { trim(h, 2); appears(first, order(3))(h) }, StoredOnce},
		"a queue begins after its start":        {func(h *History) { trim(h, 1); missing(second)(h) }, NoGaps},
		"one replica has trimmed more":          {func(h *History) { h.AddView(h.views[final]); trim(h, 1) }, SameKept},

		"a commit is forgotten":         {lookUp(NoOffset), CommitsKept},
		"an old offset comes back":      {lookUp(8), CommitsKept},
		"an uncommitted offset appears": {lookUp(42), CommitsKept},
		"an offset precedes its commit": {func(h *History) { h.offsets[3].Offset = 9 }, CommitsKept},
	} {
		t.Run(name, func(t *testing.T) {
			h := sound()
			tc.damage(h)
			if violations := h.Check(); !slices.ContainsFunc(violations, func(v Violation) bool { return v.Promise == tc.want }) {
				t.Errorf("Check() = %v, want a violation of %q", violations, tc.want)
			}
		})
	}
}
