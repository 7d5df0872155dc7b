package consumer_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestOrderHoldsWhileASecondMemberComesAndGoes(t *testing.T) {
	r := newRig(t, 4)
	var busy [4]atomic.Bool
	handled := &inbox{t: t}
	slowly := func(_ context.Context, d *client.Delivery) error {
		if busy[d.Queue.ID].Swap(true) {
			t.Errorf("two handlers ran at once on queue %d", d.Queue.ID)
		}
		defer busy[d.Queue.ID].Store(false)
		time.Sleep(time.Millisecond)
		handled.add(d)
		return nil
	}
	ordered := client.Subscription{Ordered: true}
	sent := r.sendNumbers(0, 400)
	r.join(ordered, slowly).await(1)
	for range 3 {
		visitor := r.join(ordered, slowly)
		r.awaitQueues(visitor, 2)
		sent = append(sent, r.sendNumbers(len(sent), len(sent)+160)...)
		visitor.await(5)
		visitor.leave()
	}
	r.awaitOffset(int64(len(sent)))

	handled.expect(sent...)
	latest := map[string]int{}
	for _, d := range handled.all() {
		n, _ := strconv.Atoi(string(d.Body))
		if n < latest[d.OrderKey] {
			t.Fatalf("key %s: message %d came after %d", d.OrderKey, n, latest[d.OrderKey])
		}
		latest[d.OrderKey] = n
	}
}

func TestAFailedOrderedMessageIsRetriedFirstAndUnchanged(t *testing.T) {
	r := newRig(t, 1)
	r.send("0", "1", "2")
	retrying := newGate(t)
	m := r.join(client.Subscription{Ordered: true, Backoff: atOnce}, func(_ context.Context, d *client.Delivery) error {
		if d.Tag == "1" && d.Attempt == 1 {
			d.Body[0] = 'x'
			return errors.New("once")
		}
		if d.Tag == "1" {
			<-retrying.Done()
		}
		return nil
	})
	if retry := m.await(3)[2]; retry.Attempt != 2 || retry.LastError != "once" {
		t.Errorf("the retry is %+v", retry)
	}
	r.awaitOffset(1)
	retrying.open()
	m.expectInOrder("0", "x", "1", "2")
}

type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logLines) has(part string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), part)
}

func failingOnBad(ctx context.Context, d *client.Delivery) error {
	if d.Tag == "bad" {
		return failing(ctx, d)
	}
	return nil
}

