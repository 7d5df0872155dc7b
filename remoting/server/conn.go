package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/internal/writequeue"
	"github.com/perigeemq/perigeemq/remoting/secure"
)

const (
	closeGrace  = 2 * time.Second        // For the last output of a connection that is being closed.
	lingerQuiet = 100 * time.Millisecond // After this silence a client has no more input under way.
)

// A Conn is one client's connection. Its methods are safe from any goroutine unless they say otherwise.
type Conn struct {
	server        *Server
	network       string
	socket        net.Conn
	remote, local netip.AddrPort
	input         input
	output        *writequeue.Queue
	budget        *semaphore.Weighted
	idle          idleWatch
	calls         callTable
	encoding      atomic.Uint32
	place         *place
	recognized    atomic.Bool
	onStray       func(*remoting.Frame)

	ctx          context.Context // Ends when answers are no longer taken.
	cancel       context.CancelFunc
	reading      context.Context // Ends when requests are no longer read.
	endReading   context.CancelFunc
	readingOnce  sync.Once
	closeOnce    sync.Once
	unanswered   atomic.Int64
	awaitedBelow atomic.Int64  // The reading goroutine waits for fewer unanswered requests than this.
	answered     chan struct{} // Tells it to look again.
}

func newConn(s *Server, p *place, network string, socket net.Conn) *Conn {
	c := &Conn{
		server:   s,
		place:    p,
		network:  network,
		socket:   socket,
		remote:   addrPort(socket.RemoteAddr()),
		local:    addrPort(socket.LocalAddr()),
		input:    newInput(socket),
		budget:   semaphore.NewWeighted(int64(s.config.AnswerBudget)),
		answered: make(chan struct{}, 1),
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.reading, c.endReading = context.WithCancel(context.Background())
	if _, encrypted := socket.(interface{ ConnectionState() tls.ConnectionState }); encrypted {
		socket = tlsWriter{socket, s.config.WriteTimeout}
	}
	c.output = writequeue.New(writequeue.Config{Conn: socket, Timeout: s.config.WriteTimeout, Failed: c.writeFailed})
	return c
}

// addrPort gives a stream without an IP address, such as a pipe, 0.0.0.0:0.
func addrPort(addr net.Addr) netip.AddrPort {
	parsed, err := netip.ParseAddrPort(addr.String())
	if err != nil {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.AddrPortFrom(parsed.Addr().Unmap(), parsed.Port())
}

// RemoteAddr returns the client's address.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// LocalAddr returns the address that the client connected to.
func (c *Conn) LocalAddr() netip.AddrPort { return c.local }

// Network returns the name under which its listener was given to [Server.ServeNetworks], if any.
func (c *Conn) Network() string { return c.network }

// Exchange begins the proof of a cluster secret on this connection.
func (c *Conn) Exchange(clientNonce []byte) secure.Exchange {
	return secure.Exchange{DiallerNonce: clientNonce, AcceptorNonce: secure.NewNonce(), Conn: c.socket}
}

// Context ends when the connection closes.
func (c *Conn) Context() context.Context { return c.ctx }

// Draining is closed once no more requests will be read. Held requests should then be answered.
func (c *Conn) Draining() <-chan struct{} { return c.reading.Done() }

// Encoding returns the encoding of the client's latest request.
func (c *Conn) Encoding() remoting.Encoding { return remoting.Encoding(c.encoding.Load()) }

// WillBlock must be called by Handle before it waits for anything. It stops reading ahead, so
// that TCP pushes back on the client. The request stays valid.
func (c *Conn) WillBlock() { c.input.pause() }

// Close ends the connection without blocking. Answers given before it get a moment to go out;
// later ones are dropped.
func (c *Conn) Close() {
	c.closeOnce.Do(func() {
		c.cancel()
		c.stopReading()
		time.AfterFunc(closeGrace, c.abort)
	})
}

// Drain ends the connection gracefully, without blocking: it stops reading, and closes once the
// open requests are answered, or after timeout.
func (c *Conn) Drain(timeout time.Duration) {
	c.stopReading()
	overdue := time.AfterFunc(timeout, c.Close)
	context.AfterFunc(c.ctx, func() { overdue.Stop() })
}

func (c *Conn) stopReading() {
	c.readingOnce.Do(func() {
		c.endReading()
		c.input.stop()
	})
}

func (c *Conn) abort() {
	c.closeOnce.Do(func() {})
	c.cancel()
	c.stopReading()
	c.output.Close()
	_ = c.socket.Close() // Nobody is left to tell.
}

func (c *Conn) writeFailed(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.log(zerolog.WarnLevel).Stringer("timeout", c.server.config.WriteTimeout).Msg("closing a connection: the client does not read")
	} else {
		c.log(zerolog.DebugLevel).Err(err).Msg("closing a connection: cannot write")
	}
	c.abort()
}

func (c *Conn) log(level zerolog.Level) *zerolog.Event {
	return c.server.config.Log.WithLevel(level).Stringer("client", c.remote)
}

// serve is the connection's life, on its reading goroutine.
func (c *Conn) serve(accepted secure.Accepted) {
	defer c.abort()

	var session Session
	hungUp := false
	c.idle.start(c.server.config.IdleTimeout, func() {
		c.log(zerolog.InfoLevel).Stringer("timeout", c.server.config.IdleTimeout).Msg("closing an idle connection")
		c.Close()
	})
	c.guard(func() {
		switch {
		case accepted.Refusal != nil:
			session = refuse(c, accepted.Refusal)
		case c.place.turnedAway:
			session = turnedAwaySession{c.server.config.MaxConnections}
		default:
			session = c.server.config.NewSession(c)
		}
		hungUp = c.read(session, accepted.Head)
	})
	c.idle.stop()
	c.stopReading()

	patience := c.ctx
	if hungUp {
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(c.ctx, c.server.config.HangUpGrace)
		defer cancel()
	}
	c.awaitAnswers(patience, 1)
	c.cancel()
	if session != nil {
		c.guard(session.Closed)
	}
	if c.output.Wait(context.Background(), 1) == nil { // Ends with the write timeout or an abort.
		c.linger()
	}
}

// guard keeps a panic in the application's code to this connection.
func (c *Conn) guard(run func()) {
	defer func() {
		if cause := recover(); cause != nil {
			c.log(zerolog.ErrorLevel).Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Msg("closing a connection: its handler panicked")
			c.Close()
		}
	}()
	run()
}

// read feeds the session, and reports whether it was the client that ended the input.
func (c *Conn) read(session Session, head []byte) (hungUp bool) {
	own := &share{input: c.input, conn: c}
	defer own.release()
	reader := remoting.NewReader(own)
	if waiter, ok := c.input.(inputWaiter); ok {
		reader = remoting.NewReader(waitingShare{own, waiter})
	}
	reader.Unread(head)
	request := new(Request)
	for c.awaitRoom() {
		c.idle.toggle()
		frame, err := reader.Next()
		c.idle.toggle()
		own.arrived()
		switch {
		case c.reading.Err() != nil:
			return false
		case err != nil:
			c.readFailed(frame, err)
			return true
		case frame.IsResponse():
			if !c.calls.complete(frame) && c.onStray != nil {
				c.onStray(frame)
			}
		default:
			if c.Encoding() != frame.Encoding {
				c.encoding.Store(uint32(frame.Encoding))
			}
			*request = Request{frame, c.responderFor(frame)}
			session.Handle(request)
		}
		reader.Release() // Back-pressure may last, and others may wait for the memory.
	}
	return false
}

func (c *Conn) readFailed(frame *remoting.Frame, err error) {
	if _, bad := errors.AsType[*remoting.Error](err); !bad {
		c.log(zerolog.DebugLevel).Err(err).Msg("connection ended")
		return
	}
	c.log(zerolog.WarnLevel).Err(err).Msg("closing a connection: bad frame")
	if frame != nil && !frame.IsResponse() {
		c.responderFor(frame).Fail(err)
	}
}

// awaitRoom is the back-pressure. It reports whether to read on.
func (c *Conn) awaitRoom() bool {
	config := &c.server.config
	if c.unanswered.Load() >= int64(config.MaxUnanswered) || c.output.Size() >= config.MaxOutput {
		c.input.pause()
		c.awaitAnswers(c.reading, int64(config.MaxUnanswered))
		if c.output.Wait(c.reading, config.MaxOutput) != nil {
			return false
		}
	}
	return c.reading.Err() == nil
}

// awaitAnswers returns once fewer than limit requests are unanswered, or ctx has ended.
func (c *Conn) awaitAnswers(ctx context.Context, limit int64) {
	c.awaitedBelow.Store(limit)
	defer c.awaitedBelow.Store(0)
	for c.unanswered.Load() >= limit {
		select {
		case <-c.answered:
		case <-ctx.Done():
			return
		}
	}
}

// linger discards the input still under way. Closing a socket with input unread resets it, and
// the reset can destroy the answers that the client has not read yet.
func (c *Conn) linger() {
	socket, ok := c.socket.(interface{ CloseWrite() error })
	if !ok || socket.CloseWrite() != nil {
		return
	}
	for end := time.Now().Add(closeGrace); time.Now().Before(end); {
		_ = c.socket.SetReadDeadline(time.Now().Add(lingerQuiet)) // If it is closed, the read says so.
		if n, _ := io.CopyN(io.Discard, c.socket, 1<<20); n == 0 {
			return
		}
	}
}
