package offline

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/nameserver"
	"github.com/perigeemq/perigeemq/store"
)

const (
	patience = 30 * time.Second
	fileSize = 64 << 10
	year     = 365 * 24 * time.Hour
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A lone is a lone broker with a NameServer and a client of its own.
type lone struct {
	*testing.T
	*client.Client
	address string
	stop    func()
}

func start(t *testing.T, dir string, tunes ...func(*broker.Config)) *lone {
	t.Helper()
	namesConfig := nameserver.DefaultConfig()
	namesConfig.ListenPort = 0
	names, err := nameserver.Start(namesConfig)
	must(t, err)
	config := broker.DefaultConfig()
	config.BrokerName, config.NameServers, config.ListenPort, config.StoreDir = "broker-a", []string{names.Addr()}, 0, dir
	config.CommitLogFileSize, config.QueueFileEntries, config.IndexSlots, config.IndexEntries = fileSize, 128, 16, 128
	config.DiskCleanPercent, config.DiskFullPercent, config.TransactionTimeout = 100, 100, time.Hour
	for _, tune := range tunes {
		tune(&config)
	}
	b, err := broker.Start(config)
	must(t, err)
	undecided := func(context.Context, client.Tx) error { return errUndecided }
	c, err := client.Dial(t.Context(), client.Config{NameServers: config.NameServers, TxGroup: "shop", TxCheck: undecided, MaxMessageBytes: 8 << 20})
	must(t, err)
	l := &lone{t, c, b.Addr(), sync.OnceFunc(func() { must(t, errors.Join(c.Close(context.Background()), b.Close(), names.Close())) })}
	t.Cleanup(l.stop)
	return l
}

var errUndecided = errors.New("not yet")

func (l *lone) must(err error) {
	l.Helper()
	must(l.T, err)
}

func message(topic, label string) client.Message {
	return client.Message{Topic: topic, Keys: []string{label}, Body: fmt.Appendf(nil, "<%s>%1500s", label, "")}
}

func labelOf(body []byte) string { return strings.Trim(string(body), "<> ") }

func (l *lone) send(topic string, labels ...string) (last client.Receipt) {
	l.Helper()
	for _, label := range labels {
		var err error
		last, err = l.Send(l.Context(), message(topic, label))
		l.must(err)
	}
	return last
}

func numbered(prefix string, count int) (labels []string) {
	for i := range count {
		labels = append(labels, fmt.Sprintf("%s-%d", prefix, i))
	}
	return labels
}

func (l *lone) read(topic string) (labels []string) {
	l.Helper()
	for d, err := range l.Read(l.Context(), client.Range{Topic: topic}) {
		l.must(err)
		labels = append(labels, labelOf(d.Body))
	}
	return labels
}

// parked returns the labels of the timers and the undecided halves, which are all refunds.
func (l *lone) parked() (labels []string) {
	const topic = "refunds"
	l.Helper()
	for timer, err := range l.Admin().Timers(l.Context(), client.TimerFilter{Topic: topic}) {
		l.must(err)
		labels = append(labels, labelOf(timer.Body))
	}
	for tx, err := range l.Admin().Transactions(l.Context(), client.TxFilter{Topic: topic}) {
		l.must(err)
		labels = append(labels, labelOf(tx.Body))
	}
	return labels
}

// trade leaves some of everything in a log of several files.
func (l *lone) trade() {
	ctx, admin := l.Context(), l.Admin()
	for _, topic := range []client.Topic{{Name: "gone", Queues: 1}, {Name: "orders", Queues: 2}, {Name: "refunds", Queues: 1}} {
		l.must(admin.CreateTopic(ctx, topic))
	}
	l.must(admin.CreateGroup(ctx, client.Group{Name: "billing"}))
	l.send("gone", "forgotten")
	l.send("orders", numbered("early", 40)...)
	for _, label := range []string{"timer", "recalled"} {
		m := message("refunds", label)
		m.Delay = year
		_, err := l.Send(ctx, m)
		l.must(err)
	}
	_, _ = l.SendTx(ctx, message("refunds", "half"), func(context.Context, client.Tx) error { return errUndecided })
	_, err := l.SendTx(ctx, message("refunds", "committed"), func(context.Context, client.Tx) error { return nil })
	l.must(err)
	eventually(l.T, "the commit is stored", func() bool { return len(l.read("refunds")) == 1 })
	l.send("orders", numbered("middle", 30)...)
	_, err = l.Recall(ctx, "refunds", "recalled")
	l.must(err)
	l.send("refunds", "last-refund")
	l.must(admin.DeleteTopic(ctx, "gone"))
	for _, label := range numbered("batched", 40) {
		l.SendAsync(ctx, message("orders", label), func(_ client.Receipt, err error) {
			if err != nil {
				l.Error(err)
			}
		})
	}
	l.must(l.Flush(ctx))
	l.send("orders", numbered("late", 30)...)
}

// original is a store that trade has filled, made once.
var original struct {
	sync.Mutex
	dir   string
	ready bool
}

func TestMain(m *testing.M) {
	var err error
	if original.dir, err = os.MkdirTemp("", "offline"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(original.dir)
	m.Run()
}

// A folder is a test's own copy of the original store.
type folder struct {
	*testing.T
	dir   string
	items []Item // As they were before any damage.
}

func newFolder(t *testing.T) *folder {
	t.Parallel()
	return copyOriginal(t)
}

func copyOriginal(t *testing.T) *folder {
	original.Lock()
	defer original.Unlock()
	if !original.ready {
		l := start(t, original.dir)
		l.trade()
		l.stop()
		original.ready = true
	}
	f := &folder{T: t, dir: t.TempDir()}
	must(t, os.CopyFS(f.dir, os.DirFS(original.dir)))
	f.items = f.dump(Selection{})
	return f
}

func (f *folder) must(err error) {
	f.Helper()
	must(f.T, err)
}

func (f *folder) dump(selection Selection) (items []Item) {
	f.Helper()
	for item, err := range Dump(f.Context(), f.dir, selection) {
		f.must(err)
		item.Body = bytes.Clone(item.Body)
		items = append(items, item)
	}
	return items
}

func (item Item) field(name string) string {
	for _, field := range item.Fields {
		if field.Name == name {
			return strings.Trim(string(field.Value), `"`)
		}
	}
	return ""
}

// find returns the first item of a kind that has a text as its label, or in a field.
func (f *folder) find(kind, text string) Item {
	f.Helper()
	for _, item := range f.items {
		if item.Kind == kind && (labelOf(item.Body) == text || item.field("name") == text || item.field("outcome") == text) {
			return item
		}
	}
	f.Fatalf("the log has no %s of %q", kind, text)
	return Item{}
}

// entryOf returns the position of the entry that an item is in.
func (f *folder) entryOf(item Item) int64 {
	for _, entry := range f.items {
		if entry.Index == item.Index {
			return entry.Position
		}
	}
	return 0
}

func (f *folder) files(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(f.dir, dir, "0*"))
	return paths
}

// locate returns the file and the offset of a position.
func (f *folder) locate(position int64) (path string, offset int64) {
	const fileHeaderSize = 1024
	for _, file := range f.files("commitlog") {
		var first int64
		if _, _ = fmt.Sscanf(filepath.Base(file), "%d", &first); first <= position {
			path, offset = file, fileHeaderSize+position-first
		}
	}
	return path, offset
}

func (f *folder) edit(path string, change func(content []byte)) {
	f.Helper()
	content, err := os.ReadFile(path)
	f.must(err)
	change(content)
	f.must(os.WriteFile(path, content, 0o600))
}

func (f *folder) flipAt(path string, offset int64) {
	f.edit(path, func(b []byte) { b[offset] ^= 0x10 })
}

func (f *folder) flip(position int64) { f.flipAt(f.locate(position)) }

// flipIn damages the record or the row of an item.
func (f *folder) flipIn(kind, text string) {
	item := f.find(kind, text)
	f.flip(item.Position + 7 + int64(len(item.Body))/2)
}

func (f *folder) remove(name string) { f.must(os.RemoveAll(filepath.Join(f.dir, name))) }

func (f *folder) verify() Report {
	f.Helper()
	report, err := Verify(f.Context(), f.dir, nil)
	f.must(err)
	return report
}

func (f *folder) repair() Plan {
	f.Helper()
	plan, err := Repair(f.Context(), RepairConfig{Dir: f.dir})
	f.must(err)
	if after := f.verify(); after.Verdict != Sound {
		f.Fatalf("after the repair of %+v, verify finds %+v", plan.Findings, after.Findings)
	}
	return plan
}

// digests returns a checksum of each file, by path.
func (f *folder) digests() map[string][sha256.Size]byte {
	digests := map[string][sha256.Size]byte{}
	f.must(filepath.WalkDir(f.dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // A folder counts too.
		digests[path] = sha256.Sum256(content)
		return err
	}))
	return digests
}

func (f *folder) open() (*store.Store, error) {
	return store.Open(store.Config{Dir: f.dir, FileSize: fileSize})
}
