package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestANewGroupBeginsAtItsStartAndAnOldOneWhereItWas(t *testing.T) {
	r := newRig(t, 1)
	r.send("a")
	between := r.nextMillisecond()
	r.send("b")
	first := r.join(client.Subscription{Group: "first"}, nil)
	timed := r.join(client.Subscription{Group: "timed", Start: client.StartAt(between)}, nil)
	last := r.join(client.Subscription{Start: client.StartLast}, nil)
	r.awaitOffset(2)
	last.leave()
	r.send("c")
	first.expect("a", "b", "c")
	timed.expect("b", "c")
	last.expect()
	r.join(client.Subscription{Start: client.StartLast}, nil).expect("c")
}

func TestAFailedLookUpIsNeverTakenForANewGroup(t *testing.T) {
	for name, start := range map[string]client.Start{"first": client.StartFirst, "last": client.StartLast} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.send("done")
			previous := r.join(client.Subscription{}, nil)
			previous.await(1)
			previous.leave()
			r.send("waiting")

			faults := make(chan error, 3)
			faults <- remoting.Errorf(remoting.OutcomeUnknown, "no answer: %w", context.DeadlineExceeded)
			faults <- remoting.Internal
			faults <- testkit.ErrCut
			close(faults)
			m := r.joinOn(r.proxied(remoting.CodeGetOffset, func(request *remoting.Frame) error {
				if aboutTopic(request) {
					return <-faults
				}
				return nil
			}), client.Subscription{Start: start}, nil)
			r.awaitOffset(2)
			m.expect("waiting")
		})
	}
}

func TestAMessageSentWhileANewGroupJoinsAnEmptyTopicIsDelivered(t *testing.T) {
	r := newRig(t, 1)
	asked, sent := newGate(t), newGate(t)
	m := r.joinOn(r.proxied(remoting.CodeGetOffset, func(request *remoting.Frame) error {
		if aboutTopic(request) {
			asked.open()
			<-sent.Done()
		}
		return nil
	}), client.Subscription{Start: client.StartLast}, nil)
	<-asked.Done()
	r.send("first")
	sent.open()
	m.expect("first")
}

func TestAddedQueuesAreReadFromTheirStart(t *testing.T) {
	for name, online := range map[string]bool{"online": true, "offline": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.send("old")
			latest := client.Subscription{Start: client.StartLast}
			m := r.join(latest, nil)
			r.awaitOffset(1)
			if !online {
				m.leave()
			}
			r.must(r.admin.UpdateTopic(r.ctx, topic, client.TopicChange{Queues: new(4)}))
			r.c = r.Client(t) // One that has no old route.
			sent := r.sendNumbers(0, 32)
			if !online {
				m = r.join(latest, nil)
			}
			m.expect(sent...)
			if !slices.ContainsFunc(m.all(), func(d *client.Delivery) bool { return d.Queue.ID > 0 }) {
				t.Error("no message went to a new queue")
			}
		})
	}
}

func TestOneSlowMessageHoldsTheOffsetButNotTheOthers(t *testing.T) {
	r := newRig(t, 1)
	sent := r.sendNumbers(0, 200)
	slow := newGate(t)
	m := r.join(client.Subscription{}, slow.holding("7"))
	m.expect(sent...)
	r.awaitOffset(7)
	slow.open()
	r.awaitOffset(200)
}

func TestAResetMovesARunningGroup(t *testing.T) {
	r := newRig(t, 2)
	m := r.join(client.Subscription{}, nil)
	sent := r.sendNumbers(0, 20)
	r.awaitOffset(20)
	_, err := r.admin.ResetOffset(r.ctx, client.Reset{Group: group, Topic: topic, ToStart: true})
	r.must(err)
	m.expect(append(sent, sent...)...)
	r.awaitOffset(20)
}

func TestAResetOutlastsTheLastCommitOfALeavingMember(t *testing.T) {
	r := newRig(t, 1)
	r.send("a", "b", "slow")
	slow := newGate(t)
	m := r.join(client.Subscription{}, slow.holding("slow"))
	m.await(3)
	r.awaitOffset(2)
	m.cancel()
	_, err := r.admin.ResetOffset(r.ctx, client.Reset{Group: group, Topic: topic, ToStart: true})
	r.must(err)
	slow.open()
	m.leave()
	r.join(client.Subscription{}, nil).expect("a", "b", "slow")
}

