// Package registrar keeps every NameServer told of this replica: its address, its role and, while it leads, its topics.
package registrar

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/secure"
)

const (
	interval        = 30 * time.Second
	retryPause      = 250 * time.Millisecond
	callTimeout     = 3 * time.Second
	announceTimeout = time.Second
)

// Config describes a [Registrar].
type Config struct {
	NameServers []string
	// Self has the cluster, broker name, replica id and address, and the broker id to use before the replica has joined a group.
	Self remoting.Registration
	// BuiltIn topics have a route but no queues.
	BuiltIn func() []remoting.RegisteredTopic
	Dialer  secure.Dialer
	Keyring secure.Keyring
	Logger  zerolog.Logger
}

// A Registrar has a goroutine for each NameServer, so one that hangs delays no other.
type Registrar struct {
	config   Config
	engine   *engine.Engine
	links    []*link
	progress await.Signal
	ctx      context.Context
	cancel   context.CancelFunc
	wg       sync.WaitGroup
}

type link struct {
	address string
	conn    *remoting.Conn
	told    told
	warned  time.Time
	last    atomic.Pointer[attempt]
}

// An attempt is a registration, which is out of date once its view ends or its topics change.
type attempt struct {
	view          *engine.View
	topicsChanged <-chan struct{}
	err           error
}

// New returns a registrar that has told nobody yet.
func New(config Config, e *engine.Engine) *Registrar {
	r := &Registrar{config: config, engine: e}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	for _, address := range config.NameServers {
		r.links = append(r.links, &link{address: address})
	}
	return r
}

// Start begins to register.
func (r *Registrar) Start() {
	for _, l := range r.links {
		r.wg.Go(func() { r.run(l) })
	}
}

// Close ends the connections, on which the NameServers drop this replica. It may be called twice.
func (r *Registrar) Close() {
	r.cancel()
	r.wg.Wait()
}

// Announce returns once each NameServer is up to date or known to be away, or after a second.
func (r *Registrar) Announce(ctx context.Context) {
	var timeout <-chan time.Time
	for progressed := r.progress.Next(); slices.ContainsFunc(r.links, (*link).behind); progressed = r.progress.Next() {
		if timeout == nil {
			timeout = time.After(announceTimeout)
		}
		select {
		case <-progressed:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		case <-r.ctx.Done():
			return
		}
	}
}

// Failing counts the NameServers with which the last registration failed.
func (r *Registrar) Failing() (count int64) {
	for _, l := range r.links {
		if last := l.last.Load(); last != nil && last.err != nil {
			count++
		}
	}
	return count
}

func (l *link) behind() bool {
	last := l.last.Load()
	if last == nil {
		return true
	}
	select {
	case <-last.topicsChanged:
	case <-last.view.Context.Done():
	default:
		return false
	}
	return last.err == nil
}

func (r *Registrar) run(l *link) {
	defer l.hangUp()
	for r.ctx.Err() == nil {
		a := &attempt{view: r.engine.View()}
		if a.view.Leading {
			a.topicsChanged = r.engine.State.TopicChanges.Next()
		}
		a.err = r.register(l, a.view)
		r.report(l, l.last.Swap(a), a)
		r.progress.Raise()

		again, topicsChanged := interval, a.topicsChanged
		if l.told.view != nil { // Changes must not put off the next whole registration.
			again -= time.Since(l.told.whole)
		}
		var lost <-chan struct{}
		if a.err != nil {
			topicsChanged = nil
		}
		if a.err != nil && !errors.Is(a.err, remoting.QuotaExceeded) { // A NameServer that is full needs an operator.
			again = retryPause
		} else if l.conn != nil {
			lost = l.conn.Done()
		}
		select {
		case <-time.After(again):
		case <-topicsChanged:
		case <-a.view.Context.Done():
		case <-lost:
		case <-r.ctx.Done():
		}
	}
}

func (r *Registrar) report(l *link, previous, a *attempt) {
	switch log := r.config.Logger; {
	case r.ctx.Err() != nil:
	case a.err != nil && (previous == nil || previous.err == nil || kindOf(previous.err) != kindOf(a.err) || isRefusal(a.err) && time.Since(l.warned) > time.Minute):
		l.warned = time.Now()
		log.Warn().Err(a.err).Str("nameServer", l.address).Msg("cannot register; trying on")
	case a.err == nil && (previous == nil || previous.err != nil):
		log.Info().Str("nameServer", l.address).Msg("registered")
	}
}

func (r *Registrar) register(l *link, view *engine.View) (err error) {
	registration, wanted := r.registration(view)
	if !wanted || (l.conn != nil && l.conn.Err() != nil) {
		l.hangUp()
	}
	if !wanted {
		return nil
	}
	if l.conn == nil {
		if l.conn, err = r.connect(l.address); err != nil {
			return err
		}
	}
	var next told
	if registration.BrokerID == remoting.LeaderID {
		next = r.addTopics(&registration, view, l.told)
	}
	if err = r.send(l, registration); err != nil {
		next = told{}
	}
	l.told = next
	if registration.Partial && errors.Is(err, remoting.Conflict) {
		return r.register(l, view) // With every topic this time.
	}
	return err
}

func (l *link) hangUp() {
	if l.conn != nil {
		l.conn.Close()
		<-l.conn.Done()
		l.conn, l.told = nil, told{}
	}
}

// registration is not wanted of a replica that was removed, or that has failed and has others to leave the work to.
// A lone broker that has failed stays in the routes, so that its clients are told why.
func (r *Registrar) registration(view *engine.View) (_ remoting.Registration, wanted bool) {
	own := r.config.Self
	own.GroupID, own.Term = view.Group, view.Term
	switch {
	case view.Leading || (view.Failure != nil && r.engine.Alone()):
		own.BrokerID = remoting.LeaderID
	case view.Failure != nil || (view.Group != 0 && view.Number == 0):
		return own, false
	case view.Number != 0:
		own.BrokerID = view.Number
	}
	return own, true
}
