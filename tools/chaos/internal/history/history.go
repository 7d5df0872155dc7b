// Package history records what clients did and saw, and checks that against the broker's promises.
package history

import (
	"fmt"
	"sync"
	"time"
)

// An ID numbers a message, from 0 in the order of [History.Begin].
type ID int32

// Garbled stands for a body that no sender wrote.
const Garbled ID = -1

// A Place is an offset in a queue.
type Place struct {
	Topic  string
	Queue  int
	Offset int64
}

func (p Place) String() string { return fmt.Sprintf("%s/%d at %d", p.Topic, p.Queue, p.Offset) }

func (p Place) queue() Place { return Place{Topic: p.Topic, Queue: p.Queue} }

// An Outcome is what a sender knows of its message.
type Outcome uint8

// The outcomes.
const (
	Unknown  Outcome = iota // It may be stored, once.
	Accepted                // Acknowledged, and committed if it is a transaction's.
	Refused                 // Failed for certain, rolled back or recalled.
)

// A Message is what the checks need to know of a send.
type Message struct {
	Topic string
	Key   string    // Its order key, if it has one. One goroutine sends all of a key's messages.
	Due   time.Time // A timer's.
}

type send struct {
	Message
	outcome Outcome
	receipt Place // Zero for timers and transactions.
}

// A Sighting is one message as a reader got it.
type Sighting struct {
	ID       ID
	Place    Place
	StoredAt int64 // In Unix ms.
}

// A View is all that one reader got, in that order.
type View struct {
	Reader    string
	Sightings []Sighting
	Complete  bool // It read every topic to its end, after the last message was stored.
	// Starts has the first offset that retention had left in each queue, by its [Place] at 0. A missing one is 0.
	Starts map[Place]int64
}

// A Group is a consumer group of one topic.
type Group struct {
	Name    string
	Topic   string
	Ordered bool
	OneIn   ID // Its filter passes the multiples of this. Zero passes all.
}

func (g Group) wants(id ID) bool { return g.OneIn == 0 || id%g.OneIn == 0 }

// A History is safe for concurrent use. The zero value is empty.
type History struct {
	mu       sync.Mutex
	sends    []send // By ID.
	accepted int
	views    []View
	finished map[Group][]ID
	offsets  []OffsetCall
}

// Begin records a message before it is sent. Its outcome is [Unknown] so far.
func (h *History) Begin(m Message) ID {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sends = append(h.sends, send{Message: m})
	return ID(len(h.sends) - 1)
}

// End records a message's outcome, with the place on its receipt if that has one. A recall may change it later.
func (h *History) End(id ID, outcome Outcome, receipt Place) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sends[id].outcome == Accepted {
		h.accepted--
	}
	h.sends[id].outcome, h.sends[id].receipt = outcome, receipt
	if outcome == Accepted {
		h.accepted++
	}
}

// Accepted counts the messages with that outcome.
func (h *History) Accepted() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.accepted
}

// AddView records a reader that has stopped.
func (h *History) AddView(v View) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.views = append(h.views, v)
}

// Finish records that a group has handled a message, or has it among its dead letters.
// Without ids it only makes the group known, so that one that did nothing is checked too.
func (h *History) Finish(g Group, ids ...ID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.finished == nil {
		h.finished = map[Group][]ID{}
	}
	h.finished[g] = append(h.finished[g], ids...)
}
