//go:build (linux || darwin || freebsd) && (amd64 || arm64)

package server

import (
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/cloudwego/netpoll"
	"golang.org/x/sys/unix"
)

// maxReadAhead is how much netpoll may hold before the connection counts as overloaded.
const maxReadAhead = 256 << 10

// netpoll would print a line on stderr whenever a client resets its connection. The socket reports the same errors.
func init() { netpoll.SetLoggerOutput(io.Discard) }

// A polledInput reads through netpoll, and through package net while overloaded.
//
// netpoll reads whatever arrives and cannot be told to wait. So it gets a duplicate of the socket,
// which is closed to pause it. What it had buffered is handed out first; then reads go to the
// socket itself, until a short one shows that the client is no longer ahead.
type polledInput struct {
	socket     *net.TCPConn
	overloaded atomic.Bool

	mu      sync.Mutex // Closing frees netpoll's buffer, so it must not overlap a copy from it.
	poller  netpoll.Connection
	backlog netpoll.Reader // What the last poller left. Nil while there is a poller.
	stopped bool
}

func newInput(socket net.Conn) input {
	if tcp, ok := socket.(*net.TCPConn); ok {
		return &polledInput{socket: tcp}
	}
	return plainInput{socket}
}

// AwaitInput lets the frame reader wait without a buffer.
func (in *polledInput) AwaitInput() {
	poller := in.attach()
	if poller == nil {
		return
	}
	if _, err := poller.Reader().Peek(1); err != nil {
		in.pause() // The socket itself will say why, in package net's terms.
	}
}

func (in *polledInput) Read(p []byte) (int, error) {
	in.AwaitInput()
	if n := in.readBuffered(p); n > 0 {
		return n, nil
	}
	n, err := in.socket.Read(p)
	in.overloaded.Store(n == len(p) || err != nil)
	return n, err
}

func (in *polledInput) readBuffered(p []byte) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.poller != nil && in.poller.Reader().Len() > maxReadAhead {
		in.detach()
		in.overloaded.Store(true)
	}
	reader := in.backlog
	if in.poller != nil {
		reader = in.poller.Reader()
	}
	if reader == nil {
		return 0
	}
	data, _ := reader.Next(min(len(p), reader.Len())) // What is there already cannot fail.
	n := copy(p, data)
	if in.poller != nil {
		_ = reader.Release() // Never fails. After a close it would touch another connection's state.
	} else if reader.Len() == 0 {
		in.backlog = nil
	}
	return n
}

// attach returns the poller, or nil if the next read must do without one.
func (in *polledInput) attach() netpoll.Connection {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.poller == nil && in.backlog == nil && !in.overloaded.Load() && !in.stopped {
		// A failure, such as having no descriptor to spare, leaves package net to do the reading.
		if fd, err := duplicate(in.socket); err == nil {
			in.poller, _ = netpoll.NewFDConnection(fd)
		}
	}
	return in.poller
}

// detach returns once netpoll has let go of the socket, so no byte can be in neither place.
func (in *polledInput) detach() {
	if in.poller == nil {
		return
	}
	_ = in.poller.Close() // Never fails. It keeps a buffer that is not empty.
	if reader := in.poller.Reader(); reader.Len() > 0 {
		in.backlog = reader
	}
	in.poller = nil
}

func (in *polledInput) pause() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.detach()
	in.overloaded.Store(true)
}

func (in *polledInput) stop() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stopped = true
	in.detach()
	plainInput{in.socket}.stop()
}

func duplicate(socket *net.TCPConn) (fd int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 3) }); closed != nil {
		return 0, closed
	}
	return fd, err
}
