package store_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/store"
)

func (o *owner) flipBit(position int64) (path string) {
	path, offset := o.locate(position)
	change(o.t, path, func(b []byte) { b[offset] ^= 0x10 })
	return path
}

func wantDamage(t *testing.T, err error, file string, position int64) (after store.Mark) {
	t.Helper()
	damage, ok := errors.AsType[*store.CorruptError](err)
	if !ok || !errors.Is(err, store.ErrCorrupt) || damage.Cache || damage.File != file || damage.Position != position {
		t.Fatalf("error = %v, want damage at position %d in %s", err, position, file)
	}
	if text := err.Error(); !strings.Contains(text, file) || !strings.Contains(text, strconv.FormatInt(position, 10)) {
		t.Errorf("%q does not name the file and the position", text)
	}
	return damage.After
}

// contents returns all the files that match a pattern, one after another.
func contents(t *testing.T, pattern string) (all []byte) {
	paths, err := filepath.Glob(pattern)
	must(t, err)
	for _, path := range paths {
		b, err := os.ReadFile(path)
		must(t, err)
		all = append(all, b...)
	}
	return all
}

// Places in the entry with some index, in a log of 50 entries and three files.
var damageSites = map[string]struct {
	index  uint64
	offset int64
}{
	"the first header":       {1, 0},
	"a length in mid-log":    {30, 12},
	"a body in mid-log":      {30, 300},
	"the end of a file":      {20, 300},
	"the start of a file":    {21, 24},
	"the last file":          {45, 300},
	"the last entry's body":  {50, 300},
	"the last entry's index": {50, 24},
}

func TestSyncedDamageIsNeverTakenForATornTail(t *testing.T) {
	for name, site := range damageSites {
		t.Run(name, func(t *testing.T) {
			o := start(t, tiny(t))
			sent := o.send(numbered(orders, 0, 50)...)
			o.sync()
			entries := o.entries(1, 51)
			position := entries[site.index-1].Position
			file := o.flipBit(position + site.offset)
			before := contents(t, o.path("commitlog", "*"))

			if after := wantDamage(t, o.reopen(), file, position); after.Index != site.index-1 {
				t.Errorf("the damage is after %v, want after entry %d", after, site.index-1)
			}
			if !bytes.Equal(contents(t, o.path("commitlog", "*")), before) {
				t.Error("the refused Open changed the log")
			}

			o.config.SetAsideDamage = true
			o.restart()
			o.wantAll(orders, sent[:site.index-1])
			kept := contents(t, o.path("damaged", "*", "*"))
			for _, e := range entries[site.index-1:] {
				if !bytes.Contains(kept, e.Data[300:]) {
					t.Errorf("entry %d is not in damaged/", e.Index)
				}
			}
			more := o.send(numbered(orders, 100, 130)...)
			o.restart()
			o.wantAll(orders, append(sent[:site.index-1], more...))
		})
	}
}

func TestLaterEntriesVouchForASyncWhoseNoteIsLost(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 5)...)
	o.sync()
	o.send(numbered(orders, 5, 6)...)
	position := o.entries(3, 4)[0].Position
	file := o.flipBit(position + 300)
	change(t, file, func(b []byte) { clear(b[512:1024]) })
	wantDamage(t, o.reopen(), file, position)
}

func TestALogFileThatIsLostIsReported(t *testing.T) {
	for fault := range fileFaults {
		for i := range 3 {
			o := start(t, tiny(t))
			sent := o.send(numbered(orders, 0, 58)...)
			must(t, o.checkpoint())
			lost := o.Log().Files()[i]
			o.stop()
			spoil(t, o.files("commitlog")[i], fault)

			damage, ok := errors.AsType[*store.CorruptError](o.reopen())
			if !ok || damage.Position < lost.Start.Position || damage.Position >= lost.End.Position {
				t.Fatalf("with file %d %s, the damage is %v, want it within %+v", i, fault, damage, lost)
			}
			o.config.SetAsideDamage = true
			o.restart()
			o.wantAll(orders, sent[:damage.After.Index])
		}
	}
}

