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

// A TimerFilter chooses timers. The zero value is all of them.
type TimerFilter struct {
	Topic string
	Key   string // One of the message's keys, or its id.
}

// Timers yields waiting messages in the order that they are due. An error is the last item, and may be
// [ErrIncomplete]. [Client.Recall] cancels timers.
func (a *Admin) Timers(ctx context.Context, filter TimerFilter) iter.Seq2[Timer, error] {
	return listing(ctx, a, filter.Topic, func(yield func(Timer) bool) error {
		return a.scanParked(ctx, remoting.ParkedQuery{Kind: remoting.ParkedTimer, Topic: filter.Topic}, func(p parked) bool {
			if filter.Key != "" && filter.Key != p.message.ID && !slices.Contains(p.message.Keys, filter.Key) {
				return true
			}
			return yield(Timer{Message: p.message.Message, ID: p.message.ID, Due: time.UnixMilli(p.Due), Queue: p.message.Queue})
		})
	})
}

// A parked is a message that a broker keeps outside its queues.
type parked struct {
	remoting.ParkedMessage
	message *Delivery
}

func (a *Admin) decodeParked(broker string, m remoting.ParkedMessage) (parked, error) {
	stored, _, err := record.Parse(m.Record)
	if err != nil {
		return parked{}, errorf(ErrCorrupt, "%s sent a bad record: %w", broker, err)
	}
	return parked{m, a.describeRecord(broker, stored)}, nil
}

// parkedPages reads one broker group's parked messages, a page at a time.
type parkedPages struct {
	broker string
	query  remoting.ParkedQuery
	page   remoting.ParkedPage
}

// scanParked merges the broker groups' answers by due time.
func (a *Admin) scanParked(ctx context.Context, query remoting.ParkedQuery, yield func(parked) bool) error {
	brokers, err := a.brokersOf(ctx, query.Topic)
	if err != nil {
		return err
	}
	var sources []*parkedPages
	for _, broker := range brokers {
		sources = append(sources, &parkedPages{broker, query, remoting.ParkedPage{More: true}})
	}
	for {
		for _, source := range sources {
			if err := source.fill(ctx, a); err != nil {
				return onBroker(source.broker, err)
			}
		}
		if sources = slices.DeleteFunc(sources, func(s *parkedPages) bool { return len(s.page.Messages) == 0 }); len(sources) == 0 {
			return nil
		}
		next := slices.MinFunc(sources, func(a, b *parkedPages) int { return cmp.Compare(a.page.Messages[0].Due, b.page.Messages[0].Due) })
		p, err := a.decodeParked(next.broker, next.page.Messages[0])
		if next.page.Messages = next.page.Messages[1:]; err != nil || !yield(p) {
			return err
		}
	}
}

// brokersOf returns the running broker groups that hold a topic, or with "" all of them.
func (a *Admin) brokersOf(ctx context.Context, topic string) ([]string, error) {
	if topic == "" {
		return a.brokerNames(ctx)
	}
	held, err := a.existingTopic(ctx, topic)
	return holders(held), err
}

// fill fetches pages until one has a message, or there are no more.
func (p *parkedPages) fill(ctx context.Context, a *Admin) error {
	for len(p.page.Messages) == 0 && p.page.More {
		p.query.After, p.page = p.page.Next, remoting.ParkedPage{}
		if _, err := a.ask(ctx, p.broker, remoting.CodeListParked, nil, &p.query, &p.page); err != nil {
			return err
		}
	}
	return nil
}
