package clienttest

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
)

type server interface {
	Addr() string
	Close() error
}

// A seat keeps one address for a server through its restarts.
type seat struct {
	launch  func(port int) (server, error)
	address atomic.Pointer[netip.AddrPort] // Nil until the first start.

	mu      sync.Mutex
	running server
	// holder has the port while the server is stopped. Otherwise another test's server could get it, and this test's messages.
	holder  net.Listener
	holding sync.WaitGroup
}

func (s *seat) addr() string { return s.address.Load().String() }

func (s *seat) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return nil
	}
	s.letGo()
	port := 0
	if address := s.address.Load(); address != nil {
		port = int(address.Port())
	}
	running, err := s.launch(port)
	if err != nil {
		return err
	}
	s.running = running
	address, err := netip.ParseAddrPort(running.Addr())
	s.address.Store(&address)
	return err
}

func (s *seat) stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		return nil
	}
	if err := s.shutDown(); err != nil {
		return err
	}
	holder, err := net.Listen("tcp", s.addr())
	if err != nil {
		return err
	}
	s.holder = holder
	s.holding.Go(func() {
		for conn, err := holder.Accept(); err == nil; conn, err = holder.Accept() {
			conn.Close()
		}
	})
	return nil
}

func (s *seat) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.letGo()
	return s.shutDown()
}

func (s *seat) shutDown() error {
	running := s.running
	if running == nil {
		return nil
	}
	s.running = nil
	return running.Close()
}

func (s *seat) letGo() {
	if s.holder != nil {
		s.holder.Close()
		s.holding.Wait()
		s.holder = nil
	}
}
