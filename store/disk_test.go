package store_test

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// sendUntilFull sends until the log refuses a message for want of space.
func (o *owner) sendUntilFull() (sent []message) {
	for i := range 1000 {
		next := numbered(orders, i, i+1)
		if err := o.append(next...); err != nil {
			wantError(o.t, err, store.ErrDiskFull)
			return sent
		}
		must(o.t, o.apply(o.Log().End().Index))
		sent = append(sent, next...)
	}
	o.t.Fatalf("the disk never filled")
	return nil
}

func TestAFullDiskRefusesWritesServesReadsAndResumes(t *testing.T) {
	for name, fill := range map[string]func(*faultfs.FS) (free func()){
		"by the store": func(fs *faultfs.FS) func() {
			fs.SetCapacity(fs.Used() + 40<<10)
			return func() { fs.SetCapacity(0) }
		},
		"by another program at the last moment": func(fs *faultfs.FS) func() {
			return fs.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
		},
		"up to a quota": func(fs *faultfs.FS) func() { return fs.Fail(faultfs.Create, "commitlog", syscall.EDQUOT) },
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, config store.Config) {
				o := start(t, config)
				free := fill(o.fs())
				sent := o.sendUntilFull()
				if err := o.Log().Room(1000); !errors.Is(err, store.ErrDiskFull) || errors.Is(err, store.ErrFailed) {
					t.Errorf("Room() = %v, want ErrDiskFull alone", err)
				}
				o.sync()
				o.wantAll(orders, sent)
				if spares, _ := filepath.Glob(o.path("commitlog", ".*")); len(spares) > 0 {
					t.Errorf("failed allocations left %v", spares)
				}

				free()
				must(t, o.Log().Room(1000))
				sent = append(sent, o.send(numbered(orders, 1000, 1030)...)...)
				o.restart()
				o.wantAll(orders, sent)
			})
		})
	}
}

func TestAFullStoreRestartsAndIsDugOutByATrim(t *testing.T) {
	o := start(t, tiny(t))
	o.fs().SetCapacity(o.fs().Used() + 64<<10)
	sent := o.sendUntilFull()
	o.fs().SetCapacity(o.fs().Used())
	o.restart()
	o.wantAll(orders, sent)

	must(t, o.trim(45))
	must(t, o.checkpoint())
	o.wantAll(orders, append(sent[45:], o.send(numbered(orders, 1000, 1020)...)...))
}

func TestTheReserveLetsAFullStoreApplyWhatItsLogHolds(t *testing.T) {
	o := start(t, tiny(t))
	sent := numbered(orders, 0, 10)
	must(t, o.append(sent...))
	o.fs().SetCapacity(o.fs().Used())
	if space, err := o.Space(); space.Free != 0 || space.Total != o.fs().Used() || err != nil {
		t.Fatalf("Space() = %+v, %v, want a full volume", space, err)
	}
	must(t, o.apply(1))
	must(t, o.checkpoint())
	must(t, o.SaveReplica([]byte("vote")))
	o.wantAll(orders, sent)
}

func TestADispatchThatFoundTheDiskFullCanBeRepeated(t *testing.T) {
	for _, cache := range []string{"consumequeue", "index/"} {
		o := start(t, tiny(t))
		sent := []message{{queue: orders, keys: "a", id: "id"}}
		must(t, o.append(sent...))
		free := o.fs().Fail(faultfs.Allocate, cache, syscall.ENOSPC)
		wantError(t, o.apply(1), store.ErrDiskFull)
		free()
		must(t, o.apply(1))
		o.wantAll(orders, sent)
	}
}

func TestRoomIsAPromise(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 12)...)
	wasteful := make([]byte, o.Log().MaxEntrySize()/2+1) // No two share a file.
	var entries []store.Entry
	for i := range uint64(5) {
		entries = append(entries, store.Entry{Term: 1, Index: 13 + i, Data: wasteful})
	}
	must(t, o.Log().Room(len(entries)*(store.EntryHeaderSize+len(wasteful))))
	o.fs().SetCapacity(1)
	must(t, o.Log().Append(entries))
}

func TestABatchThatDoesNotFitIsRefusedWhole(t *testing.T) {
	o := start(t, tiny(t))
	o.fs().SetCapacity(1)
	wantError(t, o.Log().Append([]store.Entry{
		{Term: 1, Index: 1}, {Term: 1, Index: 2, Data: make([]byte, o.Log().MaxEntrySize())},
	}), store.ErrDiskFull)
	if end := o.Log().End(); end != (store.Mark{}) {
		t.Errorf("the log ends at %v, want it empty", end)
	}
}

func TestACutOnAFullDiskLeavesAWorkingLog(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		o := start(t, config)
		must(t, o.checkpoint())
		must(t, o.append(message{queue: orders}))
		o.fs().SetCapacity(1)
		must(t, o.Log().Truncate(0))
		o.restart()
		wantError(t, o.append(message{queue: orders}), store.ErrDiskFull)
		o.fs().SetCapacity(0)
		sent := o.send(numbered(orders, 0, 30)...)
		o.restart()
		o.wantAll(orders, sent)
	})
}

func TestTheReserveAlsoServesTheOwnersCaches(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 10)...)
	o.fs().SetCapacity(o.fs().Used())
	must(t, o.BeginCheckpoint(o.applied).Commit(func() ([]byte, error) {
		if space, _ := o.Space(); space.Free == 0 {
			return nil, syscall.ENOSPC
		}
		return stateAt(o.applied), nil
	}))
}
