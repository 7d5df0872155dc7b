package server

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

func TestBytesSurvivePausingAndResuming(t *testing.T) {
	noise := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	calm := func(i int) bool { return i%100 < 50 }
	bodyOf := func(i int) []byte {
		if calm(i) {
			return noise[i : i+i%100]
		}
		if i%500 == 499 {
			return noise[i : i+1<<20]
		}
		return noise[i : i+i*7919%9000]
	}
	next := 0
	f := listen(t, Config{}, func(c *Conn, r *Request) {
		if next%5 == 0 {
			c.WillBlock()
		}
		if int(r.Opaque) != next || !bytes.Equal(r.Body, bodyOf(next)) {
			t.Errorf("request %d is damaged or out of order", next)
			c.Close()
		}
		next++
		r.Reply(0, nil, nil)
	})
	client := f.dialRaw()
	for i := range 6000 {
		if !calm(i) {
			client.send(frame(i, remoting.FlagOneWay, bodyOf(i)))
			continue
		}
		client.send(frame(i, 0, bodyOf(i))) // Waiting lets the server catch up and go back to netpoll.
		client.expect(i)
	}
}

// flood writes until TCP pushes back, and returns the bytes that were taken.
func flood(t *testing.T, client rawClient, request []byte) (taken int) {
	for taken < 256<<20 {
		check(t, client.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		n, err := client.Write(request)
		if taken += n; err != nil {
			return taken
		}
	}
	t.Fatal("the server took 256 MiB without pushing back")
	return taken
}

func TestBlockedHandlerPushesBack(t *testing.T) {
	resume := make(chan struct{})
	var handled atomic.Int64
	f := listen(t, Config{}, func(c *Conn, _ *Request) {
		c.WillBlock()
		select {
		case <-resume:
		case <-c.Context().Done():
		}
		handled.Add(1)
	})
	request := frame(1, remoting.FlagOneWay, make([]byte, 64<<10))
	taken := flood(t, f.dialRaw(), request)
	close(resume)
	eventually(t, "all is handled", func() bool { return handled.Load() == int64(taken/len(request)) })
}

func TestClientThatNeverReadsCostsBoundedMemory(t *testing.T) {
	f := listen(t, Config{}, echo)
	request := frame(1, 0, make([]byte, 64<<10))
	flood(t, f.dialRaw(), request)
	if waiting := (<-f.conns).output.Size(); waiting > f.config.MaxOutput+len(request) {
		t.Errorf("%d bytes are waiting", waiting)
	}
}

func TestClientThatNeverReadsIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{}, echo)
		f.pipe().send(frame(1, 0, nil))
		began := time.Now()
		<-(<-f.conns).Context().Done()
		if time.Since(began) != 30*time.Second || !f.logged("does not read") {
			t.Errorf("closed after %v", time.Since(began))
		}
	})
}

func TestReadingPausesAtTheUnansweredLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := make(chan Responder, 10)
		client := newFixture(t, Config{MaxUnanswered: 3}, hold(held)).pipe()
		client.send(bytes.Repeat(frame(1, 0, nil), 10))
		for range 4 {
			time.Sleep(time.Hour) // Being held up is not being idle.
			if len(held) != 3 {
				t.Fatalf("%d requests are open", len(held))
			}
			(<-held).Dismiss()
		}
	})
}

func TestLargeAnswersStayWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, answers = 100_000, 8
		var built atomic.Int32
		f := newFixture(t, Config{AnswerBudget: 3 * size}, func(c *Conn, r *Request) {
			responder, mark := r.Responder, byte(r.Opaque)
			go func() {
				reserved, err := c.Reserve(t.Context(), size)
				if err != nil {
					t.Error(err)
					return
				}
				defer reserved.Release()
				built.Add(1)
				reserved.Body = append(reserved.Body, bytes.Repeat([]byte{mark}, size)...)
				responder.ReplyReserved(0, nil, reserved)
			}()
		})
		client := f.pipe()
		for i := range answers {
			client.send(frame(i, 0, nil))
		}
		if synctest.Wait(); built.Load() != 3 {
			t.Errorf("%d answers were built for a client that has read none", built.Load())
		}
		for range answers {
			reply, err := client.reader.Next()
			if err != nil || !bytes.Equal(reply.Body, bytes.Repeat([]byte{byte(reply.Opaque)}, size)) {
				t.Fatalf("an answer is damaged, error = %v", err)
			}
		}

		conn := <-f.conns
		_, err := conn.Reserve(t.Context(), 10*size) // One answer always fits.
		check(t, err)
		time.AfterFunc(time.Second, conn.Close)
		if _, err := conn.Reserve(t.Context(), 1); !errors.Is(err, context.Canceled) {
			t.Errorf("after the close, error = %v", err)
		}
		time.Sleep(closeGrace)
	})
}

// pipeline returns a function that sends n requests at once, and waits for their answers.
func pipeline(t testing.TB, encoding remoting.Encoding) func(n int) {
	f := listen(t, Config{}, func(_ *Conn, r *Request) {
		var h remoting.SendHeader
		if err := r.DecodeHeader(&h); err != nil {
			r.Fail(err)
			return
		}
		r.Reply(0, &remoting.SendResultHeader{MessageID: h.Topic, QueueID: h.QueueID}, nil)
	})
	client := f.dial(remoting.ConnConfig{Encoding: encoding})
	topic, body := []byte("orders"), make([]byte, 1024)
	results := make(chan error, 256)
	done := func(_ *remoting.Frame, err error) { results <- err }
	return func(n int) {
		for range n {
			request := remoting.Request{Code: remoting.CodeSendV2, Header: &remoting.SendHeader{Topic: topic}, Body: body}
			if err := client.Go(t.Context(), request, patience, done); err != nil {
				t.Fatal(err)
			}
		}
		for range n {
			if err := <-results; err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestPipelinedSendAllocatesNothingOfItsOwn(t *testing.T) {
	const burst = 128
	send := pipeline(t, remoting.JSON)
	// A burst may refill a pool; anything per request would count in full.
	if n := testing.AllocsPerRun(50, func() { send(burst) }); n >= burst/2 {
		t.Errorf("%v allocations for %d requests", n, burst)
	}
}

func BenchmarkPipelinedSend(b *testing.B) {
	for _, encoding := range []remoting.Encoding{remoting.JSON, remoting.Msgpack} {
		b.Run(encoding.String(), func(b *testing.B) {
			send := pipeline(b, encoding)
			b.ReportAllocs()
			b.ResetTimer()
			for left := b.N; left > 0; left -= 128 {
				send(min(left, 128))
			}
		})
	}
}
