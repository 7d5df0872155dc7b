package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/perigeemq/perigeemq/remoting/record"
)

func readLoad(ctx context.Context, o options, brokers []string) (*measurement, error) {
	spans, err := buildBacklog(ctx, o, brokers)
	if err != nil {
		return nil, err
	}
	for broker := range spans {
		spans[broker] = slices.DeleteFunc(spans[broker], func(s span) bool { return s.start == s.end })
	}
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	pullers, err := dialPullers(ctx, o, spans)
	if err != nil {
		return nil, err
	}
	run := startMeasurement(ctx, hangUp, o)
	for _, p := range pullers {
		run.work(p.circle)
	}
	return run, run.wait()
}

// circle reads each queue's span from start to end, again and again, until the measurement is over.
func (p *puller) circle(m *meter) error {
	for i := range p.cursors {
		c := &p.cursors[i]
		c.next, c.askedAt = c.start, m.now()
		if err := p.pull(c); err != nil {
			return err
		}
	}
	var messages, bytes int
	tally := func(view record.View) { messages, bytes = messages+1, bytes+len(view.Body()) }
	for m.now() < m.until {
		messages, bytes = 0, 0
		c, err := p.await(m, tally)
		if err != nil {
			return err
		}
		now := m.now()
		if messages > 0 && m.covers(now) {
			m.count(messages, bytes, now-c.askedAt)
		}
		if c.next >= c.end {
			c.next = c.start
		}
		c.askedAt = now
		if err := p.pull(c); err != nil {
			return err
		}
	}
	return nil
}

// buildBacklog fills the topic up to o.backlog messages, and waits until they can be read.
func buildBacklog(ctx context.Context, o options, brokers []string) (map[string][]span, error) {
	spans, held, err := readSpans(ctx, o, brokers)
	if err != nil || held >= int64(o.backlog) {
		return spans, err
	}
	sent, err := fill(ctx, o, brokers, o.backlog-int(held))
	if err != nil {
		return nil, fmt.Errorf("cannot build the backlog: %w", err)
	}
	// Apache RocketMQ acknowledges a message before it enters its queue.
	want := held + sent
	for progressAt := time.Now(); time.Since(progressAt) < o.timeout; {
		before := held
		if spans, held, err = readSpans(ctx, o, brokers); err != nil || held >= want {
			return spans, err
		}
		if held > before {
			progressAt = time.Now()
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("the topic holds only %d of the %d messages that were acknowledged", held, want)
}

// fill sends at least so many messages, in batches, and returns how many.
func fill(ctx context.Context, o options, brokers []string, messages int) (int64, error) {
	o.batch = max(1, min(32, (1<<20)/o.size))
	o.inFlight = defaultInFlight("send", 32)
	workers, links := errgroup.WithContext(ctx)
	links, hangUp := context.WithCancel(links)
	defer hangUp()
	senders, err := dialSenders(links, o, brokers)
	if err != nil {
		return 0, err
	}
	always := window{epoch: time.Now(), until: forever}
	var meters []*meter
	for _, s := range senders {
		m, left := newMeter(always), ceilDiv(messages, o.batch*len(senders))
		meters = append(meters, m)
		workers.Go(func() error {
			return s.saturate(m, o.inFlight, func(time.Duration) bool { left--; return left >= 0 && len(m.failures) == 0 })
		})
	}
	if err := workers.Wait(); err != nil {
		return 0, err
	}
	total := merge(meters)
	for _, f := range total.failures {
		return 0, fmt.Errorf("%s: %s", f.Cause, f.Example)
	}
	return total.messages, nil
}
