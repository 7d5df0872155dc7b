package consumer_test

import (
	"slices"
	"testing"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

// Without the unlock the next owner would wait for the lease to end, and without the commit before it would repeat a message.
func TestAnOrderedQueueIsFinishedCommittedAndThenUnlocked(t *testing.T) {
	r := newRig(t, 2)
	r.send("a", "b") // One for each queue.
	atUnlock := make(chan int64, 16)
	noting := func() *client.Client {
		return r.proxied(remoting.CodeUnlock, func(request *remoting.Frame) error {
			var unlock remoting.LockRequest
			if request.DecodeBody(&unlock) != nil || unlock.Queues[0].Topic != topic {
				return nil
			}
			lag, _ := r.admin.Lag(r.ctx, group) // It fails once the test is over.
			for _, q := range lag.Queues {
				if q.Queue.Topic == topic && q.Queue.ID == int(unlock.Queues[0].QueueID) {
					atUnlock <- q.Offset
				}
			}
			return nil
		})
	}
	wantUnlockAt := func(who string, want int64) {
		t.Helper()
		if got := testkit.Receive(t, atUnlock); got != want {
			t.Errorf("%s unlocked its queue at offset %d, want %d", who, got, want)
		}
	}

	ordered, joining, leaving := client.Subscription{Ordered: true}, newGate(t), newGate(t)
	resident := r.joinOn(noting(), ordered, joining.holding())
	resident.await(2)
	visitor := r.joinOn(noting(), ordered, leaving.holding())
	testkit.Eventually(t, "both are members", func() bool {
		membership, err := r.admin.Members(r.ctx, group)
		return err == nil && len(membership.Members) == 2
	})
	joining.open()
	wantUnlockAt("the resident", 1)

	r.awaitQueues(visitor, 1)
	r.send("c", "d")
	visitor.await(1)
	visitor.cancel()
	leaving.open()
	wantUnlockAt("the visitor", 2)
	r.awaitQueues(resident, 2)
	r.awaitOffset(4)
	expectSame(t, slices.Concat(resident.bodies(), visitor.bodies()), []string{"a", "b", "c", "d"})
}
