package store_test

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// syncAside starts a sync, and returns once the disk holds it back.
func (o *owner) syncAside() (finish func() (store.Mark, error)) {
	held, release := o.fs().Hold(faultfs.Sync, "commitlog")
	var synced store.Mark
	var err error
	var wg sync.WaitGroup
	wg.Go(func() { synced, err = o.Log().Sync() })
	<-held
	return func() (store.Mark, error) {
		release()
		wg.Wait()
		return synced, err
	}
}

func TestAHeldSyncVouchesForNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		o := start(t, config)
		sent := o.send(numbered(orders, 0, 3)...)
		o.sync()
		durable := o.Log().End()

		must(t, o.append(numbered(orders, 3, 6)...))
		finish := o.syncAside()
		if got := o.Log().Synced(); got != durable {
			t.Errorf("Synced() = %v during the sync, want %v", got, durable)
		}
		o.wantQueue(orders, sent)
		o.fs().PowerLoss(nil)
		_, err := finish()
		wantError(t, err, store.ErrFailed)

		o.restart()
		o.wantAll(orders, append(sent, o.send(numbered(orders, 6, 9)...)...))
	})
}

func TestASyncCoversOnlyWhatCameBeforeIt(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		o := start(t, config)
		sent := o.send(numbered(orders, 0, 3)...)
		covered := o.Log().End()
		finish := o.syncAside()
		o.send(numbered(orders, 3, 60)...) // The writer goes on, across two rolls.
		if synced, err := finish(); synced != covered || err != nil {
			t.Errorf("Sync() = %v, %v, want %v", synced, err, covered)
		}
		o.fs().PowerLoss(nil)
		o.restart()
		o.wantAll(orders, sent)
	})
}

func TestCallersThatWaitTogetherShareOneSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := start(t, tiny(t))
		var syncs atomic.Int32
		o.fs().Intercept(func(op faultfs.Op, _ string) error {
			if op == faultfs.Sync {
				syncs.Add(1)
			}
			return nil
		})
		o.send(message{queue: orders})
		finish := o.syncAside()
		var wg sync.WaitGroup
		for range 10 {
			o.send(message{queue: orders})
			wanted := o.Log().End()
			wg.Go(func() {
				if synced, err := o.Log().Sync(); synced.Index < wanted.Index || err != nil {
					t.Errorf("Sync() = %v, %v, want at least %v", synced, err, wanted)
				}
			})
		}
		synctest.Wait()
		_, err := finish()
		must(t, err)
		wg.Wait()
		if syncs.Load() != 2 {
			t.Errorf("11 callers made %d syncs, want 2", syncs.Load())
		}
	})
}

func TestAFailedSyncStopsWritesForGood(t *testing.T) {
	for name, tc := range map[string]struct {
		op   faultfs.Op
		path string
	}{
		"of the log":          {faultfs.Sync, "commitlog"},
		"of the log's folder": {faultfs.SyncDir, "commitlog"},
		"of the ConsumeQueue": {faultfs.Sync, "consumequeue"},
		"of the Index":        {faultfs.Sync, "index/"},
		"of the checkpoint":   {faultfs.Sync, "checkpoint"},
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t, tiny(t))
			sent := o.send(numbered(orders, 0, 30)...)
			heal := o.fs().Fail(tc.op, tc.path, syscall.EIO)
			err := o.checkpoint()
			wantError(t, err, store.ErrFailed)
			wantError(t, err, syscall.EIO)
			heal()

			watch := o.fs().Intercept(func(op faultfs.Op, path string) error {
				if op != faultfs.Read && op != faultfs.Open {
					t.Errorf("%s of %s after the failure", op, path)
				}
				return nil
			})
			_, err = o.Log().Sync()
			for _, err := range []error{err, o.append(message{}), o.Log().Room(1), o.Log().Truncate(29), o.checkpoint()} {
				wantError(t, err, store.ErrFailed)
			}
			o.wantAll(orders, sent)
			watch()
			must(t, o.SaveReplica([]byte("in doubt")))
		})
	}
}

func TestAFailedWriteStopsWritesForGood(t *testing.T) {
	config := tiny(t)
	config.SyncFlush = true
	o := start(t, config)
	sent := o.send(numbered(orders, 0, 3)...)
	heal := o.fs().Fail(faultfs.Write, "commitlog", syscall.EIO)
	wantError(t, o.append(message{queue: orders}), store.ErrFailed)
	heal()
	wantError(t, o.append(message{queue: orders}), store.ErrFailed)
	o.restart()
	o.wantAll(orders, sent)
}

func TestWhatAFailedSyncDroppedIsWrittenAgainAtTheNextStart(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		o := start(t, config)
		sent := o.send(numbered(orders, 0, 30)...)
		heal := o.fs().Fail(faultfs.Sync, "commitlog", syscall.EIO)
		_, err := o.Log().Sync()
		wantError(t, err, store.ErrFailed)
		heal()

		o.restart() // It finds the entries in the page cache, and from now on they count as synced.
		o.fs().PowerLoss(nil)
		o.restart()
		o.wantAll(orders, sent)
	})
}
