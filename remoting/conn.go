package remoting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perigeemq/perigeemq/remoting/internal/writequeue"
)

// ConnConfig describes a client connection. The zero value works.
type ConnConfig struct {
	// Encoding is that of the requests. The zero value is JSON; only PerigeeMQ knows Msgpack.
	Encoding Encoding
	// Signer signs every request, for a server with access control; see [NewSigner]. It may be nil.
	Signer *Signer
	// Dial opens the stream. The default is TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// DialTimeout defaults to 3 s.
	DialTimeout time.Duration
	// WriteTimeout closes a connection whose server takes nothing for so long. It defaults to 2 minutes.
	WriteTimeout time.Duration
	// MaxBuffered is how many unwritten bytes make a sender wait. It defaults to 4 MiB.
	MaxBuffered int
	// OnRequest receives the server's requests, on the reading goroutine: it must not block, and
	// the frame dies when it returns (see [Frame.Clone]). It answers, now or later, through
	// [Conn.Reply] or [Conn.Fail]. If it is nil, requests fail as not supported.
	OnRequest func(conn *Conn, request *Frame)
}

// A Request is what a connection sends. Its memory is free again once the sending method returns.
type Request struct {
	Code   Code
	Header Header // May be nil.
	Body   []byte
}

// A Conn is a client's pipelined connection to one server. It is safe for concurrent use.
//
// A request that gets no reply fails as [NotSent] if the server cannot have seen it, and as
// [OutcomeUnknown] otherwise. Either wraps the cause, such as the context's error.
type Conn struct {
	config  ConnConfig
	address string
	socket  net.Conn
	output  *writequeue.Queue
	calls   callTable
	done    chan struct{}

	closeOnce sync.Once
	cause     atomic.Pointer[error]
}

// Dial connects to a server. The context bounds only the dialling.
func Dial(ctx context.Context, address string, config ConnConfig) (*Conn, error) {
	config.WriteTimeout = cmp.Or(config.WriteTimeout, 2*time.Minute)
	config.MaxBuffered = cmp.Or(config.MaxBuffered, 4<<20)
	if config.Dial == nil {
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(config.DialTimeout, 3*time.Second))
	defer cancel()
	socket, err := config.Dial(ctx, address)
	if err != nil {
		return nil, Errorf(NotSent, "cannot connect to %s: %w", address, err)
	}
	c := &Conn{config: config, address: address, socket: socket, done: make(chan struct{})}
	c.calls.address, c.calls.pending = address, map[int32]call{}
	c.output = writequeue.New(writequeue.Config{Conn: socket, Timeout: config.WriteTimeout, Yield: true, Failed: c.abort})
	go c.read()
	return c, nil
}

// Address returns the address that was dialled.
func (c *Conn) Address() string { return c.address }

// LocalAddr returns this end's address.
func (c *Conn) LocalAddr() net.Addr { return c.socket.LocalAddr() }

