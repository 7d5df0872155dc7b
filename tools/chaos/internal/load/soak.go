package load

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

const (
	stepsTopic = "steps" // Each of its messages is processed into a job.

	kindInterval  = 500 * time.Millisecond
	batchSize     = 8
	compressAbove = 64
	oneWayKey     = "one-way"
	outputKey     = "output" // The property with the id of a step's job.
	// dedupWindow outlasts any outage that a run survives, and still lets the keys level off early.
	dedupWindow = 90 * time.Second
)

var (
	byTag    = history.Group{Name: "by-tag", Topic: jobsTopic, OneIn: 3}
	bySQL    = history.Group{Name: "by-sql", Topic: jobsTopic, OneIn: 5}
	steppers = history.Group{Name: "steppers", Topic: stepsTopic}
)

// startSoak adds what only a soak has. Its sends take ctx, so that stopping the writers leaves no outcome unknown.
func (l *Load) startSoak(ctx context.Context) {
	for i, c := range l.clients {
		other := l.clients[(i+1)%len(l.clients)]
		for _, step := range []func(){
			func() { l.sendBatch(ctx, c, fmt.Sprint("wholesaler-", i)) },
			func() { l.sendOneWay(c) },
			func() { l.sendTwice(ctx, c, other) },
			func() { l.sendAndRecall(ctx, c) },
			func() { l.sendStep(ctx, c) },
		} {
			l.writers.Go(func() { l.writers.every(kindInterval, step) })
		}
		l.readers.Go(func() { l.filter(c, byTag, filteredByTag, client.Subscription{Tags: []string{"rest0"}}) })
		l.readers.Go(func() { l.filter(c, bySQL, filteredBySQL, client.Subscription{SQL: "rest = 0"}) })
		l.readers.Go(func() { l.process(c) })
	}
	l.writers.Go(func() { l.sendFarTimers(ctx, l.clients[0]) })
	guests := &guestBook{Load: l}
	l.writers.Go(func() { l.writers.every(visitInterval, guests.visit) })
	l.readers.Go(func() { l.readers.every(visitInterval, guests.tidy) })
	l.readers.Go(func() { l.readers.every(time.Second, l.purgeDeadLetters) })
}

func (l *Load) sendBatch(ctx context.Context, c *client.Client, key string) {
	ids, batch := make([]history.ID, batchSize), make([]client.Message, batchSize)
	for i := range batch {
		ids[i], batch[i] = l.begin(history.Message{Topic: ordersTopic, Key: key})
	}
	receipts, err := c.SendBatch(ctx, batch)
	if l.fail("a batch", err); err != nil {
		return
	}
	for i, receipt := range receipts {
		l.recordOutcome(ids[i], receipt, nil)
	}
	l.Tally.add(batched)
}

func (l *Load) sendOneWay(c *client.Client) {
	_, message := l.begin(history.Message{Topic: jobsTopic})
	message.Keys = []string{oneWayKey}
	l.fail("a one-way send", c.SendOneWay(l.writers.ctx, message))
}

// sendTwice has two producers send one message, which only its key keeps from being stored twice.
func (l *Load) sendTwice(ctx context.Context, first, second *client.Client) {
	id, message := l.begin(history.Message{Topic: jobsTopic})
	message.DedupKey = keyOf(id)
	for _, c := range []*client.Client{first, second} {
		receipt, err := c.Send(ctx, message)
		l.record(id, receipt, err)
		l.Tally.addIf(receipt.Duplicate, deduplicated)
	}
}

func keyOf(id history.ID) string { return strconv.Itoa(int(id)) }

// sendStep promises a job too: the checks then miss one that is not stored, and find one that is stored twice.
func (l *Load) sendStep(ctx context.Context, c *client.Client) {
	id, message := l.begin(history.Message{Topic: stepsTopic})
	output := l.History.Begin(history.Message{Topic: jobsTopic})
	message.Properties = map[string]string{outputKey: string(body(output))}
	receipt, err := c.Send(ctx, message)
	l.record(id, receipt, err)
	l.recordOutcome(output, client.Receipt{Offset: client.NoOffset}, err)
	l.Tally.addIf(err == nil, processed)
}

// process fails some steps once.
func (l *Load) process(c *client.Client) {
	l.History.Finish(steppers)
	sub := client.Subscription{Group: steppers.Name, Topic: steppers.Topic, Backoff: []time.Duration{200 * time.Millisecond}}
	l.fail("a processor", c.Process(l.readers.ctx, sub, func(_ context.Context, d *client.Delivery) ([]client.Message, error) {
		id := idOf(d.Body)
		if id%7 == 0 && d.Attempt == 1 {
			return nil, errHandler
		}
		l.History.Finish(steppers, id)
		return []client.Message{build(idOf([]byte(d.Properties[outputKey])), history.Message{Topic: jobsTopic})}, nil
	}))
}

func (l *Load) filter(c *client.Client, group history.Group, k kind, sub client.Subscription) {
	l.History.Finish(group)
	sub.Group, sub.Topic = group.Name, group.Topic
	l.fail("a filtered consumer", c.Consume(l.readers.ctx, sub, func(_ context.Context, d *client.Delivery) error {
		l.History.Finish(group, idOf(d.Body))
		l.Tally.add(k)
		return nil
	}))
}

// purgeDeadLetters clears those that it has recorded, since they would hold up retention. After an error the next round will do.
func (l *Load) purgeDeadLetters() {
	if newest, err := l.recordDeadLetters(l.readers.ctx); err == nil && !newest.IsZero() {
		_, _ = l.observer.Admin().PurgeDeadLetters(l.readers.ctx, client.DeadLetterFilter{Group: workers.Name, Until: newest})
	}
}
