package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// ErrAttemptOver means that an outcome came too late to count.
var ErrAttemptOver error = remoting.Errorf(remoting.AlreadySettled,
	"the attempt is over: the message was answered before, timed out, or its loop has ended")

// An Iteration hands out claims that its user settles, at any time before they time out or the iteration ends.
type Iteration struct {
	sub *Subscription

	mu   sync.Mutex
	open map[*Claim]*time.Timer
}

// Iterate calls yield with each claim until yield returns false or the subscription ends.
func (s *Subscription) Iterate(yield func(*Iteration, *Claim) bool) (err error) {
	it := &Iteration{sub: s, open: map[*Claim]*time.Timer{}}
	ended := make(chan error)
	go func() { ended <- s.run() }()
	defer func() { // Also when the body of the user's loop panics.
		s.stop(nil)
		it.abandonAll()
		err = <-ended
	}()
	for c := s.take(); c != nil; c = s.take() {
		it.mu.Lock()
		it.open[c] = time.AfterFunc(s.options.Timeout, func() { _ = it.Settle(context.Background(), c, s.errOverrun) }) // Fails if just settled.
		it.mu.Unlock()
		if !yield(it, c) {
			break
		}
	}
	return nil
}

// Settle ends the attempt: a nil cause means success.
func (it *Iteration) Settle(ctx context.Context, c *Claim, cause error) error {
	it.mu.Lock()
	timeout, open := it.open[c]
	delete(it.open, c)
	it.mu.Unlock()
	if !open {
		return ErrAttemptOver
	}
	timeout.Stop()
	c.settle(ctx, cause)
	c.endTurn()
	return nil
}

// abandonAll leaves the open claims' messages to the next owners of their queues.
func (it *Iteration) abandonAll() {
	it.mu.Lock()
	defer it.mu.Unlock()
	for c, timeout := range it.open {
		timeout.Stop()
		c.endTurn()
		if c.reading.sub == nil { // The retry queue stays with this member while it consumes other topics.
			c.reading.offerLater(c, 0)
		}
		c.reading.work.Done()
	}
	clear(it.open)
}
