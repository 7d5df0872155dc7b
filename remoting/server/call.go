package server

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/internal/writequeue"
)

// Notify sends the client a one-way request in [Conn.Encoding], and reports whether it was queued.
// It never blocks: a client that is far behind in reading misses it.
func (c *Conn) Notify(request remoting.Request) bool {
	envelope := remoting.Envelope{Encoding: c.Encoding(), Code: request.Code, Flags: remoting.FlagOneWay}
	return c.reading.Err() == nil && c.output.Offer(c.requestLimit(), writequeue.Frame{
		Size: len(request.Body),
		Append: func(dst []byte, _ uint64) ([]byte, error) {
			return remoting.AppendFrame(dst, envelope, request.Header, request.Body)
		},
	}, writequeue.Loan{}) == nil
}

// Call sends the client a request in [Conn.Encoding], and returns as [remoting.Conn.Call] does.
// Handle must not call it, since the reply arrives on Handle's goroutine.
func (c *Conn) Call(ctx context.Context, request remoting.Request) (*remoting.Frame, error) {
	opaque, replies := c.calls.add()
	defer c.calls.remove(opaque)

	envelope := remoting.Envelope{Encoding: c.Encoding(), Code: request.Code, Opaque: opaque}
	err := c.output.Put(ctx, c.requestLimit(), writequeue.Frame{
		Size: len(request.Body),
		Append: func(dst []byte, _ uint64) ([]byte, error) {
			return remoting.AppendFrame(dst, envelope, request.Header, request.Body)
		},
	})
	if errors.Is(err, remoting.TooLarge) {
		return nil, err
	} else if err != nil {
		return nil, remoting.Errorf(remoting.NotSent, "request not sent to client %v: %w", c.remote, err)
	}
	select {
	case reply := <-replies:
		return reply, reply.Err()
	case <-ctx.Done():
		return nil, remoting.Errorf(remoting.OutcomeUnknown, "no answer from client %v: %w", c.remote, ctx.Err())
	case <-c.reading.Done():
	}
	select {
	case reply := <-replies: // The client answered, and then left.
		return reply, reply.Err()
	default:
		return nil, remoting.Errorf(remoting.OutcomeUnknown, "no answer from client %v: the connection closed", c.remote)
	}
}

// requestLimit lies above what answers alone can fill, so that a busy consumer is still told things.
func (c *Conn) requestLimit() int { return 2*c.server.config.MaxOutput + c.server.config.AnswerBudget }

// WriteRaw queues a copy of a whole frame for a relay, waiting while too much output does.
func (c *Conn) WriteRaw(ctx context.Context, frame []byte) error {
	return c.output.Put(ctx, c.server.config.MaxOutput, writequeue.Frame{
		Size:   len(frame),
		Append: func(dst []byte, _ uint64) ([]byte, error) { return append(dst, frame...), nil },
	})
}

// OnStrayResponse names a receiver for the client's replies that match no [Conn.Call], such as
// those to relayed requests. It runs under Handle's rules. Set it from NewSession or Handle.
func (c *Conn) OnStrayResponse(receive func(reply *remoting.Frame)) { c.onStray = receive }

// A callTable holds the calls that await a client's reply.
type callTable struct {
	mu      sync.Mutex
	last    int32
	pending map[int32]chan *remoting.Frame
}

func (t *callTable) add() (int32, <-chan *remoting.Frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pending == nil {
		// A relay passes on another server's requests, whose opaques ours should not meet.
		t.last, t.pending = rand.Int32(), map[int32]chan *remoting.Frame{}
	}
	t.last++
	replies := make(chan *remoting.Frame, 1)
	t.pending[t.last] = replies
	return t.last, replies
}

func (t *callTable) remove(opaque int32) chan<- *remoting.Frame {
	t.mu.Lock()
	defer t.mu.Unlock()
	replies := t.pending[opaque]
	delete(t.pending, opaque)
	return replies
}

func (t *callTable) complete(reply *remoting.Frame) bool {
	replies := t.remove(reply.Opaque)
	if replies != nil {
		replies <- reply.Clone()
	}
	return replies != nil
}
