package interop

import (
	"context"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// knownGroup returns a group that has consumed before. The first stock member of a new group looks for
// its retry topic before the broker can have made it, and not again for 30 s.
func (c cluster) knownGroup(topic string) string {
	c.t.Helper()
	group := unique("group")
	first := c.pushConsumer(group, topic)
	c.awaitQueues("%RETRY%" + group)
	first.leave()
	return group
}

type attempt struct {
	id, topic, tag, body string
	retries              int32
}

// failingConsumer fails every attempt before the one with so many retries, and asks for the next at a delay level.
func (c cluster) failingConsumer(group, topic string, retries int32, level int, options ...consumer.Option) <-chan attempt {
	c.t.Helper()
	attempts := make(chan attempt, 100)
	c.subscribe(group, topic, everything, func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		m := messages[0]
		attempts <- attempt{m.MsgId, m.Topic, m.GetTags(), string(m.Body), m.ReconsumeTimes}
		if m.ReconsumeTimes == retries {
			return consumer.ConsumeSuccess, nil
		}
		concurrently, _ := primitive.GetConcurrentlyCtx(ctx)
		concurrently.DelayLevelWhenNextConsume = level
		return consumer.ConsumeRetryLater, nil
	}, options...)
	return attempts
}

// wantAttempts wants count attempts at a message, which differ only in their number.
func wantAttempts(t *testing.T, attempts <-chan attempt, want attempt, count int) {
	t.Helper()
	for range count {
		eventually(t, "an attempt", func() bool { return len(attempts) > 0 })
		if got := <-attempts; got != want {
			t.Fatalf("attempt = %+v, want %+v", got, want)
		}
		want.retries++
	}
}

func (c cluster) sendOrder(topic string) attempt {
	c.t.Helper()
	receipt := send(c.t, c.producer(), primitive.NewMessage(topic, []byte("order")).WithTag("paid"))
	return attempt{id: receipt.MsgID, topic: topic, tag: "paid", body: "order"}
}

const (
	neverSucceeds = -1
	brokersChoice = 0 // As a delay level.
)

func TestFailedMessageComesAgainAfterTenSeconds(t *testing.T) {
	c := newCluster(t)
	topic, _ := c.createTopic(1)
	attempts := c.failingConsumer(c.knownGroup(topic), topic, 1, brokersChoice)
	sent := time.Now()
	wantAttempts(t, attempts, c.sendOrder(topic), 2)
	if waited := time.Since(sent); waited < 10*time.Second {
		t.Errorf("the retry came after %v", waited)
	}
}

func TestHopelessMessageBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ level, attempts int }{
		"after its retries":      {level: 1, attempts: 3},
		"at once when asked for": {level: -1, attempts: 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			topic, _ := c.createTopic(1)
			group := c.knownGroup(topic)
			attempts := c.failingConsumer(group, topic, neverSucceeds, tc.level, consumer.WithMaxReconsumeTimes(2))
			order := c.sendOrder(topic)
			wantAttempts(t, attempts, order, tc.attempts)

			letters := c.read(c.awaitQueues("%DLQ%" + group)[0], 1)
			if m := letters[0]; len(letters) != 1 || m.MsgId != order.id || string(m.Body) != order.body ||
				m.GetProperty(primitive.PropertyRetryTopic) != topic {
				t.Errorf("dead letters = %v, want %+v alone", letters, order)
			}
			if len(attempts) > 0 {
				t.Errorf("one attempt too many: %+v", <-attempts)
			}
		})
	}
}
