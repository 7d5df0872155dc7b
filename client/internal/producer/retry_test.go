package producer_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestErrorsKeepTheirIdentityAndOnlyFinalOnesAreNotRetried(t *testing.T) {
	r := newRig(t, 1)
	for _, tc := range []struct {
		reason      remoting.Reason
		code, class client.Code
		attempts    int64
	}{
		{remoting.TooLarge, client.ErrTooLarge, client.ErrFinal, 1},
		{remoting.Forbidden, client.ErrForbidden, client.ErrFinal, 1},
		{remoting.Invalid, client.ErrInvalid, client.ErrFinal, 1},
		{remoting.TopicNotFound, client.ErrTopicNotFound, client.ErrFinal, 1},
		{remoting.NotLeader, client.ErrNoLeader, client.ErrRetriable, 3},
		{remoting.NoMajority, client.ErrNoMajority, client.ErrRetriable, 3},
		{remoting.TooFewReplicas, client.ErrTooFewReplicas, client.ErrRetriable, 3},
		{remoting.DiskFull, client.ErrDiskFull, client.ErrRetriable, 3},
		{remoting.QuotaExceeded, client.ErrQuotaExceeded, client.ErrRetriable, 3},
		{remoting.Busy, client.ErrBusy, client.ErrRetriable, 3},
		{remoting.OutcomeUnknown, client.ErrOutcomeUnknown, client.ErrOutcomeUnknown, 3},
		{"from a later release", "from a later release", client.ErrOutcomeUnknown, 3},
	} {
		var attempts atomic.Int64
		c := r.tapped(client.Config{MaxAttempts: 3}, testkit.Tap{Requests: func(*remoting.Frame) error {
			attempts.Add(1)
			return tc.reason
		}})
		_, err := c.Send(r.ctx, message("m"))
		if expectError(t, err, tc.code, tc.class); attempts.Load() != tc.attempts {
			t.Errorf("%s: %d attempts, want %d", tc.reason, attempts.Load(), tc.attempts)
		}
	}
}

func TestAReadOnlyTopicIsAFinalError(t *testing.T) {
	r := newRig(t, 2)
	send(t, r.c, message("before"))
	must(t, r.c.Admin().UpdateTopic(r.ctx, topic, client.TopicChange{ReadOnly: new(true)}))
	for _, m := range []client.Message{message("m"), keyed("k", "m")} {
		_, err := r.c.Send(r.ctx, m)
		expectError(t, err, client.ErrForbidden, client.ErrFinal)
	}
	must(t, r.c.Admin().UpdateTopic(r.ctx, topic, client.TopicChange{ReadOnly: new(false)}))
	send(t, r.c, message("after"))
}

func TestRetriesAreUnlimitedWithinTheDeliveryTimeout(t *testing.T) {
	r := newRig(t, 1)
	send(t, r.tapped(client.Config{RetryBackoff: time.Microsecond}, testkit.Tap{Requests: testkit.Times(100, remoting.NoMajority)}), message("late"))

	c := r.tapped(client.Config{DeliveryTimeout: time.Second, RetryBackoff: 10 * time.Second}, testkit.Tap{Requests: testkit.Times(1, remoting.DiskFull)})
	_, err := c.Send(r.ctx, message("never"))
	expectError(t, err, client.ErrDiskFull, client.ErrRetriable, context.DeadlineExceeded)
	r.expect("late")
}

func TestNoAttemptBeginsJustBeforeTheDeliveryTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	r := newRig(t, 1)
	var attempts atomic.Int64
	c := r.tapped(client.Config{DeliveryTimeout: timeout, RetryBackoff: time.Millisecond}, testkit.Tap{Requests: func(*remoting.Frame) error {
		attempts.Add(1)
		time.Sleep(timeout - timeout/8)
		return remoting.NoMajority
	}})
	_, err := c.Send(r.ctx, message("m"))
	if !errors.Is(err, context.DeadlineExceeded) || attempts.Load() > 1 {
		t.Errorf("got %v after %d attempts, want the timeout after one", err, attempts.Load())
	}
}

func TestAnUnansweredAttemptMakesEveryLaterFailureUnknown(t *testing.T) {
	r := newRig(t, 4)
	var attempts atomic.Int64
	c := r.tapped(client.Config{}, testkit.Tap{
		Requests: func(*remoting.Frame) error {
			if attempts.Add(1) > 1 {
				return remoting.Forbidden
			}
			return nil
		},
		Answers: testkit.Times(1, testkit.ErrCut),
	})
	receipt, err := c.Send(r.ctx, message("m"))
	expectError(t, err, client.ErrOutcomeUnknown, client.ErrForbidden)
	if found, err := r.c.Admin().FindByID(r.ctx, topic, receipt.ID); err != nil || len(found) != 1 {
		t.Errorf("the failed send's id finds %v, %v", found, err)
	}
}

