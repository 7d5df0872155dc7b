// Package front is what clients connect to. It hands each connection to this replica's leadership or relays
// it to the leader, holds requests through an election, and answers those about the replica itself.
package front

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/leader"
	"github.com/perigeemq/perigeemq/remoting/secure"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// Config describes a [Front].
type Config struct {
	Leader   *leader.Config
	Self     string
	TLS      *secure.Acceptor
	Settings Settings
	Failed   func(error) // Is told of each request that fails.
	// Patience is how long a request is held for a leader. Stock clients give up after 3 s.
	Patience time.Duration
	// RelayGrace is how long a leader that is being left may still answer.
	RelayGrace time.Duration
}

// Settings answers the requests about the broker's configuration.
type Settings interface {
	Show(*server.Request)
	Change(*server.Conn, *server.Request)
}

// A Front serves the client port, and the clients that other replicas relay.
type Front struct {
	config          Config
	engine          *engine.Engine
	direct, relayed *server.Server
	started         time.Time

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	regime     atomic.Pointer[regime]
	routedTo   atomic.Pointer[time.Time] // When routes last may have named this replica as the leader; nil while they may.
	stockUsers atomic.Int64              // Connections on which a stock client has sent or pulled.

	keptHeartbeats atomic.Int64 // Their bytes.
}

// A regime is a view and, if this replica leads in it, the service for that.
type regime struct {
	*engine.View
	service *leader.Service
	// over ends once the next regime is in place.
	over context.Context
}

// New returns a front that serves nothing until Start.
func New(config Config) *Front {
	f := &Front{config: config, started: time.Now()}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	log := config.Leader.Logger
	f.direct = server.New(server.Config{
		Log: log, Failed: config.Failed, TLS: config.TLS, NewSession: func(c *server.Conn) server.Session { return f.newSession(c, false) },
	})
	f.relayed = server.New(server.Config{
		Log: log, Failed: config.Failed, HangUpGrace: config.RelayGrace, NewSession: func(c *server.Conn) server.Session { return f.newSession(c, true) },
	})
	return f
}

// Start follows the engine's views.
func (f *Front) Start(e *engine.Engine) {
	f.engine = e
	end := f.install()
	f.wg.Go(f.sampleTraffic)
	f.wg.Go(func() {
		defer func() { end() }()
		for {
			select {
			case <-f.regime.Load().Context.Done():
				last := end
				end = f.install()
				last()
			case <-f.ctx.Done():
				return
			}
		}
	})
}

func (f *Front) install() (end func()) {
	r := &regime{View: f.engine.View()}
	r.over, end = context.WithCancel(context.Background())
	if r.Leading {
		ctx, cancel := context.WithCancel(r.Context)
		stop := context.AfterFunc(f.ctx, cancel)
		r.service = leader.Start(ctx, f.config.Leader, f.engine)
		f.wg.Go(func() {
			defer stop()
			r.service.Wait()
		})
	}
	// Without a leader, NameServers let a follower stand in.
	if r.Leader.Name == "" {
		f.routedTo.Store(nil)
	} else {
		f.routedTo.CompareAndSwap(nil, new(time.Now()))
	}
	f.regime.Store(r)
	return end
}

// Serve accepts the clients of each network until Close.
func (f *Front) Serve(listeners map[string]net.Listener) error {
	return f.direct.ServeNetworks(listeners)
}

// ServeRelayed serves a client that another replica passes on, until its connection ends.
func (f *Front) ServeRelayed(network string, conn net.Conn) { f.relayed.ServeConnOn(network, conn) }

// StillRouted reports whether a stock client that uses this replica may hold a route, at most so old, that has no other.
func (f *Front) StillRouted(routeAge time.Duration) bool {
	since := f.routedTo.Load()
	return f.stockUsers.Load() > 0 && (since == nil || time.Since(*since) < routeAge)
}

// Retire makes this replica unfit to lead, and reports whether it has begun to hand over.
func (f *Front) Retire() bool {
	service := f.regime.Load().service
	if service == nil {
		return f.engine.Retire()
	}
	service.SaveRidingCommits()
	return service.HandOver(f.engine.Retire)
}

// saveProgress stores the commits that wait in memory, if this replica leads.
func (f *Front) saveProgress() {
	if service := f.regime.Load().service; service != nil {
		service.SaveRidingCommits()
	}
}

// Close answers the open requests, for as long as ctx allows, and then ends the connections and the leadership's work.
func (f *Front) Close(ctx context.Context) error {
	err := errors.Join(f.direct.Shutdown(ctx), f.relayed.Shutdown(ctx))
	f.saveProgress()
	f.cancel()
	f.wg.Wait()
	return err
}
