package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestJoiningAndLeavingUnderTrafficRepeatsNothing(t *testing.T) {
	r := newRig(t, 4)
	first := r.join(client.Subscription{}, nil)
	sent := r.sendNumbers(0, 500)
	second := r.join(client.Subscription{}, nil)
	for r.queuesOf(second) < 2 || len(second.all()) == 0 {
		sent = append(sent, r.sendNumbers(len(sent), len(sent)+100)...)
	}
	r.awaitQueues(first, 2)
	sent = append(sent, r.sendNumbers(len(sent), len(sent)+1000)...)
	first.leave()
	sent = append(sent, r.sendNumbers(len(sent), len(sent)+500)...)

	r.awaitOffset(int64(len(sent)))
	expectSame(t, append(first.bodies(), second.bodies()...), sent)
}

func TestALeavingMemberFinishesItsHandlersAndSavesTheirProgress(t *testing.T) {
	r := newRig(t, 1)
	r.send("a")
	slow := newGate(t)
	m := r.join(client.Subscription{}, func(ctx context.Context, _ *client.Delivery) error {
		<-slow.Done()
		return ctx.Err()
	})
	m.await(1)
	m.cancel()
	r.send("b")
	slow.open()
	m.leave()

	if got := r.offset(); got != 1 {
		t.Errorf("the offset is %d, want 1", got)
	}
	if members, err := r.admin.Members(r.ctx, group); err != nil || len(members.Members)+len(members.Locks) > 0 {
		t.Errorf("after leaving, Members() = %+v, %v", members, err)
	}
	m.expect("a")
}

func TestTheQueuesOfAMemberThatDiesGoToAnother(t *testing.T) {
	r := newRig(t, 1)
	r.send("a")
	doomed := r.join(client.Subscription{}, func(ctx context.Context, _ *client.Delivery) error {
		<-ctx.Done()
		return nil // Too late to be saved.
	})
	doomed.await(1)
	heir := r.join(client.Subscription{}, nil)
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	if err := doomed.Close(ended); err == nil {
		t.Error("Close() = nil, although a handler was running")
	}
	heir.expect("a")
}

func TestAConsumerRidesOutARestartOfTheBroker(t *testing.T) {
	r := newRig(t, 2)
	m := r.join(client.Subscription{}, nil)
	sent := r.sendNumbers(0, 50)
	r.awaitOffset(50)
	r.StopBroker()
	r.StartBroker()
	sent = append(sent, r.sendNumbers(50, 100)...)
	r.awaitOffset(100)
	m.expect(sent...)
}

func TestConsumingGoesOnWithoutANameServer(t *testing.T) {
	r := newRig(t, 1)
	m := r.join(client.Subscription{}, nil)
	r.send("a")
	m.await(1)
	r.StopNameServer()
	r.send("b")
	m.expect("a", "b")
}

func TestAConsumerWaitsForItsTopicAndMissesNothing(t *testing.T) {
	r := newRig(t, 0)
	var lookups atomic.Int32
	m := r.joinOn(r.proxied(remoting.CodeRoute, func(request *remoting.Frame) error {
		if aboutTopic(request) {
			lookups.Add(1)
		}
		return nil
	}), client.Subscription{Start: client.StartLast}, nil)
	testkit.Eventually(t, "the consumer has looked in vain", func() bool { return lookups.Load() > 2 })
	r.send("a", "b")
	m.expect("a", "b")
}

// heartbeat enters a bare connection in the group.
func (r *rig) heartbeat(clientID string) {
	r.t.Helper()
	_, err := r.dial(r.Broker()).Ask(r.ctx, remoting.CodeHeartbeat, nil, &remoting.Heartbeat{
		ClientID: clientID,
		Consumers: []remoting.ConsumerData{{
			Group: group, ConsumeType: remoting.ConsumePush, MessageModel: remoting.ModelClustering,
			Subscriptions: []remoting.Subscription{{Topic: topic, Expression: "*"}},
		}},
	}, nil)
	r.must(err)
}

func (r *rig) dial(address string) *remoting.Conn {
	r.t.Helper()
	conn, err := remoting.Dial(r.ctx, address, remoting.ConnConfig{Encoding: remoting.JSON})
	r.must(err)
	r.t.Cleanup(conn.Close)
	return conn
}

func TestTheRetryTopicIsRoutableWhenTheFirstHeartbeatIsAnswered(t *testing.T) {
	r := newRig(t, 0)
	r.heartbeat("stock@1")
	_, err := r.dial(r.NameServer()).Ask(r.ctx, remoting.CodeRoute, &remoting.TopicHeader{Topic: remoting.RetryTopic(group)}, nil, nil)
	r.must(err)
}

