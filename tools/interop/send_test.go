package interop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestSyncSendKeepsEveryPartOfAMessage(t *testing.T) {
	c := newCluster(t)
	topic, queues := c.createTopic(1)
	p := c.producer()
	want := []string{"héllo\x00\xff", strings.Repeat("long enough for the client to compress ", 1000)}
	var receipts []*primitive.SendResult
	for _, body := range want {
		m := primitive.NewMessage(topic, []byte(body)).WithTag("paid").WithKeys([]string{"order-1", "customer-2"})
		m.WithProperty("city", "杭州")
		m.Flag = 7
		receipts = append(receipts, send(t, p, m))
	}

	for i, m := range c.read(queues[0], len(want)) {
		if string(m.Body) != want[i] {
			t.Errorf("message %d has the body %.40q, want %.40q", i, m.Body, want[i])
		}
		if m.Topic != topic || m.GetTags() != "paid" || m.GetProperty("city") != "杭州" || m.Flag != 7 ||
			!slices.Equal(strings.Fields(m.GetKeys()), []string{"order-1", "customer-2"}) {
			t.Errorf("message %d has topic %s, flag %d and properties %v", i, m.Topic, m.Flag, m.GetProperties())
		}
		if r := receipts[i]; m.MsgId != r.MsgID || m.OffsetMsgId != r.OffsetMsgID || m.QueueOffset != int64(i) || r.QueueOffset != int64(i) {
			t.Errorf("message %d is %s, %s at %d, but its receipt says %v", i, m.MsgId, m.OffsetMsgId, m.QueueOffset, r)
		}
		if age := time.Since(time.UnixMilli(m.StoreTimestamp)); age.Abs() > time.Hour {
			t.Errorf("message %d was stored %v ago", i, age)
		}
	}
}

func TestAsyncSendsAreEachAnsweredAndStored(t *testing.T) {
	c := newCluster(t)
	topic, queues := c.createTopic(1)
	p := c.producer()
	want := numbered("async", 100)
	answers := make(chan error, len(want))
	for _, body := range want {
		must(t, p.SendAsync(t.Context(), func(_ context.Context, result *primitive.SendResult, err error) {
			if err == nil && result.Status != primitive.SendOK {
				err = fmt.Errorf("send status = %v", result.Status)
			}
			answers <- err
		}, primitive.NewMessage(topic, []byte(body))))
	}
	eventually(t, "every answer", func() bool { return len(answers) == len(want) })
	for range want {
		must(t, <-answers)
	}
	wantInAnyOrder(t, bodies(c.read(queues[0], len(want))), want)
}

func TestOneWaySendsAreStored(t *testing.T) {
	c := newCluster(t)
	topic, queues := c.createTopic(1)
	p := c.producer()
	want := numbered("one-way", 20)
	for _, body := range want {
		must(t, p.SendOneWay(t.Context(), primitive.NewMessage(topic, []byte(body))))
	}
	wantInAnyOrder(t, bodies(c.read(queues[0], len(want))), want)
}

func TestBatchBecomesConsecutiveMessages(t *testing.T) {
	c := newCluster(t)
	topic, queues := c.createTopic(1)
	p := c.producer()
	want := numbered("batch", 40)
	var messages []*primitive.Message
	for _, body := range want {
		messages = append(messages, primitive.NewMessage(topic, []byte(body)).WithTag(body))
	}
	send(t, p, messages[0])
	if receipt := send(t, p, messages[1:]...); receipt.QueueOffset != 1 || strings.Count(receipt.OffsetMsgID, ",") != len(want)-2 {
		t.Errorf("receipt = %v, want offset 1 and an id for each message", receipt)
	}
	for i, m := range c.read(queues[0], len(want)) {
		if string(m.Body) != want[i] || m.GetTags() != want[i] || m.QueueOffset != int64(i) {
			t.Errorf("message %d is %q, tagged %q, at %d", i, m.Body, m.GetTags(), m.QueueOffset)
		}
	}
}

func TestFirstSendCreatesItsTopic(t *testing.T) {
	c := newCluster(t)
	c.awaitQueues("TBW102")
	topic := unique("automatic")
	receipt := send(t, c.producer(), primitive.NewMessage(topic, []byte("first")))
	if queues := c.awaitQueues(topic); len(queues) != 4 {
		t.Errorf("the topic has %d queues, want the producer's default of 4", len(queues))
	}
	wantInAnyOrder(t, bodies(c.read(receipt.MessageQueue, 1)), []string{"first"})
}

func TestAdminListsAndDeletesATopic(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(2)
	a := c.admin()
	listed := func() bool {
		list, err := a.FetchAllTopicList(t.Context())
		must(t, err)
		return slices.Contains(list.TopicList, topic)
	}
	if !listed() {
		t.Fatal("the new topic is not listed")
	}
	must(t, a.DeleteTopic(t.Context(), admin.WithTopicDelete(topic), admin.WithBrokerAddrDelete(c.brokerAddr()),
		admin.WithNameSrvAddr([]string{c.nameServer})))
	eventually(t, "the topic to leave the list", func() bool { return !listed() })
}

func wantInAnyOrder(t *testing.T, got, want []string) {
	t.Helper()
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
