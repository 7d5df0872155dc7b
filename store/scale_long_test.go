//go:build long && linux

package store_test

import (
	"bytes"
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

// These tests use the default sizes on the real file system. They log their figures and assert none.

func timed(fn func()) time.Duration {
	began := time.Now()
	fn()
	return time.Since(began)
}

// chill stops the store and takes its files out of the page cache, as a reboot does.
func (o *owner) chill() {
	o.stop()
	for _, path := range o.files("*") {
		f, err := os.Open(path)
		must(o.t, err)
		must(o.t, errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close()))
	}
}

func privateMiB(t reporter) int {
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindSubmatch(status)[1]))
	must(t, err)
	return kib >> 10
}

// wantLoaded checks that a record is the load's nth.
func wantLoaded(t reporter, rec record.View, n int64) {
	var text [16]byte
	id := bytes.TrimLeft(rec.Properties().Get(record.PropertyUniqueKey), "0")
	if rec.StoreTime() != n || n > 0 && !bytes.EqualFold(id, strconv.AppendInt(text[:0], n, 16)) {
		t.Fatalf("message %d has the id %q and the store time %d", n, id, rec.StoreTime())
	}
}

// wantDrained checks that the queues hold each message of the load once, in order.
func (l *load) wantDrained() {
	var result store.ReadResult
	for q := range int64(loadQueues) {
		request := store.ReadRequest{Queue: store.QueueID{Topic: orders.Topic, Queue: int32(q)}, MaxCount: 256}
		for {
			var err error
			result, err = l.Read(background, request, result.Records[:0])
			if must(l.t, err); result.Count == 0 {
				break
			}
			for _, rec := range split(l.t, result.Records) {
				wantLoaded(l.t, rec, request.Offset*loadQueues+q)
				request.Offset++
			}
		}
		if want := l.count / loadQueues; request.Offset != want || result.End != want {
			l.t.Fatalf("queue %d gave %d messages and ends at %d, want %d", q, request.Offset, result.End, want)
		}
	}
}

// wantIndexed looks up ids from all over the load, and returns the median time that one takes.
func (l *load) wantIndexed() time.Duration {
	const samples = 2000
	var times []time.Duration
	for i := range int64(samples + 1) {
		n := i * (l.count - 1) / samples
		request := store.FindRequest{Topic: orders.Topic, Key: loadID(n)}
		var found []record.View
		var err error
		times = append(times, timed(func() { found, err = l.Find(background, request) }))
		if len(found) != 1 || err != nil {
			l.t.Fatalf("Find() of message %d = %d records, %v", n, len(found), err)
		}
		wantLoaded(l.t, found[0], n)
	}
	l.wantFound(store.FindRequest{Topic: orders.Topic, Key: loadID(l.count)})
	slices.Sort(times)
	return times[samples/2]
}

func TestLongAKeyIsFoundAmongTenMillionMessages(t *testing.T) {
	l := newLoad(start(t, store.Config{Dir: t.TempDir()}), 64, 16)
	key, twin := collidingKeys()
	var wanted, twins []message
	for round := int64(1); round <= 10; round++ {
		for l.count < round*1_000_000 {
			l.write()
		}
		// The same topic in another queue, so that only the key's text tells the twins apart.
		aside := store.QueueID{Topic: orders.Topic, Queue: loadQueues}
		sent := l.send(message{queue: aside, keys: key}, message{queue: aside, keys: twin}, message{queue: refunds, keys: key})
		wanted, twins = slices.Insert(wanted, 0, sent[0]), slices.Insert(twins, 0, sent[1])
		if round%2 == 0 { // The other restarts cut the Index back, some of them across a roll.
			must(t, l.checkpoint())
		}
		l.restart()
		l.wantFound(store.FindRequest{Topic: orders.Topic, Key: key}, wanted...)
		l.wantFound(store.FindRequest{Topic: orders.Topic, Key: twin}, twins...)
	}
	if l.Recovery().Rebuilt || len(l.files("index")) < 5 || len(l.files("commitlog")) < 2 {
		t.Fatalf("rebuilt: %v; files: %v", l.Recovery().Rebuilt, l.files("*"))
	}
	t.Logf("%d messages, %d Index files: a look-up takes %v", l.count, len(l.files("index")), l.wantIndexed())
	l.chill()
	l.restart()
	t.Logf("from a cold page cache: %v", l.wantIndexed())
}

func TestLongThreeGiBAreReopenedAndRebuilt(t *testing.T) {
	const total, unchecked = 3 << 30, 256 << 20
	l := newLoad(start(t, store.Config{Dir: t.TempDir()}), 64, 1024)
	l.fill(total - unchecked)
	must(t, l.checkpoint())
	checked := l.applied
	l.fill(total)
	end := l.Log().End()
	for _, f := range l.Log().Files() {
		if f.Size != 1<<30 {
			t.Fatalf("a CommitLog file has %d bytes", f.Size)
		}
	}

	restart := func(after string, from store.Mark) {
		took := timed(l.restart)
		if l.Recovery().Applied != from || l.applied != end {
			t.Fatalf("after %s, the replay ran from %v to %v, want from %v to %v",
				after, l.Recovery().Applied, l.applied, from, end)
		}
		t.Logf("start after %s: %v", after, took)
		l.wantIndexed()
	}
	l.stop()
	restart("a kill, 256 MiB past the checkpoint and unsynced", checked)
	l.chill()
	restart("a reboot, 256 MiB past the checkpoint", checked)
	l.wantDrained()

	must(t, l.checkpoint())
	l.stop()
	restart("a clean stop", end)
	l.chill()
	restart("a clean stop and a reboot", end)

	l.chill()
	for _, cache := range []string{"consumequeue", "index"} {
		must(t, os.RemoveAll(l.path(cache)))
	}
	restart("a reboot with consumequeue/ and index/ deleted", store.Mark{})
	l.wantDrained()
	t.Logf("%d messages in %d files; private memory %d MiB", l.count, len(l.files("commitlog")), privateMiB(t))
}