func TestAMemberLeavesAStockMemberItsShare(t *testing.T) {
	r := newRig(t, 5)
	m := r.join(client.Subscription{}, nil)
	r.awaitQueues(m, 5)
	r.heartbeat("!first@1")
	r.awaitQueues(m, 2)
}

func (r *rig) awaitConflict(about string) {
	r.t.Helper()
	testkit.Eventually(r.t, "a conflict about "+about+" is shown", func() bool {
		members, _ := r.admin.Members(r.ctx, group) // The group may not exist yet.
		return slices.ContainsFunc(members.Conflicts, func(s string) bool { return strings.Contains(s, about) })
	})
	stats, err := r.admin.BrokerStats(r.ctx, "broker-a")
	if count := stats["groupConflicts"]; err != nil || count == "" || count == "0" {
		r.t.Errorf("groupConflicts = %q, %v", count, err)
	}
}

func TestTwoProcessesWithOneClientIDAreShown(t *testing.T) {
	r := newRig(t, 1)
	r.heartbeat("twin@1")
	r.heartbeat("twin@1")
	r.awaitConflict("twin@1")
}

func TestWideningAFilterSkipsNothingThatALiveMemberWants(t *testing.T) {
	r := newRig(t, 2)
	old := r.join(client.Subscription{Tags: []string{"created"}}, nil)
	wide := r.join(client.Subscription{Tags: []string{"created", "paid"}}, nil)
	r.awaitQueues(old, 1)
	r.awaitQueues(wide, 1)
	r.awaitConflict(topic)

	var want []string
	for key := range "0123456789abcdef" {
		for _, tag := range []string{"created", "paid", "shipped"} {
			r.sendMessage(client.Message{Body: []byte(tag), Tag: tag, OrderKey: strings.Repeat("k", key+1)})
		}
		want = append(want, "created", "paid")
	}
	old.await(1)
	old.leave()
	r.awaitOffset(48)
	expectSame(t, append(old.bodies(), wide.bodies()...), want)
}

func TestMembersWithDifferentTopicsLeaveNoQueueUnread(t *testing.T) {
	r := newRig(t, 4)
	r.createTopic("refunds", 4)
	r.join(client.Subscription{Topic: "refunds"}, nil)
	m := r.join(client.Subscription{}, nil)
	r.awaitConflict("")
	m.expect(r.sendNumbers(0, 32)...)
}

func TestOneMemberReadsSeveralTopicsEachWithItsFilter(t *testing.T) {
	r := newRig(t, 1)
	r.createTopic("refunds", 1)
	c := r.Client(t)
	orders := r.joinOn(c, client.Subscription{Tags: []string{"Aa", "paid"}}, nil)
	refunds := r.joinOn(c, client.Subscription{Topic: "refunds", SQL: "amount > 100"}, nil)
	r.send("BB", "paid", "created", "Aa") // BB has the hash of Aa.
	for _, amount := range []string{"100", "101", "none"} {
		r.sendMessage(client.Message{Topic: "refunds", Body: []byte(amount), Properties: map[string]string{"amount": amount}})
	}
	orders.await(2)
	refunds.await(1)
	r.WaitIdle(t, group)
	orders.expect("paid", "Aa")
	refunds.expect("101")

	if members, err := r.admin.Members(r.ctx, group); err != nil || len(members.Members) != 1 {
		t.Errorf("Members() = %+v, %v; want one", members, err)
	}
	err := c.Consume(r.ctx, complete(client.Subscription{}), func(context.Context, *client.Delivery) error { return nil })
	if !errors.Is(err, client.ErrConflict) {
		t.Errorf("a second Consume of one topic = %v, want ErrConflict", err)
	}
	refunds.leave()
	r.send("paid")
	orders.expect("paid", "Aa", "paid")
}

func TestBroadcastGivesEveryMemberEveryMessage(t *testing.T) {
	r := newRig(t, 2)
	plain := r.join(client.Subscription{Broadcast: true}, nil)
	ordered := r.join(client.Subscription{Broadcast: true, Ordered: true}, nil)
	sent := r.sendNumbers(0, 40)
	plain.expect(sent...)
	ordered.expect(sent...)

	r.StopBroker()
	r.StartBroker()
	plain.expect(append(sent, r.sendNumbers(40, 60)...)...)
}

