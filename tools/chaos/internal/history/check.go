package history

import (
	"fmt"
	"maps"
	"slices"
)

// A Promise is one thing that the checks hold the broker to.
type Promise string

// The promises.
const (
	NothingLost     Promise = "nothing acknowledged is lost"
	NothingInvented Promise = "nothing unsent, refused, rolled back or recalled appears"
	StoredOnce      Promise = "a message is stored once"
	OneOrder        Promise = "an offset holds one message, for every reader and receipt"
	NoGaps          Promise = "a reader gets each offset in turn"
	KeyOrder        Promise = "a key's messages are stored and handled in send order"
	NeverEarly      Promise = "no timer fires early"
	AllHandled      Promise = "every message is handled or dead-lettered"
	Filtered        Promise = "a group gets only what its filter passes"
	SameKept        Promise = "replicas keep the same messages"
	CommitsKept     Promise = "offset commits are linearizable"
)

// A Violation is a broken promise.
type Violation struct {
	Promise Promise
	Count   int
	Example string // The first case.
}

func (v Violation) String() string {
	return fmt.Sprintf("%s: broken %d times, first when %s", v.Promise, v.Count, v.Example)
}

// Violations has one element for each promise that is broken.
type Violations []Violation

// Report counts one more case.
func (all *Violations) Report(promise Promise, format string, args ...any) {
	i := slices.IndexFunc(*all, func(v Violation) bool { return v.Promise == promise })
	if i < 0 {
		i, *all = len(*all), append(*all, Violation{Promise: promise, Example: fmt.Sprintf(format, args...)})
	}
	(*all)[i].Count++
}

type checker struct {
	sends      []send
	occupants  map[Place]ID
	places     []Place // By ID; zero for a message of which there is no trace.
	read       []bool  // By ID: some reader got it.
	violations Violations
}

// Check returns the promises that the history breaks. It needs a complete view.
func (h *History) Check() []Violation {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := checker{sends: h.sends, occupants: map[Place]ID{}, places: make([]Place, len(h.sends)), read: make([]bool, len(h.sends))}
	for id, s := range h.sends {
		if s.receipt != (Place{}) {
			c.locate("a receipt", ID(id), s.receipt)
		}
	}
	for _, view := range h.views {
		c.checkView(view)
	}
	complete := slices.DeleteFunc(slices.Clone(h.views), func(v View) bool { return !v.Complete })
	for _, view := range complete {
		c.checkCompleteness(view)
		if first := complete[0]; !maps.Equal(view.Starts, first.Starts) {
			c.report(SameKept, "%s began at %v, and %s at %v", view.Reader, view.Starts, first.Reader, first.Starts)
		}
	}
	if len(complete) == 0 {
		c.report(NothingLost, "no reader came to the end")
	}
	for group, ids := range h.finished {
		c.checkGroup(group, ids)
	}
	c.checkOffsets(h.offsets)
	return c.violations
}

func (c *checker) report(promise Promise, format string, args ...any) {
	c.violations.Report(promise, format, args...)
}

func (c *checker) known(id ID) bool { return id >= 0 && int(id) < len(c.sends) }

// genuine reports whether a message may turn up in a topic.
func (c *checker) genuine(id ID, topic string) bool {
	return c.known(id) && c.sends[id].Topic == topic && c.sends[id].outcome != Refused
}

// stored reports whether a message was promised to be in its queue, or was found there.
func (c *checker) stored(id ID) bool {
	return c.sends[id].outcome == Accepted || c.places[id] != Place{}
}

// locate holds every witness to one message for a place, and one place for a message.
func (c *checker) locate(witness string, id ID, place Place) {
	if other, taken := c.occupants[place]; !taken {
		c.occupants[place] = id
	} else if other != id {
		c.report(OneOrder, "%s had message %d in %v, which held message %d", witness, id, place, other)
	}
	if first := c.places[id]; first == (Place{}) {
		c.places[id] = place
	} else if first != place {
		c.report(StoredOnce, "%s had message %d in %v, and it was also in %v", witness, id, place, first)
	}
}

func (c *checker) checkView(view View) {
	next, latest := map[Place]int64{}, map[string]Sighting{}
	maps.Copy(next, view.Starts)
	for _, seen := range view.Sightings {
		queue := seen.Place.queue()
		if seen.Place.Offset != next[queue] {
			c.report(NoGaps, "%s got %v in place of offset %d", view.Reader, seen.Place, next[queue])
		}
		next[queue] = seen.Place.Offset + 1
		if !c.genuine(seen.ID, seen.Place.Topic) {
			c.report(NothingInvented, "%s got message %d from %v", view.Reader, seen.ID, seen.Place)
			continue
		}
		c.locate(view.Reader, seen.ID, seen.Place)
		c.read[seen.ID] = true

		m := c.sends[seen.ID]
		if early := m.Due.UnixMilli() - seen.StoredAt; !m.Due.IsZero() && early > 0 {
			c.report(NeverEarly, "message %d entered %v %d ms before its time", seen.ID, seen.Place, early)
		}
		if m.Key == "" {
			continue
		}
		if before, ok := latest[m.Key]; ok && (before.ID > seen.ID || before.Place.Queue != seen.Place.Queue) {
			c.report(KeyOrder, "%s got message %d from %v after message %d from %v", view.Reader, seen.ID, seen.Place, before.ID, before.Place)
		}
		latest[m.Key] = seen
	}
}

// checkCompleteness excuses a message that lay before the view's start only if a reader had got it while it was there.
func (c *checker) checkCompleteness(view View) {
	seen := make([]bool, len(c.sends))
	for _, sighting := range view.Sightings {
		if c.known(sighting.ID) {
			seen[sighting.ID] = true
		}
	}
	for id := range ID(len(c.sends)) {
		trimmed := c.read[id] && c.places[id].Offset < view.Starts[c.places[id].queue()]
		if c.stored(id) && !seen[id] && !trimmed {
			c.report(NothingLost, "%s did not get message %d of topic %s", view.Reader, id, c.sends[id].Topic)
		}
	}
}

// checkGroup allows repeats, since delivery is at least once. So order is that of first handling.
func (c *checker) checkGroup(group Group, finished []ID) {
	done, latest := make([]bool, len(c.sends)), map[string]ID{}
	for _, id := range finished {
		if !c.genuine(id, group.Topic) {
			c.report(NothingInvented, "group %s was given message %d", group.Name, id)
			continue
		}
		if !c.stored(id) {
			c.report(NothingLost, "group %s was given message %d, which is in no queue", group.Name, id)
		}
		if !group.wants(id) {
			c.report(Filtered, "group %s was given message %d", group.Name, id)
		}
		if key := c.sends[id].Key; group.Ordered && key != "" && !done[id] {
			if latest[key] > id {
				c.report(KeyOrder, "group %s handled message %d after message %d", group.Name, id, latest[key])
			}
			latest[key] = id
		}
		done[id] = true
	}
	for id := range ID(len(c.sends)) {
		if c.sends[id].Topic == group.Topic && group.wants(id) && c.stored(id) && !done[id] {
			c.report(AllHandled, "group %s passed over message %d in %v", group.Name, id, c.places[id])
		}
	}
}
