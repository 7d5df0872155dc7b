package spool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

// A Receipt says where a message is.
type Receipt struct {
	client.Receipt // Empty if the message is spooled.
	// Spooled means that the message is on disk, and will be sent when the cluster takes it.
	Spooled bool
}

// errBehind stands in for the failure of a send that was not tried.
var errBehind = errors.New("an earlier message with its OrderKey is spooled")

// sendOverhead is the memory of an unfinished SendAsync beside its message: mostly a goroutine.
const sendOverhead = 8 << 10

// Send is [client.Client.Send], but a message that is not acknowledged before ctx or [Config.Timeout] ends is spooled.
//
// Nil means that a broker or the disk has the message. An error is either [client.ErrFinal], with the
// message set aside, or says that it could not be spooled, as [ErrFull] does.
func (s *Spool) Send(ctx context.Context, m client.Message) (Receipt, error) {
	if err := s.begin(); err != nil {
		return Receipt{}, err
	}
	defer s.work.Done()
	return s.send(ctx, m, time.Now(), s.turns.take(keyOf(m)))
}

// SendAsync is [Spool.Send] without the wait. Ctx bounds only the wait for memory, after which the message
// is spooled untried. Done, unless it is nil, is called exactly once, perhaps beside other callbacks.
//
// Sends with one OrderKey go one at a time, since a later one must know what became of the one before.
func (s *Spool) SendAsync(ctx context.Context, m client.Message, done func(Receipt, error)) {
	if done == nil {
		done = func(_ Receipt, err error) {
			if err != nil {
				s.config.Logger.Warn("send failed with nobody waiting", "topic", m.Topic, "error", err)
			}
		}
	}
	if err := s.begin(); err != nil {
		done(Receipt{}, err)
		return
	}
	now, weight := time.Now(), int64(min(len(m.Body)+sendOverhead, asyncBytes))
	if s.async.Acquire(ctx, weight) != nil {
		defer s.work.Done()
		done(s.send(ctx, m, now, s.turns.take(keyOf(m))))
		return
	}
	m.Body, m.Keys, m.Properties = bytes.Clone(m.Body), slices.Clone(m.Keys), maps.Clone(m.Properties)
	turn := s.turns.take(keyOf(m))
	go func() {
		defer s.work.Done()
		receipt, err := s.send(context.WithoutCancel(ctx), m, now, turn)
		s.async.Release(weight) // First, since done may send.
		done(receipt, err)
	}()
}

func (s *Spool) send(ctx context.Context, m client.Message, now time.Time, turn turn) (Receipt, error) {
	turn.await()
	defer turn.end()

	failure := errBehind
	if !s.backlog.has(keyOf(m)) {
		ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
		defer cancel()
		defer context.AfterFunc(s.ctx, cancel)()
		var receipt client.Receipt
		if receipt, failure = s.client.Send(ctx, m); failure == nil {
			return Receipt{Receipt: receipt}, nil
		}
	} else if err := s.client.Validate(ctx, m); err != nil {
		failure = err
	}

	if m.Delay > 0 && m.DeliverAt.IsZero() { // The time in the folder counts toward the delay.
		m.Delay, m.DeliverAt = 0, now.Add(m.Delay)
	}
	entry := Entry{Message: m, Time: now, Error: failure.Error(), SetAside: isFinal(failure)}
	if err := s.keep(entry); err != nil {
		return Receipt{}, fmt.Errorf("%w; and it was not spooled: %w", failure, err)
	}
	if entry.SetAside {
		return Receipt{}, failure
	}
	return Receipt{Spooled: true}, nil
}

// isFinal reports a failure that another try would meet again. A closed client says nothing about the message.
func isFinal(err error) bool {
	return errors.Is(err, client.ErrFinal) && !errors.Is(err, client.ErrClosed)
}

// keep writes an entry to the folder.
func (s *Spool) keep(entry Entry) error {
	data, err := encode(entry)
	if err != nil {
		return err
	}
	state := waiting
	if entry.SetAside {
		state = setAside
	}
	f, err := s.space.store(state, data)
	if err != nil {
		return err
	}
	entry.ID = f.id()
	s.tellSpooled(entry) // Before it can be resent, so that the hooks come in order.
	if state == waiting {
		s.backlog.add(keyOf(entry.Message), f)
	}
	return nil
}

func (s *Spool) tellSpooled(entry Entry) {
	if s.config.Spooled != nil {
		entry.Message.Body = bytes.Clone(entry.Message.Body) // The sender may reuse its own.
		s.config.Spooled(entry)
	}
}

// turns lets the sends of each key go one at a time, in the order in which they came.
type turns struct {
	mu   sync.Mutex
	last map[key]chan struct{}
}

// A turn is one send's place. The zero value, for a message without a key, waits for nothing.
type turn struct {
	turns         *turns
	key           key
	previous, own chan struct{}
}

func (t *turns) take(k key) turn {
	if !k.ordered() {
		return turn{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last == nil {
		t.last = map[key]chan struct{}{}
	}
	next := turn{t, k, t.last[k], make(chan struct{})}
	t.last[k] = next.own
	return next
}

func (t turn) await() {
	if t.previous != nil {
		<-t.previous
	}
}

func (t turn) end() {
	if t.own == nil {
		return
	}
	close(t.own)
	t.turns.mu.Lock()
	defer t.turns.mu.Unlock()
	if t.turns.last[t.key] == t.own {
		delete(t.turns.last, t.key)
	}
}
