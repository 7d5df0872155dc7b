package broker_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// awaitAppended waits until the log holds entries that are not applied.
func (r *rig) awaitAppended() {
	r.t.Helper()
	s := r.broker.Engine().State
	eventually(r.t, "the send is in the log", func() bool { return s.Store.Log().End().Position > s.Position()+1000 })
}

func TestNothingUnsyncedIsShownUnderSyncFlush(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		r := start(t, flushing(broker.SyncFlush))
		c, bodies := r.dial(encoding), numbered(0, 3)
		c.send(order(bodies[0]))

		_, release := r.disk.Hold(faultfs.Sync, "commitlog")
		defer release()
		answer := c.begin(order(bodies[1]).with(record.PropertyKeys, "unsynced").request())
		r.awaitAppended()
		c.wantOrders(bodies[0])
		wantBodies(t, "the index", c.find(byKey("unsynced")))
		if len(answer) > 0 {
			t.Fatalf("the send was answered before its sync, with %v", <-answer)
		}

		r.disk.PowerLoss(nil)
		release()
		if err := receive(t, answer); err == nil {
			t.Fatal("a send that was never synced was acknowledged")
		}
		_ = r.tryStop() // It tells of the power loss.
		r.start()
		r.send(order(bodies[2]))
		r.wantOrders(bodies[0], bodies[2])
	})
}

func TestAFailedSyncFailsItsSendsAndStopsTheWriting(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		r := start(t, flushing(broker.SyncFlush))
		c := r.dial(encoding)
		c.send(order("safe"))

		mend := r.disk.Fail(faultfs.Sync, "commitlog", syscall.EIO)
		if _, err := c.trySend(order("unsure")); err == nil || remoting.AsError(err).Class() != remoting.ClassUnknown {
			t.Fatalf("the send's error is %v, want an unknown outcome", err)
		}
		mend() // A sync would succeed now, and prove nothing.
		_, err := r.dial(encoding).trySend(order("refused"))
		wantRefusal(t, err, remoting.StoreFailed, "stopped writing", syscall.EIO.Error())
		if err := r.tryStop(); !errors.Is(err, syscall.EIO) {
			t.Errorf("Close() = %v, want the failure", err)
		}

		// The kernel may still show the pages that it failed to write. What follows must not rest on them.
		r.start()
		r.send(order("later"))
		shown := bodiesOf(r.records(orders, 0))
		r.losePower(nil)
		r.start()
		r.wantOrders(shown...)
		wantBodies(t, "the queue", slices.DeleteFunc(shown, func(body string) bool { return body == "unsure" }), "safe", "later")
	})
}

func TestAFailedBackgroundSyncStopsTheWritingToo(t *testing.T) {
	t.Parallel()
	r := start(t, func(c *broker.Config) { c.FlushInterval = time.Millisecond })
	mend := r.disk.Fail(faultfs.Sync, "commitlog", syscall.EIO)
	_, _ = r.trySend(order("in the page cache")) // The sync of an earlier entry may fail first.
	eventually(t, "the failure is logged", func() bool { return r.log.has("stopped writing") })
	mend()
	_, err := r.dial(remoting.JSON).trySend(order("refused"))
	wantRefusal(t, err, remoting.StoreFailed, syscall.EIO.Error())
	if err := r.tryStop(); !errors.Is(err, syscall.EIO) {
		t.Errorf("Close() = %v, want the failure", err)
	}
}

func TestAsyncFlushAnswersBeforeTheSyncAndSyncsUnasked(t *testing.T) {
	t.Parallel()
	r := start(t, func(c *broker.Config) { c.FlushInterval = time.Millisecond })
	held, release := r.disk.Hold(faultfs.Sync, "commitlog")
	defer release()
	r.send(order("first"))
	receive(t, held)
	last := r.send(order("second"))
	release()

	log := r.broker.Engine().State.Store.Log()
	eventually(t, "the log is synced", func() bool { return log.Synced().Position > last.position })
	r.losePower(nil)
	r.start()
	r.wantOrders("first", "second")
}

func TestAStopLeavesEverythingOnTheDisk(t *testing.T) {
	t.Parallel()
	r := start(t, func(c *broker.Config) { c.FlushInterval = time.Hour })
	sent := r.sendAll(numbered(0, 100))
	riding := pullOf(orders, 0, 70)
	riding.Group, riding.Flags, riding.CommitOffset = []byte(billing), remoting.PullCommit|remoting.PullSubscription, 70
	must(t, r.commit(0, 1))
	_, err := r.pull(riding)
	must(t, err)
	r.stop()
	r.disk.PowerLoss(nil)
	r.start()
	r.wantOrders(sent...)
	r.wantCommitted(70)
}

// losePowerSoon has the power go at a random one of the next changes to the disk. A random part of what was not synced survives.
func (r *rig) losePowerSoon(seed int, within int64) (lost func() bool, comeBack func()) {
	rng := rand.New(rand.NewPCG(uint64(seed), 1))
	var operations atomic.Int64
	operations.Store(1 + rng.Int64N(within))
	stop := r.disk.Intercept(func(op faultfs.Op, _ string) error {
		if op != faultfs.Read && operations.Add(-1) == 0 {
			r.disk.PowerLoss(rng)
		}
		return nil
	})
	return func() bool { return operations.Load() <= 0 }, func() {
		r.t.Helper()
		stop()
		_ = r.tryStop() // It tells of the power loss.
		r.start()
	}
}

func TestPowerLossUnderLoad(t *testing.T) {
	t.Parallel()
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		r := start(t, flushing(flush), func(c *broker.Config) { c.FlushInterval = time.Millisecond })
		must(t, r.commit(0, 0))
		r.restart()
		var l ledger
		for round := range 20 {
			_, comeBack := r.losePowerSoon(round, 20)
			l.loadUntilFailure(r.conn)
			comeBack()
			if flush == broker.AsyncFlush { // It promises only a beginning of what was sent.
				l.acknowledged, l.committed = 0, 0
			}
			l.audit(r.conn)
		}
	})
}

func TestPowerLossDuringTrimsAndCheckpoints(t *testing.T) {
	t.Parallel()
	r := start(t, flushing(broker.SyncFlush), retaining(time.Minute))
	facts := r.stateEveryKindOfFact()
	for round := range 12 {
		end := r.closeFile()
		lost, comeBack := r.losePowerSoon(round, 32)
		r.advance(time.Minute + tick)
		eventually(t, "the power is off, or the trim is done", func() bool {
			engine := r.broker.Engine()
			return lost() || (engine.State.Store.Log().Start().Position >= end && engine.Unlinked())
		})
		comeBack()
	}
	if r.figure("commitLogMinOffset") == 0 {
		t.Error("no trim came through")
	}
	facts.checkRowsAndParks(r)
}
