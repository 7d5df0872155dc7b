// Package loopback picks addresses for servers that must come back where they were after a restart.
package loopback

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
)

// The ports lie below those that systems give to outgoing connections, one of which could
// otherwise take a stopped server's port.
const (
	firstPort = 20000
	portCount = 12000
)

var (
	mu   sync.Mutex
	next = 2 * rand.N(portCount/2) // Random, to keep clear of other processes that do the same.
)

// Addresses returns count addresses on 127.0.0.1 that are free now. The port after each is free too,
// since a server may serve its metrics there.
func Addresses(count int) ([]netip.AddrPort, error) {
	mu.Lock()
	defer mu.Unlock()
	var found []netip.AddrPort
	for tried := 0; len(found) < count; tried += 2 {
		if tried == portCount {
			return nil, errors.New("too few free ports on 127.0.0.1")
		}
		port := firstPort + next
		next = (next + 2) % portCount
		if isFree(address(port)) && isFree(address(port+1)) {
			found = append(found, address(port))
		}
	}
	return found, nil
}

func address(port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port))
}

func isFree(address netip.AddrPort) bool {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address.String())
	return err == nil && listener.Close() == nil
}
