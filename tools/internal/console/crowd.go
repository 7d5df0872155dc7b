package console

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 512
	// So many more are told that there is no room. Further ones wait in the listener's backlog.
	maxTurnedAway = 64
)

// A crowd counts a server's connections.
type crowd struct{ open atomic.Int32 }

type turnedAwayKey struct{}

// limitConnections makes server answer the connections past the limit with a refusal, and returns the listener for it.
func limitConnections(server *http.Server, listener net.Listener) net.Listener {
	c, next := new(crowd), server.Handler
	server.ConnContext, server.ConnState = c.enter, c.follow
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(turnedAwayKey{}) == nil {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Connection", "close")
		http.Error(w, fmt.Sprintf("The console has %d connections open, which is the most. Try again, or start another console.", maxConnections),
			http.StatusServiceUnavailable)
	})
	return netutil.LimitListener(listener, maxConnections+maxTurnedAway)
}

func (c *crowd) enter(ctx context.Context, _ net.Conn) context.Context {
	if c.open.Add(1) > maxConnections {
		return context.WithValue(ctx, turnedAwayKey{}, true)
	}
	return ctx
}

func (c *crowd) follow(_ net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		c.open.Add(-1)
	}
}
