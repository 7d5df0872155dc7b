package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/perigeemq/perigeemq/remoting"
)

func TestMain(m *testing.M) {
	// netpoll's pollers belong to the process and never end.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/cloudwego/netpoll.(*defaultPoll).Wait"))
}

const patience = time.Minute

type handler func(*Conn, *Request)

func echo(_ *Conn, r *Request) { r.Reply(remoting.StatusSuccess, nil, r.Body) }

// hold passes each request's responder to the test.
func hold(held chan<- Responder) handler { return func(_ *Conn, r *Request) { held <- r.Responder } }

type fixture struct {
	*Server
	t       testing.TB
	address string
	conns   chan *Conn
	opened  atomic.Int32
	closed  atomic.Int32

	mu  sync.Mutex
	log bytes.Buffer
}

type session struct {
	*fixture
	conn   *Conn
	handle handler
}

func (s session) Handle(r *Request) { s.handle(s.conn, r) }

func (s session) Closed() {
	if s.conn.Context().Err() == nil {
		s.t.Error("Closed came before the context ended")
	}
	s.closed.Add(1)
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fixture) logged(text string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Contains(f.log.String(), text)
}

func newFixture(t testing.TB, config Config, handle handler) *fixture {
	f := &fixture{t: t, conns: make(chan *Conn, 1000)}
	config.Log = zerolog.New(f)
	config.NewSession = func(conn *Conn) Session {
		f.opened.Add(1)
		f.conns <- conn
		return session{f, conn, handle}
	}
	f.Server = New(config)
	t.Cleanup(func() {
		_ = f.Shutdown(t.Context()) // That context has ended, so this cuts every connection off.
		if f.opened.Load() != f.closed.Load() {
			t.Errorf("%d sessions, %d calls of Closed", f.opened.Load(), f.closed.Load())
		}
	})
	return f
}

func listen(t testing.TB, config Config, handle handler) *fixture {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	served := make(chan error, 1)
	t.Cleanup(func() { check(t, <-served) })
	f := newFixture(t, config, handle)
	f.address = listener.Addr().String()
	go func() { served <- f.Serve(listener) }()
	return f
}

func (f *fixture) dial(config remoting.ConnConfig) *remoting.Conn {
	conn, err := remoting.Dial(f.t.Context(), f.address, config)
	check(f.t, err)
	f.t.Cleanup(conn.Close)
	return conn
}

// A rawClient decides for itself when to read and what to write.
type rawClient struct {
	net.Conn
	t      testing.TB
	reader *remoting.Reader
}

func (f *fixture) raw(socket net.Conn) rawClient {
	f.t.Cleanup(func() { socket.Close() })
	check(f.t, socket.SetDeadline(time.Now().Add(5*patience)))
	return rawClient{socket, f.t, remoting.NewReader(socket)}
}

func (f *fixture) dialRaw() rawClient {
	socket, err := net.Dial("tcp", f.address)
	check(f.t, err)
	return f.raw(socket)
}

func (f *fixture) pipe() rawClient {
	near, far := net.Pipe()
	go f.ServeConn(far)
	return f.raw(near)
}

func frame(opaque int, flags remoting.Flags, body []byte) []byte {
	raw, err := remoting.AppendFrame(nil, remoting.Envelope{Opaque: int32(opaque), Flags: flags}, nil, body)
	if err != nil {
		panic(err)
	}
	return raw
}

func (c rawClient) send(raw []byte) {
	_, err := c.Write(raw)
	check(c.t, err)
}

func (c rawClient) expect(opaque int) *remoting.Frame {
	c.t.Helper()
	reply, err := c.reader.Next()
	check(c.t, err)
	if int(reply.Opaque) != opaque {
		c.t.Fatalf("got opaque %d, want %d", reply.Opaque, opaque)
	}
	return reply
}

