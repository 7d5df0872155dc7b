package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// stampSize is the start of a body that the latency load overwrites: the run's id, and when the message was due.
const stampSize = 16

// longPoll is how long the Java push consumer lets a broker hold a pull.
const longPoll = 15 * time.Second

// A pacedRun sends on a fixed schedule. A message's latency counts from when it was due, not from when it could be sent,
// so a stall shows in every message that it held up.
type pacedRun struct {
	*measurement
	id      uint64
	senders []*sender
	// Of the messages that were due within the window:
	acknowledged, delivered atomic.Int64
}

func latencyLoad(ctx context.Context, o options, brokers []string) (*measurement, error) {
	spans, _, err := readSpans(ctx, o, brokers)
	if err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	o.inFlight = max(1, min(o.inFlight, maxEncodedBytes/8/(len(brokers)*o.connections*o.size)))
	senders, err := dialSenders(ctx, o, brokers)
	if err != nil {
		return nil, err
	}
	pullers, err := dialPullers(ctx, o, spans)
	if err != nil {
		return nil, err
	}

	run := &pacedRun{measurement: startMeasurement(ctx, hangUp, o), id: rand.Uint64(), senders: senders}
	// A connection may rightly be silent at a low rate, so one limit on the whole schedule stands in for their timeouts.
	overdue := time.AfterFunc(run.until+o.timeout, func() {
		hangUp(fmt.Errorf("sends were still unanswered %v after the last was due: lower --rate", o.timeout))
	})
	defer overdue.Stop()
	for _, s := range senders {
		s.timeout = 0
		run.assist(func(m *meter) error { return run.collectAnswers(m, s) })
	}
	for _, p := range pullers {
		p.timeout = 0
		run.assist(func(m *meter) error { return run.follow(m, p) })
	}
	run.work(func(m *meter) error {
		if err := run.pace(ctx, o.rate); err != nil {
			return err
		}
		overdue.Stop()
		return run.awaitDeliveries(ctx, m, o.timeout)
	})
	return run.measurement, run.wait()
}

// pace sends the whole schedule and waits for the answers.
func (r *pacedRun) pace(ctx context.Context, rate int) error {
	for i := 0; ctx.Err() == nil; i++ {
		due := time.Duration(float64(i) * float64(time.Second) / float64(rate))
		if due >= r.until {
			break
		}
		s := r.senders[i%len(r.senders)]
		if r.now() < due || len(s.free) == 0 {
			if err := r.flush(); err != nil {
				return err
			}
		}
		for early := due - r.now(); early > 0; early = due - r.now() {
			pause(early)
		}
		select {
		case request := <-s.free:
			binary.BigEndian.PutUint64(request.body, r.id)
			binary.BigEndian.PutUint64(request.body[8:], uint64(due))
			s.send(request, due)
		case <-ctx.Done():
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	for _, s := range r.senders {
		for range s.requests {
			select {
			case <-s.free:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

func (r *pacedRun) flush() error {
	for _, s := range r.senders {
		if err := s.flush(); err != nil {
			return err
		}
	}
	return nil
}

func (r *pacedRun) collectAnswers(m *meter, s *sender) error {
	for {
		answer, err := s.await()
		if err != nil {
			return err
		}
		if answer.refusal != nil {
			m.fail(answer.sentAt, 1, answer.refusal)
		} else if m.covers(answer.sentAt) {
			r.acknowledged.Add(1)
		}
		s.free <- answer.request
	}
}

// follow long-polls the puller's queues from their ends.
func (r *pacedRun) follow(m *meter, p *puller) error {
	p.header.Flags |= remoting.PullSuspend
	p.header.SuspendMillis = longPoll.Milliseconds()
	for i := range p.cursors {
		p.cursors[i].next = p.cursors[i].end
		if err := p.pull(&p.cursors[i]); err != nil {
			return err
		}
	}
	arrive := func(view record.View) {
		body := view.Body()
		if len(body) < stampSize || binary.BigEndian.Uint64(body) != r.id {
			return
		}
		if due := time.Duration(binary.BigEndian.Uint64(body[8:])); m.covers(due) {
			m.count(1, len(body), m.now()-due)
			r.delivered.Add(1)
		}
	}
	for {
		c, err := p.await(m, arrive)
		if err != nil {
			return err
		}
		if err := p.pull(c); err != nil {
			return err
		}
	}
}

var errUndelivered = errors.New("not delivered")

func (r *pacedRun) awaitDeliveries(ctx context.Context, m *meter, timeout time.Duration) error {
	for deadline := r.now() + timeout; r.now() < deadline && r.delivered.Load() < r.acknowledged.Load(); {
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	if missing := r.acknowledged.Load() - r.delivered.Load(); missing > 0 {
		m.fail(m.now(), int(missing), fmt.Errorf("acknowledged, but %w within %v", errUndelivered, timeout))
	}
	return nil
}
