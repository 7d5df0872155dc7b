package interop

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/perigeemq/perigeemq/client"
)

func (c cluster) sdk(config client.Config) *client.Client {
	c.t.Helper()
	config.NameServers = []string{c.nameServer}
	sdk, err := client.Dial(c.t.Context(), config)
	must(c.t, err)
	c.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		must(c.t, sdk.Close(ctx))
	})
	return sdk
}

// consumeWith runs a handler until the test ends or leave is called.
func (c cluster) consumeWith(sdk *client.Client, sub client.Subscription, handler client.Handler) (leave func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := sdk.Consume(ctx, sub, handler); err != nil {
			c.t.Errorf("Consume() error = %v", err)
		}
	})
	c.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

func (c cluster) sdkConsumer(sub client.Subscription) *inbox {
	c.t.Helper()
	in := new(inbox)
	in.leave = c.consumeWith(c.sdk(client.Config{}), sub, func(_ context.Context, d *client.Delivery) error {
		in.add(string(d.Body))
		return nil
	})
	return in
}

func TestStockAndSDKMembersShareAGroupAndSucceedEachOther(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]consumer.Option{"concurrent": nil, "ordered": orderly} {
		t.Run(name, func(t *testing.T) {
			c := newOwnCluster(t)
			topic, _ := c.createTopic(sharedQueues)
			group, p := unique("group"), c.producer()
			sub := client.Subscription{Group: group, Topic: topic, Ordered: options != nil}
			var stock, sdk *inbox
			if sub.Ordered { // The stock member joins last, since it leaves a queue that it gives up locked for a minute.
				sdk = c.sdkConsumer(sub)
				deal(t, p, topic, 2, sdk)
				stock = c.pushConsumer(group, topic, options...)
			} else {
				stock = c.pushConsumer(group, topic)
				deal(t, p, topic, 2, stock)
				sdk = c.sdkConsumer(sub)
			}
			wantSharing(t, p, topic, stock, sdk)
			stock.leave()
			deal(t, p, topic, 2, sdk)

			// The SDK saves its progress as it leaves, so its successor repeats nothing.
			sdk.leave()
			want := numbered("afterwards", 2*sharedQueues)
			sendEach(t, p, topic, want)
			c.pushConsumer(group, topic, options...).await(t, want)
		})
	}
}

var compressible = strings.Repeat("long enough for either client to compress ", 1000)

func TestStockConsumerReadsTheSDKsCompressedMessage(t *testing.T) {
	c := newOwnCluster(t)
	topic, queues := c.createTopic(1)
	receipt, err := c.sdk(client.Config{Compression: client.CompressZlib}).Send(t.Context(), client.Message{
		Topic: topic, Body: []byte(compressible), Tag: "paid", Keys: []string{"order-1"}, Properties: map[string]string{"city": "杭州"},
	})
	must(t, err)

	m := c.read(queues[0], 1)[0]
	if string(m.Body) != compressible || int(m.StoreSize) > len(compressible)/10 {
		t.Errorf("the body is %.40q, of %d bytes, and its record took %d", m.Body, len(m.Body), m.StoreSize)
	}
	if m.MsgId != receipt.ID || m.GetTags() != "paid" || strings.TrimSpace(m.GetKeys()) != "order-1" || m.GetProperty("city") != "杭州" {
		t.Errorf("the message has the id %s, want %s, and the properties %v", m.MsgId, receipt.ID, m.GetProperties())
	}
}

func TestSDKReadsAStockProducersCompressedMessage(t *testing.T) {
	c := newOwnCluster(t)
	topic, _ := c.createTopic(1)
	m := primitive.NewMessage(topic, []byte(compressible)).WithTag("paid").WithShardingKey("ann")
	receipt := send(t, c.producer(), m)
	if !m.Compress {
		t.Fatal("the stock producer did not compress the body")
	}

	d, err := c.sdk(client.Config{}).Admin().MessageAt(t.Context(), client.Queue{Topic: topic, Broker: receipt.MessageQueue.BrokerName}, 0)
	must(t, err)
	if string(d.Body) != compressible || d.ID != receipt.MsgID || d.Tag != "paid" || d.OrderKey != "ann" {
		t.Errorf("got the body %.40q, id %s, tag %q and order key %q", d.Body, d.ID, d.Tag, d.OrderKey)
	}
}

func TestSDKAnswersAStockRequester(t *testing.T) {
	c := newOwnCluster(t)
	topic, _ := c.createTopic(2)
	sdk := c.sdk(client.Config{})
	c.consumeWith(sdk, client.Subscription{Group: unique("group"), Topic: topic}, func(ctx context.Context, d *client.Delivery) error {
		if err := sdk.Reply(ctx, d, client.Message{Body: []byte(answerTo(string(d.Body)))}); err != nil && t.Context().Err() == nil {
			t.Errorf("Reply() error = %v", err)
		}
		return nil
	})
	c.wantAnswersForStockRequester(topic)
}

func TestStockResponderAnswersTheSDK(t *testing.T) {
	c := newOwnCluster(t)
	topic, _ := c.createTopic(2)
	c.stockResponder(topic)
	sdk := c.sdk(client.Config{})
	for _, question := range questions {
		reply, err := sdk.Request(t.Context(), client.Message{Topic: topic, Body: []byte(question)})
		must(t, err)
		if string(reply.Body) != answerTo(question) {
			t.Errorf("the reply to %q is %q", question, reply.Body)
		}
	}
}

func TestRedriveGivesAStockConsumerItsDeadLetterAfresh(t *testing.T) {
	c := newOwnCluster(t)
	topic, _ := c.createTopic(1)
	group := c.knownGroup(topic)
	attempts := c.failingConsumer(group, topic, neverSucceeds, 1, consumer.WithMaxReconsumeTimes(1))
	order := c.sendOrder(topic)
	wantAttempts(t, attempts, order, 2)

	c.read(c.awaitQueues("%DLQ%" + group)[0], 1)
	redriven, err := c.sdk(client.Config{}).Admin().RedriveDeadLetters(t.Context(), client.DeadLetterFilter{Group: group})
	if redriven != 1 || err != nil {
		t.Fatalf("RedriveDeadLetters() = %d, %v", redriven, err)
	}
	wantAttempts(t, attempts, order, 2)
}
