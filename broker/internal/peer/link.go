package peer

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/dial"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
)

const (
	maxLinks     = 8 * replica.MaxMembers
	linkBytes    = 64 << 20
	linkExpiry   = 30 * time.Second
	redialPause  = 50 * time.Millisecond
	refusalPause = 500 * time.Millisecond
	lookupPause  = 500 * time.Millisecond // An unknown name costs two queries for each search domain.

	// TCP retries a dead path ever more slowly. The receiver's beat lets the sender start afresh instead.
	beatInterval = 250 * time.Millisecond
	beatTimeout  = 2 * time.Second
)

// A link carries messages to one address, and dials it for as long as there are any.
type link struct {
	pipe atomic.Pointer[Pipe] // Nil while it is not connected.
	used atomic.Bool
}

// Send queues m and reports whether it could. It never blocks, and keeps nothing of m.
func (t *Transport) Send(address string, m *replica.Message) bool {
	l := t.link(address)
	if l == nil {
		return false
	}
	l.used.Store(true)
	pipe := l.pipe.Load()
	var err error
	return pipe != nil && pipe.Offer(func(dst []byte) []byte {
		dst, err = m.Append(dst)
		return dst
	}) && err == nil
}

func (t *Transport) link(address string) *link {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.links[address]
	if l != nil || len(t.links) == maxLinks || t.ctx.Err() != nil {
		return l
	}
	l = &link{}
	t.links[address] = l
	ctx, cancel := context.WithCancel(t.ctx)
	t.wg.Go(func() {
		for await.Sleep(ctx, linkExpiry) && l.used.Swap(false) { //nolint:revive // The condition is the work.
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.links, address)
		cancel()
	})
	t.wg.Go(func() { t.keepConnected(ctx, address, l) })
	return l
}

// keepConnected tells of an outage once, and of a refusal every minute.
func (t *Transport) keepConnected(ctx context.Context, address string, l *link) {
	refusals := t.config.Logger.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for told := false; ctx.Err() == nil; await.Sleep(ctx, redialPause) {
		conn, err := t.dial(ctx, address, hello{Purpose: forRaft})
		if err == nil {
			var heard bool
			if heard, err = t.pump(ctx, address, conn, l); heard {
				told = false
			}
		}
		switch {
		case ctx.Err() != nil:
		case isRefusal(err):
			refusals.Warn().Err(err).Str("address", address).Msg("cannot join up with a replica; trying on")
			await.Sleep(ctx, refusalPause)
		case !told:
			told = true
			t.config.Logger.Warn().Err(err).Str("address", address).Msg("cannot reach a replica; trying on")
		}
		if _, unresolved := errors.AsType[*net.DNSError](err); unresolved {
			await.Sleep(ctx, lookupPause)
		}
	}
}

// pump writes the link's messages until the connection fails, and reports whether the replica ever answered.
func (t *Transport) pump(ctx context.Context, address string, conn net.Conn, l *link) (heard bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer guard(ctx, conn)()
	pipe, pumped := NewPipe(linkBytes), make(chan struct{})
	l.pipe.Store(pipe)
	go func() {
		defer close(pumped)
		defer cancel()
		_ = pipe.Pump(ctx, conn) // The read below fails too, and tells why.
	}()
	t.wg.Go(func() {
		if dial.AwaitMove(ctx, address, conn) {
			t.config.Logger.Info().Str("address", address).Msg("a replica's name has moved; dialling it again")
			cancel()
		}
	})
	for beats := make([]byte, 64); err == nil; heard = heard || err == nil {
		if err = conn.SetReadDeadline(time.Now().Add(beatTimeout)); err == nil {
			_, err = conn.Read(beats)
		}
	}
	l.pipe.Store(nil)
	cancel()
	<-pumped
	return heard, err
}
