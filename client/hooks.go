package client

import (
	"context"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/producer"
)

// Hooks connect a client to metrics and tracing without tying it to a library. Any may be nil.
// They are called concurrently, must be quick, and must not wait for the client.
type Hooks struct {
	// Inject runs for each message sent, with the send's context. It may add properties, such as
	// OpenTelemetry's traceparent, without touching the caller's message.
	Inject func(ctx context.Context, set func(name, value string))
	// Extract returns the context in which to handle a message that has those properties.
	Extract func(ctx context.Context, properties map[string]string) context.Context
	// Sent runs for each batch that has succeeded or finally failed, one-way sends included.
	Sent func(SendEvent)
	// Retried runs for each failed attempt that will be repeated.
	Retried func(SendEvent)
	// Handled runs when a consumer's attempt at a message, or at a batch, has succeeded or failed.
	Handled func(HandleEvent)
}

// A SendEvent describes a batch of messages for one queue.
type SendEvent struct {
	Queue    Queue // Only the topic, if no queue was chosen yet.
	Messages int
	Bytes    int
	Attempts int
	Age      time.Duration // Since its first message was accepted.
	Err      error
}

func adaptHook(hook func(SendEvent)) func(producer.Event) {
	if hook == nil {
		return nil
	}
	return func(e producer.Event) {
		hook(SendEvent{Queue(e.Queue), e.Messages, e.Bytes, e.Attempts, e.Age, publicError(e.Err)})
	}
}

// extract returns the context in which to handle a message with those properties.
func (h *Hooks) extract(ctx context.Context, properties map[string]string) context.Context {
	if h.Extract == nil {
		return ctx
	}
	return h.Extract(ctx, properties)
}
