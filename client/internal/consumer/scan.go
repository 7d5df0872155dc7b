package consumer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	scanBufferBytes = 32 << 20
	// A scan has no handlers to keep busy or to share queues with, so in a backlog its pulls grow past a group's.
	scanPullMessages = 4096
	scanPullBytes    = 4 << 20
	followInterval   = 5 * time.Second // Between looks for new queues: no broker tells a reader without a group.
)

// A Range is the messages that [Scan] reads.
type Range struct {
	Topic   string
	Filter  Filter
	Start   Start
	Queues  []Queue         // Nil: all.
	Offsets map[Queue]int64 // They replace Start.
	Until   time.Time
	Follow  bool
}

type scanned struct {
	queue   Queue
	records []record.View
	last    bool // The queue is done.
}

// A scan reads every queue of a range at once, each one pull ahead of the caller.
type scan struct {
	Range
	broker  broker
	began   time.Time
	results chan scanned
	fail    context.CancelCauseFunc
	readers sync.WaitGroup
	started map[Queue]bool
}

// Scan calls yield with the range's records, each queue's in order, until there are no more or yield returns false.
func Scan(ctx context.Context, c *cluster.Cluster, r Range, yield func(Queue, record.View) bool) error {
	s := &scan{Range: r, broker: broker{cluster: c}, began: time.Now(), results: make(chan scanned), started: map[Queue]bool{}}
	defer s.readers.Wait()
	ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)

	changed := make(chan struct{}, 1)
	var refresh <-chan time.Time
	if r.Follow {
		defer c.Watch(r.Topic, func() { signal(changed) })()
		refresh = time.Tick(followInterval)
	}
	var route cluster.Route
	err := c.Retry(ctx, func(ctx context.Context) (err error) {
		route, err = c.Lookup(ctx, r.Topic)
		return err
	})
	if err != nil && (!r.Follow || !errors.Is(err, remoting.TopicNotFound)) {
		return err
	}
	if err := cmp.Or(s.check(route), s.broker.checkFilterEarly(ctx, r.Topic, r.Filter)); err != nil {
		return err
	}

	for open := s.startReaders(ctx, route, r.Start); open > 0 || r.Follow; {
		select {
		case result := <-s.results:
			for _, stored := range result.records {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if !yield(result.queue, stored) {
					return nil
				}
			}
			if result.last {
				open--
			}
		case <-changed:
			s.startReaders(ctx, c.Cached(r.Topic), r.Start.late(s.began))
		case <-refresh:
			c.Invalidate(r.Topic)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// check reports a queue that the range names and the topic lacks.
func (s *scan) check(route cluster.Route) error {
	queues := route.ReadQueues(s.Topic)
	for _, q := range slices.AppendSeq(slices.Clone(s.Queues), maps.Keys(s.Offsets)) {
		if !slices.Contains(queues, q) {
			return remoting.Errorf(remoting.QueueNotFound, "topic %q has no readable queue %s/%s/%d", s.Topic, q.Topic, q.BrokerName, q.QueueID)
		}
	}
	return nil
}

// startReaders starts one for each queue that has none yet, and returns how many queues have one.
func (s *scan) startReaders(ctx context.Context, route cluster.Route, start Start) int {
	queues := route.ReadQueues(s.Topic)
	for _, q := range queues {
		if !s.started[q] && (s.Queues == nil || slices.Contains(s.Queues, q)) {
			s.started[q] = true
			s.readers.Go(func() {
				if err := s.read(ctx, q, start, max(scanBufferBytes/len(queues), minQueueBudget)); err != nil {
					s.fail(err)
				}
			})
		}
	}
	return len(s.started)
}

func (s *scan) read(ctx context.Context, q Queue, start Start, pullBytes int) error {
	c := s.broker.cluster
	offset, given := s.Offsets[q]
	end := int64(math.MaxInt64)
	err := c.Retry(ctx, func(ctx context.Context) (err error) {
		if !given {
			offset, err = s.broker.locate(ctx, q, start)
		}
		if err == nil && !s.Follow {
			end, err = s.broker.locate(ctx, q, Start{Last: true, Time: s.Until})
		}
		return err
	})
	var got pulled
	for last := false; err == nil && !last; {
		// The broker sets aside what is asked for, which is wasted at the end of a queue.
		request := pullRequest{offset, scanPullMessages, min(max(4*got.bytes, maxPullBytes), scanPullBytes, pullBytes), s.Follow}
		err = c.Retry(ctx, func(ctx context.Context) (err error) {
			got, err = s.broker.pull(ctx, q, s.Filter, request)
			return err
		})
		if err != nil {
			break
		}
		// A queue can end sooner than it did, if its topic was made anew.
		offset, last = got.next, got.next >= end || !s.Follow && got.next <= offset
		records := slices.DeleteFunc(got.records, func(r record.View) bool { return r.QueueOffset() >= end })
		select {
		case s.results <- scanned{q, records, last}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// At returns the message at an offset, or nil if the queue has none there.
func At(ctx context.Context, c *cluster.Cluster, q Queue, offset int64) (found record.View, err error) {
	err = c.Retry(ctx, func(ctx context.Context) error {
		got, err := broker{cluster: c}.pull(ctx, q, Filter{}, pullRequest{offset: offset, messages: 1})
		if len(got.records) > 0 && got.records[0].QueueOffset() == offset {
			found = got.records[0]
		}
		return err
	})
	return found, err
}
