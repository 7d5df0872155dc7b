// Package leader answers clients while this replica leads. A [Service] lasts for one leadership, and with it
// all that is known only in memory: who is connected, leases, and commits that ride on pulls.
package leader

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/clients"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/duty"
	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/broker/internal/traffic"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/daemon"
	"github.com/perigeemq/perigeemq/remoting/server"
	"github.com/perigeemq/perigeemq/store"
)

// Config is what every leadership of a broker shares.
type Config struct {
	ClusterName, BrokerName string
	// StoreHost is the address in the records and message ids that a client is given.
	StoreHost      func(*server.Conn) netip.AddrPort
	MaxMessageSize int
	// Policy and Duties return the settings that may change at run time.
	Policy   func() *decide.Policy
	Duties   func() *duty.Config
	Traffic  *traffic.Meter
	SendTook func(time.Duration)
	Unserved *daemon.Unserved
	Guard    *acl.Guard // Nil without access control.

	// Announce returns once the NameServers that can be reached know the current topics.
	Announce func(context.Context)
	Now      func() time.Time
	Logger   zerolog.Logger
}

// A Service serves one leadership.
type Service struct {
	*Config
	Gate Gate

	ctx    context.Context
	engine *engine.Engine
	inbox  *sequencer.Inbox
	state  *state.State
	store  *store.Store

	clients *clients.Registry
	leases  *decide.Leases
	riding  ridingCommits
	paces   paces
	duties  *duty.Duties

	sessions      atomic.Uint64
	lateDecisions atomic.Int64
	pullsHeld     atomic.Int64

	tasks tasks
}

// Start begins a leadership's work, which ends with ctx.
func Start(ctx context.Context, config *Config, e *engine.Engine) *Service {
	s := &Service{
		Config: config, ctx: ctx, engine: e, inbox: e.Inbox, state: e.State, store: e.State.Store,
		clients: clients.New(config.Logger), leases: decide.NewLeases(), tasks: tasks{next: make(chan func())},
	}
	s.duties = &duty.Duties{
		Settings: config.Duties, Engine: e, Clients: s.clients, Leases: s.leases,
		BrokerName: config.BrokerName, StoreHost: config.StoreHost, Now: config.Now, Logger: config.Logger,
	}
	s.tasks.wg.Go(func() { s.duties.Run(ctx) })
	s.tasks.wg.Go(s.ridingLoop)
	s.tasks.wg.Go(s.watchPaces)
	if changed := config.Guard.Changed(); changed != nil {
		s.tasks.wg.Go(func() { s.followRules(changed) })
	}
	return s
}

// confirm returns once a majority has confirmed this leadership, and all that was proposed before is applied.
func (s *Service) confirm() error {
	return s.inbox.Do(s.ctx, func(*decide.Draft) error { return nil })
}

func (s *Service) topic(name string) (fact.Topic, error) {
	if t, ok := s.state.Topics.Get(name); ok {
		return t, nil
	}
	return fact.Topic{}, decide.NoTopic(name)
}

func (s *Service) queue(topic string, number int32) (fact.Queue, error) {
	t, err := s.topic(topic)
	if err != nil {
		return fact.Queue{}, err
	}
	return decide.QueueOf(t, number)
}