// countingPulls returns a client, and a function that waits until it has asked the topic for messages n more times.
func (r *rig) countingPulls() (c *client.Client, await func(n int32)) {
	var pulls atomic.Int32
	c = r.proxied(remoting.CodePull, func(request *remoting.Frame) error {
		if aboutTopic(request) {
			pulls.Add(1)
		}
		return nil
	})
	return c, func(n int32) {
		r.t.Helper()
		n += pulls.Load()
		testkit.Eventually(r.t, "the member has pulled again", func() bool { return pulls.Load() >= n })
	}
}

func TestAPausedGroupSpendsNoAttempts(t *testing.T) {
	r := newRig(t, 1)
	r.send("a")
	c, awaitPulls := r.countingPulls()
	paused := newGate(t)
	var repaired atomic.Bool
	sub := client.Subscription{Ordered: true, MaxAttempts: 2, Backoff: []time.Duration{0}}
	m := r.joinOn(c, sub, func(context.Context, *client.Delivery) error {
		if <-paused.Done(); !repaired.Load() {
			return errors.New("the database is down")
		}
		return nil
	})
	m.await(1)
	r.must(r.admin.PauseGroup(r.ctx, group))
	awaitPulls(2)
	paused.open()
	r.send("b")
	awaitPulls(2)
	m.expectInOrder("a")

	repaired.Store(true)
	r.must(r.admin.ResumeGroup(r.ctx, group))
	m.expectInOrder("a", "a", "b")
}

func TestAPauseHoldsBackWhatWasPulledAndOutlastsARestart(t *testing.T) {
	r := newRig(t, 1)
	sent := r.sendNumbers(0, 20)
	c, awaitPulls := r.countingPulls()
	paused := newGate(t)
	m := r.joinOn(c, client.Subscription{Concurrency: 2}, paused.holding())
	m.await(2)
	r.must(r.admin.PauseGroup(r.ctx, group))
	awaitPulls(2)
	paused.open()
	r.StopBroker()
	r.StartBroker()
	sent = append(sent, r.sendNumbers(20, 40)...)
	awaitPulls(2)
	if got := len(m.all()); got > 3 { // One was on offer to the handlers already.
		t.Errorf("%d messages were handled in all, 2 of them before the pause", got)
	}
	r.must(r.admin.ResumeGroup(r.ctx, group))
	m.expect(sent...)
}

func TestAResetMovesEveryBroadcastMember(t *testing.T) {
	r := newRig(t, 1)
	r.send("a", "b")
	sub := client.Subscription{Broadcast: true}
	members := []*member{r.join(sub, nil), r.join(sub, nil)}
	for _, m := range members {
		m.await(2)
	}
	_, err := r.admin.ResetOffset(r.ctx, client.Reset{Group: group, Topic: topic, ToStart: true})
	r.must(err)
	r.send("c")
	for _, m := range members {
		m.expect("a", "b", "a", "b", "c")
	}
}

func TestAResetToTheEndDropsWhatWasPulled(t *testing.T) {
	r := newRig(t, 1)
	r.send("bad", "pulled")
	m := r.join(client.Subscription{Ordered: true, Backoff: []time.Duration{time.Hour}}, failingOnBad)
	m.await(1)
	_, err := r.admin.ResetOffset(r.ctx, client.Reset{Group: group, Topic: topic, ToEnd: true})
	r.must(err)
	r.send("new")
	m.expectInOrder("bad", "new")
}

func TestATopicThatIsMadeAnewIsReadFromItsStart(t *testing.T) {
	for name, sub := range map[string]client.Subscription{"clustering": {}, "broadcast": {Broadcast: true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			m := r.join(sub, nil)
			r.send("a", "b")
			m.await(2)
			r.must(r.admin.DeleteTopic(r.ctx, topic))
			r.createTopic(topic, 1)
			r.send("c", "d", "e")
			m.expect("a", "b", "c", "d", "e")
		})
	}
}
