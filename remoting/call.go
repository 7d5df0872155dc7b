package remoting

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// sweepInterval is the least time between two searches for overdue calls.
const sweepInterval = 10 * time.Millisecond

// A call is a request that awaits its reply.
type call struct {
	done     func(*Frame, error)
	deadline time.Time // Zero: none.
	ticket   uint64    // Tells whether the request was written.
	order    uint64
}

// A callTable finishes each call exactly once: whoever removes a call calls it back.
type callTable struct {
	address string
	sent    uint64 // Guarded by the write queue's lock.

	callbacks sync.Mutex // Held while one runs. Taken before mu.

	mu      sync.Mutex
	pending map[int32]call
	timer   *time.Timer // One for all calls, since nearly all are answered in time.
	due     time.Time   // When the timer fires; zero if it is not set.
}

func (t *callTable) nextOpaque() int32 {
	t.sent++
	return int32(t.sent)
}

func (t *callTable) add(opaque int32, c call) {
	c.order = t.sent
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending[opaque] = c
	t.sweepBy(c.deadline)
}

func (t *callTable) sweepBy(deadline time.Time) {
	if deadline.IsZero() || !t.due.IsZero() && !deadline.Before(t.due) {
		return
	}
	t.due = deadline
	wait := max(time.Until(deadline), sweepInterval)
	if t.timer == nil {
		t.timer = time.AfterFunc(wait, t.sweep)
	} else {
		t.timer.Reset(wait)
	}
}

func (t *callTable) remove(opaque int32) (call, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, ok := t.pending[opaque]
	delete(t.pending, opaque)
	return c, ok
}

// complete ignores a reply whose call has been given up.
func (t *callTable) complete(reply *Frame) {
	t.callbacks.Lock()
	defer t.callbacks.Unlock()
	if c, ok := t.remove(reply.Opaque); ok {
		c.done(reply, reply.Err())
	}
}

func (t *callTable) sweep() {
	now := time.Now()
	t.fail(
		func(c call) bool { return !c.deadline.IsZero() && !c.deadline.After(now) },
		func(call) error {
			return Errorf(OutcomeUnknown, "no answer from %s: %w", t.address, context.DeadlineExceeded)
		},
	)
}

func (t *callTable) failAll(why func(call) error) { t.fail(func(call) bool { return true }, why) }

// fail finishes the chosen calls in the order they were sent, and sets the timer for the others.
func (t *callTable) fail(chosen func(call) bool, why func(call) error) {
	t.callbacks.Lock()
	defer t.callbacks.Unlock()

	var failed []call
	t.mu.Lock()
	if t.timer != nil {
		t.timer.Stop()
	}
	t.due = time.Time{}
	for opaque, c := range t.pending {
		if chosen(c) {
			failed = append(failed, c)
			delete(t.pending, opaque)
		} else {
			t.sweepBy(c.deadline)
		}
	}
	t.mu.Unlock()

	slices.SortFunc(failed, func(a, b call) int { return cmp.Compare(a.order, b.order) })
	for _, c := range failed {
		c.done(nil, why(c))
	}
}
