package broker_test

import (
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

func TestAVolumeFilledFromOutsideRefusesSendsUntilItIsFreed(t *testing.T) {
	t.Parallel()
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		r := start(t, flushing(flush))
		sent := r.sendAll(numbered(0, 80))
		must(t, r.commit(0, 0))
		kept, withdrawn := r.sendHalf(order("kept").to(orders, 1), "A"), r.sendHalf(order("withdrawn"), "B")
		first := r.produce(sequenced(1, 1, 1), order("once").to(orders, 2))

		r.disk.SetCapacity(r.disk.Used())
		sent = append(sent, r.sendUntilRefused(len(sent), "disk", "full", "free some space")...)
		for range 2 { // Before and after a restart.
			r.wantOrders(sent...)
			must(t, r.commit(0, r.committed(0)+1))
			must(t, r.decide(withdrawn, remoting.OutcomeRollback))
			if again := r.produce(sequenced(1, 1, 1), order("once").to(orders, 2)); again.ProduceResultHeader != first.ProduceResultHeader {
				t.Errorf("a retry got %+v, want its first answer, %+v", again, first)
			}
			r.restart()
		}

		r.disk.SetCapacity(1 << 30)
		r.sendWhenTaken(order("next"))
		must(t, r.decide(kept, remoting.OutcomeCommit))
		r.rebuild()
		r.wantOrders(append(sent, "next")...)
		r.wantQueue(orders, 1, "kept")
		r.wantCommitted(2)
	})
}

// A quota, or a race with another program, shows only when the next file is allocated.
func TestALogThatCannotGrowKeepsRoomForProgress(t *testing.T) {
	t.Parallel()
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		r := start(t, flushing(flush))
		r.send(order("timer").to(orders, 1).after(time.Minute))
		free := r.disk.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
		sent := r.sendUntilRefused(0, "disk is full")
		r.advance(time.Hour)
		for offset := range int64(20) {
			must(t, r.commit(0, offset))
		}
		r.wantOrders(sent...)

		free()
		r.sendWhenTaken(order("next"))
		r.wantOrders(append(sent, "next")...)
		r.awaitFigure("pendingTimers", 0)
		r.wantQueue(orders, 1, "timer")
	})
}

func TestSweepsLeaveTheReserveToConsumers(t *testing.T) {
	t.Parallel()
	r := start(t)
	for producer := range uint64(200) { // Deleting these would take more than the reserve.
		r.produce(sequenced(producer+1, 1, 1), order("x").to(orders, 1))
	}
	r.ask(remoting.CodeLock, nil, remoting.LockRequest{Group: billing, ClientID: "gone", Queues: []remoting.Queue{{Topic: orders}}, LeaseMillis: 1}, nil)
	free := r.disk.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
	r.sendUntilRefused(0)
	eventually(t, "a sweep has come to its end, the locks", func() bool {
		r.advance(time.Hour)
		var report remoting.GroupReport
		r.ask(remoting.CodeGroupReport, &remoting.GroupHeader{Group: billing}, nil, &report)
		return len(report.Locks) == 0
	})
	must(t, r.commit(1, 200))

	free()
	eventually(t, "the producers are swept", func() bool {
		r.advance(time.Minute)
		return r.figure("trackedProducers") == 0
	})
}

// commitUntilRefused spends the reserve, and returns the last offset that was taken.
func (r *rig) commitUntilRefused() int64 {
	r.t.Helper()
	for i := int64(0); ; i++ {
		if err := r.commit(0, i%2); err != nil {
			wantRefusal(r.t, err, remoting.DiskFull)
			return 1 - i%2
		}
	}
}