func TestSetAsideIsReportedUntilTheOwnerHasSaved(t *testing.T) {
	config := tiny(t)
	config.SetAsideDamage = true
	o := start(t, config)
	sent := o.send(numbered(orders, 0, 5)...)
	o.sync()
	o.flipBit(sent[2].placed)
	for range 2 {
		if o.restart(); !o.Recovery().SetAside {
			t.Fatal("SetAside is not reported")
		}
		o.fs().PowerLoss(nil)
	}
	o.restart()
	must(t, o.SaveReplica(nil))
	if o.restart(); o.Recovery().SetAside {
		t.Error("SetAside is still reported")
	}
}

func TestDamageIsFoundByVerifyAndRepairedFromAPeer(t *testing.T) {
	for name, site := range damageSites {
		t.Run(name, func(t *testing.T) {
			peerConfig := tiny(t)
			peerConfig.FileSize = 1 << 20
			o, peer := start(t, tiny(t)), start(t, peerConfig)
			sent := o.send(numbered(orders, 0, 50)...)
			peer.send(numbered(orders, 0, 50)...)
			must(t, o.checkpoint())
			good := peer.entries(site.index, site.index+1)[0]
			file := o.flipBit(good.Position + site.offset)
			o.restart()

			after := wantDamage(t, o.Log().Verify(background, o.Log().Start()), file, good.Position)
			_, err := o.Log().Entries(site.index, 51, 1<<20)
			wantDamage(t, err, file, good.Position)
			if site.index > 1 && len(o.entries(1, 51)) != int(site.index)-1 {
				t.Error("Entries does not return all before the damage")
			}

			must(t, o.Log().Repair(peer.entries(after.Index+1, 51)[0]))
			o.fs().PowerLoss(nil)
			o.restart()
			must(t, o.Log().Verify(background, o.Log().Start()))
			o.wantAll(orders, sent)
		})
	}
}

func TestARunOfLostEntriesIsRepairedOneByOne(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 50)...)
	must(t, o.checkpoint())
	copies := o.entries(1, 51)
	change(t, o.files("commitlog")[1], func(b []byte) { clear(b[4096:]) })
	o.restart()

	for range copies {
		if damage, ok := errors.AsType[*store.CorruptError](o.Log().Verify(background, store.Mark{})); ok {
			must(t, o.Log().Repair(copies[damage.After.Index]))
		}
	}
	o.wantAll(orders, sent)
}

func TestRepairRefusesAnotherEntry(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 10)...)
	o.sync()
	copies := o.entries(1, 11)
	o.flipBit(copies[4].Position + 300)
	o.flipBit(copies[7].Position)
	for name, wrong := range map[string]store.Entry{
		"of another term":     {Index: 5, Term: 2, Data: copies[4].Data},
		"with other data":     {Index: 5, Term: 1, Data: copies[3].Data},
		"of another kind":     {Index: 5, Term: 1, Kind: 1, Data: copies[4].Data},
		"too long for a gap":  {Index: 8, Term: 1, Data: append(slices.Clone(copies[7].Data), 0)},
		"too short for a gap": {Index: 8, Term: 1, Data: copies[7].Data[1:]},
		"beyond the end":      {Index: 11, Term: 1},
		"before the start":    {},
	} {
		if o.Log().Repair(wrong) == nil {
			t.Errorf("an entry %s was accepted", name)
		}
	}
}

