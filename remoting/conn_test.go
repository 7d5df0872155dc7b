package remoting

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A farEnd plays the server on a pipe, which holds no bytes: what it has not read is not written.
type farEnd struct {
	t *testing.T
	net.Conn
	reader *Reader
}

func dialPipe(t *testing.T, config ConnConfig) (*Conn, farEnd) {
	near, far := net.Pipe()
	config.Dial = func(context.Context, string) (net.Conn, error) { return near, nil }
	conn, err := Dial(t.Context(), "pipe", config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		conn.Close()
		<-conn.Done()
	})
	return conn, farEnd{t, far, NewReader(far)}
}

func (e farEnd) next() *Frame {
	f, err := e.reader.Next()
	if err != nil {
		e.t.Fatal(err)
	}
	return f.Clone()
}

func (e farEnd) send(envelope Envelope, body []byte) {
	if _, err := e.Write(encode(e.t, envelope, nil, body)); err != nil {
		e.t.Error(err)
	}
}

func (e farEnd) echo(request *Frame) {
	e.send(Envelope{Encoding: request.Encoding, Opaque: request.Opaque, Flags: FlagResponse}, request.Body)
}

// start sends a request and returns where its callbacks land.
func start(t *testing.T, conn *Conn, timeout time.Duration) chan error {
	results := make(chan error, 2)
	if err := conn.Go(t.Context(), Request{}, timeout, func(_ *Frame, err error) { results <- err }); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return results
}

func TestALargeReplyOutlivesTheNext(t *testing.T) {
	conn, server := dialPipe(t, ConnConfig{})
	var bodies, replies [][]byte
	for i, size := range []int{busyReadSize - 200, busyReadSize, 10, 1 << 20, 1 << 20, 10} {
		bodies = append(bodies, bytes.Repeat([]byte{byte(i)}, size))
		go func() { server.echo(server.next()) }()
		reply, err := conn.Call(t.Context(), Request{Body: bodies[i]})
		if err != nil {
			t.Fatal(err)
		}
		replies = append(replies, reply.Body)
	}
	if !slices.EqualFunc(replies, bodies, bytes.Equal) {
		t.Error("a reply has changed")
	}

	go func() {
		whole := encode(t, Envelope{Opaque: server.next().Opaque, Flags: FlagResponse}, nil, bodies[3])
		_, _ = server.Write(whole[:len(whole)-1])
		_ = server.Close()
	}()
	if _, err := conn.Call(t.Context(), Request{}); !errors.Is(err, OutcomeUnknown) || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("for a reply that is cut short, error = %v", err)
	}
}

func TestRepliesInAnyOrderFindTheirCalls(t *testing.T) {
	conn, server := dialPipe(t, ConnConfig{Encoding: Msgpack})
	var wg sync.WaitGroup
	for i := range 50 {
		wg.Go(func() {
			var got TopicList
			want := TopicList{[]string{string(rune('A' + i))}}
			if _, err := conn.Ask(t.Context(), CodeListTopics, nil, want, &got); err != nil || !slices.Equal(got.Topics, want.Topics) {
				t.Errorf("got %v, %v; want %v", got, err, want)
			}
		})
	}
	var requests []*Frame
	for range 50 {
		requests = append(requests, server.next())
	}
	for _, request := range slices.Backward(requests) {
		server.echo(request)
	}
	wg.Wait()
}

func TestCallbackComesOnceEvenIfTheReplyIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, server := dialPipe(t, ConnConfig{})
		patient, hasty := start(t, conn, time.Minute), start(t, conn, time.Second)
		first, second := server.next(), server.next()
		began := time.Now()
		if err := <-hasty; !errors.Is(err, OutcomeUnknown) || !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Second {
			t.Errorf("after %v, error = %v", time.Since(began), err)
		}
		if err := <-patient; !errors.Is(err, OutcomeUnknown) || time.Since(began) != time.Minute {
			t.Errorf("after %v, error = %v", time.Since(began), err)
		}
		server.echo(first)
		server.echo(second)
		conn.Close()
		<-conn.Done()
		if len(patient)+len(hasty) > 0 {
			t.Error("a callback came twice")
		}
	})
}

