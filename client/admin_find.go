package client

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/consumer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const defaultMaxFound = 64

// A Query finds a topic's messages by key.
type Query struct {
	Topic string
	// Key is one of a message's Keys, or its id.
	Key string
	// Since leaves out what was stored before it, and Until what was stored at or after it.
	Since, Until time.Time
	// Max keeps the newest so many. The default is 64.
	Max int
}

// Find returns the messages that have a key, newest first. One that waits for its time or its
// transaction is not found yet. As from every look-up, a body that cannot be decompressed comes as stored.
// With [ErrIncomplete] come those of the broker groups that run.
func (a *Admin) Find(ctx context.Context, query Query) ([]*Delivery, error) {
	return a.find(ctx, query, false)
}

// FindByID returns a topic's messages with an id, or [ErrNotFound]. It takes a receipt's id, which a
// sender without idempotence may have stored twice, or the offset message id of Apache's clients.
// With [ErrIncomplete] come those of the broker groups that run.
func (a *Admin) FindByID(ctx context.Context, topic, id string) ([]*Delivery, error) {
	found, err := a.find(ctx, Query{Topic: topic, Key: id}, true)
	if host, position, malformed := record.ParseOffsetID(id); len(found) == 0 && malformed == nil && (err == nil || errors.Is(err, ErrIncomplete)) {
		if there, failure := a.findAt(ctx, topic, host, position); len(there) > 0 || err == nil {
			found, err = there, failure
		}
	}
	if err == nil && len(found) == 0 {
		err = errorf(ErrNotFound, "topic %q has no message with id %q; it may have expired, or still wait for its time or its transaction", topic, id)
	}
	return found, err
}

// MessageAt returns the message at an offset of a queue, or [ErrNotFound].
func (a *Admin) MessageAt(ctx context.Context, q Queue, offset int64) (*Delivery, error) {
	if err := a.checkQueue(ctx, q); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.c.config.RequestTimeout)
	defer cancel()
	queue := remoting.Queue{Topic: q.Topic, BrokerName: q.Broker, QueueID: int32(q.ID)}
	stored, err := consumer.At(ctx, a.c.cluster, queue, max(offset, 0))
	if err != nil {
		return nil, publicError(err)
	}
	if stored == nil || offset < 0 {
		return nil, errorf(ErrNotFound, "queue %v has no message at offset %d", q, offset)
	}
	return a.describeRecord(q.Broker, stored), nil
}

func (a *Admin) find(ctx context.Context, query Query, byID bool) ([]*Delivery, error) {
	switch {
	case query.Key == "":
		return nil, errorf(ErrInvalid, "the key or id to look for is empty")
	case query.Max < 0:
		return nil, errorf(ErrInvalid, "Query.Max is negative; leave it zero for the default")
	}
	limit := cmp.Or(query.Max, defaultMaxFound)
	header := remoting.QueryHeader{Topic: query.Topic, Key: query.Key, UniqueKey: byID, EndTimestamp: math.MaxInt64}
	header.BeginTimestamp, header.MaxMessages = max(query.Since.UnixMilli(), 0), int32(min(limit, math.MaxInt32))
	if !query.Until.IsZero() {
		header.EndTimestamp = query.Until.Add(-time.Nanosecond).UnixMilli()
	}
	var found []*Delivery
	err := a.wholly(ctx, query.Topic, func() error {
		held, err := a.existingTopic(ctx, query.Topic)
		if err == nil {
			found, err = gather(holders(held), func(broker string) ([]*Delivery, error) { return a.findOn(ctx, broker, header, limit) })
		}
		return err
	})
	if err != nil && !errors.Is(err, ErrIncomplete) {
		return nil, err
	}
	return newest(found, limit), err
}

func newest(found []*Delivery, limit int) []*Delivery {
	slices.SortStableFunc(found, func(a, b *Delivery) int { return b.StoredAt.Compare(a.StoredAt) })
	return found[:min(len(found), limit)]
}

// findOn pages back through the log, since one answer is bounded. Imported messages are not in the order of their
// times, so it goes on while there are any that are newer than the oldest it would keep.
func (a *Admin) findOn(ctx context.Context, broker string, header remoting.QueryHeader, limit int) (found []*Delivery, _ error) {
	for header.EndTimestamp > 0 && header.EndTimestamp >= header.BeginTimestamp {
		records, err := a.askRecords(ctx, broker, remoting.CodeQuery, &header)
		if err != nil || len(records) == 0 {
			return found, err
		}
		for _, stored := range records {
			found, header.Before = append(found, a.describeRecord(broker, stored)), stored.Position()
		}
		if len(found) >= limit {
			found = newest(found, limit)
			header.BeginTimestamp = found[limit-1].StoredAt.UnixMilli() + 1
		}
	}
	return found, nil
}

// findAt reads a position of the log. The address in an id only picks among the registered groups,
// and is never dialled. Where it fits none, as after a failover, every holder of the topic is asked.
func (a *Admin) findAt(ctx context.Context, topic string, host netip.AddrPort, position int64) ([]*Delivery, error) {
	held, err := a.existingTopic(ctx, topic)
	if err != nil {
		return nil, err
	}
	registered, err := a.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	brokers := holders(held)
	for _, broker := range registered {
		if slices.Contains(broker.addresses(), host.String()) {
			brokers = []string{broker.Name}
		}
	}
	return gather(brokers, func(broker string) (found []*Delivery, _ error) {
		records, err := a.askRecords(ctx, broker, remoting.CodeViewMessage, &remoting.ViewHeader{Position: position, Topic: topic})
		for _, stored := range records {
			if string(stored.Topic()) == topic {
				found = append(found, a.describeRecord(broker, stored))
			}
		}
		return found, err
	})
}

func (a *Admin) askRecords(ctx context.Context, broker string, code remoting.Code, header remoting.Header) ([]record.View, error) {
	reply, err := a.ask(ctx, broker, code, header, nil, nil)
	if errors.Is(err, remoting.NotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return consumer.Split(reply.Body)
}

// describeRecord keeps a message whose body cannot be decompressed: it may be just the one that is sought.
func (a *Admin) describeRecord(broker string, stored record.View) *Delivery {
	d, _ := a.c.newDelivery(remoting.Queue{Topic: string(stored.Topic()), BrokerName: broker, QueueID: stored.QueueID()}, stored)
	return d
}
