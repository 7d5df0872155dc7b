//go:build amd64 || arm64

package server

import (
	"sync/atomic"
	"testing"
)

func TestAStreamLeavesNetpollUntilItHasCalmedDown(t *testing.T) {
	var polled atomic.Bool
	f := listen(t, Config{}, func(c *Conn, r *Request) {
		in := c.input.(*polledInput)
		in.mu.Lock()
		polled.Store(in.poller != nil)
		in.mu.Unlock()
		r.Reply(0, nil, nil)
	})
	client, opaque := f.dialRaw(), 0
	polledAfter := func(requests, size int) bool {
		for range requests {
			opaque++
			client.send(frame(opaque, 0, make([]byte, size)))
			client.expect(opaque)
		}
		return polled.Load()
	}
	if !polledAfter(3, 10) {
		t.Error("netpoll does not read a quiet connection")
	}
	if polledAfter(20, 1<<20) {
		t.Error("netpoll still reads a stream")
	}
	if !polledAfter(calmReads+1, 10) {
		t.Error("netpoll has not got the connection back")
	}
}
