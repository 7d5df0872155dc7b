package client

import (
	"context"
	"time"
)

// Hooks connect a client to metrics and tracing without tying it to a library. Any may be nil.
// They are called concurrently, and must be quick.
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
	Queue    Queue
	Messages int
	Bytes    int
	Attempts int
	Age      time.Duration // Since its first message was accepted.
	Err      error
}
