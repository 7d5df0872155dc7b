package consumer

import (
	"context"
	"sync/atomic"
	"time"
)

// pausedInterval is how often a queue of a paused group asks whether it may go on.
const pausedInterval = 500 * time.Millisecond

// A pause holds back a queue's messages that were pulled before its group was paused, and those that wait here for
// another attempt. The zero value holds back nothing.
type pause struct {
	resumed atomic.Pointer[chan struct{}] // Nil unless paused.
}

func (p *pause) active() bool { return p.resumed.Load() != nil }

// set reports whether that is a change. Only one goroutine may call it.
func (p *pause) set(paused bool) (changed bool) {
	resumed := p.resumed.Load()
	switch {
	case paused == (resumed != nil):
		return false
	case paused:
		p.resumed.Store(new(make(chan struct{})))
	default:
		p.resumed.Store(nil)
		close(*resumed)
	}
	return true
}

// wait returns once the group is not paused or ctx has ended, and reports whether ctx is still alive.
func (p *pause) wait(ctx context.Context) bool {
	if resumed := p.resumed.Load(); resumed != nil {
		select {
		case <-*resumed:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