// Done is closed once the connection has ended and every callback has returned.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection ended, or nil while it is open.
func (c *Conn) Err() error {
	if cause := c.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Close ends the connection and drops what is unwritten; see [Conn.Flush]. It does not wait for
// callbacks, so one may call it.
func (c *Conn) Close() { c.abort(net.ErrClosed) }

func (c *Conn) abort(cause error) {
	c.closeOnce.Do(func() {
		c.cause.Store(&cause)
		c.output.Close()
		_ = c.socket.Close() // The cause is the error worth keeping.
	})
}

// Call sends a request and waits for its reply, which belongs to the caller. A reply that reports
// a failure is returned together with its [Frame.Err].
func (c *Conn) Call(ctx context.Context, request Request) (*Frame, error) {
	type result struct {
		reply *Frame
		err   error
	}
	results := make(chan result, 1)
	opaque, err := c.send(ctx, request, call{done: func(reply *Frame, err error) {
		if reply != nil {
			reply = reply.keep()
		}
		results <- result{reply, err}
	}})
	if err != nil {
		return nil, err
	}
	select {
	case r := <-results:
		return r.reply, r.err
	case <-ctx.Done():
		if _, waiting := c.calls.remove(opaque); waiting {
			return nil, Errorf(OutcomeUnknown, "no answer from %s: %w", c.address, ctx.Err())
		}
		r := <-results
		return r.reply, r.err
	}
}

// Ask is [Conn.Call] with typed bodies: it encodes body and decodes the reply's into result.
// Any of header, body and result may be nil.
func (c *Conn) Ask(ctx context.Context, code Code, header Header, body, result any) (*Frame, error) {
	request := Request{Code: code, Header: header}
	if body != nil {
		var err error
		if request.Body, err = EncodeBody(c.config.Encoding, body); err != nil {
			return nil, Errorf(Invalid, "cannot encode the body of request %d: %w", code, err)
		}
	}
	reply, err := c.Call(ctx, request)
	if err == nil && result != nil {
		err = reply.DecodeBody(result)
	}
	return reply, err
}

// Go sends a request without waiting for its reply. Requests reach the wire in the order in which
// Go returned. The context bounds only the wait for buffer space.
//
// Unless Go returns an error, done is called exactly once: with what [Conn.Call] would return, at
// the latest when timeout has passed (zero means never). The reply dies when done returns.
// A connection's callbacks run one at a time and hold up its other replies, so they must not block.
func (c *Conn) Go(ctx context.Context, request Request, timeout time.Duration, done func(reply *Frame, err error)) error {
	pending := call{done: done}
	if timeout != 0 {
		pending.deadline = time.Now().Add(timeout)
	}
	_, err := c.send(ctx, request, pending)
	return err
}

// OneWay queues a request that gets no reply. The context bounds the wait for buffer space.
func (c *Conn) OneWay(ctx context.Context, request Request) error {
	_, err := c.send(ctx, request, call{})
	return err
}

// Flush waits until nothing is left to write.
func (c *Conn) Flush(ctx context.Context) error {
	if err := c.output.Wait(ctx, 1); err != nil {
		return Errorf(OutcomeUnknown, "cannot finish writing to %s: %w", c.address, cmp.Or(c.Err(), err))
	}
	return nil
}

func (c *Conn) send(ctx context.Context, request Request, pending call) (int32, error) {
	envelope := Envelope{Encoding: c.config.Encoding, Code: request.Code}
	if pending.done == nil {
		envelope.Flags = FlagOneWay
	}
	var seal *seal
	if signer := c.config.Signer; signer != nil { // Before the write queue's lock: a large body takes a while.
		seal = signer.seal(envelope, request.Header, request.Body)
		defer signer.seals.Put(seal)
	}
	err := ctx.Err()
	if err == nil {
		// The call is entered under the write queue's lock: before its reply can come, and never after a close.
		err = c.output.Put(ctx, c.config.MaxBuffered, writequeue.Frame{Size: len(request.Body), Append: func(dst []byte, ticket uint64) ([]byte, error) {
			envelope.Opaque = c.calls.nextOpaque()
			dst, err := appendFrame(dst, envelope, request.Header, seal, request.Body)
			if err == nil && pending.done != nil {
				pending.ticket = ticket
				c.calls.add(envelope.Opaque, pending)
			}
			return dst, err
		}})
	}
	if err == nil || errors.Is(err, TooLarge) || errors.Is(err, Invalid) {
		return envelope.Opaque, err
	}
	return 0, Errorf(NotSent, "request not sent to %s: %w", c.address, cmp.Or(c.Err(), err))
}

// Reply answers a request from the server with a success. It never blocks: an answer that finds
// the buffer far over its limit is dropped, and the server's call times out.
func (c *Conn) Reply(request *Frame, header Header, body []byte) {
	c.answer(request, len(body), func(dst []byte, _ uint64) ([]byte, error) {
		envelope := Envelope{Encoding: request.Encoding, Opaque: request.Opaque, Flags: FlagResponse}
		dst, err := AppendFrame(dst, envelope, header, body)
		if err != nil {
			dst = AppendFailure(dst, request.Encoding, request.Opaque, err)
		}
		return dst, nil
	})
}

// Fail is [Conn.Reply] for a failure.
func (c *Conn) Fail(request *Frame, err error) {
	c.answer(request, 0, func(dst []byte, _ uint64) ([]byte, error) {
		return AppendFailure(dst, request.Encoding, request.Opaque, err), nil
	})
}

func (c *Conn) answer(request *Frame, size int, appendFrame func([]byte, uint64) ([]byte, error)) {
	if !request.IsOneWay() {
		_ = c.output.Offer(c.config.MaxBuffered+MaxFrameSize, writequeue.Frame{Size: size, Append: appendFrame}, writequeue.Loan{})
	}
}

func (c *Conn) read() {
	defer close(c.done)
	reader := NewReader(c.socket)
	reader.trusting = true
	for {
		frame, err := reader.Next()
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("the server closed the connection: %w", err)
		} else if _, bad := errors.AsType[*Error](err); bad {
			err = fmt.Errorf("the server sent a bad frame: %s", err.Error()) // Not wrapped: it says nothing about any request.
		}
		switch {
		case err != nil:
			c.abort(err)
			c.calls.failAll(c.lost)
			return
		case frame.IsResponse():
			c.calls.complete(frame)
		case c.config.OnRequest != nil:
			c.config.OnRequest(c, frame)
		default:
			c.Fail(frame, Errorf(NotSupported, "this client does not serve request code %d", frame.Code))
		}
	}
}

func (c *Conn) lost(pending call) error {
	if c.output.Started(pending.ticket) {
		return Errorf(OutcomeUnknown, "no answer from %s: %w", c.address, c.Err())
	}
	return Errorf(NotSent, "request not sent to %s: %w", c.address, c.Err())
}
