package state

import (
	"sync"

	"github.com/perigeemq/perigeemq/store"
)

// Arrivals wakes the pulls that wait for a queue's next message. The zero value is ready.
type Arrivals struct {
	mu      sync.Mutex
	watched map[store.QueueID]*watch
}

type watch struct {
	arrived  chan struct{}
	watchers int
}

// Watch returns a channel that the queue's next message closes. Take it before looking at the queue,
// and call stop when done with it.
func (a *Arrivals) Watch(q store.QueueID) (arrived <-chan struct{}, stop func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := a.watched[q]
	if w == nil {
		if a.watched == nil {
			a.watched = map[store.QueueID]*watch{}
		}
		w = &watch{arrived: make(chan struct{})}
		a.watched[q] = w
	}
	w.watchers++
	return w.arrived, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if w.watchers--; w.watchers == 0 && a.watched[q] == w {
			delete(a.watched, q)
		}
	}
}

func (a *Arrivals) announce(queues []store.QueueID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.watched) == 0 {
		return
	}
	for _, q := range queues {
		if w := a.watched[q]; w != nil {
			close(w.arrived)
			delete(a.watched, q)
		}
	}
}