func TestASendThatIsGivenUpBeforeItLeftIsNeverStored(t *testing.T) {
	r := newRig(t, 1)
	send(t, r.c, keyed("k", "first"))
	retrying := make(chan client.SendEvent, 1000)
	c := r.ClientWith(t, client.Config{Hooks: client.Hooks{Retried: func(e client.SendEvent) { retrying <- e }}})
	r.StopBroker()
	c.SendAsync(r.ctx, keyed("k", "before"), nil)
	testkit.Receive(t, retrying)
	_, err := c.Send(within(t, 20*time.Millisecond), keyed("k", "withdrawn"))
	expectError(t, err, client.ErrRetriable, context.DeadlineExceeded)
	c.SendAsync(r.ctx, keyed("k", "after"), nil)
	r.StartBroker()
	must(t, c.Flush(r.ctx))
	r.expect("first", "before", "after")
}

func TestAMessageThatTheBrokerRefusesFailsAlone(t *testing.T) {
	r := newRig(t, 1)
	lookUps := newGate(t) // Until it opens, all the messages gather in one batch.
	c := r.tapped(client.Config{}, testkit.Tap{Code: remoting.CodeRoute, Requests: lookUps.hold})
	errs := make([]error, 5)
	for i, delay := range []time.Duration{time.Hour, time.Hour, 10 * 365 * 24 * time.Hour, time.Hour, time.Hour} {
		m := keyed("k", string(rune('a'+i)))
		m.Delay = delay
		c.SendAsync(r.ctx, m, func(_ client.Receipt, err error) { errs[i] = err })
	}
	lookUps.open()
	must(t, c.Flush(r.ctx))
	expectError(t, errs[2], client.ErrFinal)
	r.Advance(time.Hour)
	r.await("a", "b", "d", "e")
}

// unreliable returns a rule that gives one of the verdicts to about one frame in n.
func unreliable(n int, faults *atomic.Int64, verdicts ...error) testkit.Rule {
	return func(*remoting.Frame) error {
		if rand.N(n) > 0 {
			return nil
		}
		faults.Add(1)
		return verdicts[rand.N(len(verdicts))]
	}
}

func TestEachMessageIsStoredOnceAndInOrderOnABadNetwork(t *testing.T) {
	for name, keys := range map[string]int{"with keys": 11, "without": 0} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3)
			var faults atomic.Int64
			c := r.tapped(client.Config{BufferBytes: 2 << 20}, testkit.Tap{
				Requests: unreliable(25, &faults, testkit.ErrCut, remoting.Busy, remoting.NoMajority, remoting.OutcomeUnknown),
				Answers:  unreliable(25, &faults, testkit.ErrCut, remoting.OutcomeUnknown),
			})
			l := &ledger{t: t, keys: keys, size: 2000}
			for faults.Load() < 60 {
				l.send(c, 100)
			}
			l.expectAllStored(c, r.c)
		})
	}
}

func TestSendsThatFailLeaveTheRestInOrder(t *testing.T) {
	r := newRig(t, 2)
	var faults atomic.Int64
	c := r.tapped(client.Config{MaxAttempts: 2, BufferBytes: 1 << 20}, testkit.Tap{
		Requests: unreliable(10, &faults, remoting.Forbidden, remoting.DiskFull, remoting.TooLarge, testkit.ErrCut),
		Answers:  unreliable(20, &faults, remoting.OutcomeUnknown),
	})
	l := &ledger{t: t, keys: 5, size: 8000}
	for faults.Load() < 100 {
		l.send(c, 20)
	}
	must(t, c.Flush(r.ctx))
	if failed := l.audit(r.c); failed == 0 || failed == len(l.outcomes) {
		t.Errorf("%d of %d sends failed, which tests nothing", failed, len(l.outcomes))
	}
}

func TestALostAnswerIsAskedForAgainAfterTheRequestTimeout(t *testing.T) {
	r := newRig(t, 4)
	c := r.tapped(client.Config{RequestTimeout: 500 * time.Millisecond}, testkit.Tap{Answers: testkit.Times(1, testkit.ErrDrop)})
	l := &ledger{t: t}
	l.send(c, 10)
	l.expectAllStored(c, r.c)
}

