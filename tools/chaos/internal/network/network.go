// Package network carries TCP traffic between processes on one machine, and disturbs it on demand.
package network

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// A Link is one direction between two nodes, whichever of them opened the connection.
type Link struct{ From, To int }

type condition struct {
	cut   bool
	delay time.Duration
}

// A Network is a set of proxies.
type Network struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	conditions map[Link]condition
	healed     chan struct{} // Closed and replaced by each Heal.
	keepHeld   bool          // As the last Heal said.
}

// New returns a network that is whole.
func New() *Network {
	ctx, cancel := context.WithCancel(context.Background())
	return &Network{ctx: ctx, cancel: cancel, conditions: map[Link]condition{}, healed: make(chan struct{})}
}

// Close ends every connection.
func (n *Network) Close() {
	n.cancel()
	n.running.Wait()
}

// Cut silences a link. As when packets are lost, neither end is told, not even of the other's close.
func (n *Network) Cut(link Link) { n.set(link, condition{cut: true}) }

// Slow makes each piece of a link's traffic, of up to 64 KiB, take so long.
func (n *Network) Slow(link Link, delay time.Duration) { n.set(link, condition{delay: delay}) }

func (n *Network) set(link Link, c condition) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conditions[link] = c
}

// Heal restores every link. What a cut has held back arrives late if keepHeld is set, and is otherwise
// lost with its connection.
func (n *Network) Heal(keepHeld bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.conditions)
	close(n.healed)
	n.healed, n.keepHeld = make(chan struct{}), keepHeld
}

// Proxy listens at address for link.From, and leads to link.To at target.
func (n *Network) Proxy(link Link, address, target string) error {
	listener, err := new(net.ListenConfig).Listen(n.ctx, "tcp", address)
	if err != nil {
		return err
	}
	n.running.Go(func() {
		<-n.ctx.Done()
		_ = listener.Close()
	})
	n.running.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			n.running.Go(func() { n.connect(link, caller, target) })
		}
	})
	return nil
}

func (n *Network) connect(link Link, caller net.Conn, target string) {
	defer caller.Close()
	callee, err := new(net.Dialer).DialContext(n.ctx, "tcp", target)
	if err != nil {
		return
	}
	ctx, end := context.WithCancel(n.ctx)
	var pumps sync.WaitGroup
	pump := func(link Link, from io.Reader, to io.Writer) {
		pumps.Go(func() {
			defer end()
			n.carry(ctx, link, from, to)
		})
	}
	pump(link, caller, callee)
	pump(Link{link.To, link.From}, callee, caller)
	<-ctx.Done()
	_, _ = caller.Close(), callee.Close()
	pumps.Wait()
}

func (n *Network) carry(ctx context.Context, link Link, from io.Reader, to io.Writer) {
	piece := make([]byte, 64<<10)
	for {
		size, err := from.Read(piece)
		if !n.admit(ctx, link) || err != nil {
			return
		}
		if _, err := to.Write(piece[:size]); err != nil {
			return
		}
	}
}

// admit waits until a link lets a piece pass, or reports that it never will.
func (n *Network) admit(ctx context.Context, link Link) bool {
	n.mu.Lock()
	c, healed := n.conditions[link], n.healed
	n.mu.Unlock()
	if !c.cut {
		time.Sleep(c.delay)
		return true
	}
	select {
	case <-ctx.Done():
		return false
	case <-healed:
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.keepHeld
	}
}
