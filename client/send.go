package client

import "context"

// A Receipt says where a message is stored.
type Receipt struct {
	// ID is the message's id, by which it can be found or recalled. A duplicate has none.
	ID    string
	Queue Queue
	// Offset is the message's number in its queue, or NoOffset.
	Offset int64
	// Duplicate means that the topic already had the message's DedupKey. Queue and Offset are the first message's.
	Duplicate bool
}

// NoOffset is the [Receipt.Offset] of a message that enters its queue later, or that was sent under [AcksNone].
const NoOffset = -1

func errNotBuilt() error { return errorf(ErrNotSupported, "sending is not built yet") }

// Send stores a message.
func (c *Client) Send(context.Context, Message) (Receipt, error) { return Receipt{}, errNotBuilt() }

// SendAsync stores a message, and calls done exactly once.
func (c *Client) SendAsync(_ context.Context, _ Message, done func(Receipt, error)) {
	done(Receipt{}, errNotBuilt())
}

// SendOneWay sends a message with no acknowledgement and no retry.
func (c *Client) SendOneWay(context.Context, Message) error { return errNotBuilt() }

// SendBatch stores all the messages in one queue, or none.
func (c *Client) SendBatch(context.Context, []Message) ([]Receipt, error) { return nil, errNotBuilt() }

// SendTx stores a message that is delivered only if local succeeds.
func (c *Client) SendTx(context.Context, Message, TxFunc) (Receipt, error) {
	return Receipt{}, errNotBuilt()
}

// Request sends a message and waits for a consumer's reply.
func (c *Client) Request(context.Context, Message) (Message, error) { return Message{}, errNotBuilt() }

// Flush waits for earlier sends and their callbacks.
func (c *Client) Flush(context.Context) error { return nil }