func TestAQueueIsNotHandedOverWithoutItsProgress(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.lock("owner", 0)
	free := r.disk.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
	r.sendUntilRefused(0)
	r.commitUntilRefused()
	riding := pullOf(orders, 0, 7)
	riding.Group, riding.Flags, riding.CommitOffset = []byte(billing), remoting.PullCommit|remoting.PullSubscription, 7
	_, err := r.pull(riding)
	must(t, err)
	unlock := func() error {
		_, err := r.Ask(t.Context(), remoting.CodeUnlock, nil, remoting.LockRequest{Group: billing, ClientID: "owner", Queues: []remoting.Queue{{Topic: orders}}}, nil)
		return err
	}
	wantRefusal(t, unlock(), remoting.DiskFull)

	free()
	must(t, unlock())
	r.restart()
	r.wantCommitted(7)
}

func TestReadsAndRestartsGoOnOnceEvenTheReserveIsSpent(t *testing.T) {
	t.Parallel()
	r := start(t)
	free := r.disk.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
	sent := r.sendUntilRefused(0)
	committed := r.commitUntilRefused()
	r.restart()
	r.wantOrders(sent...)
	r.wantCommitted(committed)
	if end := r.end(orders, 0); end != int64(len(sent)) {
		t.Errorf("the queue ends at %d, want %d", end, len(sent))
	}
	free()
	must(t, r.commit(0, 2))
}

func TestCachesThatCannotGrowOnlyDelayAnswers(t *testing.T) {
	t.Parallel()
	r := start(t, func(c *broker.Config) { c.QueueFileEntries = 16 })
	sent := r.sendAll(numbered(0, 10))
	var refusals atomic.Int64
	free := r.disk.Intercept(func(op faultfs.Op, path string) error {
		if op == faultfs.Allocate && strings.Contains(path, "consumequeue") {
			refusals.Add(1)
			return syscall.ENOSPC
		}
		return nil
	})
	var stalled []message
	for _, body := range numbered(10, 50) {
		sent, stalled = append(sent, body), append(stalled, order(body))
	}
	answer := r.begin(batch(sequenced(1, 1, 1), stalled...))
	eventually(t, "the broker has tried again", func() bool { return refusals.Load() > 4 })
	r.wantOrders(sent[:10]...) // A batch shows whole or not at all.

	free()
	must(t, receive(t, answer))
	r.wantOrders(sent...)
}

func TestConsumersDigOutAVolumeThatTheBrokerFilled(t *testing.T) {
	t.Parallel()
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		r := start(t, flushing(flush))
		must(t, r.commit(0, 0))
		r.disk.SetCapacity(r.disk.Used() + 6*fileSize)
		var sent []string
		for range 3 {
			unread := len(sent)
			for len(sent) < unread+100 {
				sent = append(sent, numbered(len(sent), len(sent)+1)...)
				r.sendWhenTaken(order(sent[len(sent)-1]))
			}
			sent = append(sent, r.sendUntilRefused(len(sent))...)
			stored := bodiesOf(r.records(orders, 0))
			wantBodies(t, "the unread end of the queue", stored[max(0, len(stored)-(len(sent)-unread)):], sent[unread:]...)
			must(t, r.commit(0, int64(len(sent))))
		}
	})
}

func TestRowsOfNoMoreUseDoNotKeepAVolumeFull(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]struct {
		window time.Duration
		do     func(*rig)
	}{
		"expired": {time.Minute, func(*rig) {}},
		"of a deleted topic": {30 * 24 * time.Hour, func(r *rig) {
			must(r.t, r.try(remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: payments}, nil))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			r.createPayments(end.window)
			r.disk.SetCapacity(r.disk.Used() + 6*fileSize)
			var err error
			for key := 0; err == nil; key++ {
				_, err = r.trySend(payment("x", strconv.Itoa(key)))
			}
			wantRefusal(t, err, remoting.DiskFull)
			end.do(r)
			r.advance(300 * time.Hour)
			r.sendWhenTaken(order("next"))
			eventually(t, "the keys are forgotten", func() bool {
				r.advance(time.Minute)
				return r.figure("dedupKeys") == 0
			})
		})
	}
}
