package store_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/internal/commitlog"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// locate returns the file and the offset in it that hold a position.
func (o *owner) locate(position int64) (path string, offset int64) {
	files := o.Log().Files()
	i := slices.IndexFunc(files, func(f store.File) bool { return position < f.End.Position })
	return o.files("commitlog")[i], commitlog.FileHeaderSize + position - files[i].Start.Position
}

func TestATornTailIsCutAndReported(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		var logged strings.Builder
		config.Logger = zerolog.New(&logged)
		o := start(t, config)
		sent := o.send(numbered(orders, 0, 5)...)
		o.sync()
		sound := o.Log().End()
		o.send(numbered(orders, 5, 6)...)
		torn := o.Log().End().Position - 4
		path, offset := o.locate(torn)
		o.stop()
		change(t, path, func(b []byte) { clear(b[offset:]) })

		o.restart()
		if got, want := o.Recovery().TornBytes, torn-sound.Position; got != want || o.Log().End() != sound {
			t.Errorf("%d bytes were cut, to %v; want %d, to %v", got, o.Log().End(), want, sound)
		}
		if !strings.Contains(logged.String(), "torn tail") {
			t.Errorf("the log does not tell of the cut: %s", &logged)
		}
		o.fs().PowerLoss(nil)
		if o.restart(); o.Recovery().TornBytes != 0 {
			t.Error("the cut was not durable")
		}
		o.wantAll(orders, sent)
	})
}

func TestEntriesBehindATornOneNeverComeBack(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 10)...)
	path, offset := o.locate(sent[4].placed)
	o.stop()
	change(t, path, func(b []byte) { clear(b[offset:][:100]) })

	o.restart()
	o.send(numbered(orders, 4, 5)...) // It ends exactly where the old sixth entry began.
	o.restart()
	o.wantAll(orders, sent[:5])
}

func TestACutTailStaysGone(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		o := start(t, config)
		sent := o.send(numbered(orders, 0, 5)...)
		for _, diverged := range numbered(orders, 5, 50) {
			must(t, o.append(diverged))
		}
		o.sync()
		must(t, o.Log().Truncate(5))
		o.fs().PowerLoss(nil)

		o.restart()
		o.wantAll(orders, sent)
		if files := o.files("commitlog"); len(files) != 1 {
			t.Errorf("the log still has the files %v", files)
		}
	})
}

var fileFaults = map[string]func(path string, size int64) error{
	"missing": func(path string, _ int64) error { return os.Remove(path) },
	"empty":   func(path string, _ int64) error { return os.Truncate(path, 0) },
	"halved":  func(path string, size int64) error { return os.Truncate(path, size/2) },
	"zeroed": func(path string, size int64) error {
		return errors.Join(os.Truncate(path, 0), os.Truncate(path, size))
	},
}

func spoil(t *testing.T, path, fault string) {
	info, err := os.Stat(path)
	must(t, err)
	must(t, fileFaults[fault](path, info.Size()))
}

func TestEachFileBesideTheLogCanBeLost(t *testing.T) {
	for fault := range fileFaults {
		t.Run(fault, func(t *testing.T) {
			o := start(t, tiny(t))
			sent := o.send(numbered(orders, 0, 40)...)
			must(t, o.checkpoint())
			sent = append(sent, o.send(numbered(orders, 40, 45)...)...)
			caches := func() []string {
				return slices.Concat(o.files("consumequeue"), o.files("index"), []string{o.path("checkpoint")})
			}
			for i := range caches() {
				path := caches()[i]
				o.stop()
				spoil(t, path, fault)
				if o.restart(); !o.Recovery().Rebuilt || o.Recovery().State != nil {
					t.Errorf("with %s %s, Recovery() = %+v, want a rebuild", path, fault, o.Recovery())
				}
				o.wantAll(orders, sent)
				must(t, o.checkpoint())
			}
			o.stop()
			spoil(t, o.path("lock"), fault)
			spoil(t, o.path("reserve"), fault)
			if o.restart(); o.Recovery().Rebuilt {
				t.Error("files that hold no data caused a rebuild")
			}
		})
	}
}

func TestDeletedCacheFoldersAreRebuiltAfterATrim(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 80)...)
	must(t, o.trim(50))
	must(t, o.checkpoint())
	o.stop()
	must(t, errors.Join(os.RemoveAll(o.path("consumequeue")), os.RemoveAll(o.path("index"))))
	o.restart()
	o.wantAll(orders, sent[50:])
}

