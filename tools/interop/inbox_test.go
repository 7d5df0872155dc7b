package interop

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// An inbox collects the bodies that a consumer is given.
type inbox struct {
	mu     sync.Mutex
	bodies []string
	leave  func() // Stops the consumer.
}

func (in *inbox) add(texts ...string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bodies = append(in.bodies, texts...)
}

func (in *inbox) consume(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.add(bodies(messages)...)
	return consumer.ConsumeSuccess, nil
}

// received returns the bodies that begin with prefix, as they came.
func (in *inbox) received(prefix string) []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(in.bodies), func(body string) bool { return !strings.HasPrefix(body, prefix) })
}

func (in *inbox) await(t *testing.T, want []string) {
	t.Helper()
	eventually(t, "the deliveries", func() bool { return len(in.received("")) >= len(want) })
	wantInAnyOrder(t, in.received(""), want)
}

var everything = consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}

type listener = func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error)

func (c cluster) subscribe(group, topic string, selector consumer.MessageSelector, listen listener, options ...consumer.Option) rocketmq.PushConsumer {
	c.t.Helper()
	p, err := rocketmq.NewPushConsumer(append(c.consumerOptions(group), options...)...)
	must(c.t, err)
	must(c.t, p.Subscribe(topic, selector, listen))
	c.start(p)
	return p
}

func (c cluster) pushConsumer(group, topic string, options ...consumer.Option) *inbox {
	c.t.Helper()
	in := new(inbox)
	p := c.subscribe(group, topic, everything, in.consume, options...)
	in.leave = func() { must(c.t, p.Shutdown()) }
	return in
}
