// Package advertise knows the addresses under which clients reach this broker.
package advertise

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/await"
)

const (
	lookupTimeout  = 2 * time.Second
	lookupInterval = 5 * time.Second // A new container's name may at first be unknown, or its predecessor's.
)

// An Address is what the clients on one network dial.
type Address struct {
	Host string // An IP address or a name.
	Port uint16
	// Forwarded says that the broker listens on another port.
	Forwarded bool
}

// A Book turns addresses into store hosts. Records and message ids have room only for an IP
// address, which Apache's mqadmin dials, so it keeps names looked up.
type Book struct {
	entries map[string]*entry
	lookup  func(ctx context.Context, host string) ([]netip.Addr, error)
	log     zerolog.Logger
	cancel  context.CancelFunc
	wg      sync.WaitGroup
}

type entry struct {
	Address
	ips    atomic.Pointer[[]netip.Addr] // IPv4 first. Nil while none is known.
	warned bool
}

// Open returns a book of addresses by network. The main network's name is empty.
func Open(addresses map[string]Address, log zerolog.Logger) *Book {
	return open(addresses, log, func(ctx context.Context, host string) ([]netip.Addr, error) {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	})
}

func open(addresses map[string]Address, log zerolog.Logger, lookup func(context.Context, string) ([]netip.Addr, error)) *Book {
	ctx, cancel := context.WithCancel(context.Background())
	b := &Book{entries: map[string]*entry{}, lookup: lookup, log: log, cancel: cancel}
	for network, address := range addresses {
		e := &entry{Address: address}
		b.entries[network] = e
		if ip, err := netip.ParseAddr(address.Host); err == nil {
			e.ips.Store(&[]netip.Addr{ip.Unmap()})
			continue
		}
		b.resolve(ctx, e)
		b.wg.Go(func() { b.follow(ctx, e) })
	}
	return b
}

// Close stops the look-ups.
func (b *Book) Close() {
	b.cancel()
	b.wg.Wait()
}

func (b *Book) follow(ctx context.Context, e *entry) {
	for await.Sleep(ctx, lookupInterval) {
		b.resolve(ctx, e)
	}
}

func (b *Book) resolve(ctx context.Context, e *entry) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := b.lookup(ctx, e.Host)
	var ips []netip.Addr
	for _, ip := range found {
		// Debian gives a machine's own name a loopback address, which is not what the name means to others.
		if !ip.IsLoopback() || strings.HasSuffix("."+strings.ToLower(e.Host), ".localhost") {
			ips = append(ips, ip.Unmap())
		}
	}
	if len(ips) > 0 {
		slices.SortFunc(ips, netip.Addr.Compare)
		e.ips.Store(&ips)
	} else if e.Forwarded && e.ips.Load() == nil && !e.warned {
		e.warned = true
		b.log.Warn().Err(err).Str("host", e.Host).
			Msg("an advertised name has no address here, so message ids carry this machine's own, which Apache's mqadmin may not reach; advertise an IP address")
	}
}

// StoreHost returns this broker's address for a client on that network, whose connection arrived at local.
// A network that this broker is not on counts as the main one, as it does for the NameServers.
func (b *Book) StoreHost(network string, local netip.AddrPort) netip.AddrPort {
	e, ok := b.entries[network]
	if !ok {
		e = b.entries[""]
	}
	switch ips := e.ips.Load(); {
	case ips == nil && !e.Forwarded:
		return local
	case ips == nil || slices.Contains(*ips, local.Addr()):
		return netip.AddrPortFrom(local.Addr(), e.Port)
	default:
		return netip.AddrPortFrom((*ips)[0], e.Port)
	}
}
