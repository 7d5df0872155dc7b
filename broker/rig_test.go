package broker_test

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/nameserver"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

const (
	// patience bounds a wait for something that should take moments.
	patience = 30 * time.Second
	fileSize = 64 << 10
)

// pollers excuses netpoll's goroutines, which belong to the process.
var pollers = goleak.IgnoreAnyFunction("github.com/cloudwego/netpoll.(*defaultPoll).Wait")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, pollers) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantRefusal checks that err has that reason, and names each of the causes.
func wantRefusal(t testing.TB, err error, reason remoting.Reason, causes ...string) {
	t.Helper()
	if !errors.Is(err, reason) {
		t.Fatalf("error = %v, want one that is %q", err, reason)
	}
	for _, cause := range causes {
		if !strings.Contains(err.Error(), cause) {
			t.Errorf("error = %v, want it to name %q", err, cause)
		}
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for a %T", value)
	}
	return value
}

func eachEncoding(t *testing.T, test func(*testing.T, remoting.Encoding)) {
	for _, encoding := range []remoting.Encoding{remoting.JSON, remoting.Binary, remoting.Msgpack} {
		t.Run(encoding.String(), func(t *testing.T) {
			t.Parallel()
			test(t, encoding)
		})
	}
}

func eachFlushType(t *testing.T, test func(*testing.T, broker.FlushType)) {
	for _, flush := range []broker.FlushType{broker.AsyncFlush, broker.SyncFlush} {
		t.Run(string(flush), func(t *testing.T) {
			t.Parallel()
			test(t, flush)
		})
	}
}

// A journal collects a server's log.
type journal struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(line)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) has(text string) bool { return strings.Contains(j.String(), text) }

func newJournal(t testing.TB) *journal {
	j := new(journal)
	t.Cleanup(func() {
		if text := j.String(); t.Failed() {
			t.Logf("the broker's log ends:\n%s", text[max(0, len(text)-4000):])
		}
	})
	return j
}

func startNameServer(t testing.TB, port int) *nameserver.NameServer {
	t.Helper()
	config := nameserver.DefaultConfig()
	config.ListenPort = port
	server, err := nameserver.Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	return server
}

// A rig is a lone broker with tiny files, a disk that fails on demand, and a clock that moves only when told.
// Its methods from conn use a connection that each start renews.
type rig struct {
	*conn
	t          *testing.T
	config     broker.Config
	disk       *faultfs.FS
	log        *journal
	nameServer *nameserver.NameServer
	broker     *broker.Broker
	clock      atomic.Int64 // In Unix ms.
}

func newRig(t *testing.T, changes ...func(*broker.Config)) *rig {
	r := &rig{t: t, config: broker.DefaultConfig(), disk: faultfs.New(), log: newJournal(t), nameServer: startNameServer(t, 0)}
	r.clock.Store(time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMilli())
	r.disk.SetCapacity(1 << 40) // Whatever the real volume has free.
	c := &r.config
	c.ListenPort, c.NameServers, c.BrokerName, c.StopLinger = 0, []string{r.nameServer.Addr()}, "broker-a", 0
	c.StoreDir, c.CommitLogFileSize, c.QueueFileEntries, c.IndexEntries, c.IndexSlots = t.TempDir(), fileSize, 512, 512, 16
	c.FS, c.Logger, c.Now = r.disk, zerolog.New(r.log).Level(zerolog.InfoLevel), func() time.Time { return time.UnixMilli(r.now()) }
	for _, change := range changes {
		change(c)
	}
	t.Cleanup(func() {
		if r.broker != nil {
			r.stop()
		}
	})
	return r
}

// start returns a running rig that has the topic orders, with four queues.
func start(t *testing.T, changes ...func(*broker.Config)) *rig {
	t.Helper()
	r := newRig(t, changes...)
	r.start()
	eventually(t, "the new log names its members", func() (logged bool) { // From here on it holds only what the test does.
		must(t, r.broker.Engine().Call(func(own *replica.Replica) error {
			logged = own.Members().Logged
			return nil
		}))
		return logged
	})
	r.createTopic(orders, 4, "")
	return r
}

func flushing(flush broker.FlushType) func(*broker.Config) {
	return func(c *broker.Config) { c.FlushDiskType = flush }
}

func (r *rig) now() int64 { return r.clock.Load() }

func (r *rig) advance(d time.Duration) { r.clock.Add(d.Milliseconds()) }

func (r *rig) start() {
	r.t.Helper()
	must(r.t, r.tryStart())
}

func (r *rig) tryStart() (err error) {
	if r.broker, err = broker.Start(r.config); err == nil {
		r.conn = r.dial(remoting.Msgpack)
	}
	return err
}

func (r *rig) dial(encoding remoting.Encoding) *conn { return dial(r.t, r.broker.Addr(), encoding) }

func (r *rig) tryStop() error {
	r.Close() // The connection.
	stopping := r.broker
	r.broker = nil
	return stopping.Close()
}

func (r *rig) stop() {
	r.t.Helper()
	must(r.t, r.tryStop())
}

func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	r.start()
}

// losePower stops the broker with what was synced, and with a random part of the rest unless rng is nil.
func (r *rig) losePower(rng *rand.Rand) {
	r.disk.PowerLoss(rng)
	_ = r.tryStop() // It tells of the power loss.
}

// lucky is the source of a power loss that everything survives.
type lucky struct{ drawn bool }

func (l *lucky) Uint64() (n uint64) {
	if !l.drawn { // The first draw sets the odds.
		n, l.drawn = math.MaxUint64, true
	}
	return n
}

// crash leaves the folder as a killed process would: with all that was written, and no new checkpoint.
func (r *rig) crash() { r.losePower(rand.New(new(lucky))) }

func (r *rig) path(name string) string { return filepath.Join(r.config.StoreDir, name) }

// meddle changes the files of a stopped broker, as an operator or a bad disk might.
func (r *rig) meddle(change func()) {
	change()
	r.disk = faultfs.New()
	r.disk.SetCapacity(1 << 40)
	r.config.FS = r.disk
}

// rebuild restarts the broker with nothing but its log and its vote.
func (r *rig) rebuild() {
	r.t.Helper()
	r.stop()
	r.meddle(func() {
		for _, name := range []string{"checkpoint", "consumequeue", "index", "parks.db"} {
			must(r.t, os.RemoveAll(r.path(name)))
		}
	})
	r.start()
}

// eachComeback runs a test with each way in which a broker gets its state back.
func eachComeback(t *testing.T, test func(t *testing.T, r *rig, comeBack func()), changes ...func(*broker.Config)) {
	for name, comeBack := range map[string]func(*rig){
		"from a checkpoint": (*rig).restart,
		"from the log":      (*rig).rebuild,
		"from a power loss": func(r *rig) {
			r.losePower(nil)
			r.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, append([]func(*broker.Config){flushing(broker.SyncFlush)}, changes...)...)
			test(t, r, func() { comeBack(r) })
		})
	}
}

// rewrite changes the bytes of the log's file that holds text, given where that begins.
func (r *rig) rewrite(text string, change func(file []byte, at int)) (path string) {
	r.t.Helper()
	paths, err := filepath.Glob(r.path("commitlog/*"))
	must(r.t, err)
	for _, path := range paths {
		file, err := os.ReadFile(path)
		must(r.t, err)
		if at := bytes.Index(file, []byte(text)); at >= 0 {
			change(file, at)
			must(r.t, os.WriteFile(path, file, 0o600))
			return path
		}
	}
	r.t.Fatalf("no file of the log holds %q", text)
	return ""
}

func flipBit(file []byte, at int) { file[at] ^= 1 }
