// Package broker stores messages and serves them to producers and consumers.
//
// Every broker is a replica of a Raft group, if only of a group of one. Its CommitLog is the Raft log and
// holds every fact: messages, topics, offsets, transactions and timers. All else is a cache of that.
package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/advertise"
	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/front"
	"github.com/perigeemq/perigeemq/broker/internal/registrar"
	"github.com/perigeemq/perigeemq/broker/internal/watch"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/daemon"
)

const (
	// patience holds a request through an election, and answers it before a stock client gives up.
	patience   = 2500 * time.Millisecond
	closeGrace = 3 * time.Second
	stopPoll   = 10 * time.Millisecond
)

// A Broker is a running broker.
type Broker struct {
	config    Config // As at the start.
	tuned     tuner
	ports     ports
	addresses *advertise.Book
	guard     *acl.Guard
	engine    *engine.Engine
	front     *front.Front
	registrar *registrar.Registrar
	watch     *watch.Broker

	done      chan struct{}
	serveErr  error // Set before done is closed.
	closeOnce sync.Once
	closeErr  error
}

// Start recovers the store and returns a broker that is listening. A lone broker also leads by then, and the
// NameServers that can be reached know of it. A replica of a larger group serves once that has a leader.
func Start(cfg Config) (*Broker, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if !cfg.UsePeers {
		cfg.Peers = nil
	}
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	security, err := cfg.security(cfg.Logger)
	if err != nil {
		return nil, err
	}
	ports, err := cfg.listen(security.Acceptor)
	if err != nil {
		return nil, err
	}
	b := &Broker{config: cfg, ports: ports, done: make(chan struct{})}
	security.Keyring.WarnIfExposed(ports.clients[""].Addr(), cfg.Logger)
	if b.guard, err = acl.Open(cfg.AccessControl, ports.clients[""].Addr(), cfg.Logger); err != nil {
		return nil, errors.Join(err, ports.close())
	}
	b.addresses = cfg.addressBook()
	b.tuned.set(cfg)
	leading := cfg.leaderConfig(&b.tuned, b.addresses)
	meters := watch.NewMeters()
	leading.Guard, leading.SendTook = b.guard, meters.Send.Observe
	settings := daemon.NewLive(cfg, b.retune, cfg.Logger)
	b.front = front.New(front.Config{
		Leader: leading, Self: cfg.SelfID, TLS: security.Acceptor, Settings: settings, Failed: meters.Refusals.Count, Patience: patience,
		RelayGrace: max(time.Second, 2*cfg.ElectionTimeout), // A group that is told to expect delays has slow answers too.
	})
	if b.engine, err = engine.Open(cfg.engineConfig(&b.tuned, security, meters, b.front.ServeRelayed)); err != nil {
		b.guard.Close()
		b.addresses.Close()
		return nil, errors.Join(err, ports.close())
	}
	b.registrar = registrar.New(cfg.registrarConfig(&b.tuned, security), b.engine)
	leading.Announce = b.registrar.Announce
	b.front.Start(b.engine)
	b.engine.Start(ports.peers)
	b.watch = &watch.Broker{Engine: b.engine, Front: b.front, Leader: leading, Registrar: b.registrar, Meters: meters, ElectionTimeout: cfg.ElectionTimeout}
	ports.monitor.Watch(b.watch)
	go func() {
		defer close(b.done)
		b.serveErr = b.front.Serve(ports.clients)
	}()
	if err := b.awaitLoneLeadership(); err != nil {
		_ = b.Close() // It would tell of the same failure.
		return nil, err
	}
	b.registrar.Start()
	b.registrar.Announce(context.Background())
	cfg.Logger.Info().Str("address", b.Addr()).Str("broker", cfg.BrokerName).Str("replica", cfg.SelfID).Str("store", cfg.StoreDir).Msg("broker is serving")
	return b, nil
}

func (b *Broker) awaitLoneLeadership() error {
	if len(b.config.Peers) == 0 && !b.engine.Alone() {
		return errors.New("this store belongs to a group of several replicas: set raftPeers and raftSelfId")
	}
	for b.engine.Alone() {
		view := b.engine.View()
		if view.Leading || view.Failure != nil {
			return view.Failure
		}
		if err := b.engine.Obstacle(); err != nil {
			return fmt.Errorf("replay the log: %w", err)
		}
		select {
		case <-view.Context.Done():
		case <-time.After(stopPoll):
		}
	}
	return nil
}

// Addr returns the host and port that the broker listens on.
func (b *Broker) Addr() string { return b.AddrOn("") }

// AddrOn returns the host and port that it listens on for one of its [Networks], or "" if it is not on that one.
func (b *Broker) AddrOn(network string) string {
	if listener, ok := b.ports.clients[network]; ok {
		return listener.Addr().String()
	}
	return ""
}

// Done is closed once the broker accepts no more connections. [Broker.Close] says why.
func (b *Broker) Done() <-chan struct{} { return b.done }

// Close stops the broker, with everything flushed. In a group it first passes on the leadership, and then
// relays stock clients until their routes have followed, for up to StopLinger. It may be called twice.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		b.watch.Stopping()
		handedOver := b.handOver()
		b.registrar.Close()
		if handedOver {
			b.linger()
		}
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		_ = b.front.Close(ctx) // A client that is cut off tries again.
		<-b.done
		b.guard.Close()
		b.addresses.Close()
		b.ports.monitor.Unwatch()
		b.closeErr = errors.Join(b.serveErr, b.engine.Close())
		b.ports.monitor.Close()
	})
	return b.closeErr
}

// handOver reports whether another replica leads.
func (b *Broker) handOver() bool {
	if b.front.Retire() {
		pollUntil(4*b.config.ElectionTimeout, func() bool { return b.engine.View().Leader.Name != "" })
	}
	return b.engine.View().Leader.Name != ""
}

func (b *Broker) linger() {
	routed := func() bool { return b.front.StillRouted(b.config.StopLinger) }
	if routed() {
		b.config.Logger.Info().Stringer("atMost", b.config.StopLinger).Msg("relaying stock clients until they have read their routes again")
		pollUntil(b.config.StopLinger, func() bool { return !routed() })
	}
}

func pollUntil(timeout time.Duration, done func() bool) {
	for deadline := time.Now().Add(timeout); !done() && time.Now().Before(deadline); {
		time.Sleep(stopPoll)
	}
}
