package interop

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var questions = numbered("question", 5)

func answerTo(question string) string { return "answer to " + question }

func (c cluster) stockResponder(topic string) {
	c.t.Helper()
	p := c.producer()
	c.subscribe(unique("group"), topic, everything, func(ctx context.Context, requests ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		reply, err := consumer.CreateReplyMessage(requests[0], nil)
		if err == nil {
			reply.Body = []byte(answerTo(string(requests[0].Body))) // CreateReplyMessage drops the body that it is given.
			_, err = p.SendSync(ctx, reply)
		}
		if err != nil && c.t.Context().Err() == nil {
			c.t.Errorf("reply: %v", err)
		}
		return consumer.ConsumeSuccess, nil
	})
}

func (c cluster) wantAnswersForStockRequester(topic string) {
	c.t.Helper()
	p := c.producer()
	for _, question := range questions {
		reply, err := p.Request(c.t.Context(), patience, primitive.NewMessage(topic, []byte(question)))
		must(c.t, err)
		if string(reply.Body) != answerTo(question) {
			c.t.Errorf("the reply to %q is %q", question, reply.Body)
		}
	}
}

// Apache's broker fails this: it knows a requester only from its first heartbeat on.
func TestRequestGetsItsReply(t *testing.T) {
	c := newOwnCluster(t)
	topic, _ := c.createTopic(2)
	c.stockResponder(topic)
	c.wantAnswersForStockRequester(topic)
}