func (c rawClient) expectEnd() {
	c.t.Helper()
	if _, err := c.reader.Next(); !errors.Is(err, io.EOF) {
		c.t.Fatalf("error = %v, want the end", err)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func TestBothEndsAskInTheClientsEncoding(t *testing.T) {
	f := listen(t, Config{}, func(_ *Conn, r *Request) {
		var h remoting.TopicHeader
		if err := r.DecodeHeader(&h); err != nil {
			r.Fail(err)
			return
		}
		r.ReplyBody(nil, remoting.TopicList{Topics: []string{h.Topic}})
	})
	for _, encoding := range []remoting.Encoding{remoting.JSON, remoting.Binary, remoting.Msgpack} {
		asked := make(chan *remoting.Frame, 2)
		client := f.dial(remoting.ConnConfig{Encoding: encoding, OnRequest: func(c *remoting.Conn, request *remoting.Frame) {
			asked <- request.Clone()
			c.Reply(request, nil, request.Body)
		}})
		var list remoting.TopicList
		reply, err := client.Ask(t.Context(), remoting.CodeRoute, &remoting.TopicHeader{Topic: "t"}, nil, &list)
		if err != nil || reply.Encoding != encoding || reply.Version != 513 || list.Topics[0] != "t" {
			t.Fatalf("%v: got %v, %v", encoding, list, err)
		}
		if _, err := client.Call(t.Context(), remoting.Request{}); !errors.Is(err, remoting.Malformed) {
			t.Errorf("%v: error = %v", encoding, err)
		}

		conn := <-f.conns
		if conn.RemoteAddr().String() != client.LocalAddr().String() || conn.LocalAddr().String() != f.address {
			t.Errorf("addresses %v and %v", conn.RemoteAddr(), conn.LocalAddr())
		}
		queued := conn.Notify(remoting.Request{Code: remoting.CodeMembersChanged})
		reply, err = conn.Call(t.Context(), remoting.Request{Code: remoting.CodePushReply, Body: []byte("hi")})
		if notice := <-asked; !queued || !notice.IsOneWay() || err != nil || string(reply.Body) != "hi" || reply.Encoding != encoding {
			t.Errorf("%v: queued = %v, error = %v", encoding, queued, err)
		}

		client.Close()
		if _, err := conn.Call(t.Context(), remoting.Request{}); err == nil || conn.Notify(remoting.Request{}) {
			t.Errorf("%v: a client that left was reached", encoding)
		}
	}
}

func TestOneWayRequestIsNotAnswered(t *testing.T) {
	client := listen(t, Config{}, echo).dialRaw()
	client.send(append(frame(1, remoting.FlagOneWay, nil), frame(2, 0, nil)...))
	client.expect(2)
}

func TestBadFrameIsExplainedAndHarmsNobodyElse(t *testing.T) {
	f := listen(t, Config{}, echo)
	bystander := f.dialRaw()
	for cause, raw := range map[string][]byte{
		"the limit is 16777216": append(append([]byte{2, 0, 0, 0}, frame(7, 0, nil)[4:]...), make([]byte, 1<<20)...),
		"malformed json header": bytes.Replace(frame(7, 0, nil), []byte(`{}`), []byte(`{]`), 1),
	} {
		client := f.dialRaw()
		client.send(append(frame(1, 0, nil), raw...))
		client.expect(1)
		if err := client.expect(7).Err(); err == nil || !strings.Contains(err.Error(), cause) || !f.logged(cause) {
			t.Errorf("error = %v, want %q there and in the log", err, cause)
		}
		client.expectEnd()
	}
	bystander.send(frame(3, 0, nil))
	bystander.expect(3)
}

func TestOversizedAnswerBecomesAFailure(t *testing.T) {
	f := listen(t, Config{}, func(_ *Conn, r *Request) { r.Reply(0, nil, make([]byte, remoting.MaxFrameSize)) })
	if _, err := f.dial(remoting.ConnConfig{}).Call(t.Context(), remoting.Request{}); !errors.Is(err, remoting.TooLarge) {
		t.Errorf("error = %v", err)
	}
}

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	f := listen(t, Config{}, func(c *Conn, r *Request) {
		if r.Opaque == 13 {
			panic("unlucky")
		}
		echo(c, r)
	})
	victim, bystander := f.dialRaw(), f.dialRaw()
	victim.send(frame(13, 0, nil))
	victim.expectEnd()
	bystander.send(frame(1, 0, nil))
	bystander.expect(1)
	if !f.logged("unlucky") {
		t.Error("the panic was not logged")
	}
}

func TestHalfClosedClientGetsItsAnswer(t *testing.T) {
	held := make(chan Responder, 1)
	f := listen(t, Config{HangUpGrace: patience}, hold(held))
	client := f.dialRaw()
	client.send(frame(1, 0, nil))
	check(t, client.Conn.(*net.TCPConn).CloseWrite())
	<-(<-f.conns).Draining()
	(<-held).Reply(0, nil, nil)
	client.expect(1)
	client.expectEnd()
}

func TestClientThatLeavesWithARequestHeldIsClosed(t *testing.T) {
	held := make(chan Responder, 1)
	f := listen(t, Config{}, hold(held))
	client := f.dialRaw()
	client.send(frame(1, 0, nil))
	late := <-held
	client.Close()
	eventually(t, "the connection is gone", func() bool { return f.Connections() == 0 })
	late.Reply(0, nil, nil)
}

func TestShutdownLetsOpenRequestsFinish(t *testing.T) {
	held := make(chan Responder, 2)
	f := listen(t, Config{}, hold(held))
	client := f.dialRaw()
	client.send(frame(1, 0, nil))
	open := <-held
	stopped := make(chan error)
	go func() { stopped <- f.Shutdown(t.Context()) }()
	<-(<-f.conns).Draining()
	client.send(frame(2, 0, nil))
	open.Reply(0, nil, make([]byte, 1<<20))
	client.expect(1)
	client.expectEnd()
	check(t, <-stopped)
	if len(held) > 0 {
		t.Error("a request was read during the shutdown")
	}
}

func TestShutdownGivesUpWhenItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{}, func(*Conn, *Request) {})
		client := f.pipe()
		client.send(frame(1, 0, nil))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		synctest.Wait()
		if err := f.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("error = %v", err)
		}
		client.expectEnd()
	})
}

func TestDrainWaitsForAnswersUntilItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := make(chan Responder, 2)
		f := newFixture(t, Config{}, hold(held))
		client := f.pipe()
		client.send(append(frame(1, 0, nil), frame(2, 0, nil)...))
		synctest.Wait()
		began := time.Now()
		(<-f.conns).Drain(time.Second)
		(<-held).Reply(0, nil, nil)
		client.expect(1)
		client.expectEnd()
		if time.Since(began) != time.Second {
			t.Errorf("closed after %v", time.Since(began))
		}
	})
}

func TestCloseSendsEarlierAnswersOnly(t *testing.T) {
	held := make(chan Responder, 2)
	f := listen(t, Config{}, hold(held))
	for range 2 { // The server goes on accepting.
		client := f.dialRaw()
		client.send(append(frame(1, 0, nil), frame(2, 0, nil)...))
		first, second := <-held, <-held
		first.Reply(0, nil, nil)
		first.conn.Close()
		second.Fail(remoting.NotLeader)
		client.expect(1)
		client.expectEnd()
	}
}

func TestOnlySilenceCountsAsIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newFixture(t, Config{}, echo).pipe()
		check(t, client.SetDeadline(time.Time{}))
		for i := range 5 {
			time.Sleep(119 * time.Second)
			client.send(frame(i, 0, nil))
			client.expect(i)
		}
		began := time.Now()
		client.expectEnd()
		if silence := time.Since(began); silence < 120*time.Second || silence > 135*time.Second {
			t.Errorf("closed after %v", silence)
		}
	})
}

func TestRelayPassesFramesBothWays(t *testing.T) {
	leader := listen(t, Config{}, echo)
	upstream := leader.dialRaw()
	forward := func(f *remoting.Frame) {
		if _, err := upstream.Write(f.Raw()); err != nil {
			t.Error(err)
		}
	}
	follower := listen(t, Config{MaxUnanswered: 1}, func(c *Conn, r *Request) {
		c.OnStrayResponse(forward)
		c.WillBlock()
		forward(r.Frame)
		r.Dismiss()
	})
	client := follower.dial(remoting.ConnConfig{OnRequest: func(c *remoting.Conn, r *remoting.Frame) { c.Reply(r, nil, r.Body) }})
	downstream := <-follower.conns
	go func() {
		for f, err := upstream.reader.Next(); err == nil; f, err = upstream.reader.Next() {
			err = downstream.WriteRaw(t.Context(), f.Raw())
			if err != nil {
				return
			}
		}
	}()
	for _, call := range []func(context.Context, remoting.Request) (*remoting.Frame, error){client.Call, client.Call, (<-leader.conns).Call} {
		if reply, err := call(t.Context(), remoting.Request{Body: []byte("hi")}); err != nil || string(reply.Body) != "hi" {
			t.Fatalf("error = %v", err)
		}
	}
}
