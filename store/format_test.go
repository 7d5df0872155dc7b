package store_test

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/perigeemq/perigeemq/store"
)

func smallest(t testing.TB) store.Config {
	config := tiny(t)
	config.FileSize, config.QueueFileEntries, config.IndexEntries = 4<<10, 8, 4
	return config
}

// writeSample makes a store whose log and Index have rolled, with entries on both sides of its checkpoint.
func writeSample(o *owner) []message {
	sent := o.send(numbered(orders, 0, 5)...)
	must(o.t, o.checkpoint())
	must(o.t, o.SaveReplica([]byte("term 1")))
	defer o.sync()
	return append(sent, o.send(numbered(orders, 5, 6)...)...)
}

// testdata/format1 is what writeSample left in format 1. Users hold such folders, so it is never written again.
func TestAFolderInFormat1StillOpens(t *testing.T) {
	fresh := start(t, smallest(t))
	sent := writeSample(fresh)
	config := smallest(t)
	must(t, os.CopyFS(config.Dir, os.DirFS("testdata/format1")))

	o := start(t, config)
	if found := o.Recovery(); found.Rebuilt || found.Applied.Index != 5 || string(found.State) != string(stateAt(found.Applied)) {
		t.Errorf("Recovery() = %+v, want the checkpoint after entry 5", found)
	}
	if data, err := o.LoadReplica(); string(data) != "term 1" || err != nil {
		t.Errorf("LoadReplica() = %q, %v", data, err)
	}
	o.wantAll(orders, sent)
}

func TestALaterFormatIsRefusedAndNotTakenForDamage(t *testing.T) {
	config := smallest(t)
	config.SetAsideDamage = true
	o := start(t, config)
	writeSample(o)
	change(t, o.files("commitlog")[1], func(b []byte) {
		binary.LittleEndian.PutUint32(b[8:], 2)
		binary.LittleEndian.PutUint32(b, crc32.Checksum(b[4:52], crc32.MakeTable(crc32.Castagnoli)))
	})
	if err := o.reopen(); err == nil || !strings.Contains(err.Error(), "has format 2") {
		t.Errorf("Open() error = %v, want one that names the format", err)
	}
	if files := o.files("commitlog"); len(files) != 2 {
		t.Errorf("the log has the files %v", files)
	}
}

func TestAFolderThatALaterReleaseHasMarkedIsLeftAlone(t *testing.T) {
	config := smallest(t)
	config.SetAsideDamage = true
	o := start(t, config)
	writeSample(o)
	must(t, o.Close())
	later := fstest.MapFS{"format": {Data: []byte("2")}, "commitlog/00000000000000099999": {Data: []byte("what comes next")}}
	must(t, os.CopyFS(config.Dir, later))
	before := o.files("*")
	_, openErr := store.Open(config)
	_, inspectErr := store.Inspect(config.Dir, nil)
	for _, err := range []error{openErr, inspectErr} {
		if err == nil || !strings.Contains(err.Error(), "a later release") {
			t.Errorf("the error is %v, want one that names a later release", err)
		}
	}
	if after := o.files("*"); !slices.Equal(after, before) {
		t.Errorf("the files were %v, and are %v", before, after)
	}
}