func TestALostVoteIsNeverMistakenForAnother(t *testing.T) {
	for fault := range fileFaults {
		o := start(t, tiny(t))
		must(t, o.SaveReplica([]byte("term 6")))
		must(t, o.SaveReplica([]byte("term 7")))
		o.fs().PowerLoss(nil)
		o.restart()
		if data, err := o.LoadReplica(); string(data) != "term 7" || err != nil {
			t.Fatalf("LoadReplica() = %q, %v, want the last that was saved", data, err)
		}
		spoil(t, o.path("replica"), fault)
		if _, err := o.LoadReplica(); !errors.Is(err, store.ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("with the file %s, LoadReplica() error = %v", fault, err)
		}
	}
}

func TestOpenReadsTheLogOnlyFromTheCheckpointOn(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 100)...)
	must(t, o.checkpoint())
	oldest, reads := o.files("commitlog")[0], 0
	o.fs().Intercept(func(op faultfs.Op, path string) error {
		if op == faultfs.Read && path == oldest {
			reads++
		}
		return nil
	})
	if o.restart(); reads != 2 {
		t.Errorf("the oldest file was read %d times, want once for its identity and once for its note", reads)
	}
}

func TestTrimmedFilesGoOnlyWithTheNextCheckpoint(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 100)...)
	count := func() [3]int {
		return [3]int{len(o.files("commitlog")), len(o.files("consumequeue")), len(o.files("index"))}
	}
	must(t, o.checkpoint())
	before, begunEarlier := count(), o.beginCheckpoint()
	must(t, o.trim(70))
	must(t, begunEarlier())
	failure := errors.New("the owner's cache failed")
	wantError(t, o.BeginCheckpoint(o.applied).Commit(func() ([]byte, error) { return nil, failure }), failure)
	if count() != before {
		t.Fatalf("files went from %v to %v while the checkpoint on disk needs them", before, count())
	}
	must(t, o.checkpoint())
	for i, left := range count() {
		if left > 2 {
			t.Errorf("%d of %d files of kind %d are left", left, before[i], i)
		}
	}
	o.restart()
	o.wantAll(orders, sent[70:])
	o.wantFound(store.FindRequest{Topic: orders.Topic, Key: sent[69].keys})
}

func TestATrimAheadOfTheSyncLeavesNoHole(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 60)...)
	must(t, o.trim(50))
	o.sync()
	o.fs().PowerLoss(nil)
	o.restart()
	o.wantAll(orders, sent)
}

func TestAnOvertakenCheckpointChangesNothing(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 5)...)
	stale := o.beginCheckpoint()
	o.send(numbered(orders, 5, 10)...)
	latest := o.applied
	must(t, o.checkpoint())
	must(t, stale())
	if o.restart(); o.Recovery().Applied != latest {
		t.Errorf("the checkpoint is at %v, want %v", o.Recovery().Applied, latest)
	}

	stale, at := o.beginCheckpoint(), store.Mark{Position: 1 << 40, Index: 1000, Term: 3}
	must(t, o.Restart(at))
	must(t, stale())
	if o.restart(); o.Log().Start() != at || o.Log().End() != at || len(o.Queues()) != 0 {
		t.Errorf("the log runs from %v to %v with the queues %v, want it empty at %v", o.Log().Start(), o.Log().End(), o.Queues(), at)
	}
}

func TestAReadErrorIsNotTakenForTheEndOfTheLog(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 30)...)
	must(t, o.checkpoint())
	sent = append(sent, o.send(numbered(orders, 30, 50)...)...)
	for failing := 1; ; failing++ {
		left := failing
		heal := o.fs().Intercept(func(op faultfs.Op, _ string) error {
			if op == faultfs.Read {
				if left--; left == 0 {
					return syscall.EIO
				}
			}
			return nil
		})
		err := o.reopen()
		if heal(); left > 0 {
			break
		}
		wantError(t, err, syscall.EIO)
	}
	o.restart()
	o.wantAll(orders, sent)
}

func TestAFileNamedJustBeforeAKillSurvivesAPowerLoss(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 30)...)
	heal := o.fs().Fail(faultfs.SyncDir, "commitlog", errKilled)
	_, err := o.Log().Sync()
	wantError(t, err, errKilled)
	heal()
	o.restart()
	o.fs().PowerLoss(nil)
	o.restart()
	o.wantAll(orders, sent)
}
