package store_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs"
)

var background = context.Background()

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMessagesSurviveRestartsAcrossFileRolls(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		config.FS = nil
		o := start(t, config)
		sent := o.send(numbered(orders, 0, 60)...)
		must(t, o.checkpoint())
		checkpointed := o.applied
		sent = append(sent, o.send(numbered(orders, 60, 100)...)...)
		o.wantAll(orders, sent)

		o.restart()
		if got := o.Recovery(); got.Applied != checkpointed || string(got.State) != string(stateAt(checkpointed)) || got.Rebuilt {
			t.Errorf("Recovery() = %+v, want the checkpoint at %+v", got, checkpointed)
		}
		o.wantAll(orders, append(sent, o.send(numbered(orders, 100, 110)...)...))
	})
}

func TestOneProcessHoldsAFolder(t *testing.T) {
	o := start(t, tiny(t))
	_, err := store.Open(o.config)
	if wantError(t, err, vfs.ErrLocked); !strings.Contains(err.Error(), o.config.Dir) {
		t.Errorf("%q does not name the folder", err)
	}
	o.restart()
}

func TestABadSettingIsNamed(t *testing.T) {
	for want, config := range map[string]store.Config{
		"needs a folder":      {},
		"file of 100 bytes":   {Dir: t.TempDir(), FileSize: 100},
		"Queue file (-1)":     {Dir: t.TempDir(), QueueFileEntries: -1},
		"slots (1073741824)":  {Dir: t.TempDir(), IndexSlots: 1 << 30},
		"from 4 KiB to 4 GiB": {Dir: t.TempDir(), FileSize: 8 << 30},
	} {
		if _, err := store.Open(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open() error = %v, want one with %q", err, want)
		}
	}
}

func TestFilesThatAreNotTheStoresAreLeftAlone(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 5)...)
	foreign := []string{o.files("commitlog")[0] + ".bak", o.path("consumequeue", ".DS_Store"), o.path("index", "notes")}
	for _, path := range foreign {
		must(t, os.WriteFile(path, []byte("mine"), 0o600))
	}
	must(t, os.Mkdir(o.path("commitlog", "lost+found"), 0o700))
	o.restart()
	o.wantAll(orders, sent)
	must(t, o.Restart(store.Mark{Position: 1 << 20, Index: 100, Term: 2}))
	for _, path := range foreign {
		_, err := os.Stat(path)
		must(t, err)
	}
}

func TestAnApacheRocketMQFolderIsRefusedUnharmed(t *testing.T) {
	config := tiny(t)
	config.SetAsideDamage = true
	path := filepath.Join(config.Dir, "commitlog", "00000000000000000000")
	theirs := record.Append(nil, &record.Message{Topic: []byte("orders"), Body: make([]byte, 2000)})
	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, theirs, 0o600))
	if _, err := store.Open(config); err == nil || !strings.Contains(err.Error(), "Apache RocketMQ") {
		t.Errorf("Open() error = %v, want one that names Apache RocketMQ", err)
	}
	if !bytes.Equal(contents(t, path), theirs) {
		t.Error("the file was changed")
	}
}

func TestSizesMayChangeBetweenRuns(t *testing.T) {
	o := start(t, tiny(t))
	var sent []message
	for i, scale := range []int{64, 4, 16} {
		sent = append(sent, o.send(numbered(orders, 50*i, 50*i+50)...)...)
		must(t, o.checkpoint())
		o.config.FileSize, o.config.QueueFileEntries = int64(scale)<<10, scale
		o.config.IndexEntries, o.config.IndexSlots = scale, scale/2
		if o.restart(); o.Recovery().Rebuilt {
			t.Error("a change of sizes caused a rebuild")
		}
	}
	o.wantAll(orders, sent)
}

func TestAClosedStoreSaysSo(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 5)...)
	commit := o.beginCheckpoint()
	o.stop()
	_, read := o.Read(background, store.ReadRequest{Queue: orders}, nil)
	_, readRecord := o.ReadRecord(sent[0].placed, nil)
	_, find := o.Find(background, store.FindRequest{Key: "key-0"})
	_, storeTime := o.StoreTime(orders, 0)
	_, entries := o.Log().Entries(1, 2, 0)
	_, sync := o.Log().Sync()
	for _, err := range []error{
		read, readRecord, find, storeTime, entries, sync, commit(), o.checkpoint(), o.append(), o.Log().Truncate(1),
		o.SaveReplica(nil), o.SetFirstOffset(orders, 1), o.DiscardCaches(), o.Restart(store.Mark{}),
	} {
		wantError(t, err, store.ErrClosed)
	}
}

// countingFS counts the files that are open and the mappings that exist.
type countingFS struct {
	vfs.FS
	files, mappings atomic.Int32
}

func (c *countingFS) Open(path string) (vfs.File, error)   { return c.count(c.FS.Open(path)) }
func (c *countingFS) Create(path string) (vfs.File, error) { return c.count(c.FS.Create(path)) }

func (c *countingFS) count(f vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	c.files.Add(1)
	return countedFile{f, c}, nil
}

type countedFile struct {
	vfs.File
	fs *countingFS
}

func (f countedFile) Close() error {
	f.fs.files.Add(-1)
	return f.File.Close()
}

func (f countedFile) Map(size int64, writable bool) (vfs.Mapping, error) {
	m, err := f.File.Map(size, writable)
	if err != nil {
		return nil, err
	}
	f.fs.mappings.Add(1)
	return countedMapping{m, f.fs}, nil
}

type countedMapping struct {
	vfs.Mapping
	fs *countingFS
}

func (m countedMapping) Close() error {
	m.fs.mappings.Add(-1)
	return m.Mapping.Close()
}

func TestDescriptorsAndMappingsAreBounded(t *testing.T) {
	config := tiny(t)
	counts := &countingFS{FS: config.FS}
	config.FS, config.QueueFileEntries = counts, 256
	o := start(t, config)
	var sent []message
	for i := range 3000 {
		sent = append(sent, numbered(store.QueueID{Topic: int64(i / 10), Queue: int32(i % 10)}, i, i+1)...)
	}
	o.send(sent...)
	must(t, o.checkpoint())
	o.restart()
	for _, m := range sent {
		o.wantQueue(m.queue, []message{m})
	}
	if files := len(o.files("*")); files < 300 || counts.files.Load() > 70 || counts.mappings.Load() != 3 {
		t.Errorf("of %d files, %d are open and %d mapped", files, counts.files.Load(), counts.mappings.Load())
	}
	if o.stop(); counts.files.Load() != 0 || counts.mappings.Load() != 0 {
		t.Errorf("Close left %d files and %d mappings", counts.files.Load(), counts.mappings.Load())
	}
}
