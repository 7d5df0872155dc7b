package client

import (
	"cmp"
	"context"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/producer"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// A Receipt says where a message is stored. A send that failed after it was accepted has only the ID,
// with which [ErrOutcomeUnknown] can be looked into.
type Receipt struct {
	// ID is the message's id, by which it can be found or recalled. A duplicate has none.
	ID    string
	Queue Queue
	// Offset is the message's number in its queue, or NoOffset.
	Offset int64
	// Duplicate means that the topic already had the message's DedupKey. Queue and Offset are the first message's.
	Duplicate bool
}

// NoOffset is the [Receipt.Offset] of a message that enters its queue later, or that nobody acknowledged.
const NoOffset = -1

func publicReceipt(r producer.Receipt) Receipt {
	return Receipt{ID: r.ID, Queue: Queue(r.Queue), Offset: r.Offset, Duplicate: r.Duplicate}
}

// propertiesRoom holds the properties of most messages without an allocation.
const propertiesRoom = 512

// Send stores a message as safely as [Config.Acks] says, retrying until ctx or [Config.DeliveryTimeout] ends.
// After an error that is not [ErrOutcomeUnknown], the message is not stored and never will be.
func (c *Client) Send(ctx context.Context, m Message) (Receipt, error) {
	var room [propertiesRoom]byte
	now := time.Now()
	encoded, err := c.encode(ctx, now, &m, room[:0])
	if err != nil {
		return Receipt{}, err
	}
	receipts, err := c.producer.Send(ctx, now, m.target(), []producer.Message{encoded})
	if len(receipts) == 0 {
		return Receipt{}, publicError(err)
	}
	return publicReceipt(receipts[0]), publicError(err)
}

// SendAsync is [Client.Send] without the wait: ctx bounds only the wait for room in the buffer.
//
// Done, unless it is nil, is called exactly once. For a message that is not accepted, that happens
// before SendAsync returns. The others' callbacks run one at a time, and for the messages stored in
// a queue in that queue's order. They should be quick, and must leave Flush, Close and further sends to
// another goroutine: those may wait for the callbacks that come next.
func (c *Client) SendAsync(ctx context.Context, m Message, done func(Receipt, error)) {
	if done == nil {
		if err := c.enqueue(ctx, &m, m.target(), nil); err != nil {
			c.config.Logger.Warn("send failed with nobody waiting", "topic", m.Topic, "error", err)
		}
	} else if err := c.enqueue(ctx, &m, m.target(), callback(done)); err != nil {
		done(Receipt{}, err)
	}
}

type callback func(Receipt, error)

func (f callback) Done(r producer.Receipt, err error) { f(publicReceipt(r), publicError(err)) }

// SendOneWay buffers a message for one attempt that no broker answers. Nil says only that the message
// is well formed and found room. [Client.Flush] waits until it is written.
func (c *Client) SendOneWay(ctx context.Context, m Message) error {
	to := m.target()
	to.Kind = producer.OneWay
	return c.enqueue(ctx, &m, to, nil)
}

func (c *Client) enqueue(ctx context.Context, m *Message, to producer.Target, done producer.Callback) error {
	var room [propertiesRoom]byte
	now := time.Now()
	encoded, err := c.encode(ctx, now, m, room[:0])
	if err != nil {
		return err
	}
	return publicError(c.producer.SendAsync(ctx, now, to, &encoded, done))
}

// SendBatch stores the messages side by side in one queue: all of them or none. It is for that
// promise, not for speed, which [Client.SendAsync] has too.
//
// They must have the same Topic and OrderKey, and together fit [Config.MaxMessageBytes]. Without an
// OrderKey, the first DedupKey picks the queue.
func (c *Client) SendBatch(ctx context.Context, messages []Message) ([]Receipt, error) {
	if len(messages) == 0 {
		return nil, nil
	}
	now, size := time.Now(), 0
	to := messages[0].target()
	batch := make([]producer.Message, len(messages))
	for i := range messages {
		m := &messages[i]
		if m.Topic != to.Topic || m.OrderKey != messages[0].OrderKey {
			return nil, errorf(ErrInvalid, "message %d of the batch has another Topic or OrderKey than the first; a batch goes to one queue", i)
		}
		var err error
		if batch[i], err = c.encode(ctx, now, m, nil); err != nil {
			return nil, withContext(err, "message %d of the batch", i)
		}
		if size += batch[i].Entry.Size(); size > c.config.MaxMessageBytes+record.BatchAllowance {
			return nil, errorf(ErrTooLarge, "the first %d messages of the batch take %d bytes, and Config.MaxMessageBytes is %d; send smaller batches",
				i+1, size, c.config.MaxMessageBytes)
		}
		own := m.target()
		to.Key = cmp.Or(to.Key, own.Key)
		if own.Kind == producer.Plain { // It must keep its place among its key's other messages.
			to.Kind = producer.Plain
		}
	}
	stored, err := c.producer.Send(ctx, now, to, batch)
	var receipts []Receipt
	for _, r := range stored {
		receipts = append(receipts, publicReceipt(r))
	}
	return receipts, publicError(err)
}

// Flush waits until every earlier send has succeeded or failed, and its callback has returned.
// It fails only if ctx ends first; the sends then go on.
func (c *Client) Flush(ctx context.Context) error { return publicError(c.producer.Flush(ctx)) }
