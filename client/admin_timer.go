package client

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// A Timer is a message that waits for its time: a delayed one, or a retry in its back-off.
type Timer struct {
	Message
	ID    string // For [Client.Recall], with the topic of Queue.
	Due   time.Time
	Queue Queue // The one it will enter: for a retry, in %RETRY%group.
}

// Timers yields the waiting messages of a topic, or with "" of all topics, in the order that they
// are due. An error is the last item. [Client.Recall] cancels timers.
func (a *Admin) Timers(ctx context.Context, topic string) iter.Seq2[Timer, error] {
	return func(yield func(Timer, error) bool) {
		if err := a.scanTimers(ctx, topic, func(t Timer) bool { return yield(t, nil) }); err != nil {
			yield(Timer{}, err)
		}
	}
}

// timerPages reads one broker group's timers, a page at a time.
type timerPages struct {
	broker string
	query  remoting.ParkedQuery
	page   remoting.ParkedPage
}

func (a *Admin) scanTimers(ctx context.Context, topic string, yield func(Timer) bool) error {
	brokers, err := a.timerBrokers(ctx, topic)
	if err != nil {
		return err
	}
	var sources []*timerPages
	for _, broker := range brokers {
		query := remoting.ParkedQuery{Kind: remoting.ParkedTimer, Topic: topic}
		sources = append(sources, &timerPages{broker, query, remoting.ParkedPage{More: true}})
	}
	for {
		for _, source := range sources {
			if err := source.fill(ctx, a); err != nil {
				return onBroker(source.broker, err)
			}
		}
		if sources = slices.DeleteFunc(sources, func(s *timerPages) bool { return len(s.page.Messages) == 0 }); len(sources) == 0 {
			return nil
		}
		next := slices.MinFunc(sources, func(a, b *timerPages) int { return cmp.Compare(a.page.Messages[0].Due, b.page.Messages[0].Due) })
		parked := next.page.Messages[0]
		next.page.Messages = next.page.Messages[1:]
		stored, _, err := record.Parse(parked.Record)
		if err != nil {
			return errorf(ErrCorrupt, "%s sent a bad record: %w", next.broker, err)
		}
		d := a.describeRecord(next.broker, stored)
		if !yield(Timer{Message: d.Message, ID: d.ID, Due: time.UnixMilli(parked.Due), Queue: d.Queue}) {
			return nil
		}
	}
}

func (a *Admin) timerBrokers(ctx context.Context, topic string) ([]string, error) {
	if topic == "" {
		return a.brokerNames(ctx)
	}
	held, err := a.existingTopic(ctx, topic)
	return holders(held), err
}

// fill fetches pages until one has a timer, or there are no more.
func (p *timerPages) fill(ctx context.Context, a *Admin) error {
	for len(p.page.Messages) == 0 && p.page.More {
		p.query.After, p.page = p.page.Next, remoting.ParkedPage{}
		if _, err := a.ask(ctx, p.broker, remoting.CodeListParked, nil, &p.query, &p.page); err != nil {
			return err
		}
	}
	return nil
}
