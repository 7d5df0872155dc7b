package front

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/leader"
	"github.com/perigeemq/perigeemq/broker/internal/peer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/server"
)

const relayBuffer = 256 << 10

var errRelayLost = remoting.Errorf(remoting.OutcomeUnknown, "the leader went away before it answered")

// A relay passes one client's frames to the leader and back, unchanged.
type relay struct {
	ctx      context.Context
	cancel   context.CancelFunc
	client   *server.Conn
	upstream net.Conn
	pipe     *peer.Pipe

	mu      sync.Mutex
	pending map[int32]leader.Answer // Nil once the leader is gone.
}

// dialRelay takes the lock under which the relay is found alive and then given a request.
func (f *Front) dialRelay(regime *regime, client *server.Conn, handling sync.Locker) (*relay, error) {
	upstream, err := f.engine.Peers.DialRelay(regime.Context, regime.Leader.Address, client.Network(), client.RemoteAddr(), client.LocalAddr())
	if err != nil {
		return nil, err
	}
	r := &relay{client: client, upstream: upstream, pipe: peer.NewPipe(relayBuffer), pending: map[int32]leader.Answer{}}
	r.ctx, r.cancel = context.WithCancel(regime.Context)
	context.AfterFunc(r.ctx, func() { _ = upstream.SetDeadline(time.Now().Add(f.config.RelayGrace)) }) // It fails only if closed.
	f.wg.Go(func() { r.send(handling) })
	f.wg.Go(r.receive)
	f.wg.Go(r.followClient)
	return r, nil
}

// Handle leaves the rights to the leader, which sees the same signature and the client's own address.
func (r *relay) Handle(request *server.Request, _ *acl.Caller) {
	if request.Awaited() && !r.expect(request) {
		leader.AnswerTo(request).Fail(leader.ErrNotLeader)
		return
	}
	r.write(request.Raw())
}

func (r *relay) expect(request *server.Request) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		return false
	}
	r.pending[request.Opaque].Dismiss() // A client that repeats an opaque cannot tell the answers apart either.
	r.pending[request.Opaque] = leader.AnswerTo(request)
	return true
}

func (r *relay) write(frame []byte) {
	for !r.pipe.Offer(func(dst []byte) []byte { return append(dst, frame...) }) {
		r.client.WillBlock()
		select {
		case <-r.pipe.Room():
		case <-r.ctx.Done():
			return
		case <-r.client.Context().Done():
			return
		}
	}
}

func (r *relay) Close() { r.cancel() }

// followClient passes on the end of the client's input, at which the leader answers the pulls that it holds.
func (r *relay) followClient() {
	select {
	case <-r.client.Draining():
		r.cancel()
	case <-r.ctx.Done():
	}
}

func (r *relay) send(handling sync.Locker) {
	defer r.cancel()
	// The pump stops only once no request is on its way into the pipe, where that one would stay.
	open, seal := context.WithCancel(context.Background())
	defer seal()
	context.AfterFunc(r.ctx, func() {
		handling.Lock()
		defer handling.Unlock()
		seal()
	})
	if r.pipe.Pump(open, r.upstream) == nil {
		_ = r.upstream.(interface{ CloseWrite() error }).CloseWrite() // Else the deadline ends it.
	}
}

func (r *relay) receive() {
	defer r.abandon()
	for reader := remoting.NewReader(r.upstream); ; {
		frame, err := reader.Next()
		if err != nil {
			return
		}
		answer, expected := r.take(frame)
		if expected || !frame.IsResponse() {
			err = r.client.WriteRaw(r.client.Context(), frame.Raw())
		}
		if answer.Dismiss(); err != nil {
			return
		}
	}
}

func (r *relay) take(frame *remoting.Frame) (answer leader.Answer, expected bool) {
	if frame.IsResponse() {
		r.mu.Lock()
		defer r.mu.Unlock()
		answer, expected = r.pending[frame.Opaque]
		delete(r.pending, frame.Opaque)
	}
	return answer, expected
}

// abandon answers what the leader never will. Stock clients would otherwise wait for it, a pull for 30 s.
func (r *relay) abandon() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, answer := range r.pending {
		answer.Fail(errRelayLost)
	}
	r.pending = nil
	r.cancel()
	_ = r.upstream.Close() // Nothing more is expected of it.
}
