package interop

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// sharedQueues is odd, so that two members must also agree on who takes the spare queue.
const sharedQueues = 5

// deal sends count messages to each queue, and returns each member's part of them once all have been delivered.
func deal(t *testing.T, p rocketmq.Producer, topic string, count int, members ...*inbox) (sent []string, parts [][]string) {
	t.Helper()
	prefix := unique("round")
	sent, parts = numbered(prefix, count*sharedQueues), make([][]string, len(members))
	sendEach(t, p, topic, sent)
	eventually(t, "a round of deliveries", func() bool {
		for i, member := range members {
			parts[i] = member.received(prefix)
		}
		return len(distinct(slices.Concat(parts...))) == len(sent)
	})
	return sent, parts
}

func distinct(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

// wantSharing waits until two members have divided a topic's queues, and then wants each message to reach just one.
func wantSharing(t *testing.T, p rocketmq.Producer, topic string, a, b *inbox) {
	t.Helper()
	even := func(count int) bool {
		_, parts := deal(t, p, topic, count, a, b)
		return len(parts[0])+len(parts[1]) == count*sharedQueues && min(len(parts[0]), len(parts[1])) == count*(sharedQueues/2)
	}
	eventually(t, "the members to divide the queues", func() bool { return even(1) })
	if !even(10) {
		t.Errorf("the members do not keep to their queues:\n%q\n%q", a.received(""), b.received(""))
	}
}

func TestMembersShareQueuesAndInheritThem(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(sharedQueues)
	group, p := unique("group"), c.producer()
	a, b := c.pushConsumer(group, topic), c.pushConsumer(group, topic)
	wantSharing(t, p, topic, a, b)
	a.leave()
	sent, parts := deal(t, p, topic, 2, b)
	wantInAnyOrder(t, parts[0], sent)
}

func TestBroadcastReachesEveryMember(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(sharedQueues)
	group := unique("group")
	t.Cleanup(func() { removeLocalOffsets(group) })
	broadcast := consumer.WithConsumerModel(consumer.BroadCasting)
	members := []*inbox{c.pushConsumer(group, topic, broadcast), c.pushConsumer(group, topic, broadcast)}
	want := numbered("broadcast", 20)
	sendEach(t, c.producer(), topic, want)
	for _, member := range members {
		member.await(t, want)
	}
}

// removeLocalOffsets tidies up after broadcast members, whose folder cannot be changed once the program runs.
func removeLocalOffsets(group string) {
	root := cmp.Or(os.Getenv("rocketmq.client.localOffsetStoreDir"), filepath.Join(os.Getenv("HOME"), ".rocketmq_client_go"))
	_ = os.RemoveAll(filepath.Join(root, group))
	_ = os.Remove(root) // Only if it is empty.
}

// orderly has a member that is refused a queue's lock ask again soon.
var orderly = []consumer.Option{consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second)}

func TestOrderlyConsumerKeepsEachKeysOrderThroughAFailure(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(3)
	p, keys := c.producer(producer.WithQueueSelector(producer.NewHashQueueSelector())), []string{"ann", "bob", "cat", "dan"}
	const perKey = 25
	for i := range perKey {
		for _, key := range keys {
			send(t, p, primitive.NewMessage(topic, []byte(numbered(key, perKey)[i])).WithShardingKey(key))
		}
	}

	var in inbox
	var failed atomic.Bool
	c.subscribe(unique("group"), topic, everything, func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if string(messages[0].Body) == "bob1007" && !failed.Swap(true) {
			return consumer.SuspendCurrentQueueAMoment, nil
		}
		return in.consume(ctx, messages...)
	}, orderly...)
	eventually(t, "the deliveries", func() bool { return len(in.received("")) >= perKey*len(keys) })
	for _, key := range keys {
		if got := in.received(key); !slices.Equal(got, numbered(key, perKey)) {
			t.Errorf("key %s came as %q", key, got)
		}
	}
	if !failed.Load() {
		t.Error("no message failed")
	}
}

func TestOrderlyMembersNeverHoldAQueueTogether(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(sharedQueues)
	group, p := unique("group"), c.producer()
	// Both claim every queue, so only the broker's locks keep them apart.
	greedy := append(slices.Clone(orderly), consumer.WithStrategy(
		func(_, _ string, all []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue { return all }))
	first := c.pushConsumer(group, topic, greedy...)
	deal(t, p, topic, 1, first)

	second := c.pushConsumer(group, topic, greedy...)
	for until := time.Now().Add(2 * time.Second); time.Now().Before(until); time.Sleep(50 * time.Millisecond) {
		deal(t, p, topic, 1, first)
	}
	if got := second.received(""); len(got) > 0 {
		t.Fatalf("the member without locks was given %q", got)
	}
	first.leave()
	deal(t, p, topic, 1, second)
}
