package server

import (
	"container/list"
	"net"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	// So many connections past the limit are told why, for so long. Further ones are closed at once.
	maxTurnedAway  = 64
	turnAwayPeriod = 2 * time.Second

	// A connection has a socket, netpoll's copy of it, and perhaps a relay. The rest of the process needs files too.
	filesPerConnection = 3
	otherFiles         = 512
)

// affordableConnections keeps clients from taking the descriptors that a store needs for its next file.
func affordableConnections(openFiles uint64) int {
	left := openFiles - min(otherFiles, openFiles/2)
	return int(min(left/filesPerConnection, maxConnections))
}

// A place is a socket's part of the limit on connections.
type place struct {
	socket     net.Conn
	turnedAway bool // It only hears that there is no room.

	// Guarded by the server's mu.
	conn     *Conn         // Nil until the socket has said whether it speaks TLS.
	stranger *list.Element // Nil once recognized or expelled.
	expelled bool          // It counts no more.
}

// Recognize says that the client has shown a right to be here. Until then its connection gives way to a newer one
// when the server is full, and its large requests share a small room with other strangers'.
func (c *Conn) Recognize() {
	if c.recognized.Load() {
		return
	}
	c.recognized.Store(true)
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.server.dropStranger(c.place)
}

// admit returns the place at which the caller must serve the socket, or nil if it has closed it.
func (s *Server) admit(socket net.Conn) *place {
	p, oldest, full := s.findPlace(socket)
	switch {
	case oldest != nil:
		s.refusal.Warn().Stringer("client", oldest.socket.RemoteAddr()).Int("limit", s.config.MaxConnections).
			Msg("closing a connection: too many are open, and this one has made no valid request")
		s.expel(oldest)
	case full:
		s.refusal.Warn().Stringer("client", socket.RemoteAddr()).Int("limit", s.config.MaxConnections).
			Msg("refused a connection: too many are open")
	}
	if p == nil {
		_ = socket.Close() // Nothing was written.
	}
	return p
}

// findPlace also returns the stranger that must give way, if any.
func (s *Server) findPlace(socket net.Conn) (p, oldest *place, full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping() {
		return nil, nil, false
	}
	p, full = &place{socket: socket}, s.admitted >= s.config.MaxConnections
	switch {
	case !full:
		s.admitted++
	case s.strangers.Len() > 0:
		oldest = s.strangers.Front().Value.(*place)
		oldest.expelled = true
		s.dropStranger(oldest)
	case s.turnedAway < maxTurnedAway:
		s.turnedAway++
		p.turnedAway = true
	default:
		return nil, nil, true
	}
	if !p.turnedAway {
		p.stranger = s.strangers.PushBack(p)
	}
	s.wg.Add(1)
	return p, oldest, full
}

// dropStranger is called with mu held.
func (s *Server) dropStranger(p *place) {
	if p.stranger != nil {
		s.strangers.Remove(p.stranger)
		p.stranger = nil
	}
}

// expel ends a connection without blocking.
func (s *Server) expel(p *place) {
	s.mu.Lock()
	conn := p.conn
	p.expelled = true
	s.mu.Unlock()
	_ = p.socket.Close() // The socket itself, since TLS would wait to say goodbye.
	if conn != nil {
		conn.abort()
	}
}

func (s *Server) leave(p *place) {
	_ = p.socket.Close() // Nobody is left to tell.
	s.mu.Lock()
	delete(s.conns, p.conn)
	s.dropStranger(p)
	if p.turnedAway {
		s.turnedAway--
	} else if !p.expelled {
		s.admitted--
	}
	s.mu.Unlock()
	s.wg.Done()
}

// A turnedAwaySession tells a client that the server is full.
type turnedAwaySession struct{ limit int }

// Handle leaves stock clients' other requests unanswered, since they take some failures for "no offset" or "no members".
func (s turnedAwaySession) Handle(r *Request) {
	switch {
	case r.Encoding == remoting.Msgpack, r.Code == remoting.CodeHeartbeat, r.Code == remoting.CodePull,
		r.Code == remoting.CodeSend, r.Code == remoting.CodeSendV2, r.Code == remoting.CodeSendBatch:
		r.Fail(remoting.Errorf(remoting.Busy, "the server has %d connections open, which is the most; share clients%s", s.limit, s.cure()))
	default:
		r.Dismiss()
	}
}

func (s turnedAwaySession) cure() string {
	if s.limit < maxConnections {
		return ", or raise its limit on open files"
	}
	return ", or add servers"
}

func (turnedAwaySession) Closed() {}
