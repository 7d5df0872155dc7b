package interop

import (
	"sync"
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A script decides each transaction by its message's body, and remembers which were checked.
type script struct {
	local, check map[string]primitive.LocalTransactionState
	checked      sync.Map // From a body to the topic that its check named.
}

func (s *script) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return s.local[string(m.Body)]
}

func (s *script) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	s.checked.Store(string(m.Body), m.Topic)
	return s.check[string(m.Body)]
}

// run sends a transaction for each body, and returns all that their queue holds once each has had its outcome.
func (s *script) run(t *testing.T, committed int, texts ...string) []string {
	t.Helper()
	c := newCluster(t)
	topic, queues := c.createTopic(1)
	p, err := rocketmq.NewTransactionProducer(s, c.producerOptions()...)
	must(t, err)
	c.start(p)
	for _, body := range texts {
		result, err := p.SendMessageInTransaction(t.Context(), primitive.NewMessage(topic, []byte(body)))
		must(t, err)
		if result.Status != primitive.SendOK {
			t.Fatalf("the half of %q has status %v", body, result.Status)
		}
	}
	for body := range s.check {
		eventually(t, "the check of "+body, func() bool {
			checkedTopic, _ := s.checked.Load(body)
			return checkedTopic == topic
		})
	}
	c.read(queues[0], committed)
	return c.readAll(queues[0])
}

func TestCommitDeliversAndRollbackDoesNot(t *testing.T) {
	s := script{local: map[string]primitive.LocalTransactionState{
		"rolled back": primitive.RollbackMessageState,
		"committed":   primitive.CommitMessageState,
	}}
	wantInAnyOrder(t, s.run(t, 1, "rolled back", "committed"), []string{"committed"})
}

func TestCheckBackSettlesAnUndecidedTransaction(t *testing.T) {
	s := script{
		local: map[string]primitive.LocalTransactionState{
			"rolled back": primitive.UnkonwnState,
			"undecided":   primitive.UnkonwnState,
			"committed":   primitive.UnkonwnState,
		},
		check: map[string]primitive.LocalTransactionState{
			"rolled back": primitive.RollbackMessageState,
			"undecided":   primitive.UnkonwnState,
			"committed":   primitive.CommitMessageState,
		},
	}
	wantInAnyOrder(t, s.run(t, 1, "rolled back", "undecided", "committed"), []string{"committed"})
}
