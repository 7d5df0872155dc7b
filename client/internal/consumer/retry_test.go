package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

var atOnce = []time.Duration{0}

func failing(_ context.Context, d *client.Delivery) error { return fmt.Errorf("failure %d", d.Attempt) }

// awaitRetry waits for the one retry that is not due yet, and returns how long after d's arrival it will be.
func (r *rig) awaitRetry(d *client.Delivery) (wait time.Duration) {
	r.t.Helper()
	testkit.Eventually(r.t, "a retry waits", func() bool {
		for timer, err := range r.admin.Timers(r.ctx, client.TimerFilter{Topic: remoting.RetryTopic(group)}) {
			if err == nil && timer.Due.After(d.StoredAt) {
				wait = timer.Due.Sub(d.StoredAt)
			}
		}
		return wait > 0
	})
	return wait
}

func TestAFailingMessageClimbsTheLadderAndBecomesADeadLetter(t *testing.T) {
	r := newRig(t, 1)
	m := r.join(client.Subscription{}, failing)
	sent := client.Message{Topic: topic, Body: []byte("a"), Tag: "paid", Keys: []string{"k"}, Properties: map[string]string{"p": "v"}}
	receipt := r.sendMessage(sent)

	for i, step := range strings.Fields("10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h") {
		want, _ := time.ParseDuration(step)
		d := m.await(i + 1)[i]
		if d.Attempt != i+1 || d.ID != receipt.ID || !reflect.DeepEqual(d.Message, sent) || i > 0 && d.LastError != fmt.Sprint("failure ", i) {
			t.Fatalf("delivery %d is %+v", i+1, d)
		}
		if wait := r.awaitRetry(d); wait < want || wait >= want+20*time.Second {
			t.Fatalf("attempt %d is followed by a wait of %v, want %v", i+1, wait, want)
		}
		r.Advance(want)
	}
	dead := r.awaitDeadLetters(1)[0]
	if dead.ID != receipt.ID || dead.LastError != "failure 17" || !reflect.DeepEqual(dead.Message, sent) || len(m.all()) != 17 {
		t.Errorf("after %d attempts the dead letter is %+v", len(m.all()), dead)
	}
}

func TestTheHandlerThenTheSubscriptionThenTheGroupChoosesTheWait(t *testing.T) {
	for name, tc := range map[string]struct {
		backoff []time.Duration
		err     error
		want    time.Duration
	}{
		"handler":      {[]time.Duration{2 * time.Hour}, fmt.Errorf("wrapped: %w", client.RetryAfter(nil, time.Hour)), time.Hour},
		"subscription": {[]time.Duration{2 * time.Hour}, errors.New("no"), 2 * time.Hour},
		"group":        {nil, errors.New("no"), 3 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.must(r.admin.CreateGroup(r.ctx, client.Group{Name: group, MaxAttempts: 2, Backoff: []time.Duration{3 * time.Hour}}))
			r.send("a")
			m := r.join(client.Subscription{Backoff: tc.backoff}, func(context.Context, *client.Delivery) error { return tc.err })
			if wait := r.awaitRetry(m.await(1)[0]); wait.Truncate(time.Minute) != tc.want {
				t.Fatalf("the wait is %v, want %v", wait, tc.want)
			}
			r.Advance(tc.want)
			r.awaitDeadLetters(1)
			m.expect("a", "a")
		})
	}
}

func TestErrDeadLetterSkipsTheRetries(t *testing.T) {
	r := newRig(t, 1)
	r.send("a")
	r.join(client.Subscription{}, func(context.Context, *client.Delivery) error {
		return fmt.Errorf("bad\x01\x02\xff%s: %w", strings.Repeat("é", 40_000), client.ErrDeadLetter)
	})
	if dead := r.awaitDeadLetters(1)[0]; !strings.HasPrefix(dead.LastError, "bad  éé") {
		t.Errorf("LastError = %.40q", dead.LastError)
	}
	r.awaitOffset(1)
}

func TestAHandlerThatPanicsOverrunsOrExitsHasOnlyFailed(t *testing.T) {
	r := newRig(t, 1)
	causes := map[string]string{"panic": "panicked: boom", "overrun": "took over", "exit": "ended its goroutine"}
	r.send("panic", "overrun", "exit")
	stuck := newGate(t)
	sub := client.Subscription{MaxAttempts: 1, Concurrency: 2, HandlerTimeout: time.Second}
	m := r.join(sub, func(_ context.Context, d *client.Delivery) error {
		switch d.Tag {
		case "panic":
			panic("boom")
		case "overrun":
			<-stuck.Done()
		case "exit":
			runtime.Goexit()
		}
		return nil
	})
	for _, dead := range r.awaitDeadLetters(3) {
		if !strings.Contains(dead.LastError, causes[dead.Tag]) {
			t.Errorf("%s: LastError = %q", dead.Tag, dead.LastError)
		}
	}
	r.send("fine")
	m.await(4)
	m.leave() // The stuck handler does not hold it up.
	if got := r.offset(); got != 4 {
		t.Errorf("the offset is %d, want 4", got)
	}
}

