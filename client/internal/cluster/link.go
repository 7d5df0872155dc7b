package cluster

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	heartbeatInterval = 30 * time.Second
	watchInterval     = 250 * time.Millisecond
	quietLimit        = 1500 * time.Millisecond // A connection in use that is quiet for longer gets a heartbeat as a probe.
	overdueLimit      = time.Second             // A probe that is unanswered for longer makes the leader suspect.
)

// A link is a connection to a leader.
type link struct {
	socket *countingSocket
	conn   *remoting.Conn // Nil until the client introduces itself. Guarded by the Cluster's lock.
	turn   chan struct{}  // Held from reading the client's groups to writing them, so that no old list overtakes a new one.
	stale  atomic.Bool    // The broker may not know the client's groups.
}

// abandon fails what waits on the link. The caller holds the Cluster's lock, so it must not block, as closing TLS may.
func (l *link) abandon() { _ = l.socket.SetDeadline(time.Unix(1, 0)) }

// A countingSocket tells whether the other end has said anything.
type countingSocket struct {
	net.Conn
	reads atomic.Uint64
}

func (s *countingSocket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	s.reads.Add(1)
	return n, err
}

func (c *Cluster) dialBroker(ctx context.Context, address string) (net.Conn, error) {
	socket, err := c.config.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	l := &link{socket: &countingSocket{Conn: socket}, turn: make(chan struct{}, 1)}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.links[address] = l
	return l.socket, nil
}

// introduce runs before anyone else can use a new connection.
func (c *Cluster) introduce(conn *remoting.Conn) {
	c.mu.Lock()
	l, broker := c.links[conn.Address()], c.brokerAt(conn.Address())
	l.conn = conn
	c.mu.Unlock()
	if broker == "" { // It was deposed during the dial.
		conn.Close()
	}
	c.wg.Go(func() { c.watch(l) })

	ctx, cancel := context.WithTimeout(c.ctx, overdueLimit)
	defer cancel()
	if err := c.announce(ctx, l); err != nil {
		c.config.Logger.Debug("the first heartbeat failed", "broker", broker, "error", err)
	}
	if conn.Err() == nil {
		for _, connected := range c.connected.all() {
			(*connected)(broker)
		}
	}
}

// watch sends a link's heartbeats until its connection ends. A paused or cut-off broker closes
// nothing, so only silence gives it away.
func (c *Cluster) watch(l *link) {
	defer c.drop(l)
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var reads uint64
	// Silence is counted in ticks: time during which this process stood still is not the broker's fault.
	var quiet, unanswered, sinceHeartbeat time.Duration
	for probing := false; ; {
		select {
		case <-ticker.C:
		case <-l.conn.Done():
			return
		}
		quiet += watchInterval
		sinceHeartbeat += watchInterval
		if latest := l.socket.reads.Load(); latest != reads {
			reads, quiet, unanswered, probing = latest, 0, 0, false
		}
		switch {
		case probing:
			unanswered += watchInterval
			if unanswered >= overdueLimit {
				c.suspect(l.conn.Address(), unreachable)
			}
			if unanswered >= c.config.RequestTimeout {
				c.config.Logger.Warn("broker is silent; reconnecting", "address", l.conn.Address(), "for", quiet)
				l.conn.Close()
			}
		case sinceHeartbeat >= heartbeatInterval, l.stale.Load() && sinceHeartbeat >= overdueLimit, quiet >= quietLimit && c.inUse(l):
			probing, sinceHeartbeat = true, 0
			ctx, cancel := context.WithTimeout(c.ctx, watchInterval)
			_, _ = c.sendHeartbeat(ctx, l) // If it finds no room, earlier requests are unanswered and serve as the probe.
			cancel()
		}
	}
}

func (c *Cluster) inUse(l *link) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	leader := c.leaders[c.brokerAt(l.conn.Address())]
	return leader != nil && time.Since(leader.used) < heartbeatInterval
}

func (c *Cluster) drop(l *link) {
	address := l.conn.Address()
	c.mu.Lock()
	if c.links[address] == l {
		delete(c.links, address)
	}
	c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.config.Logger.Info("connection to broker ended", "address", address, "cause", l.conn.Err())
		c.suspect(address, doubted)
	}
}
