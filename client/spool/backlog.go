package spool

import (
	"sync"

	"github.com/perigeemq/perigeemq/client"
)

// A key names the messages that must stay in order.
type key struct{ topic, order string }

func keyOf(m client.Message) key { return key{m.Topic, m.OrderKey} }

func (k key) ordered() bool { return k.order != "" }

// A line is files that are sent one after another: those of one key, or a single one without.
type line struct {
	key   key
	files []file
}

// A backlog hands out lines in turn, so that one whose broker is down does not keep the others waiting for ever.
type backlog struct {
	mu      sync.Mutex
	changed sync.Cond
	ready   []*line       // Those that nobody is sending from.
	byKey   map[key]*line // The ordered ones, ready or not.
	count   int
	closing chan struct{}
}

func newBacklog() *backlog {
	b := &backlog{byKey: map[key]*line{}, closing: make(chan struct{})}
	b.changed.L = &b.mu
	return b
}

func (b *backlog) len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.count
}

func (b *backlog) has(k key) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byKey[k] != nil
}

func (b *backlog) add(k key, f file) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count++
	if l := b.byKey[k]; l != nil {
		l.files = append(l.files, f)
		return
	}
	l := &line{k, []file{f}}
	if k.ordered() {
		b.byKey[k] = l
	}
	b.ready = append(b.ready, l)
	b.changed.Signal()
}

// take waits for a line and returns it with its first file, or nil once the backlog is closed.
func (b *backlog) take() (*line, file) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		select {
		case <-b.closing:
			return nil, file{}
		default:
		}
		if len(b.ready) > 0 {
			l := b.ready[0]
			b.ready = b.ready[1:]
			return l, l.files[0]
		}
		b.changed.Wait()
	}
}

// putBack returns a taken line, without its first file if that is settled.
func (b *backlog) putBack(l *line, settled bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if settled {
		l.files = l.files[1:]
		b.count--
	}
	if len(l.files) == 0 {
		delete(b.byKey, l.key)
		return
	}
	b.ready = append(b.ready, l)
	b.changed.Signal()
}

func (b *backlog) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.closing)
	b.changed.Broadcast()
}