func TestWithoutIdempotenceARetryRepeatsButKeepsAKeysOrder(t *testing.T) {
	r := newRig(t, 1)
	refuse, lose := testkit.Times(1, remoting.Busy), testkit.Times(1, testkit.ErrCut)
	first := newGate(t)
	c := r.tapped(client.Config{DisableIdempotence: true}, testkit.Tap{
		Requests: func(f *remoting.Frame) error {
			_ = first.hold(f)
			return refuse(f)
		},
		Answers: lose,
	})
	c.SendAsync(r.ctx, keyed("k", "a"), nil)
	first.awaitArrival(t)
	c.SendAsync(r.ctx, keyed("k", "b"), nil)
	first.open()
	must(t, c.Flush(r.ctx))
	r.expect("a", "a", "b")
}

func TestARetryAfterARestartGetsTheFirstReceipt(t *testing.T) {
	r := newRig(t, 1)
	answers := newGate(t)
	var once sync.Once
	c := r.tapped(client.Config{}, testkit.Tap{Answers: func(f *remoting.Frame) (verdict error) {
		once.Do(func() { _, verdict = answers.hold(f), testkit.ErrCut })
		return verdict
	}})
	l := &ledger{t: t, keys: 3, size: 1000}
	l.send(c, 1000)
	answers.awaitArrival(t)
	r.StopBroker()
	r.StartBroker()
	answers.open()
	l.expectAllStored(c, r.c)
}

func TestSendsGoOnWithTheNameServerDown(t *testing.T) {
	r := newRig(t, 2)
	l := &ledger{t: t, keys: 3}
	l.send(r.c, 10)
	must(t, r.c.Flush(r.ctx))
	r.StopBroker()
	l.send(r.c, 10)
	r.StartBroker()
	r.StopNameServer()
	l.send(r.c, 10)
	must(t, r.c.Flush(r.ctx))
	r.StartNameServer()
	eventually(t, "the topic has a route again", func() bool { return len(r.Messages(t, topic)) > 0 })
	l.expectAllStored(r.c, r.c)
}

func TestSendsFollowATopicThatShrinksOrIsCreatedAgain(t *testing.T) {
	r := newRig(t, 8)
	c := r.Client(t)
	send(t, c, message("m"))
	must(t, r.c.Admin().UpdateTopic(r.ctx, topic, client.TopicChange{Queues: new(1), ReadQueues: new(1)}))
	for range 10 {
		if got := send(t, c, message("m")); got.Queue.ID != 0 {
			t.Fatalf("a message went to %v", got.Queue)
		}
	}
	eventually(t, "a key of the last queue has moved", func() bool {
		_, err := c.Send(r.ctx, keyed("g", "m"))
		if err != nil {
			expectError(t, err, client.ErrQueueNotFound, client.ErrRetriable)
		}
		return err == nil
	})

	must(t, r.c.Admin().DeleteTopic(r.ctx, topic))
	must(t, r.c.Admin().CreateTopic(r.ctx, client.Topic{Name: topic, Queues: 1}))
	send(t, c, message("again"))
	r.expect("again")
}

func TestAnotherCallsFailureDoesNotLendItsClass(t *testing.T) {
	r := newRig(t, 1)
	_, final := r.c.Send(r.ctx, client.Message{})
	ctx, cancel := context.WithCancelCause(r.ctx) // As an errgroup ends its context.
	c := r.tapped(client.Config{}, testkit.Tap{Answers: func(*remoting.Frame) error {
		cancel(final)
		return testkit.ErrDrop
	}})
	_, err := c.Send(ctx, message("stored"))
	expectError(t, err, client.ErrOutcomeUnknown, context.Canceled)
	_, err = r.c.Send(ctx, message("not sent"))
	expectError(t, err, client.ErrRetriable, context.Canceled)
	_, err = r.ClientWith(t, checkedBy(verdict(errUnsure))).SendTx(r.ctx, message("undecided"), verdict(final))
	expectError(t, err, client.ErrOutcomeUnknown, final)
	r.expect("stored")
}

func TestABatchLeavesAQueueThatWentWhileItWasUnderWay(t *testing.T) {
	r := newRig(t, 2)
	requests := newGate(t)
	c := r.tapped(client.Config{}, testkit.Tap{Requests: requests.hold})
	l := &ledger{t: t, size: 40 << 10} // A batch each, so both queues get some.
	l.send(c, 4)
	requests.awaitArrival(t)
	must(t, r.c.Admin().UpdateTopic(r.ctx, topic, client.TopicChange{Queues: new(1), ReadQueues: new(1)}))
	_, _ = c.Recall(within(t, 200*time.Millisecond), topic, "none") // It reads the new route, and then waits at the gate.
	requests.open()
	must(t, c.Flush(within(t, testkit.Patience)))
	l.expectAllStored(c, r.c)
}
