package load

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

const (
	clerksTopic = "bookmarks"
	clerksGroup = "clerks"

	clerkTimeout = time.Second
)

// clerk commits and looks up the offset that all clerks share. It stays with one replica, whether that
// leads, relays or is cut off, and never repeats a call, so that each takes effect once at most.
func (l *Load) clerk(address string) {
	var (
		conn   *remoting.Conn
		unused []client.Receipt // Their offsets are valid, and no other clerk has them.
		turn   int
	)
	l.writers.every(l.pace.clerks, func() {
		var err error
		if len(unused) == 0 {
			filler := slices.Repeat([]client.Message{{Topic: clerksTopic, Body: []byte{0}}}, l.pace.offsetStock)
			if unused, err = l.observer.SendBatch(l.writers.ctx, filler); err != nil {
				l.fail("a clerk's batch", err)
				unused = nil
				return
			}
		}
		ctx, cancel := context.WithTimeout(l.writers.ctx, clerkTimeout)
		defer cancel()
		if conn == nil || conn.Err() != nil {
			if conn, err = remoting.Dial(ctx, address, remoting.ConnConfig{Dial: l.config.Dial}); err != nil {
				return
			}
		}
		// Look-ups come in runs, so that a deposed leader gets some before it is stuck on a commit.
		if turn++; turn%4 != 0 {
			l.lookUp(ctx, conn)
			return
		}
		l.commit(ctx, conn, unused[0].Offset)
		unused = unused[1:]
	})
	if conn != nil {
		conn.Close()
	}
}

func (l *Load) commit(ctx context.Context, conn *remoting.Conn, offset int64) {
	call := history.OffsetCall{Commit: true, Offset: offset, Begin: time.Since(l.began)}
	_, err := conn.Ask(ctx, remoting.CodeCommitOffset, &remoting.CommitOffsetHeader{Group: clerksGroup, Topic: clerksTopic, Offset: offset}, nil, nil)
	call.End, call.Unknown = time.Since(l.began), err != nil
	if err == nil || remoting.AsError(err).Class() == remoting.ClassUnknown {
		l.History.AddOffsetCall(call)
	}
}

func (l *Load) lookUp(ctx context.Context, conn *remoting.Conn) {
	began, found := time.Since(l.began), remoting.OffsetHeader{Offset: history.NoOffset}
	reply, err := conn.Ask(ctx, remoting.CodeGetOffset, &remoting.GetOffsetHeader{Group: clerksGroup, Topic: clerksTopic, OnlyStored: true}, nil, nil)
	if err == nil {
		err = reply.DecodeHeader(&found)
	}
	if err == nil || errors.Is(err, remoting.NotFound) {
		l.History.AddOffsetCall(history.OffsetCall{Offset: found.Offset, Begin: began, End: time.Since(l.began)})
	}
}
