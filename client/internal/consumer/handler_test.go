package consumer_test

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestADeliveryIsTheMessageThatWasSent(t *testing.T) {
	r := newRig(t, 2)
	sent := client.Message{
		Topic: topic, Body: make([]byte, 64<<10), Tag: "支付", Keys: []string{"a", "b"},
		Properties: map[string]string{"region": "eu"}, OrderKey: "customer-1",
	}
	began := time.Now().Add(-time.Second)
	receipt, err := r.ClientWith(t, client.Config{Compression: client.CompressLZ4}).Send(r.ctx, sent)
	r.must(err)
	d := r.join(client.Subscription{Tags: []string{"支付"}}, nil).await(1)[0]
	if !reflect.DeepEqual(d.Message, sent) || d.ID != receipt.ID || d.Queue != receipt.Queue || d.Offset != receipt.Offset ||
		d.Attempt != 1 || d.SentAt.Before(began) || d.StoredAt.Before(began) {
		d.Body = nil
		t.Errorf("got %+v for %+v", d, receipt)
	}
	if err := d.Ack(r.ctx); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("Ack() of a handler's delivery = %v, want ErrInvalid", err)
	}
}

func TestASlowConsumerHoldsFewHandlersAndLittleMemory(t *testing.T) {
	const size, count, buffer = 16 << 10, 200, 256 << 10
	r := newRig(t, 1)
	for range count {
		r.sendMessage(client.Message{Body: make([]byte, size)})
	}
	var fetched atomic.Int64
	probed, slow := newGate(t), newGate(t)
	c := r.proxied(remoting.CodePull, func(request *remoting.Frame) error {
		var pull remoting.PullHeader
		if aboutTopic(request) && request.DecodeHeader(&pull) == nil {
			fetched.Store(pull.QueueOffset)
			if pull.Flags&remoting.PullSuspend == 0 { // It has stopped fetching, and only looks for a reset.
				probed.open()
			}
		}
		return nil
	})
	m := r.joinOn(c, client.Subscription{Concurrency: 3, BufferBytes: buffer}, slow.holding())
	m.await(3)
	<-probed.Done()
	if len(m.all()) != 3 || fetched.Load()*size > buffer {
		t.Errorf("%d handlers run and %d messages are fetched", len(m.all()), fetched.Load())
	}
	slow.open()
	m.await(count)
}

func TestHooksSeeEachAttempt(t *testing.T) {
	type traceKey struct{}
	r := newRig(t, 1)
	events := make(chan client.HandleEvent, 2)
	c := r.ClientWith(t, client.Config{Hooks: client.Hooks{
		Extract: func(ctx context.Context, properties map[string]string) context.Context {
			return context.WithValue(ctx, traceKey{}, properties["trace"])
		},
		Handled: func(event client.HandleEvent) { events <- event },
	}})
	r.sendMessage(client.Message{Body: []byte("a"), Properties: map[string]string{"trace": "7"}})
	r.joinOn(c, client.Subscription{Ordered: true, Backoff: atOnce}, func(ctx context.Context, d *client.Delivery) error {
		if ctx.Value(traceKey{}) != "7" {
			t.Error("the handler's context lacks the trace")
		}
		if d.Attempt == 1 {
			return failing(ctx, d)
		}
		return nil
	})
	for attempt := 1; attempt <= 2; attempt++ {
		e := <-events
		if e.Group != group || e.Topic != topic || e.Messages != 1 || e.Attempt != attempt || e.Duration > testkit.Patience || (e.Err == nil) != (attempt == 2) {
			t.Errorf("event %d is %+v", attempt, e)
		}
	}
}

func TestAReplyReachesTheRequester(t *testing.T) {
	r := newRig(t, 1)
	server := r.Client(t)
	r.joinOn(server, client.Subscription{}, func(ctx context.Context, d *client.Delivery) error {
		return server.Reply(ctx, d, client.Message{Body: append(d.Body, " pong"...), Properties: map[string]string{"status": "ok"}})
	})
	ctx, cancel := context.WithTimeout(r.ctx, testkit.Patience)
	defer cancel()
	reply, err := r.c.Request(ctx, client.Message{Topic: topic, Body: []byte("ping")})
	if err != nil || string(reply.Body) != "ping pong" || reply.Properties["status"] != "ok" {
		t.Errorf("Request() = %+v, %v", reply, err)
	}
}

func TestAReplyThatNobodyAwaitsFailsAtOnce(t *testing.T) {
	r := newRig(t, 1)
	r.send("no request")
	asker := r.Client(t)
	asked := make(chan error)
	go func() {
		_, err := asker.Request(r.ctx, client.Message{Topic: topic, Body: []byte("ping")})
		asked <- err
	}()
	got := r.join(client.Subscription{Ordered: true}, nil).await(2)
	pong := client.Message{Body: []byte("pong")}
	if err := r.c.Reply(r.ctx, got[0], pong); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("Reply() to a plain message = %v, want ErrInvalid", err)
	}
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	_ = asker.Close(ended) // It fails, since the request is open.
	if err := <-asked; err == nil {
		t.Error("Request() = nil, although nobody replied")
	}
	testkit.Eventually(t, "the requester is known to be gone", func() bool { return errors.Is(r.c.Reply(r.ctx, got[1], pong), client.ErrNotOnline) })
}