func TestADamagedRecordIsNeverServed(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(numbered(orders, 0, 50)...)
	must(t, o.checkpoint())
	for _, offset := range []int64{5, 45} { // Read from a file, and through the mapping.
		bad := sent[offset]
		file := o.flipBit(bad.placed + 200)

		result, err := o.Read(background, store.ReadRequest{Queue: orders, Offset: offset - 2}, nil)
		must(t, err)
		wantRecords(t, split(t, result.Records), sent[offset-2:offset])
		_, err = o.Read(background, store.ReadRequest{Queue: orders, Offset: result.Next}, nil)
		wantDamage(t, err, file, bad.placed)
		_, err = o.ReadRecord(bad.placed, nil)
		wantError(t, err, store.ErrCorrupt)
		_, err = o.Find(background, store.FindRequest{Topic: orders.Topic, Key: bad.keys})
		wantError(t, err, store.ErrCorrupt)

		result, err = o.Read(background, store.ReadRequest{Queue: orders, Offset: offset + 1, MaxCount: 2}, nil)
		must(t, err)
		wantRecords(t, split(t, result.Records), sent[offset+1:offset+3])
	}
}

func TestDamageInsideACacheIsRebuiltAtTheNextStart(t *testing.T) {
	read := func(o *owner) error {
		_, err := o.Read(background, store.ReadRequest{Queue: orders}, nil)
		return err
	}
	find := func(o *owner) error {
		_, err := o.Find(background, store.FindRequest{Topic: orders.Topic, Key: "key-0"})
		return err
	}
	for name, tc := range map[string]struct {
		dir  string
		edit func([]byte)
		use  func(*owner) error
	}{
		"a ConsumeQueue entry": {"consumequeue", func(b []byte) { b[40] ^= 1 }, read},
		"an Index entry":       {"index", func(b []byte) { b[40] ^= 1 }, find},
		"an Index's slots":     {"index", func(b []byte) { clear(b[len(b)-16:]) }, find},
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t, tiny(t))
			sent := o.send(numbered(orders, 0, 50)...)
			must(t, o.checkpoint())
			file := o.files(tc.dir)[0]
			change(t, file, tc.edit)
			if damage, ok := errors.AsType[*store.CorruptError](tc.use(o)); !ok || !damage.Cache || damage.File != file {
				t.Fatalf("the damage is %v, want it in the cache %s", damage, file)
			}
			must(t, o.checkpoint())
			o.restart()
			o.wantAll(orders, sent)
			must(t, o.checkpoint())
			if o.restart(); o.Recovery().Rebuilt {
				t.Error("the caches were rebuilt a second time")
			}
		})
	}
}

func TestAMappedFileCutFromOutsideIsAnErrorAndNoCrash(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 5)...)
	must(t, os.Truncate(o.files("commitlog")[0], 0))
	if _, err := o.Read(background, store.ReadRequest{Queue: orders}, nil); err == nil {
		t.Error("a read from the missing part succeeded")
	}
	wantError(t, o.append(message{queue: orders}), store.ErrFailed)
}

func TestEntriesBehindADamagedHeaderAreStillRead(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 50)...)
	must(t, o.checkpoint())
	copies := o.entries(1, 51)
	o.flipBit(copies[29].Position + 12)
	o.restart()
	if got := o.entries(31, 51); !reflect.DeepEqual(got, copies[30:]) {
		t.Errorf("Entries() gives %d entries that differ from the 20 written", len(got))
	}
}

func TestAnotherStoresConsumeQueueServesNothingWrong(t *testing.T) {
	o, other := start(t, tiny(t)), start(t, tiny(t))
	sent := o.send(slices.Concat(numbered(orders, 0, 1), numbered(refunds, 1, 2))...)
	other.send(slices.Concat(numbered(refunds, 0, 1), numbered(orders, 1, 2))...)
	must(t, o.checkpoint())
	change(t, o.files("consumequeue")[0], func(b []byte) { copy(b, contents(t, other.path("consumequeue", "0*"))) })
	o.restart()

	result, err := o.Read(background, store.ReadRequest{Queue: orders}, nil)
	if damage, ok := errors.AsType[*store.CorruptError](err); !ok || !damage.Cache || result.Count > 0 {
		t.Fatalf("Read() = %d records, %v, want damage in a cache", result.Count, err)
	}
	o.restart()
	o.wantAll(orders, sent[:1])
}
