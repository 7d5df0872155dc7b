//go:build long

package consumer_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
)

func quantile(all []time.Duration, q float64) time.Duration {
	slices.Sort(all)
	return all[int(q*float64(len(all)-1))].Round(100 * time.Microsecond)
}

// sendSteadily sends perSecond messages a second until ctx ends or limit is reached, and returns their bodies.
func (r *rig) sendSteadily(ctx context.Context, perSecond, limit int, shape func(n int, m *client.Message)) (bodies []string) {
	began := time.Now()
	for ; ctx.Err() == nil && len(bodies) < limit; time.Sleep(time.Millisecond) {
		for due := min(int(time.Since(began).Seconds()*float64(perSecond)), limit); len(bodies) < due; {
			n := len(bodies)
			bodies = append(bodies, strconv.Itoa(n))
			m := client.Message{Topic: topic, Body: []byte(bodies[n])}
			shape(n, &m)
			r.c.SendAsync(r.ctx, m, func(_ client.Receipt, err error) {
				if err != nil {
					r.t.Errorf("message %d: %v", n, err)
				}
			})
		}
	}
	if err := r.c.Flush(r.ctx); err != nil {
		r.t.Error(err)
	}
	return bodies
}

// awaitEach waits until m has had a message from so many queues, not counting its first skip deliveries.
func (m *member) awaitEach(skip, queues int) {
	m.t.Helper()
	seen := map[int]bool{}
	testkit.Eventually(m.t, "every queue has delivered", func() bool {
		for _, d := range m.all()[skip:] {
			seen[d.Queue.ID] = true
			skip++
		}
		return len(seen) >= queues
	})
}

func TestLongQueuesMoveAtOnceAndAGracefulLeaveRepeatsNothing(t *testing.T) {
	const queues, rounds, perSecond = 8, 30, 5000
	for name, sub := range map[string]client.Subscription{"concurrent": {}, "ordered": {Ordered: true}} {
		t.Run(name, func(t *testing.T) {
			r := newSerialRig(t, queues)
			traffic, stop := context.WithCancel(r.ctx)
			var sent []string
			var sender sync.WaitGroup
			defer sender.Wait()
			defer stop()
			sender.Go(func() {
				sent = r.sendSteadily(traffic, perSecond, 120*perSecond, func(n int, m *client.Message) { m.OrderKey = strconv.Itoa(n % 256) })
			})

			resident := r.join(sub, nil)
			resident.awaitEach(0, queues)
			var joins, leaves []time.Duration
			var got []string
			for range rounds {
				began := time.Now()
				visitor := r.join(sub, nil)
				visitor.awaitEach(0, queues/2)
				joins = append(joins, time.Since(began))
				visitor.await(perSecond / 10)

				skip := len(resident.all())
				began = time.Now()
				visitor.leave()
				resident.awaitEach(skip, queues)
				leaves = append(leaves, time.Since(began))
				got = append(got, visitor.bodies()...)
			}
			stop()
			sender.Wait()
			r.awaitOffset(int64(len(sent)))
			got = append(got, resident.bodies()...)
			expectSame(t, got, sent)
			t.Logf("%d queues, %d messages a second, %d joins and leaves: %d sent, %d handled", queues, perSecond, rounds, len(sent), len(got))
			t.Logf("from a new client's Dial to a message from each of its queues: median %v, worst %v", quantile(joins, 0.5), quantile(joins, 1))
			t.Logf("from a leave to a message from every queue at the other member: median %v, worst %v", quantile(leaves, 0.5), quantile(leaves, 1))
		})
	}
}

func TestLongTimersFireOnTimeAtTenThousandASecond(t *testing.T) { newSerialRig(t, 8).timeTimers() }

// timeTimers reports how late timers reach a handler, and checks that each does so once and not early.
func (r *rig) timeTimers() {
	const perSecond, count, lead = 10_000, 300_000, 2 * time.Second
	t := r.t
	due, handled := make([]time.Time, count), make([]time.Time, count)
	first := time.Now().Add(lead).Truncate(time.Millisecond)
	for n := range due {
		due[n] = first.Add((time.Duration(n) * time.Second / perSecond).Truncate(time.Millisecond))
	}
	var attempts atomic.Int32
	m := &member{Client: r.Client(t)} // It keeps no deliveries: a growing heap would slow the measurement.
	r.run(m, func(ctx context.Context) error {
		return m.Consume(ctx, complete(client.Subscription{}), func(_ context.Context, d *client.Delivery) error {
			n, err := strconv.Atoi(string(d.Body))
			handled[n] = time.Now()
			attempts.Add(1)
			return err
		})
	})
	r.sendSteadily(r.ctx, perSecond, count, func(n int, m *client.Message) { m.DeliverAt = due[n] })
	r.awaitOffset(count)
	m.leave()
	if attempts.Load() != count || slices.ContainsFunc(handled, time.Time.IsZero) {
		t.Fatalf("%d timers led to %d attempts, or one never fired", count, attempts.Load())
	}

	late := make([]time.Duration, count)
	for n := range late {
		late[n] = handled[n].Sub(due[n])
	}
	if earliest := slices.Min(late); earliest < 0 {
		t.Errorf("a timer fired %v early", -earliest)
	}
	t.Logf("%d timers, %d sent and due each second; from due time to handler: median %v, p99 %v, worst %v",
		count, perSecond, quantile(late, 0.5), quantile(late, 0.99), quantile(late, 1))
}
