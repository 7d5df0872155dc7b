package clienttest_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var reminder = client.Message{Topic: "reminders", Body: []byte("pay")}

func TestAdvanceAndWaitIdleStepThroughATimerAndItsRetry(t *testing.T) {
	t.Parallel()
	cluster := clienttest.Start(t)
	c := cluster.Client(t)
	m := reminder
	m.Delay = 30 * time.Minute
	_, err := c.Send(t.Context(), m)
	testkit.Must(t, err)

	var attempts atomic.Int64
	var consumer sync.WaitGroup
	t.Cleanup(consumer.Wait)
	consumer.Go(func() {
		err := c.Consume(t.Context(), client.Subscription{Group: "mailer", Topic: m.Topic}, func(context.Context, *client.Delivery) error {
			if attempts.Add(1) == 1 {
				return client.RetryAfter(errors.New("the mail server is down"), time.Hour)
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	for _, step := range []struct {
		advance  time.Duration
		attempts int64
	}{{0, 0}, {25 * time.Minute, 0}, {5 * time.Minute, 1}, {55 * time.Minute, 1}, {5 * time.Minute, 2}, {24 * time.Hour, 2}} {
		cluster.Advance(step.advance)
		cluster.WaitIdle(t, "mailer")
		if got := attempts.Load(); got != step.attempts {
			t.Fatalf("%v ahead, there were %d attempts; want %d", time.Until(cluster.Now()).Round(time.Minute), got, step.attempts)
		}
	}
}

func TestWaitIdleWaitsForAGroupThatHasNotJoinedYet(t *testing.T) {
	t.Parallel()
	cluster := clienttest.Start(t)
	c := cluster.Client(t)
	for range 200 {
		c.SendAsync(t.Context(), reminder, nil)
	}
	testkit.Must(t, c.Flush(t.Context()))
	var handled atomic.Int64
	go func() {
		_ = c.Consume(t.Context(), client.Subscription{Group: "mailer", Topic: reminder.Topic}, func(context.Context, *client.Delivery) error {
			handled.Add(1)
			return nil
		})
	}()
	if cluster.WaitIdle(t, "mailer"); handled.Load() != 200 {
		t.Errorf("it returned after %d messages", handled.Load())
	}
}

func TestAClusterKeepsItsAddressesAndMessagesThroughRestartsAndSharesNothing(t *testing.T) {
	t.Parallel()
	cluster, other := clienttest.Start(t), clienttest.Start(t)
	nameServer, broker := cluster.NameServer(), cluster.Broker()
	_, err := cluster.Client(t).Send(t.Context(), reminder)
	testkit.Must(t, err)
	for range 2 { // The second call changes nothing.
		cluster.StopBroker()
		cluster.StopNameServer()
	}
	for range 2 {
		cluster.StartNameServer()
		cluster.StartBroker()
	}
	if cluster.NameServer() != nameServer || cluster.Broker() != broker {
		t.Errorf("%s and %s moved to %s and %s", nameServer, broker, cluster.NameServer(), cluster.Broker())
	}
	if own, others := cluster.Messages(t, reminder.Topic), other.Messages(t, reminder.Topic); len(own) != 1 || len(others) != 0 {
		t.Errorf("the clusters have %d and %d messages", len(own), len(others))
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		cluster := clienttest.New()
		b.StopTimer()
		cluster.Close()
		b.StartTimer()
	}
}
