package cluster

import (
	"slices"
	"sync"
)

// listeners is a list of functions that is copied on change, so that they are called under no lock.
type listeners[F any] struct {
	mu   sync.Mutex
	list []*F
}

func (l *listeners[F]) add(f F) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list = append(slices.Clip(l.list), &f)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.list = slices.DeleteFunc(slices.Clone(l.list), func(other *F) bool { return other == &f })
	}
}

func (l *listeners[F]) all() []*F {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.list
}