func TestABadSubscriptionIsRefusedWithItsCause(t *testing.T) {
	r := newRig(t, 1)
	for _, tc := range []struct {
		sub  client.Subscription
		code client.Code
		text string
	}{
		{client.Subscription{Group: "a b"}, client.ErrInvalid, "group name"},
		{client.Subscription{Topic: "%RETRY%" + group}, client.ErrInvalid, "own retries"},
		{client.Subscription{Tags: []string{"a || b"}}, client.ErrInvalid, "element of its own"},
		{client.Subscription{Tags: []string{"a "}}, client.ErrInvalid, "white space"},
		{client.Subscription{Tags: []string{"*"}}, client.ErrInvalid, "leave Tags empty"},
		{client.Subscription{Tags: []string{"a"}, SQL: "a = 1"}, client.ErrInvalid, "not both"},
		{client.Subscription{Concurrency: -1}, client.ErrInvalid, "negative"},
		{client.Subscription{SQL: "a = 1 AND b != 2"}, client.ErrBadFilter, "column 13"},
		{client.Subscription{SQL: "a = ", Topic: "absent"}, client.ErrBadFilter, "at the end"},
	} {
		ctx, cancel := context.WithTimeout(r.ctx, testkit.Patience)
		err := r.c.Consume(ctx, complete(tc.sub), func(context.Context, *client.Delivery) error { return nil })
		cancel()
		if !errors.Is(err, tc.code) || !errors.Is(err, client.ErrFinal) || !strings.Contains(err.Error(), tc.text) {
			t.Errorf("Consume(%+v) = %v, want %v with %q", tc.sub, err, tc.code, tc.text)
		}
	}
}

func TestJoiningAndLeavingOftenLeavesNoGoroutine(t *testing.T) {
	r := newSerialRig(t, 2)
	c := r.Client(t)
	once := func(body string) {
		m := r.joinOn(c, client.Subscription{}, nil)
		r.send(body)
		m.expect(body)
		m.leave()
	}
	once("first") // The client is connected from here on.
	before := goleak.IgnoreCurrent()
	for _, body := range strings.Fields(strings.Repeat("a b c d e ", 20)) {
		once(body)
		if err := c.Consume(r.ctx, complete(client.Subscription{SQL: "("}), func(context.Context, *client.Delivery) error { return nil }); err == nil {
			t.Fatal("a bad filter was accepted")
		}
	}
	// The broker may still hold the last pull of each queue, the retry queue included.
	const heldPull = "broker/internal/leader.(*pull).run"
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("github.com/perigeemq/perigeemq/"+heldPull))
	stacks := make([]byte, 4<<20)
	if held := bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte(heldPull+"(")); held > 10 {
		t.Errorf("the broker holds %d pulls for 3 queues", held)
	}
}

func TestClosingOneClientLeavesAnotherConsuming(t *testing.T) {
	r := newRig(t, 2)
	closed, open := r.join(client.Subscription{}, nil), r.join(client.Subscription{}, nil)
	r.awaitQueues(closed, 1)
	r.must(closed.Close(r.ctx))
	<-closed.done
	open.expect(r.sendNumbers(0, 20)...)

	err := closed.Consume(r.ctx, complete(client.Subscription{}), func(context.Context, *client.Delivery) error { return nil })
	if !errors.Is(err, client.ErrClosed) {
		t.Errorf("Consume() after Close = %v, want ErrClosed", err)
	}
}

func TestTheBrokerLogsMembersThatDisagree(t *testing.T) {
	r := newRig(t, 0)
	var log logLines
	config := r.secondConfig()
	config.Logger = zerolog.New(&log)
	r.startBroker(config)
	r.createOnSecond(2)
	r.join(client.Subscription{Tags: []string{"created"}}, nil)
	r.join(client.Subscription{Tags: []string{"paid"}}, nil)
	testkit.Eventually(t, "the log names both filters", func() bool {
		return log.has("members disagree") && log.has("created") && log.has("paid")
	})
}

func TestAConsumerEndsWhenTheBrokerRefusesItsGroup(t *testing.T) {
	r := newRig(t, 0)
	config := r.secondConfig()
	config.AutoCreateGroups = false
	r.startBroker(config)
	r.createOnSecond(1)
	ctx, cancel := context.WithTimeout(r.ctx, testkit.Patience)
	defer cancel()
	err := r.c.Consume(ctx, complete(client.Subscription{}), func(context.Context, *client.Delivery) error { return nil })
	if !errors.Is(err, client.ErrGroupNotFound) {
		t.Errorf("Consume() = %v, want ErrGroupNotFound", err)
	}
}