func TestTheOffsetWaitsUntilAFailedMessageIsHandedBack(t *testing.T) {
	r := newRig(t, 1)
	r.send("before", "bad", "after")
	var refused atomic.Int32
	healed := newGate(t)
	c := r.proxied(remoting.CodeSendBack, func(*remoting.Frame) error {
		if healed.Err() == nil {
			refused.Add(1)
			return remoting.DiskFull
		}
		return nil
	})
	m := r.joinOn(c, client.Subscription{Backoff: atOnce}, func(ctx context.Context, d *client.Delivery) error {
		if d.Tag == "bad" && d.Attempt == 1 {
			return failing(ctx, d)
		}
		return nil
	})
	m.await(3)
	testkit.Eventually(t, "a commit interval of refusals has passed", func() bool { return refused.Load() >= 4 })
	r.awaitOffset(1)
	healed.open()
	r.awaitOffset(3)
	m.expect("before", "bad", "after", "bad")
}

func TestARetryReachesOnlyTheGroupAndTheHandlerThatFailed(t *testing.T) {
	r := newRig(t, 1)
	r.createTopic("refunds", 1)
	c := r.Client(t)
	other := r.joinOn(c, client.Subscription{Group: "audit"}, nil)
	refunds := r.joinOn(c, client.Subscription{Topic: "refunds"}, nil)
	orders := r.joinOn(c, client.Subscription{MaxAttempts: 3, Backoff: atOnce}, failing)
	r.send("a")
	r.awaitDeadLetters(1)
	orders.expect("a", "a", "a")
	other.expect("a")
	refunds.expect()
}

func TestAFailedBatchComesAgainOneAtATime(t *testing.T) {
	r := newRig(t, 1)
	sent := r.sendNumbers(0, 100)
	m := new(member)
	var largest atomic.Int32
	r.run(m, func(ctx context.Context) error {
		sub := client.Subscription{BatchSize: 40, Concurrency: 1, MaxAttempts: 2, Backoff: atOnce}
		return r.c.ConsumeBatch(ctx, complete(sub), func(_ context.Context, batch []*client.Delivery) error {
			largest.Store(max(largest.Load(), int32(len(batch))))
			for _, d := range batch {
				if string(d.Body) == "0" {
					return errors.New("poison")
				}
			}
			for _, d := range batch {
				m.add(d)
			}
			return nil
		})
	})
	m.expect(sent[1:]...)
	if dead := r.awaitDeadLetters(1); len(dead) != 1 || string(dead[0].Body) != "0" || largest.Load() != 40 {
		t.Errorf("there are %d dead letters, and the largest batch had %d", len(dead), largest.Load())
	}
}

func TestABroadcastMemberRetriesByItselfAndThenMovesOn(t *testing.T) {
	r := newRig(t, 1)
	r.send("a", "b")
	sub := client.Subscription{Broadcast: true, Ordered: true, MaxAttempts: 2, Backoff: atOnce}
	r.join(sub, failing).expectInOrder("a", "a", "b", "b")
	if dead := r.deadLetters(); len(dead) > 0 {
		t.Errorf("there are %d dead letters", len(dead))
	}
}

func TestABodyThatExpandsTooFarFailsWithoutReachingTheHandler(t *testing.T) {
	r := newRig(t, 1)
	_, err := r.ClientWith(t, client.Config{Compression: client.CompressZstd}).Send(r.ctx, client.Message{Topic: topic, Body: make([]byte, 1<<20)})
	r.must(err)
	r.send("small")
	frugal := r.ClientWith(t, client.Config{MaxExpandedBytes: 1 << 10})
	m := r.joinOn(frugal, client.Subscription{MaxAttempts: 1}, nil)
	if dead := r.awaitDeadLetters(1)[0]; len(dead.Body) != 1<<20 || !strings.Contains(dead.LastError, "expands") {
		t.Errorf("the dead letter has %d bytes and the error %q", len(dead.Body), dead.LastError)
	}
	m.expect("small")

	var corrupt []bool
	for d, err := range frugal.Read(r.ctx, client.Range{Topic: topic}) {
		corrupt = append(corrupt, d != nil && errors.Is(err, client.ErrCorrupt))
	}
	if fmt.Sprint(corrupt) != "[true false]" {
		t.Errorf("Read reported corruption as %v", corrupt)
	}
}

func TestARedrivenMessageStartsAfreshEvenInAnOrderedGroup(t *testing.T) {
	r := newRig(t, 1)
	var repaired atomic.Bool
	m := r.join(client.Subscription{Ordered: true, MaxAttempts: 2, Backoff: atOnce}, func(ctx context.Context, d *client.Delivery) error {
		if repaired.Load() {
			return nil
		}
		return failing(ctx, d)
	})
	r.send("a")
	r.awaitDeadLetters(1)
	repaired.Store(true)
	_, err := r.admin.RedriveDeadLetters(r.ctx, client.DeadLetterFilter{Group: group})
	r.must(err)
	if got := m.await(3); got[2].Attempt != 1 || got[2].ID != got[0].ID || !reflect.DeepEqual(got[2].Message, got[0].Message) {
		t.Errorf("%+v was redriven as %+v", got[0], got[2])
	}
}

func TestARetryThatNoMemberWantsEndsAsADeadLetter(t *testing.T) {
	r := newRig(t, 1)
	r.must(r.admin.CreateGroup(r.ctx, client.Group{Name: group, MaxAttempts: 2, Backoff: []time.Duration{time.Hour}}))
	r.send("created")
	old := r.join(client.Subscription{}, failing)
	r.awaitRetry(old.await(1)[0])
	old.leave()
	narrow := r.join(client.Subscription{Tags: []string{"paid"}}, nil)
	r.Advance(time.Hour)
	if dead := r.awaitDeadLetters(1)[0]; !strings.Contains(dead.LastError, `does not want tag "created"`) {
		t.Errorf("LastError = %q", dead.LastError)
	}
	narrow.expect()
}
