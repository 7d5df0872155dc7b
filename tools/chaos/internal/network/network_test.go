package network

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/tools/internal/loopback"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns both ends of a connection from node 0 to node 1.
func connect(t *testing.T, n *Network, d *Dropper) (caller, callee net.Conn) {
	t.Helper()
	t.Cleanup(n.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	addresses, err := loopback.Addresses(1)
	must(t, err)
	must(t, n.Proxy(Link{0, 1}, addresses[0].String(), listener.Addr().String()))
	caller, err = d.Dial(t.Context(), addresses[0].String())
	must(t, err)
	callee, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = caller.Close(), callee.Close() })
	return caller, callee
}

// pass writes a byte and returns the error of reading one at the other end.
func pass(t *testing.T, from, to net.Conn, patience time.Duration) error {
	t.Helper()
	_, err := from.Write([]byte{1})
	must(t, err)
	must(t, to.SetReadDeadline(time.Now().Add(patience)))
	_, err = to.Read(make([]byte, 1))
	return err
}

func TestCutSilencesOneDirectionUntilItHeals(t *testing.T) {
	n := New()
	caller, callee := connect(t, n, new(Dropper))
	n.Cut(Link{1, 0})
	if err := pass(t, callee, caller, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("reading across the cut: %v, want silence", err)
	}
	must(t, pass(t, caller, callee, time.Minute))

	n.Heal(true)
	must(t, caller.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err := io.ReadFull(caller, make([]byte, 1))
	must(t, err)
}

func TestSlowLinkDelays(t *testing.T) {
	n := New()
	caller, callee := connect(t, n, new(Dropper))
	const delay = 30 * time.Millisecond
	n.Slow(Link{0, 1}, delay)
	began := time.Now()
	must(t, pass(t, caller, callee, time.Minute))
	if took := time.Since(began); took < delay {
		t.Errorf("a byte passed in %v", took)
	}
}

func TestDropperLetsTheRequestThroughButNotItsAnswer(t *testing.T) {
	var d Dropper
	caller, callee := connect(t, New(), &d)
	d.DropOneIn(1)
	must(t, pass(t, caller, callee, time.Minute))
	if err := pass(t, callee, caller, time.Minute); !errors.Is(err, errDropped) || d.Dropped() != 1 {
		t.Errorf("reading the answer: %v, with %d dropped", err, d.Dropped())
	}
}
