package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

var (
	orders  = store.QueueID{Topic: 1, Queue: 0}
	refunds = store.QueueID{Topic: 2, Queue: 3}
)

// reporter is what testing.TB and rapid.T have in common.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t reporter, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("unexpected error: %v", err)
	}
}

func wantError(t reporter, err, want error) {
	if !errors.Is(err, want) {
		t.Helper()
		t.Fatalf("error = %v, want %v", err, want)
	}
}

func inBothModes(t *testing.T, test func(t *testing.T, config store.Config)) {
	for name, syncFlush := range map[string]bool{"ASYNC_FLUSH": false, "SYNC_FLUSH": true} {
		t.Run(name, func(t *testing.T) {
			config := tiny(t)
			config.SyncFlush = syncFlush
			test(t, config)
		})
	}
}

// tiny returns a configuration in which every kind of file rolls within a few dozen messages.
func tiny(t testing.TB) store.Config {
	return store.Config{
		Dir: t.TempDir(), FS: faultfs.New(), FileSize: 16 << 10, QueueFileEntries: 32, IndexEntries: 32, IndexSlots: 4,
	}
}

type message struct {
	queue          store.QueueID
	body           string
	tag, keys, id  string
	time           int64
	offset, placed int64 // Filled in when it is appended: its offset and its position.
}

// numbered returns the messages numbered from lo to hi-1, of about 700 bytes each.
func numbered(q store.QueueID, lo, hi int) []message {
	var messages []message
	for i := lo; i < hi; i++ {
		messages = append(messages, message{
			queue: q, body: fmt.Sprintf("%-600d", i), keys: fmt.Sprint("key-", i), time: int64(i) * 1000,
		})
	}
	return messages
}

// appendTo adds the sealed record to an entry's data. The record's flag carries its topic's id.
func (m *message) appendTo(data []byte) []byte {
	var properties record.Properties
	for _, p := range [][2]string{{record.PropertyTags, m.tag}, {record.PropertyKeys, m.keys}, {record.PropertyUniqueKey, m.id}} {
		if p[1] != "" {
			properties = properties.Append(p[0], p[1])
		}
	}
	start := len(data)
	data = record.Append(append(data, make([]byte, store.ChecksumSize)...), &record.Message{
		Topic: []byte("topic"), Flag: int32(m.queue.Topic), QueueID: m.queue.Queue, QueueOffset: m.offset,
		Position: m.placed, StoreTime: m.time, Properties: properties, Body: []byte(m.body),
	})
	store.Seal(data[start:])
	return data
}

// An owner uses a store as a broker does: it appends batches of messages as entries, and applies them.
type owner struct {
	*store.Store
	t       reporter
	config  store.Config
	term    uint64
	applied store.Mark
	next    map[store.QueueID]int64 // The offsets to give out.
}

// start opens a store for the length of a test, and applies all of its log.
func start(t testing.TB, config store.Config) *owner {
	t.Helper()
	o := &owner{t: t, config: config, term: 1}
	t.Cleanup(o.stop)
	o.restart()
	return o
}

func (o *owner) fs() *faultfs.FS { return o.config.FS.(*faultfs.FS) }

func (o *owner) path(names ...string) string {
	return filepath.Join(o.config.Dir, filepath.Join(names...))
}

// files returns the paths of the numbered files in one of the store's folders.
func (o *owner) files(dir string) []string {
	paths, err := filepath.Glob(o.path(dir, "0*"))
	must(o.t, err)
	return paths
}

func (o *owner) stop() {
	if o.Store != nil {
		must(o.t, o.Close())
	}
}

// reopen is a kill and a start: no sync, no checkpoint, and nothing applied yet.
func (o *owner) reopen() error {
	o.stop()
	s, err := store.Open(o.config)
	if err == nil {
		o.Store, o.applied = s, s.Recovery().Applied
	}
	return err
}

func (o *owner) restart() {
	o.t.Helper()
	must(o.t, o.reopen())
	must(o.t, o.apply(o.Log().End().Index))
	o.next = map[store.QueueID]int64{}
	for _, q := range o.Queues() {
		_, o.next[q] = o.Bounds(q)
	}
}

// entry encodes messages as the log's next entry, and fills in where they will be.
func (o *owner) entry(messages []message) store.Entry {
	end := o.Log().End()
	e := store.Entry{Term: o.term, Index: end.Index + 1}
	taken := map[store.QueueID]int64{}
	for i := range messages {
		m := &messages[i]
		m.offset = o.next[m.queue] + taken[m.queue]
		m.placed = end.Position + store.EntryHeaderSize + int64(len(e.Data)) + store.ChecksumSize
		taken[m.queue]++
		e.Data = m.appendTo(e.Data)
	}
	return e
}

func (o *owner) append(messages ...message) error {
	if err := o.Log().Append([]store.Entry{o.entry(messages)}); err != nil {
		return err
	}
	for _, m := range messages {
		o.next[m.queue]++
	}
	return nil
}

