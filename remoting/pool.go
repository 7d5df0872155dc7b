package remoting

import (
	"context"
	"net"
	"sync"
)

// PoolConfig describes a [Pool].
type PoolConfig struct {
	Conn ConnConfig
	// OnConnect runs on each new connection before Get hands it out, so what it sends comes first.
	// It must not ask the pool for the same address.
	OnConnect func(*Conn)
}

// A Pool keeps one connection per address, and dials again when one has ended.
type Pool struct {
	config PoolConfig
	ctx    context.Context // Ends at Close.
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu    sync.Mutex
	slots map[string]*slot
}

// A slot is one dial and its result.
type slot struct {
	ready chan struct{} // Closed once conn or err is set.
	conn  *Conn
	err   error
}

// NewPool returns an empty pool.
func NewPool(config PoolConfig) *Pool {
	ctx, cancel := context.WithCancel(context.Background())
	return &Pool{config: config, ctx: ctx, cancel: cancel, slots: map[string]*slot{}}
}

// Get returns the connection to address. Callers that need a new one share one dial, which goes
// on if ctx ends. To have a connection replaced, close it.
func (p *Pool) Get(ctx context.Context, address string) (*Conn, error) {
	s := p.slot(address)
	if s == nil {
		return nil, Errorf(NotSent, "cannot connect to %s: %w", address, net.ErrClosed)
	}
	if !s.isReady() {
		select {
		case <-s.ready:
		case <-ctx.Done():
			return nil, Errorf(NotSent, "cannot connect to %s: %w", address, ctx.Err())
		}
	}
	return s.conn, s.err
}

// Close closes every connection, and waits for their callbacks and for OnConnect.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.wg.Wait()
}

func (s *slot) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

func (s *slot) isDead() bool { return s.isReady() && (s.err != nil || s.conn.Err() != nil) }

// slot returns nil once the pool is closed.
func (p *Pool) slot(address string) *slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil
	}
	if s := p.slots[address]; s != nil && !s.isDead() {
		return s
	}
	s := &slot{ready: make(chan struct{})}
	p.slots[address] = s
	p.wg.Go(func() { p.keep(address, s) })
	return s
}

// keep sees a slot through from the dial to the connection's end.
func (p *Pool) keep(address string, s *slot) {
	s.conn, s.err = Dial(p.ctx, address, p.config.Conn)
	if s.err != nil {
		close(s.ready)
		p.forget(address, s)
		return
	}
	defer context.AfterFunc(p.ctx, s.conn.Close)()
	if p.config.OnConnect != nil {
		p.config.OnConnect(s.conn)
	}
	close(s.ready)
	<-s.conn.Done()
	p.forget(address, s)
}

func (p *Pool) forget(address string, s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.slots[address] == s {
		delete(p.slots, address)
	}
}
