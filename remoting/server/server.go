// Package server accepts remoting connections and hands their requests to an application.
//
// Each connection has one goroutine that reads frames and calls its [Session] in arrival order.
// Answers may come at once or later, from any goroutine, and never block. Memory stays bounded
// because reading pauses, and TCP pushes back, while too many requests are unanswered or too much
// output is waiting.
package server

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/perigeemq/perigeemq/remoting/secure"
)

const acceptPause = 50 * time.Millisecond

// The defaults of a [Config].
const (
	maxConnections = 20_000
	maxUnanswered  = 16_384
	maxOutput      = 2 << 20
	answerBudget   = 4 << 20
	idleTimeout    = 120 * time.Second
	writeTimeout   = 30 * time.Second
	hangUpGrace    = 250 * time.Millisecond
)

// A Session is the application's side of one connection. Both methods run on the connection's
// reading goroutine.
type Session interface {
	// Handle takes a request, which is valid only during the call. Its [Responder] may be copied
	// and used later. Before blocking on anything, Handle must call [Conn.WillBlock].
	Handle(request *Request)
	// Closed is called once, after the last Handle and after the connection's context has ended.
	Closed()
}

// Config describes a [Server]. Only NewSession is required.
type Config struct {
	NewSession func(conn *Conn) Session
	Log        zerolog.Logger
	// TLS decides which connections may or must use TLS. Nil takes each as it comes.
	TLS *secure.Acceptor
	// Failed is told of every [Responder.Fail]. It must not block.
	Failed func(error)

	// MaxConnections defaults to 20,000, or to what the limit on open files allows. A further one takes the place of
	// the oldest that is not [Conn.Recognize]d, or else is refused.
	MaxConnections int
	// MaxUnanswered is how many open requests, held pulls included, pause a connection's reading.
	// It defaults to 16,384.
	MaxUnanswered int
	// MaxOutput is how many unwritten bytes pause a connection's reading. It defaults to 2 MiB.
	MaxOutput int
	// AnswerBudget is a connection's budget for [Conn.Reserve], in bytes. It defaults to 4 MiB.
	AnswerBudget int

	// IdleTimeout closes a connection that sends no frame for so long. It defaults to 120 s.
	IdleTimeout time.Duration
	// WriteTimeout closes a connection that takes no output for so long. It defaults to 30 s.
	WriteTimeout time.Duration
	// HangUpGrace is how long open requests may still be answered once a client has stopped sending.
	// It also delays Closed for a client that vanished with a pull held, so it defaults to 250 ms.
	HangUpGrace time.Duration
}

// A Server serves any number of listeners and single connections.
type Server struct {
	config Config
	// Sampled, since a flood of connections must not become a flood of lines.
	refusal, tlsRefusal zerolog.Logger

	intake, strangersIntake *intake

	running context.Context // Ends, under mu, at Shutdown.
	stop    context.CancelFunc
	wg      sync.WaitGroup

	mu         sync.Mutex
	admitted   int // Also counts the sockets that have not said yet whether they speak TLS.
	turnedAway int
	strangers  list.List // Of *place, oldest first.
	listeners  []net.Listener
	conns      map[*Conn]struct{}
}

// New returns a server that serves nothing yet.
func New(config Config) *Server {
	config.MaxConnections = cmp.Or(config.MaxConnections, affordableConnections(openFilesLimit()))
	config.MaxUnanswered = cmp.Or(config.MaxUnanswered, maxUnanswered)
	config.MaxOutput = cmp.Or(config.MaxOutput, maxOutput)
	config.AnswerBudget = cmp.Or(config.AnswerBudget, answerBudget)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, idleTimeout)
	config.WriteTimeout = cmp.Or(config.WriteTimeout, writeTimeout)
	config.HangUpGrace = cmp.Or(config.HangUpGrace, hangUpGrace)
	s := &Server{
		config:     config,
		refusal:    config.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: 10 * time.Second}),
		tlsRefusal: config.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		conns:      map[*Conn]struct{}{},

		intake: newIntake(intakeBytes), strangersIntake: newIntake(strangersIntakeBytes),
	}
	s.running, s.stop = context.WithCancel(context.Background())
	return s
}

// Serve accepts connections until [Server.Shutdown], and then returns nil. It closes the listener.
func (s *Server) Serve(listener net.Listener) error { return s.accept("", listener) }

// ServeNetworks is [Server.Serve] with a listener for each network; see [Conn.Network]. If one fails, it closes all.
func (s *Server) ServeNetworks(listeners map[string]net.Listener) error {
	group, failed := errgroup.WithContext(context.Background())
	for network, listener := range listeners {
		context.AfterFunc(failed, func() { _ = listener.Close() }) // It may be closed already.
		group.Go(func() error { return s.accept(network, listener) })
	}
	return group.Wait()
}

func (s *Server) accept(network string, listener net.Listener) error {
	defer func() { _ = listener.Close() }() // Usually closed already.
	s.mu.Lock()
	s.listeners = append(s.listeners, listener)
	s.mu.Unlock()
	for !s.isStopping() {
		socket, err := listener.Accept()
		var transient interface{ Temporary() bool }
		switch {
		case err == nil:
			if p := s.admit(socket); p != nil {
				go s.serve(network, p)
			}
		case s.isStopping():
		case errors.As(err, &transient) && transient.Temporary():
			s.refusal.Warn().Err(err).Msg("cannot accept a connection; check the limit on open files")
			time.Sleep(acceptPause)
		default:
			return fmt.Errorf("accept on %v: %w", listener.Addr(), err)
		}
	}
	return nil
}

// ServeConn serves one connection until it ends, and closes it. The socket must support deadlines.
func (s *Server) ServeConn(socket net.Conn) { s.ServeConnOn("", socket) }

// ServeConnOn is [Server.ServeConn] for a client on a named network.
func (s *Server) ServeConnOn(network string, socket net.Conn) {
	if p := s.admit(socket); p != nil {
		s.serve(network, p)
	}
}

// Connections returns how many connections are open.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.admitted
}

// Shutdown stops accepting and reading, lets the open requests be answered, and closes each
// connection once its output is written. The application should answer held requests when
// [Conn.Draining] tells it to. If ctx ends first, the rest are cut off and Shutdown returns ctx's
// error. Either way it returns only after every session's Closed has.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stop()
	listeners := s.listeners
	s.listeners = nil
	s.mu.Unlock()

	for _, listener := range listeners {
		_ = listener.Close() // It accepts nothing more either way.
	}
	conns := s.snapshot()
	for _, conn := range conns {
		conn.stopReading()
	}
	inTime := context.AfterFunc(ctx, func() {
		for _, conn := range conns {
			conn.abort()
		}
	})
	s.wg.Wait()
	if !inTime() && len(conns) > 0 {
		return ctx.Err()
	}
	return nil
}

func (s *Server) isStopping() bool { return s.running.Err() != nil }

func (s *Server) snapshot() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// serve is the life of a socket that was admitted.
func (s *Server) serve(network string, p *place) {
	defer s.leave(p)
	if p.turnedAway {
		defer time.AfterFunc(turnAwayPeriod, func() { s.expel(p) }).Stop()
	}
	accepted, ok := secure.Accepted{Conn: p.socket}, true
	if s.config.TLS != nil {
		accepted, ok = s.open(p.socket)
	}
	s.mu.Lock()
	if ok && !p.expelled && !s.isStopping() {
		p.conn = newConn(s, p, network, accepted.Conn)
		s.conns[p.conn] = struct{}{}
	}
	s.mu.Unlock()
	if p.conn != nil {
		p.conn.serve(accepted)
	}
}
