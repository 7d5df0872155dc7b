package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
)

var errHandler = errors.New("the handler fails on purpose")

// consume fails some messages once. The workers also fail some for good.
func (l *Load) consume(c *client.Client, group history.Group) {
	l.History.Finish(group)
	sub := client.Subscription{Group: group.Name, Topic: group.Topic, Ordered: true, Backoff: []time.Duration{5 * time.Millisecond}}
	fails := func(id history.ID, attempt int) bool { return id%499 == 0 && attempt == 1 }
	if !group.Ordered {
		sub.Ordered, sub.MaxAttempts, sub.Backoff = false, 3, []time.Duration{200 * time.Millisecond}
		fails = func(id history.ID, attempt int) bool { return id%29 == 0 || id%7 == 0 && attempt == 1 }
	}
	l.fail("a consumer", c.Consume(l.readers.ctx, sub, func(_ context.Context, d *client.Delivery) error {
		id := idOf(d.Body)
		if fails(id, d.Attempt) {
			return errHandler
		}
		l.History.Finish(group, id)
		l.Tally.addIf(d.Attempt > 1, retried)
		l.Tally.addIf(slices.Contains(d.Keys, oneWayKey), oneWay)
		return nil
	}))
}

func (l *Load) follow(c *client.Client, reader, topic string) {
	view := history.View{Reader: reader}
	l.fail(reader, read(l.readers.ctx, c, client.Range{Topic: topic, Follow: true}, &view))
	l.History.AddView(view)
}

// ReadAll records every message that the leader has, under the reader's name. It is for an idle cluster.
func (l *Load) ReadAll(ctx context.Context, reader string) error {
	view := history.View{Reader: reader, Complete: true, Starts: map[history.Place]int64{}}
	for _, topic := range l.topics {
		if l.config.Soak > 0 { // Otherwise nothing may be gone.
			queues, err := l.observer.Admin().Queues(ctx, topic)
			if err != nil {
				return err
			}
			for _, q := range queues {
				view.Starts[history.Place{Topic: topic, Queue: q.Queue.ID}] = q.First
			}
		}
		if err := read(ctx, l.observer, client.Range{Topic: topic}, &view); err != nil {
			return err
		}
	}
	l.History.AddView(view)
	l.Tally.set(kept, len(view.Sightings))
	return nil
}

func read(ctx context.Context, c *client.Client, r client.Range, view *history.View) error {
	for d, err := range c.Read(ctx, r) {
		if err != nil {
			return err
		}
		view.Sightings = append(view.Sightings, history.Sighting{
			ID: idOf(d.Body), Place: history.Place{Topic: r.Topic, Queue: d.Queue.ID, Offset: d.Offset}, StoredAt: d.StoredAt.UnixMilli(),
		})
	}
	return nil
}

// StopSending ends the writing, and waits for the outcome of every send.
func (l *Load) StopSending(ctx context.Context) error {
	l.writers.stop()
	for _, c := range l.clients {
		if err := c.Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Idle is [Idle] for the load's groups.
func (l *Load) Idle(ctx context.Context) error {
	return Idle(ctx, l.observer.Admin(), servers.BrokerName, l.groups...)
}

// Idle returns nil if no timer, transaction, retry or delivery to the groups is outstanding, and otherwise says which is.
func Idle(ctx context.Context, admin *client.Admin, broker string, groups ...string) error {
	// A retry may pass from its timer to its queue and back between two questions, but not without moving an offset.
	before, err := progress(ctx, admin, groups)
	if err != nil {
		return err
	}
	stats, err := admin.BrokerStats(ctx, broker)
	if err != nil {
		return err
	}
	for _, name := range []string{"pendingTimers", "pendingHalves", "exhaustedHalves"} {
		if stats[name] != "0" {
			return fmt.Errorf("%s is %q", name, stats[name])
		}
	}
	after, err := progress(ctx, admin, groups)
	if err == nil && after != before {
		return errors.New("the groups are still busy")
	}
	return err
}

// progress returns the sum of the groups' offsets, if none is behind.
func progress(ctx context.Context, admin *client.Admin, groups []string) (sum int64, _ error) {
	for _, group := range groups {
		lag, err := admin.Lag(ctx, group)
		if err != nil {
			return 0, err
		}
		if lag.Messages > 0 {
			return 0, fmt.Errorf("group %s is %d messages behind", group, lag.Messages)
		}
		for _, queue := range lag.Queues {
			sum += queue.Offset
		}
	}
	return sum, nil
}

// StopReading ends the readers and the groups, and records and counts the dead letters.
func (l *Load) StopReading(ctx context.Context) (deadLetters int, _ error) {
	l.readers.stop()
	_, err := l.recordDeadLetters(ctx)
	return len(l.dead), err
}

// recordDeadLetters returns when the newest was stored.
func (l *Load) recordDeadLetters(ctx context.Context) (newest time.Time, _ error) {
	for d, err := range l.observer.Admin().DeadLetters(ctx, client.DeadLetterFilter{Group: workers.Name}) {
		if err != nil {
			return newest, err
		}
		id := idOf(d.Body)
		l.History.Finish(workers, id)
		l.dead[id], newest = true, d.StoredAt
	}
	l.Tally.set(deadLettered, len(l.dead))
	return newest, nil
}
