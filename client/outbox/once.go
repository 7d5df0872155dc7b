package outbox

// Two things keep a row from being stored twice. The topic's window drops a second send that races with the
// first. A search finds a first send that the window cannot: one that is older, or that went to another broker
// group before the topic's queues were changed.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	// How long a topic is taken at its word, if that was good and if it was not.
	trustLife, distrustLife = 10 * time.Second, 250 * time.Millisecond
	// recheckTimeout bounds how long a broker group that has just died holds up the others' messages.
	recheckTimeout = time.Second
	maxVerdicts    = 4096
)

// windows knows which topics have a window that outlasts an attempt.
type windows struct {
	admin *client.Admin
	least time.Duration

	mu     sync.Mutex
	topics map[string]*verdict
}

// A verdict is reached once, for all who ask until it expires.
type verdict struct {
	done    chan struct{}
	err     error
	expires time.Time // Zero until it is done.
}

func (w *windows) check(ctx context.Context, topic string) error {
	w.mu.Lock()
	last := w.topics[topic]
	if last != nil && (last.expires.IsZero() || time.Now().Before(last.expires)) {
		w.mu.Unlock()
		<-last.done
		return last.err
	}
	if w.topics == nil || len(w.topics) > maxVerdicts {
		w.topics = map[string]*verdict{}
	}
	v := &verdict{done: make(chan struct{})}
	w.topics[topic] = v
	w.mu.Unlock()

	life := trustLife
	if v.err = w.ask(ctx, topic, last != nil && last.err == nil); v.err != nil {
		life = distrustLife
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	v.expires = time.Now().Add(life)
	close(v.done)
	return v.err
}

// ask goes on trusting a topic whose brokers do not answer.
func (w *windows) ask(ctx context.Context, topic string, trusted bool) error {
	if trusted {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, recheckTimeout)
		defer cancel()
	}
	info, err := w.admin.Topic(ctx, topic)
	switch {
	case errors.Is(err, client.ErrTopicNotFound):
		return fmt.Errorf("%w; start its brokers, or create it with a deduplication window of %v or more", err, w.least)
	case err != nil && trusted && !errors.Is(err, client.ErrFinal):
		return nil
	case err != nil:
		return fmt.Errorf("cannot read the deduplication window of topic %q: %w", topic, err)
	}
	for _, share := range info.Shares {
		if !share.Down && share.DedupWindow < w.least {
			return fmt.Errorf("topic %q has a deduplication window of %v on %s, and the outbox needs %v or more "+
				"(its Lease and the client's DeliveryTimeout); set one with mqadmin's --dedup-window", topic, share.DedupWindow, share.Broker, w.least)
		}
	}
	// Otherwise an account that may only send would work until the first crash.
	if _, err := w.admin.Find(ctx, client.Query{Topic: topic, Key: newID()}); errors.Is(err, client.ErrDenied) {
		return fmt.Errorf("a relay must be allowed to read topic %q, to find what another has sent: %w", topic, err)
	}
	return nil
}

// A search looks in the brokers for those rows of a lease that an earlier attempt may have stored.
type search struct {
	admin *client.Admin
	ids   map[string]bool

	mu     sync.Mutex
	timers map[string]map[sending]bool // By topic. Timers have no index by key, so each topic's are read once.
}

// A sending is a row's first, or one of its resends.
type sending struct{ id, dedupKey string }

func sendingOf(m client.Message) sending { return sending{idOf(m), m.DedupKey} }

func newSearch(admin *client.Admin, rows []*row) *search {
	s := &search{admin: admin, ids: map[string]bool{}, timers: map[string]map[sending]bool{}}
	for _, row := range rows {
		if row.unsure > 1 {
			s.ids[row.id] = true
		}
	}
	return s
}

func (s *search) stored(ctx context.Context, m client.Message) (bool, error) {
	before := s.allUp(ctx, m.Topic)
	found, err := s.find(ctx, m)
	if found {
		return true, nil
	}
	if err == nil { // A group that is down is left out of a search, and may have the message.
		if err = before; err == nil {
			err = s.allUp(ctx, m.Topic)
		}
	}
	if err != nil {
		return false, fmt.Errorf("cannot tell whether an earlier attempt stored the message: %w", err)
	}
	return false, nil
}

// find looks among the timers first, since a message moves from there to its queue.
func (s *search) find(ctx context.Context, m client.Message) (bool, error) {
	if m.Delay > 0 || !m.DeliverAt.IsZero() || m.Properties[record.PropertyDelayLevel] != "" {
		if timers, err := s.timersOf(ctx, m.Topic); err != nil || timers[sendingOf(m)] {
			return err == nil, err
		}
	}
	found, err := s.admin.Find(ctx, client.Query{Topic: m.Topic, Key: idOf(m)})
	return slices.ContainsFunc(found, func(d *client.Delivery) bool { return sendingOf(d.Message) == sendingOf(m) }), err
}

func (s *search) timersOf(ctx context.Context, topic string) (map[sending]bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timers[topic] == nil {
		ours := map[sending]bool{}
		for timer, err := range s.admin.Timers(ctx, client.TimerFilter{Topic: topic}) {
			if err != nil {
				return nil, err
			}
			if s.ids[idOf(timer.Message)] {
				ours[sendingOf(timer.Message)] = true
			}
		}
		s.timers[topic] = ours
	}
	return s.timers[topic], nil
}

func (s *search) allUp(ctx context.Context, topic string) error {
	info, err := s.admin.Topic(ctx, topic)
	for _, share := range info.Shares {
		if share.Down {
			return fmt.Errorf("%s is not running; start it, or have topic %q forget it", share.Broker, topic)
		}
	}
	return err
}