func TestAnOrderedQueueWaitsAndSaysSoUntilAnOperatorSkips(t *testing.T) {
	r := newRig(t, 1)
	r.send("bad", "next")
	var log logLines
	c := r.ClientWith(t, client.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	m := r.joinOn(c, client.Subscription{Ordered: true, Backoff: []time.Duration{2 * time.Millisecond}}, failingOnBad)
	stuck := m.await(25)[24]
	if stuck.Tag != "bad" || r.offset() != 0 || len(r.deadLetters()) > 0 || !log.has("queueWaits=true") {
		t.Fatalf("after 25 attempts the offset is %d and the delivery %+v", r.offset(), stuck)
	}

	_, err := r.admin.ResetOffset(r.ctx, client.Reset{Group: group, Topic: topic, ToOffsets: map[client.Queue]int64{stuck.Queue: 1}})
	r.must(err)
	r.awaitOffset(2)
	if all := m.all(); all[len(all)-1].Tag != "next" || all[len(all)-2].Tag != "bad" {
		t.Errorf("the last deliveries are %q", m.bodies()[len(all)-2:])
	}
}

func TestAnOrderedMessageBecomesADeadLetterWhenAskedFor(t *testing.T) {
	r := newRig(t, 1)
	r.send("bad", "next")
	r.join(client.Subscription{Ordered: true, MaxAttempts: 2, Backoff: atOnce}, failingOnBad).expectInOrder("bad", "bad", "next")
	if dead := r.deadLetters(); len(dead) != 1 || dead[0].LastError != "failure 2" {
		t.Errorf("the dead letters are %+v", dead)
	}
}

func TestAnOrderedQueueStaysWithItsOwnerThroughARestart(t *testing.T) {
	r := newRig(t, 1)
	r.send("slow", "next")
	slow := newGate(t)
	ordered := client.Subscription{Ordered: true}
	owner := r.join(ordered, slow.holding("slow"))
	owner.await(1)
	owner.cancel()
	r.StopBroker()
	r.StartBroker()
	r.awaitQueues(owner, 1)

	heir := r.join(ordered, nil)
	slow.open()
	heir.expectInOrder("next")
}

func TestAnOrderedQueueStaysWithItsOwnerThroughAFailover(t *testing.T) {
	r := newRig(t, 0)
	stopLeader := r.startReplicas()
	r.createOnSecond(1)
	r.send("slow", "next")
	slow := newGate(t)
	ordered := client.Subscription{Ordered: true}
	owner := r.join(ordered, slow.holding("slow"))
	owner.await(1)
	stopLeader()

	r.send("last")
	set, err := r.admin.Replicas(r.ctx, second)
	r.must(err)
	leader, _ := set.Replica(set.Leader)
	if r.rival(leader.Address, second).lock() {
		t.Error("the new leader gave the queue to a rival")
	}
	slow.open()
	r.awaitOffset(3)
	owner.expectInOrder("slow", "next", "last")
}

func TestKeysKeepTheirQueuesWhileOneOfTwoBrokerGroupsIsDown(t *testing.T) {
	r := newRig(t, 0)
	r.startBroker(r.secondConfig())
	r.createTopic(topic, 2)
	m := r.join(client.Subscription{Ordered: true}, nil)
	keys := r.sendNumbers(0, 16)
	home := map[string]client.Queue{}
	for _, d := range m.await(len(keys)) {
		home[d.OrderKey] = d.Queue
	}
	r.awaitOffset(16)

	r.StopBroker()
	newcomer := r.Client(t) // It has never seen the whole route.
	var reachable int
	for _, key := range keys {
		for _, c := range []*client.Client{r.c, newcomer} {
			c.SendAsync(r.ctx, client.Message{Topic: topic, OrderKey: key, Body: []byte(key)}, func(receipt client.Receipt, err error) {
				if err != nil || receipt.Queue != home[key] {
					t.Errorf("key %s of %v was sent to %v, %v", key, home[key], receipt.Queue, err)
				}
			})
			if home[key].Broker == second {
				reachable++
			}
		}
	}
	if reachable == 0 || reachable == 2*len(keys) {
		t.Fatalf("all keys live on one broker group: %v", home)
	}
	m.await(len(keys) + reachable)

	r.StartBroker()
	r.must(errors.Join(r.c.Flush(r.ctx), newcomer.Flush(r.ctx)))
	r.awaitOffset(48)
	m.expect(slices.Repeat(keys, 3)...)
}

// A rival is a bare connection that competes for the topic's first queue, as a stock member with another strategy would.
type rival struct {
	*rig
	conn  *remoting.Conn
	queue remoting.Queue
}

const rivalID = "stock@1"

func (r *rig) rival(address, broker string) rival {
	return rival{r, r.dial(address), remoting.Queue{Topic: topic, BrokerName: broker}}
}

func (r rival) lock() (granted bool) {
	var result remoting.LockResult
	_, err := r.conn.Ask(r.ctx, remoting.CodeLock, nil, &remoting.LockRequest{Group: group, ClientID: rivalID, Queues: []remoting.Queue{r.queue}}, &result)
	r.must(err)
	return len(result.Queues) > 0
}

func (r rival) unlock(owner string) {
	_, err := r.conn.Ask(r.ctx, remoting.CodeUnlock, nil, &remoting.LockRequest{Group: group, ClientID: owner, Queues: []remoting.Queue{r.queue}}, nil)
	r.must(err)
}

func TestAMemberThatLostItsLockGoesOnWhereTheOtherStopped(t *testing.T) {
	r := newRig(t, 1)
	var log logLines
	m := r.joinOn(r.ClientWith(t, client.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}), client.Subscription{Ordered: true}, nil)
	r.send("before")
	r.awaitOffset(1)
	other := r.rival(r.Broker(), "broker-a")
	testkit.Eventually(t, "the rival has the lock", func() bool {
		other.unlock(m.ID()) // As if the lease had ended.
		return other.lock()
	})
	testkit.Eventually(t, "the member has noticed", func() bool { return log.has("another member has taken the queue") })

	r.send("the rival's", "after")
	_, err := other.conn.Ask(r.ctx, remoting.CodeCommitOffset, &remoting.CommitOffsetHeader{Group: group, Topic: topic, Offset: 2}, nil, nil)
	r.must(err)
	other.unlock(rivalID)
	m.expectInOrder("before", "after")
}