func TestFailureSaysWhetherTheRequestMayHaveLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, server := dialPipe(t, ConnConfig{})
		beingWritten, queued := start(t, conn, 0), start(t, conn, 0)
		server.Close()
		if err := <-beingWritten; !errors.Is(err, OutcomeUnknown) {
			t.Errorf("being written: error = %v", err)
		}
		if err := <-queued; !errors.Is(err, NotSent) {
			t.Errorf("queued: error = %v", err)
		}
		if _, err := conn.Call(t.Context(), Request{}); !errors.Is(err, NotSent) {
			t.Errorf("afterwards: error = %v", err)
		}
	})
}

func TestFullBufferMakesSendersWaitAndKeepsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, server := dialPipe(t, ConnConfig{MaxBuffered: 10_000})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var sent Code
		var err error
		for ; err == nil; sent++ {
			err = conn.OneWay(ctx, Request{Code: sent, Body: make([]byte, 1000)})
		}
		if sent != 11 || !errors.Is(err, NotSent) || !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("send %d: error = %v", sent, err)
		}
		for want := range sent - 1 {
			if got := server.next(); got.Code != want || !got.IsOneWay() {
				t.Fatalf("got code %d, want %d", got.Code, want)
			}
		}
		if err := conn.Flush(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestServerThatTakesNothingIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := dialPipe(t, ConnConfig{})
		if err := <-start(t, conn, 0); !errors.Is(err, OutcomeUnknown) || conn.Err() == nil {
			t.Errorf("error = %v", err)
		}
	})
}

func TestOversizedRequestLeavesTheConnectionUsable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, server := dialPipe(t, ConnConfig{})
		if _, err := conn.Call(t.Context(), Request{Body: make([]byte, MaxFrameSize)}); !errors.Is(err, TooLarge) {
			t.Errorf("error = %v", err)
		}
		result := start(t, conn, 0)
		server.echo(server.next())
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
}

func TestUnservedRequestFromTheServerIsRefused(t *testing.T) {
	_, server := dialPipe(t, ConnConfig{})
	server.send(Envelope{Code: CodeMembersChanged, Flags: FlagOneWay}, nil)
	server.send(Envelope{Code: CodePushReply, Opaque: 4}, nil)
	if reply := server.next(); reply.Opaque != 4 || !errors.Is(reply.Err(), NotSupported) {
		t.Errorf("opaque %d, error = %v", reply.Opaque, reply.Err())
	}
}

func TestPoolSharesOneDialAndReplacesTheDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials, connects atomic.Int32
		pool := NewPool(PoolConfig{
			Conn: ConnConfig{Dial: func(context.Context, string) (net.Conn, error) {
				time.Sleep(time.Second)
				if dials.Add(1) == 1 {
					return nil, io.ErrClosedPipe
				}
				near, _ := net.Pipe()
				return near, nil
			}},
			OnConnect: func(*Conn) { connects.Add(1) },
		})
		if _, err := pool.Get(t.Context(), "a"); !errors.Is(err, NotSent) || !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("failed dial: error = %v", err)
		}
		var last *Conn
		for round := range int32(2) {
			var wg sync.WaitGroup
			for range 10 {
				wg.Go(func() {
					if conn, err := pool.Get(t.Context(), "a"); err != nil || conn.Err() != nil || connects.Load() != round+1 {
						t.Errorf("round %d: %d connects, error = %v", round, connects.Load(), err)
					}
				})
			}
			wg.Wait()
			if last, _ = pool.Get(t.Context(), "a"); round == 0 {
				last.Close()
			}
		}
		pool.Close()
		if _, err := pool.Get(t.Context(), "a"); !errors.Is(err, net.ErrClosed) || dials.Load() != 3 || last.Err() == nil {
			t.Errorf("%d dials, error = %v, and the last connection has %v", dials.Load(), err, last.Err())
		}
	})
}
