package consumer_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
)

const month = 30 * 24 * time.Hour

func TestATimerFiresOnceAndNeverEarlyAcrossRestarts(t *testing.T) {
	r := newRig(t, 1)
	m := r.join(client.Subscription{}, nil)
	due := r.Now().Add(month)
	receipt := r.sendMessage(client.Message{Body: []byte("timer"), DeliverAt: due})
	r.sendMessage(client.Message{Body: []byte("recalled"), Keys: []string{"order-7"}, Delay: month - time.Minute})
	r.sendMessage(client.Message{Body: []byte("earlier"), Delay: month - time.Hour})
	if n, err := r.c.Recall(r.ctx, topic, "order-7"); n != 1 || err != nil {
		t.Fatalf("Recall() = %d, %v", n, err)
	}

	r.StopBroker()
	r.Advance(month - 30*time.Minute)
	r.StartBroker()
	m.expectInOrder("earlier")
	r.Advance(30 * time.Minute)
	if d := m.await(2)[1]; d.ID != receipt.ID || d.StoredAt.Before(due.Truncate(time.Millisecond)) {
		t.Errorf("the timer for %v came as %+v", due, d)
	}

	r.awaitOffset(2)
	r.StopBroker()
	r.StartBroker()
	r.sendMessage(client.Message{Body: []byte("last"), Delay: time.Millisecond})
	m.expectInOrder("earlier", "timer", "last")
}

func TestATimerOutlivesRetention(t *testing.T) {
	r := newRig(t, 0)
	config := r.secondConfig()
	config.Retention, config.CommitLogFileSize, config.MaxMessageSize = time.Hour, 1<<20, 128<<10
	r.startBroker(config)
	r.createOnSecond(1)
	due := r.Now().Add(month)
	sent := client.Message{Topic: topic, Tag: "timer", Body: []byte("timer"), DeliverAt: due}
	receipt := r.sendMessage(sent)
	m := r.join(client.Subscription{Tags: []string{"timer"}}, nil)

	var filled int64
	for range 2 { // The second round drops the copy that the first has carried forward.
		for range 48 {
			filled = r.sendMessage(client.Message{Body: make([]byte, 64<<10)}).Offset + 1
		}
		r.awaitOffset(filled)
		r.Advance(month/2 - time.Minute)
		testkit.Eventually(t, "the file with the timer has been dropped", func() bool {
			queues, err := r.admin.Queues(r.ctx, topic)
			return err == nil && queues[0].First > filled-32
		})
	}
	m.expect()

	r.Advance(2 * time.Minute)
	if d := m.await(1)[0]; d.ID != receipt.ID || d.StoredAt.Before(due.Truncate(time.Millisecond)) {
		t.Errorf("the timer for %v came as %+v", due, d)
	}
	r.sendMessage(client.Message{Tag: "timer", Body: []byte("last"), Delay: time.Millisecond})
	m.expect("timer", "last")
}

func TestTimersFireOnceWhenTheLeaderStopsAsTheyFallDue(t *testing.T) {
	const count = 3000
	r := newRig(t, 0)
	stopLeader := r.startReplicas()
	r.createOnSecond(2)
	var sent []string
	for n := range count {
		sent = append(sent, strconv.Itoa(n))
		m := client.Message{Topic: topic, Body: []byte(sent[n]), Delay: time.Duration(1+n%2) * time.Hour}
		r.c.SendAsync(r.ctx, m, func(_ client.Receipt, err error) {
			if err != nil {
				t.Errorf("message %d: %v", n, err)
			}
		})
	}
	r.must(r.c.Flush(r.ctx))

	r.Advance(time.Hour)
	testkit.Eventually(t, "the first timer has fired", func() bool { return len(r.read(client.Range{Topic: topic}).all()) > 0 })
	stopLeader()
	r.Advance(time.Hour)
	r.join(client.Subscription{}, nil).await(count)
	r.WaitIdle(t, group)
	r.read(client.Range{Topic: topic}).expect(sent...)
}
