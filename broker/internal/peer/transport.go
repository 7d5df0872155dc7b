// Package peer is the port on which the replicas of a group talk: Raft's messages, relayed clients,
// and copies of entries for repairs.
package peer

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting/secure"
	"github.com/perigeemq/perigeemq/store"
)

const (
	maxConnections = 32 << 10 // Nearly all are relayed clients.
	readBuffer     = 64 << 10
	acceptPause    = 50 * time.Millisecond
)

// Security is how a server opens and takes connections. The zero value has no TLS and no secret.
type Security struct {
	Acceptor *secure.Acceptor
	Dialer   secure.Dialer
	Keyring  secure.Keyring
}

// Config says what a [Transport] does with what arrives.
type Config struct {
	BrokerName string
	Security   Security
	// Deliver may block, until ctx ends.
	Deliver func(ctx context.Context, m *replica.Message)
	// Relay serves a client that another replica passes on, until the connection ends.
	Relay func(network string, conn net.Conn)
	// Entry returns an entry of this replica's log.
	Entry  func(Wanted) (store.Entry, error)
	Logger zerolog.Logger
}

// A Transport owns every connection to and from the other replicas.
type Transport struct {
	config Config
	// Sampled apart, so that a port scanner cannot hide a replica's wrong secret.
	strangers, refusals zerolog.Logger

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link
}

// New returns a transport that can send. It receives once it is given a listener.
func New(config Config) *Transport {
	t := &Transport{config: config, links: map[string]*link{}}
	t.strangers = config.Logger.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
	t.refusals = config.Logger.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// Serve accepts replicas in the background, and closes the listener at Close.
func (t *Transport) Serve(listener net.Listener) {
	t.wg.Go(func() {
		<-t.ctx.Done()
		_ = listener.Close() // It accepts nothing more either way.
	})
	t.wg.Go(func() {
		slots := semaphore.NewWeighted(maxConnections)
		for slots.Acquire(t.ctx, 1) == nil {
			conn, err := listener.Accept()
			if err != nil {
				slots.Release(1)
				await.Sleep(t.ctx, acceptPause)
				continue
			}
			t.wg.Go(func() {
				defer slots.Release(1)
				t.serve(conn)
			})
		}
	})
}

// Close ends every connection, and waits for their goroutines.
func (t *Transport) Close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.wg.Wait()
}

// guard closes conn when ctx ends, or when the result is called.
func guard(ctx context.Context, conn net.Conn) (finish func()) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return func() {
		stop()
		_ = conn.Close() // The other side copes with any end.
	}
}

func (t *Transport) serve(socket net.Conn) {
	defer guard(t.ctx, socket)()
	conn, h, err := t.accept(socket)
	if err != nil {
		log := t.strangers
		if isRefusal(err) {
			log = t.refusals
		}
		if !errors.Is(err, io.EOF) && t.ctx.Err() == nil {
			log.Warn().Err(err).Stringer("from", socket.RemoteAddr()).Msg("refused a connection to the peer port")
		}
		return
	}
	switch h.Purpose {
	case forRaft:
		err = t.receive(conn)
	case forRelay:
		t.config.Relay(h.Network, relayed(conn, h))
	case forEntry:
		err = t.serveEntry(conn, h.Wanted)
	}
	t.config.Logger.Debug().Err(err).Stringer("from", conn.RemoteAddr()).Msg("a replica's connection ended")
}

func (t *Transport) receive(conn net.Conn) error {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	t.wg.Go(func() {
		defer guard(ctx, conn)()
		for await.Sleep(ctx, beatInterval) {
			if _, err := conn.Write([]byte{0}); err != nil {
				return
			}
		}
	})
	for reader := bufio.NewReaderSize(conn, readBuffer); ; {
		m, err := replica.ReadMessage(reader)
		if err != nil {
			return err
		}
		t.config.Deliver(ctx, m)
	}
}

// DialRelay opens a connection that the replica at address serves as it would the client's own.
func (t *Transport) DialRelay(ctx context.Context, address, network string, client, via netip.AddrPort) (net.Conn, error) {
	return t.dial(ctx, address, hello{Purpose: forRelay, Client: client.String(), Via: via.String(), Network: network})
}

// relayed gives a connection the addresses of the client that it carries. The access rules go by the first.
func relayed(conn net.Conn, h hello) net.Conn {
	client, _ := netip.ParseAddrPort(h.Client) // A replica has written both.
	via, _ := netip.ParseAddrPort(h.Via)
	c := relayedConn{conn, net.TCPAddrFromAddrPort(client), net.TCPAddrFromAddrPort(via)}
	if session, encrypted := conn.(tlsSession); encrypted {
		return relayedTLSConn{c, session}
	}
	return c
}

// A tlsSession tells a server that a write which times out cannot be resumed.
type tlsSession interface{ ConnectionState() tls.ConnectionState }

type relayedTLSConn struct {
	relayedConn
	tlsSession
}

type relayedConn struct {
	net.Conn
	client, via net.Addr
}

func (c relayedConn) RemoteAddr() net.Addr { return c.client }
func (c relayedConn) LocalAddr() net.Addr  { return c.via }
