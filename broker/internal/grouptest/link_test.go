package grouptest

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

// accept serves each connection to a loopback address, until stop is called.
func accept(t *testing.T, address string, serve func(context.Context, net.Conn)) (_ string, stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	must(t, err)
	var wg sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				serve(ctx, conn)
			})
		}
	})
	return listener.Addr().String(), func() {
		_ = listener.Close()
		cancel()
		wg.Wait()
	}
}

// A port stays taken while its server is stopped, so that no other test's server gets it, or its clients.
type port struct {
	address string
	release func()
}

func (p *port) hold(t *testing.T) {
	if p.release == nil {
		p.address = anchor(t, cmp.Or(p.address, "127.0.0.1:0"))
	}
	p.address, p.release = accept(t, p.address, func(context.Context, net.Conn) {})
}

// anchor picks a port, and keeps a connection to it open until the test ends. While one lasts, the system gives
// the port to no outgoing connection or listener on port 0, so it is safe also between two listeners.
func anchor(t *testing.T, address string) string {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	far, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return listener.Addr().String()
}

// A link carries what one replica says to another, and the answers.
type link struct {
	address   string
	noRepairs atomic.Bool

	mu    sync.Mutex
	whole context.Context // Ends when the link is cut.
	sever context.CancelFunc
}

func newLink(t *testing.T, to string) *link {
	l := &link{}
	l.set(true)
	address, stop := accept(t, "127.0.0.1:0", func(_ context.Context, from net.Conn) { l.carry(from, to) })
	l.address = address
	t.Cleanup(stop)
	return l
}

func (l *link) set(up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !up {
		l.sever()
	} else if l.whole == nil || l.whole.Err() != nil {
		l.whole, l.sever = context.WithCancel(context.Background())
	}
}

func (l *link) carry(from net.Conn, address string) {
	l.mu.Lock()
	whole := l.whole
	l.mu.Unlock()
	said := bufio.NewReader(from)
	if l.noRepairs.Load() && asksForRepair(said) {
		return
	}
	to, err := new(net.Dialer).DialContext(whole, "tcp", address)
	if err != nil {
		return
	}
	defer context.AfterFunc(whole, func() { _ = to.Close() })()
	var wg sync.WaitGroup
	wg.Go(func() {
		_, _ = io.Copy(uncut{whole, to}, said)
		_ = to.(*net.TCPConn).CloseWrite()
	})
	_, _ = io.Copy(uncut{whole, from}, to)
	_, _ = from.Close(), to.Close()
	wg.Wait()
}

// An uncut passes nothing on from the moment of a cut, since the sockets close a little later.
type uncut struct {
	whole context.Context
	to    io.Writer
}

func (u uncut) Write(b []byte) (int, error) {
	if err := u.whole.Err(); err != nil {
		return 0, err
	}
	return u.to.Write(b)
}

// asksForRepair looks at the hello that opens a connection to the peer port.
func asksForRepair(said *bufio.Reader) bool {
	const prefixSize, forEntry = 8, 3
	prefix, err := said.Peek(prefixSize)
	if err != nil {
		return false
	}
	whole, err := said.Peek(prefixSize + int(binary.BigEndian.Uint32(prefix[4:])))
	var hello struct {
		Purpose uint8 `msgpack:"p"`
	}
	return err == nil && msgpack.Unmarshal(whole[prefixSize:], &hello) == nil && hello.Purpose == forEntry
}
