package server

import (
	"context"
	"math"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/internal/buffer"
	"github.com/perigeemq/perigeemq/remoting/internal/writequeue"
)

// copyLimit is the size up to which copying a body costs less than writing it as a piece of its own.
const copyLimit = 8 << 10

// A Request is a frame with the means to answer it.
type Request struct {
	*remoting.Frame
	Responder
}

// A Responder answers one request. It is a small value that may be copied and kept, and used from
// any goroutine. Exactly one of its methods must be called, once; none of them blocks. Answers to a
// one-way request, on a closed connection or through the zero Responder are dropped.
type Responder struct {
	conn     *Conn
	opaque   int32
	encoding remoting.Encoding
	awaited  bool
}

func (c *Conn) responderFor(frame *remoting.Frame) Responder {
	if frame.IsOneWay() {
		return Responder{conn: c}
	}
	c.unanswered.Add(1)
	return Responder{c, frame.Opaque, frame.Encoding, true}
}

// Awaited reports whether an answer is wanted.
func (r Responder) Awaited() bool { return r.awaited }

// Reply answers with a copy of header and body, either of which may be nil.
func (r Responder) Reply(status remoting.Status, header remoting.Header, body []byte) {
	err := r.queue(len(body), writequeue.Loan{}, func(dst []byte, _ uint64) ([]byte, error) {
		return remoting.AppendFrame(dst, r.envelope(status), header, body)
	})
	r.finish(err)
}

// ReplyBody answers with a success and a typed body, in the form that the client reads.
func (r Responder) ReplyBody(header remoting.Header, body any) {
	encoded, err := remoting.EncodeBody(r.encoding, body)
	if err != nil {
		r.Fail(err)
		return
	}
	r.Reply(remoting.StatusSuccess, header, encoded)
}

// ReplyReserved answers with the reservation's Body, and takes the reservation over.
func (r Responder) ReplyReserved(status remoting.Status, header remoting.Header, reserved *Reservation) {
	if len(reserved.Body) <= copyLimit {
		r.Reply(status, header, reserved.Body)
		reserved.Release()
		return
	}
	taken := *reserved
	*reserved = Reservation{}
	err := r.queue(0, writequeue.Loan{Body: taken.Body, Release: taken.Release}, func(dst []byte, _ uint64) ([]byte, error) {
		return remoting.AppendHead(dst, r.envelope(status), header, len(taken.Body))
	})
	if err != nil {
		taken.Release()
	}
	r.finish(err)
}

// Fail answers with a failure; see [remoting.AsError].
func (r Responder) Fail(err error) {
	if r.conn != nil && r.conn.server.config.Failed != nil {
		r.conn.server.config.Failed(err)
	}
	_ = r.queue(0, writequeue.Loan{}, func(dst []byte, _ uint64) ([]byte, error) { // Fails only if nobody listens.
		return remoting.AppendFailure(dst, r.encoding, r.opaque, err), nil
	})
	r.Dismiss()
}

// Dismiss gives no answer: the request is answered elsewhere, as by a relay, or never.
func (r Responder) Dismiss() {
	if c := r.conn; r.awaited && c.unanswered.Add(-1) < c.awaitedBelow.Load() {
		select {
		case c.answered <- struct{}{}:
		default:
		}
	}
}

func (r Responder) envelope(status remoting.Status) remoting.Envelope {
	return remoting.Envelope{Encoding: r.encoding, Code: remoting.Code(status), Opaque: r.opaque, Flags: remoting.FlagResponse}
}

// queue has no limit of its own: the limits on unanswered requests and on reservations bound it.
func (r Responder) queue(size int, loan writequeue.Loan, appendFrame func([]byte, uint64) ([]byte, error)) error {
	if !r.awaited || r.conn.ctx.Err() != nil {
		return context.Canceled
	}
	return r.conn.output.Offer(math.MaxInt, writequeue.Frame{Size: size, Append: appendFrame}, loan)
}

// finish tells the client if its answer could not be framed.
func (r Responder) finish(err error) {
	if err != nil && r.awaited && r.conn.ctx.Err() == nil {
		r.Fail(err)
	} else {
		r.Dismiss()
	}
}

// A Reservation is room for one large answer.
type Reservation struct {
	// Body starts empty, with at least the capacity reserved. Append the answer to it. What
	// outgrows the reservation is sent too, but outside the budget.
	Body []byte

	conn   *Conn
	buffer *buffer.Buffer
	weight int64
}

// Reserve waits until size more bytes fit in the connection's budget for answers that are being
// built or written. A size above the whole budget waits to be the only one. The wait also ends when
// the connection closes.
func (c *Conn) Reserve(ctx context.Context, size int) (*Reservation, error) {
	config := &c.server.config
	weight := int64(min(size, config.AnswerBudget))
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	if c.output.Size() >= config.MaxOutput || !c.budget.TryAcquire(weight) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.ctx, cancel)()
		if err := c.budget.Acquire(ctx, weight); err != nil {
			return nil, err
		}
		// Small answers are copied and give their share back at once, so the output must drain too.
		if err := c.output.Wait(ctx, config.MaxOutput); err != nil {
			c.budget.Release(weight)
			return nil, err
		}
	}
	pooled := buffer.Get(size)
	return &Reservation{Body: pooled.B, conn: c, buffer: pooled, weight: weight}, nil
}

// Release gives the room back. After [Responder.ReplyReserved] or another Release it does nothing,
// so it can be deferred.
func (r *Reservation) Release() {
	if r.conn != nil {
		r.buffer.Release()
		r.conn.budget.Release(r.weight)
		*r = Reservation{}
	}
}
