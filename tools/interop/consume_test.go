package interop

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestPushConsumerGetsItsTagsFromBacklogAndLiveTraffic(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(4)
	p := c.producer()
	var want []string
	sendAll := func(texts []string) {
		for i, body := range texts {
			tag := []string{"unwanted", "created", "paid"}[i%3]
			send(t, p, primitive.NewMessage(topic, []byte(body)).WithTag(tag))
			if tag != "unwanted" {
				want = append(want, body)
			}
		}
	}
	sendAll(numbered("backlog", 60))
	in := new(inbox)
	c.subscribe(unique("group"), topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "created || paid"}, in.consume)
	in.await(t, want)
	sendAll(numbered("live", 60))
	in.await(t, want)
}

func TestPullStartsAtItsOffsetAndKeepsToItsLimit(t *testing.T) {
	c := newCluster(t)
	topic, queues := c.createTopic(1)
	p, texts := c.producer(), numbered("pulled", 10)
	sendEach(t, p, topic, texts)
	c.read(queues[0], len(texts))

	puller := c.pullConsumer(unique("group"), topic)
	got, err := puller.PullFrom(t.Context(), queues[0], 3, 4)
	must(t, err)
	if !slices.Equal(bodies(got.GetMessageExts()), texts[3:7]) || got.NextBeginOffset != 7 || got.MinOffset != 0 || got.MaxOffset != 10 {
		t.Errorf("pulled %q, next %d, in %d to %d", bodies(got.GetMessageExts()), got.NextBeginOffset, got.MinOffset, got.MaxOffset)
	}
	got, err = puller.PullFrom(t.Context(), queues[0], 99, 4)
	must(t, err)
	if got.Status != primitive.PullOffsetIllegal || got.NextBeginOffset != 10 {
		t.Errorf("a pull past the end has status %v and next offset %d, want it sent to 10", got.Status, got.NextBeginOffset)
	}
}

func TestGroupResumesAtItsCommittedOffset(t *testing.T) {
	c := newCluster(t)
	topic, queues := c.createTopic(1)
	p, texts, group := c.producer(), numbered("resumed", 10), unique("group")
	sendEach(t, p, topic, texts)

	first, err := rocketmq.NewPullConsumer(append(c.consumerOptions(group), consumer.WithPullBatchSize(32))...)
	must(t, err)
	must(t, first.Subscribe(topic, consumer.MessageSelector{}))
	c.start(first)
	_, err = first.Poll(t.Context(), patience)
	must(t, err)
	must(t, first.UpdateOffset(queues[0], 6))
	must(t, first.PersistOffset(t.Context(), topic))
	// The client does not await a commit, and remembers an offset once it has read it: so ask through new clients.
	eventually(t, "the commit", func() bool {
		observer := c.pullConsumer(group, topic)
		offset, err := observer.CurrentOffset(queues[0])
		must(t, errors.Join(err, observer.Shutdown()))
		return offset == 6
	})
	must(t, first.Shutdown())

	c.pushConsumer(group, topic).await(t, texts[6:])
}

func TestPushConsumerGetsWhatItsSQLSelects(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(1)
	var in inbox
	c.subscribe(unique("group"), topic, consumer.MessageSelector{
		Type: consumer.SQL92, Expression: "TAGS = 'paid' AND amount BETWEEN 10 AND 20 AND region IN ('eu', 'us')",
	}, in.consume, consumer.WithConsumeGoroutineNums(1))
	p := c.producer()
	for _, order := range []struct{ body, tag, amount, region string }{
		{"first", "paid", "10", "eu"},
		{"wrong tag", "created", "15", "eu"},
		{"too much", "paid", "21", "eu"},
		{"no number", "paid", "plenty", "eu"},
		{"wrong region", "paid", "15", "apac"},
		{"no region", "paid", "15", ""},
		{"last", "paid", "20", "us"},
	} {
		m := primitive.NewMessage(topic, []byte(order.body)).WithTag(order.tag)
		m.WithProperty("amount", order.amount)
		m.WithProperty("region", order.region)
		send(t, p, m)
	}
	in.await(t, []string{"first", "last"})
}

func TestPullConsumerPollsEveryQueue(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(3)
	want := numbered("polled", 30)
	sendEach(t, c.producer(), topic, want)

	p, err := rocketmq.NewPullConsumer(append(c.consumerOptions(unique("group")), consumer.WithPullBatchSize(4))...)
	must(t, err)
	must(t, p.Subscribe(topic, everything))
	c.start(p)
	var got []string
	for len(got) < len(want) {
		polled, err := p.Poll(t.Context(), patience)
		must(t, err)
		got = append(got, bodies(polled.GetMsgList())...)
		p.ACK(t.Context(), polled, consumer.ConsumeSuccess)
	}
	wantInAnyOrder(t, got, want)
}

func TestDelayedMessageComesOnceAndNeverEarly(t *testing.T) {
	t.Parallel()
	for name, delay := range map[string]func(*primitive.Message){
		"level": func(m *primitive.Message) { m.WithDelayTimeLevel(1) },
		"timer": func(m *primitive.Message) { // A whole second, since Apache's broker rounds down to one.
			m.WithProperty("TIMER_DELIVER_MS", strconv.FormatInt((time.Now().Unix()+2)*1000, 10))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			topic, queues := c.createTopic(1)
			p, m := c.producer(), primitive.NewMessage(topic, []byte("delayed")).WithTag("reminder")
			sent := time.Now()
			delay(m)
			receipt := send(t, p, m)

			got := c.read(queues[0], 1)[0]
			if waited := got.StoreTimestamp - sent.UnixMilli(); waited < 1000 {
				t.Errorf("the message entered its queue after %d ms, want a second or more", waited)
			}
			if got.MsgId != receipt.MsgID || got.Topic != topic || got.GetTags() != "reminder" {
				t.Errorf("got %v, want the id %s, its topic and its tag", got, receipt.MsgID)
			}
			wantInAnyOrder(t, c.readAll(queues[0]), []string{"delayed"})
		})
	}
}
