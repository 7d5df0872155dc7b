package front

import (
	"context"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/leader"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/server"
)

const (
	redialPause  = 50 * time.Millisecond
	drainTimeout = 2 * time.Second

	maxKeptHeartbeats = 128 << 20 // In bytes, over all connections.
)

var errNoMajority = remoting.Errorf(remoting.NoMajority, "the broker group has no leader, since no majority of its replicas can reach each other; "+
	"see `mqadmin replica ls`")

// A backend serves a connection for as long as one leader does.
type backend interface {
	Handle(*server.Request, *acl.Caller)
	Close()
}

// A session outlives its backends. The SDK is cut off when one ends, which makes it look for the new leader.
// A stock client would not, so its session moves on to the next backend.
type session struct {
	front   *Front
	conn    *server.Conn
	relayed bool

	// Only Handle uses these.
	caller       *acl.Caller
	waitingSince time.Time
	usedByStock  bool

	mu        sync.Mutex
	backend   backend
	alive     context.Context // The backend's.
	gate      *leader.Gate    // The backend's, if that is this replica's leadership.
	wasLed    bool            // Some backend was.
	unwatch   func() bool
	heartbeat *remoting.Frame // A stock client's last, for the next backend.
	closed    bool
}

func (f *Front) newSession(conn *server.Conn, relayed bool) *session {
	s := &session{front: f, conn: conn, relayed: relayed}
	conn.OnStrayResponse(s.passReply)
	return s
}

// Handle is the only way in, for relayed connections too, and lets nobody past whom the access rules do not know.
func (s *session) Handle(r *server.Request) {
	caller, err := s.front.config.Leader.Guard.Identify(r.Frame, s.conn.RemoteAddr(), s.caller)
	if err != nil {
		leader.AnswerTo(r).Fail(err)
		return
	}
	s.conn.Recognize()
	if s.caller = caller; s.front.serveLocally(s.conn, r, caller) {
		return
	}
	for {
		regime := s.front.regime.Load()
		served, err := s.serve(regime, r)
		if err == nil && !served {
			err = s.await(regime)
		}
		if err != nil {
			leader.AnswerTo(r).Fail(err)
		}
		if served || err != nil {
			return
		}
	}
}

func (s *session) serve(regime *regime, r *server.Request) (served bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backend == nil || s.alive.Err() != nil {
		s.conn.WillBlock()
		if err := s.bind(regime); err != nil || s.backend == nil {
			return false, err
		}
		s.waitingSince = time.Time{}
	}
	if r.Encoding != remoting.Msgpack {
		if s.gate != nil {
			if !s.gate.Enter() {
				s.conn.WillBlock()
				return false, nil
			}
			defer s.gate.Leave()
			s.waitingSince = time.Time{}
		}
		s.noteStock(r)
	}
	s.backend.Handle(r, s.caller)
	return true, nil
}

func (s *session) noteStock(r *server.Request) {
	switch r.Code {
	case remoting.CodeHeartbeat:
		if !s.relayed { // Else the replica that it came through keeps it.
			s.keepHeartbeat(r.Frame)
		}
	case remoting.CodeUnregister:
		s.keepHeartbeat(nil)
	case remoting.CodeSend, remoting.CodeSendV2, remoting.CodeSendBatch, remoting.CodePull, remoting.CodeLitePull:
		if !s.usedByStock && !s.relayed {
			s.usedByStock = true
			s.front.stockUsers.Add(1)
		}
	}
}

// keepHeartbeat keeps none if too many bytes of them are kept. The next leader then waits for the client's next.
func (s *session) keepHeartbeat(heartbeat *remoting.Frame) {
	kept := &s.front.keptHeartbeats
	if s.heartbeat != nil {
		kept.Add(-int64(len(s.heartbeat.Raw())))
	}
	if s.heartbeat = nil; heartbeat != nil && kept.Load() < maxKeptHeartbeats {
		kept.Add(int64(len(heartbeat.Raw())))
		s.heartbeat = heartbeat.Clone()
	}
}

// await waits a little for a leader, or says that it has been too long.
func (s *session) await(regime *regime) error {
	if s.waitingSince.IsZero() {
		s.waitingSince = time.Now()
	}
	if time.Since(s.waitingSince) > s.front.config.Patience {
		return errNoMajority
	}
	select {
	case <-regime.over.Done():
	case <-time.After(redialPause):
	case <-s.conn.Draining():
		return leader.ErrNotLeader
	}
	return nil
}

// bind replaces the backend, or leaves the session without one if there is no leader to be had.
func (s *session) bind(regime *regime) error {
	s.unbind()
	switch {
	case regime.Context.Err() != nil:
		return nil
	case regime.Failure != nil:
		return regime.Failure
	case regime.Leading:
		s.backend, s.alive = regime.service.Open(s.conn), regime.Context
		s.gate, s.wasLed = &regime.service.Gate, true
	case regime.Leader.Name == "":
		return nil
	case s.relayed && (!s.wasLed || s.conn.Encoding() == remoting.Msgpack):
		// One hop only, but for what a stock client had under way to this replica when it handed over.
		return leader.ErrNotLeader
	default:
		relay, err := s.front.dialRelay(regime, s.conn, &s.mu)
		if err != nil {
			s.front.config.Leader.Logger.Debug().Err(err).Msg("cannot relay a client to the leader")
			return nil
		}
		s.backend, s.alive = relay, relay.ctx
	}
	s.unwatch = context.AfterFunc(s.alive, s.backendEnded)
	s.replayHeartbeat()
	return nil
}

// replayHeartbeat judges it by today's rules.
func (s *session) replayHeartbeat() {
	if s.heartbeat == nil {
		return
	}
	if caller, err := s.front.config.Leader.Guard.Identify(s.heartbeat, s.conn.RemoteAddr(), nil); err == nil {
		s.backend.Handle(&server.Request{Frame: s.heartbeat}, caller)
	}
}

func (s *session) unbind() {
	if s.backend != nil {
		s.unwatch()
		s.backend.Close()
		s.backend, s.gate = nil, nil
	}
}

// backendEnded introduces a stock client to the next leader at once, since its own next heartbeat may be 30 s away.
func (s *session) backendEnded() {
	if s.conn.Encoding() == remoting.Msgpack && !s.relayed {
		s.conn.Drain(drainTimeout)
		return
	}
	for regime := s.front.regime.Load(); ; regime = s.front.regime.Load() {
		select {
		case <-regime.over.Done():
		case <-time.After(redialPause):
		case <-s.conn.Draining():
			return
		}
		if s.rebind() {
			return
		}
	}
}

func (s *session) rebind() (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed || (s.backend != nil && s.alive.Err() == nil):
		return true
	case s.heartbeat == nil:
		s.unbind()
		return true
	}
	return s.bind(s.front.regime.Load()) != nil || s.backend != nil
}

// passReply takes a client's answer to a request that the leader made through this replica.
func (s *session) passReply(reply *remoting.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if relay, ok := s.backend.(*relay); ok {
		relay.write(reply.Raw())
	}
}

func (s *session) Closed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.keepHeartbeat(nil)
	s.unbind()
	if s.usedByStock {
		s.front.stockUsers.Add(-1)
	}
}