func (o *owner) apply(through uint64) error {
	for o.applied.Index < through {
		entries, err := o.Log().Entries(o.applied.Index+1, through+1, 1<<20)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if err := o.applyEntry(e); err != nil {
				return err
			}
		}
	}
	o.Publish()
	return nil
}

func (o *owner) applyEntry(e store.Entry) error {
	for rest := e.Data; len(rest) > 0; {
		rec, after, err := record.Parse(rest[store.ChecksumSize:])
		if err != nil {
			return err
		}
		if err := o.Dispatch(int64(rec.Flag()), rec); err != nil {
			return err
		}
		rest = after
	}
	o.applied = markAfter(e)
	return nil
}

func markAfter(e store.Entry) store.Mark {
	return store.Mark{Position: e.Position + store.EntryHeaderSize + int64(len(e.Data)), Index: e.Index, Term: e.Term}
}

// send appends and applies each message as an entry of its own, and returns them with their places.
func (o *owner) send(messages ...message) []message {
	o.t.Helper()
	for i := range messages {
		must(o.t, o.append(messages[i:i+1]...))
	}
	must(o.t, o.apply(o.Log().End().Index))
	return messages
}

func (o *owner) sync() {
	o.t.Helper()
	_, err := o.Log().Sync()
	must(o.t, err)
}

func (o *owner) checkpoint() error {
	return o.beginCheckpoint()()
}

func (o *owner) beginCheckpoint() (commit func() error) {
	checkpoint, state := o.BeginCheckpoint(o.applied), stateAt(o.applied)
	return func() error { return checkpoint.Commit(func() ([]byte, error) { return state, nil }) }
}

func stateAt(applied store.Mark) []byte { return fmt.Append(nil, "state at ", applied) }

// trim drops the entries up to an index, and their offsets.
func (o *owner) trim(through uint64) error {
	mark, err := o.Log().MarkAfter(through)
	if err != nil {
		return err
	}
	for _, q := range o.Queues() {
		first, err := o.OffsetAtPosition(q, mark.Position)
		if err == nil {
			err = o.SetFirstOffset(q, first)
		}
		if err != nil {
			return err
		}
	}
	o.Trim(mark)
	return nil
}

func (o *owner) entries(lo, hi uint64) []store.Entry {
	o.t.Helper()
	if lo == hi {
		return nil
	}
	entries, err := o.Log().Entries(lo, hi, math.MaxInt)
	must(o.t, err)
	return entries
}

func split(t reporter, records []byte) []record.View {
	var views []record.View
	for len(records) > 0 {
		rec, rest, err := record.Parse(records)
		must(t, err)
		views, records = append(views, rec), rest
	}
	return views
}

// wantRecords checks that records are exactly those of some messages.
func wantRecords(t reporter, got []record.View, want []message) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(rec record.View, m message) bool {
		return bytes.Equal(rec, m.appendTo(nil)[store.ChecksumSize:])
	}) {
		var gotPlaces, wantPlaces [][2]int64
		for _, rec := range got {
			gotPlaces = append(gotPlaces, [2]int64{rec.QueueOffset(), rec.Position()})
		}
		for _, m := range want {
			wantPlaces = append(wantPlaces, [2]int64{m.offset, m.placed})
		}
		t.Fatalf("records differ; their offsets and positions are\n%v, want\n%v", gotPlaces, wantPlaces)
	}
}

// wantQueue checks that a queue holds exactly these messages.
func (o *owner) wantQueue(q store.QueueID, want []message) {
	o.t.Helper()
	var records []byte
	for offset, end := o.Bounds(q); offset < end; {
		result, err := o.Read(background, store.ReadRequest{Queue: q, Offset: offset}, records)
		must(o.t, err)
		if result.Next <= offset {
			o.t.Fatalf("a read at offset %d of %v makes no progress: %+v", offset, q, result)
		}
		records, offset = result.Records, result.Next
	}
	wantRecords(o.t, split(o.t, records), want)
}

// wantFound checks what a search finds, newest first.
func (o *owner) wantFound(request store.FindRequest, want ...message) {
	o.t.Helper()
	found, err := o.Find(background, request)
	must(o.t, err)
	wantRecords(o.t, found, want)
}

// wantAll checks that a queue holds exactly these messages, and that each is found by its key.
func (o *owner) wantAll(q store.QueueID, want []message) {
	o.t.Helper()
	o.wantQueue(q, want)
	for _, m := range want {
		o.wantFound(store.FindRequest{Topic: q.Topic, Key: m.keys}, m)
	}
}

// change edits a file behind the store's back.
func change(t reporter, path string, edit func(b []byte)) {
	b, err := os.ReadFile(path)
	must(t, err)
	edit(b)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = f.Write(b)
	must(t, errors.Join(err, f.Close()))
}
