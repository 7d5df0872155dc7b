package network

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync/atomic"
)

var errDropped = errors.New("an answer was dropped on purpose")

// A Dropper dials connections that can break just as an answer arrives, which is when a
// request has taken effect and its sender cannot know.
type Dropper struct {
	oneIn   atomic.Int64
	dropped atomic.Int64
}

// DropOneIn makes one read in so many, at random, break its connection. Zero ends that.
func (d *Dropper) DropOneIn(reads int64) { d.oneIn.Store(reads) }

// Dropped counts the connections that broke so.
func (d *Dropper) Dropped() int64 { return d.dropped.Load() }

// Dial opens a TCP connection.
func (d *Dropper) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &droppingConn{conn, d}, nil
}

type droppingConn struct {
	net.Conn
	dropper *Dropper
}

func (c *droppingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if oneIn := c.dropper.oneIn.Load(); n > 0 && oneIn > 0 && rand.N(oneIn) == 0 {
		c.dropper.dropped.Add(1)
		return 0, errors.Join(errDropped, c.Close())
	}
	return n, err
}
