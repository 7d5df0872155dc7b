package server

import (
	"sync"
	"sync/atomic"
	"time"
)

// idleChecks is how often per timeout a connection is looked at, so one closes up to an eighth late.
const idleChecks = 8

// An idleWatch notices a wait for a frame that lasts too long, without reading the clock per frame.
// A connection that the server itself holds up is not idle.
type idleWatch struct {
	steps atomic.Uint64 // Odd while waiting for a frame.

	mu    sync.Mutex
	timer *time.Timer // Nil once stopped.
}

// toggle marks the start or the end of a wait.
func (w *idleWatch) toggle() { w.steps.Add(1) }

func (w *idleWatch) start(timeout time.Duration, expired func()) {
	var seen uint64
	unchanged := 0
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(timeout/idleChecks, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if steps := w.steps.Load(); steps == seen && steps%2 == 1 {
			unchanged++
		} else {
			seen, unchanged = steps, 0
		}
		switch {
		case w.timer == nil:
		case unchanged == idleChecks:
			expired()
		default:
			w.timer.Reset(timeout / idleChecks)
		}
	})
}

func (w *idleWatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}
