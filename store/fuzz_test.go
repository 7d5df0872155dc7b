package store_test

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/internal/base"
)

var sampleFiles = []string{
	"checkpoint", "replica", "commitlog/00000000000000000000", "commitlog/00000000000000003008",
	"consumequeue/00000000000000000000", "index/00000000000000000000", "index/00000000000000000001",
}

// FuzzFolder damages one file of a store. Whatever the store then serves must be what was sent. If the damage is given
// sound checksums, as a bug might, the store may be misled, but may not panic or run out of memory.
func FuzzFolder(f *testing.F) {
	for i := range sampleFiles {
		f.Add(uint8(i), fuzztest.Flip(40, 1), false, false)
		f.Add(uint8(i), fuzztest.Flip(100, 0x80), true, true)
	}
	sent := writeSample(start(f, smallest(f)))
	f.Fuzz(func(t *testing.T, which uint8, edits []byte, resealed, setAside bool) {
		o := &owner{t: t, config: smallest(t), term: 1}
		o.config.SetAsideDamage = setAside
		must(t, os.CopyFS(o.config.Dir, os.DirFS("testdata/format1")))
		name := sampleFiles[int(which)%len(sampleFiles)]
		change(t, o.path(name), func(b []byte) {
			if fuzztest.Damage(b, edits); resealed {
				reseal(name, b, sent)
			}
		})
		fuzztest.Bounded(t, 32<<20, func() {
			inspect(t, o.config.Dir)
			err := o.reopen()
			if err == nil {
				defer func() { _ = o.Close() }() // It may tell of the damage again.
				err = o.serveAll(sent, !resealed)
			}
			if err != nil && !resealed && !errors.Is(err, store.ErrCorrupt) && !strings.Contains(err.Error(), "Apache") {
				t.Errorf("error = %v, want ErrCorrupt", err)
			}
		})
	})
}

func inspect(t *testing.T, dir string) {
	in, err := store.Inspect(dir, nil)
	if err != nil {
		return
	}
	stretches := 0
	for s, err := range in.Walk(in.Start().Position) {
		if stretches++; err != nil {
			break
		} else if stretches > 1000 {
			t.Fatalf("the walk does not end: it is at fault %d, from %+v to %+v", s.Fault, s.From, s.To)
		}
	}
	_, _ = in.CacheDamage()
	must(t, in.Close())
}

// serveAll reads every message by its offset and by its key, and then writes.
func (o *owner) serveAll(sent []message, exactly bool) error {
	if err := o.apply(o.Log().End().Index); err != nil {
		return err
	}
	if found := o.Recovery(); found.SetAside || found.TornBytes > 0 {
		sent = sent[:min(uint64(len(sent)), o.Log().End().Index)]
	}
	for i, m := range sent {
		read, err := o.Read(background, store.ReadRequest{Queue: orders, Offset: m.offset, MaxCount: 1, MaxScan: 8}, nil)
		found, findErr := o.Find(background, store.FindRequest{Topic: orders.Topic, Key: m.keys})
		if err = errors.Join(err, findErr); err != nil {
			return err
		}
		if exactly {
			wantRecords(o.t, split(o.t, read.Records), sent[i:i+1])
			wantRecords(o.t, found, sent[i:i+1])
		}
	}
	o.next = map[store.QueueID]int64{}
	_, o.next[orders] = o.Bounds(orders)
	if err := o.append(numbered(orders, 6, 7)...); err != nil {
		return err
	}
	return errors.Join(o.apply(o.Log().End().Index), o.checkpoint())
}

// reseal gives each part of one of the sampleFiles the checksum of what it holds now.
func reseal(name string, b []byte, sent []message) {
	le := binary.LittleEndian
	sealEnd := func(part []byte, seed uint32) {
		le.PutUint32(part[len(part)-4:], base.Checksum(seed, part[:len(part)-4]))
	}
	const cacheHeader, logHeader, note = 32, 1024, 512
	switch filepath.Dir(name) {
	case "consumequeue":
		for offset := range sent {
			sealEnd(b[cacheHeader+28*offset:][:28], base.Fold(orders.Topic)+uint32(offset))
		}
		sealEnd(b[len(b)-32:], 0)
	case "index":
		for i := range 4 {
			sealEnd(b[cacheHeader+32*i:][:32], uint32(i+1))
		}
	case "commitlog":
		salt, start := le.Uint32(b[16:]), int64(0)
		if strings.HasSuffix(name, "3008") {
			start = 3008
		}
		le.PutUint32(b, base.Checksum(0, b[4:52]))
		le.PutUint32(b[note:], base.Checksum(salt, b[note+4:note+20]))
		for at := int64(logHeader); at+store.EntryHeaderSize <= int64(len(b)) && le.Uint32(b[at:]) != 0; {
			header, data := b[at:][:store.EntryHeaderSize], b[at+store.EntryHeaderSize:]
			if data = data[:min(len(data), int(le.Uint32(header[12:])))]; len(data) >= store.ChecksumSize {
				store.Seal(data)
			}
			le.PutUint32(header[8:], base.Checksum(0, data))
			le.PutUint32(header[4:], base.Checksum(salt+base.Fold(start+at-logHeader), header[8:]))
			at += int64(len(header) + len(data))
		}
	default:
		binary.BigEndian.PutUint32(b[4:], base.Checksum(0, b[8:]))
	}
}
