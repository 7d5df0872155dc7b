package client

import (
	"bytes"
	"context"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/consumer"
	"github.com/perigeemq/perigeemq/client/internal/producer"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// A Processor returns the messages that follow from one, if any. It fails as a [Handler] does, and its
// outputs are then dropped. It may run more than once for a message, but only one run's outputs are stored.
type Processor func(ctx context.Context, d *Delivery) ([]Message, error)

// A step is stored once it has taken so long or grown so large, even if its batch has more messages.
const (
	stepTime  = 100 * time.Millisecond
	stepBytes = 512 << 10
)

// Process is [Client.Consume] for work whose effect is other messages, and stores those exactly once: a message's
// outputs and the group's progress past it are one atomic write, and so are its retry or its dead letter. That holds
// through crashes and failovers, and against a member that wakes up after its queues have moved on.
//
// A queue's messages are processed one at a time, and stored in steps of up to Subscription.BatchSize. Outputs go to
// the broker group of their input; one that is refused there makes the attempt fail. Every member of the group
// must use Process, for all its topics.
func (c *Client) Process(ctx context.Context, sub Subscription, processor Processor) error {
	switch {
	case processor == nil:
		return errorf(ErrInvalid, "Process needs a processor")
	case sub.Broadcast:
		return errorf(ErrInvalid, "Process needs the group's progress, and a Broadcast subscription keeps none")
	}
	processing := &consumer.Processing{
		DefaultQueues: int32(c.config.DefaultQueues),
		Locate: func(input consumer.Queue, output *consumer.Output) (int32, error) {
			return c.producer.QueueOn(input.BrokerName, producer.Target{Topic: output.Topic, Key: output.Key}, input.QueueID)
		},
	}
	// The batch has one timeout, so a message that begins late in it may lose only a sliver.
	longest := min(stepTime, sub.withDefaults().HandlerTimeout/20)
	return c.serve(ctx, sub, processing, func(ctx context.Context, claim *consumer.Claim) error {
		began, total := time.Now(), 0
		for _, stored := range claim.Records() {
			d, err := c.claimedDelivery(claim, stored)
			if err != nil {
				return err
			}
			outputs, size, err := c.outputsOf(c.config.Hooks.extract(ctx, d.Properties), d, processor)
			if err != nil {
				return err
			}
			if total += size; !claim.Stage(outputs) || total >= stepBytes || time.Since(began) >= longest {
				break
			}
		}
		return nil
	})
}

// outputsOf runs the processor, and copies what it returns into wire form.
func (c *Client) outputsOf(ctx context.Context, d *Delivery, processor Processor) (outputs []consumer.Output, size int, _ error) {
	messages, err := processor(ctx, d)
	if err != nil {
		return nil, 0, err
	}
	now := time.Now()
	for i := range messages {
		m := &messages[i]
		encoded, err := c.encode(ctx, now, m, nil)
		if err != nil {
			return nil, 0, withContext(err, "output %d", i)
		}
		if size += encoded.Entry.Size(); size > c.config.MaxMessageBytes+record.BatchAllowance {
			return nil, 0, errorf(ErrTooLarge, "the first %d outputs take %d bytes, and Config.MaxMessageBytes is %d for all of one message's",
				i+1, size, c.config.MaxMessageBytes)
		}
		encoded.Entry.Body = bytes.Clone(encoded.Entry.Body)
		outputs = append(outputs, consumer.Output{Topic: m.Topic, Key: m.target().Key, Entry: encoded.Entry})
	}
	return outputs, size, nil
}
