package spool_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/client/spool"
	"github.com/perigeemq/perigeemq/remoting"
)

const (
	topic       = "orders"
	childFolder = "SPOOL_TEST_CHILD_FOLDER"
)

var must = testkit.Must

func TestMain(m *testing.M) {
	if dir := os.Getenv(childFolder); dir != "" {
		spoolUntilKilled(dir)
	}
	testkit.Main(m)
}

// A rig is a broker, a folder, and a client whose sends can be made to fail at once.
type rig struct {
	*clienttest.Cluster
	t       *testing.T
	dir     string
	c       *client.Client
	refusal atomic.Value // The remoting.Reason with which sends are refused, or "".
	deaf    atomic.Bool  // Answers are lost.
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Cluster: clienttest.Start(t), t: t, dir: filepath.Join(t.TempDir(), "new", "spool")}
	r.refuse("")
	r.c = r.ClientWith(t, client.Config{MaxAttempts: 1, RetryBackoff: time.Millisecond, Dial: testkit.Tap{
		Code: remoting.CodeProduce,
		Requests: func(*remoting.Frame) error {
			if reason := r.refusal.Load().(remoting.Reason); reason != "" {
				return reason
			}
			return nil
		},
		Answers: func(*remoting.Frame) error {
			if r.deaf.Load() {
				return remoting.OutcomeUnknown
			}
			return nil
		},
	}.Dialer(t)})
	must(t, r.c.Admin().CreateTopic(t.Context(), client.Topic{Name: topic, Queues: 1, DedupWindow: time.Hour}))
	return r
}

func (r *rig) refuse(reason remoting.Reason) { r.refusal.Store(reason) }

func (r *rig) open(config spool.Config) *spool.Spool {
	config.Dir = r.dir
	s, err := spool.Open(r.c, config)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, s.Close()) })
	return s
}

func message(key, body string) client.Message {
	return client.Message{Topic: topic, OrderKey: key, Body: []byte(body)}
}

func (r *rig) send(s *spool.Spool, m client.Message, spooled bool) {
	r.t.Helper()
	if receipt, err := s.Send(r.t.Context(), m); err != nil || receipt.Spooled != spooled || spooled != (receipt.ID == "") {
		r.t.Fatalf("Send(%.20q) = %+v, %v", m.Body, receipt, err)
	}
}

// leave spools the messages as a process does that then ends.
func (r *rig) leave(messages ...client.Message) {
	r.refuse(remoting.NoMajority)
	s := r.open(spool.Config{})
	for _, m := range messages {
		r.send(s, m, true)
	}
	must(r.t, s.Close())
	r.refuse("")
}

func (r *rig) drain(s *spool.Spool) {
	r.t.Helper()
	testkit.Eventually(r.t, "nothing waits", func() bool { return s.Waiting() == 0 })
}

func (r *rig) list() (entries []spool.Entry) {
	r.t.Helper()
	for entry, err := range spool.List(r.dir) {
		must(r.t, err)
		entries = append(entries, entry)
	}
	return entries
}

func (r *rig) bodies() (bodies []string) {
	for _, d := range r.Messages(r.t, topic) {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

func (r *rig) expect(bodies ...string) {
	r.t.Helper()
	if got := r.bodies(); !slices.Equal(got, bodies) {
		r.t.Errorf("the topic holds %.20q, want %.20q", got, bodies)
	}
}

func TestAFailedSendIsKeptReportedAndSentWhenTheClusterReturns(t *testing.T) {
	r := newRig(t)
	spooled, resent := make(chan spool.Entry, 1), make(chan client.Receipt, 1)
	s := r.open(spool.Config{
		Spooled: func(e spool.Entry) { spooled <- e },
		Resent:  func(_ spool.Entry, receipt client.Receipt) { resent <- receipt },
	})
	r.send(s, message("", "direct"), false)
	r.refuse(remoting.DiskFull)
	m := client.Message{
		Topic: topic, Body: []byte("\xff\x00"), Tag: "paid", Keys: []string{"k\xff"}, OrderKey: "o", DedupKey: "d",
		Properties: map[string]string{"a": "b"},
	}
	r.send(s, m, true)

	told, listed := testkit.Receive(t, spooled), r.list()
	if len(listed) != 1 || listed[0].ID != told.ID || !listed[0].Time.Equal(told.Time) || listed[0].SetAside ||
		!strings.Contains(listed[0].Error, "disk full") || !reflect.DeepEqual(told.Message, m) || s.Waiting() != 1 {
		t.Errorf("the hook got %+v, and the folder has %+v", told, listed)
	}
	r.refuse("")
	receipt := testkit.Receive(t, resent)
	if got := r.Messages(t, topic); len(got) != 2 || got[1].ID != receipt.ID || !reflect.DeepEqual(got[1].Message, m) || r.list() != nil {
		t.Errorf("the topic has %+v, and the folder %+v", got, r.list())
	}
}

func TestASendThatWasStoredAfterAllIsNotRepeatedIfItHasADedupKey(t *testing.T) {
	r := newRig(t)
	s := r.open(spool.Config{})
	r.deaf.Store(true)
	r.send(s, client.Message{Topic: topic, DedupKey: "payment-1", Body: []byte("once")}, true)
	must(t, s.Close())
	r.deaf.Store(false)
	r.drain(r.open(spool.Config{}))
	r.expect("once")
}

func TestAKeysMessagesDoNotOvertakeOneThatIsSpooled(t *testing.T) {
	r := newRig(t)
	s := r.open(spool.Config{})
	var sends sync.WaitGroup
	var want []string
	for _, reason := range []remoting.Reason{remoting.Busy, "", remoting.Busy, ""} {
		r.refuse(reason)
		for range 25 {
			want = append(want, strconv.Itoa(len(want)))
			sends.Add(1)
			s.SendAsync(t.Context(), message("k", want[len(want)-1]), func(_ spool.Receipt, err error) {
				if err != nil {
					t.Error(err)
				}
				sends.Done()
			})
		}
		sends.Wait()
	}
	r.drain(s)
	r.send(s, message("k", "direct again"), false)
	r.expect(append(want, "direct again")...)
}

func TestTheTimeInTheFolderCountsTowardADelay(t *testing.T) {
	r := newRig(t)
	m := message("", "m")
	m.Delay = time.Hour
	r.leave(m)
	r.Advance(time.Hour)
	r.drain(r.open(spool.Config{}))
	testkit.Eventually(t, "the message is delivered", func() bool { return len(r.bodies()) == 1 })
}

func TestAFinalErrorSetsAMessageAsideUntilSomeoneAsks(t *testing.T) {
	r := newRig(t)
	r.leave(message("k", "refused later"))
	r.refuse(remoting.Forbidden)
	var asides atomic.Int64
	s := r.open(spool.Config{Spooled: func(e spool.Entry) {
		if e.SetAside {
			asides.Add(1)
		}
	}})
	r.drain(s)
	for _, m := range []client.Message{message("k", "refused at once"), {Topic: topic}} {
		if _, err := s.Send(t.Context(), m); !errors.Is(err, client.ErrFinal) {
			t.Errorf("Send() = %v", err)
		}
	}
	must(t, s.Close())

	r.refuse("")
	s = r.open(spool.Config{})
	r.send(s, message("k", "not held up"), false)
	entries := r.list()
	if s.Waiting() != 0 || asides.Load() != 3 || len(entries) != 3 || !entries[0].SetAside || entries[0].Error != "forbidden" {
		t.Fatalf("%d were reported, and the folder has %+v", asides.Load(), entries)
	}

	if result, err := spool.ReplaySetAside(t.Context(), r.c, r.dir, entries[1].ID); result != (spool.Result{Sent: 1}) || err != nil {
		t.Errorf("ReplaySetAside(one) = %+v, %v", result, err)
	}
	if n, err := spool.Discard(r.dir, entries[0].ID, "../mistyped"); n != 0 || !errors.Is(err, client.ErrNotFound) {
		t.Errorf("Discard(mistyped) = %d, %v", n, err)
	}
	if result, err := spool.ReplaySetAside(t.Context(), r.c, r.dir); result != (spool.Result{Sent: 1, SetAside: 1}) || err != nil {
		t.Errorf("ReplaySetAside() = %+v, %v", result, err)
	}
	if n, err := spool.Discard(r.dir); n != 1 || err != nil || r.list() != nil {
		t.Errorf("Discard() = %d, %v", n, err)
	}
	r.expect("not held up", "refused at once", "refused later")
}

func TestReplaySendsWhatAProcessLeftBehind(t *testing.T) {
	r := newRig(t)
	r.leave(message("k", "a"), message("k", "b"), message("k", "c"))
	r.refuse(remoting.NoMajority)
	if result, err := spool.Replay(t.Context(), r.c, r.dir); result != (spool.Result{Waiting: 3}) || !errors.Is(err, client.ErrNoMajority) {
		t.Errorf("during the outage, Replay() = %+v, %v", result, err)
	}
	if n, err := spool.Discard(r.dir); n != 0 || err != nil {
		t.Errorf("Discard() = %d, %v; it must leave what waits", n, err)
	}
	r.refuse("")
	if result, err := spool.Replay(t.Context(), r.c, r.dir); result != (spool.Result{Sent: 3}) || err != nil {
		t.Errorf("Replay() = %+v, %v", result, err)
	}
	r.expect("a", "b", "c")
}

func TestAFolderHasOneOwnerAndAWrongOneIsNamed(t *testing.T) {
	r := newRig(t)
	r.open(spool.Config{})
	_, openErr := spool.Open(r.c, spool.Config{Dir: r.dir})
	_, replayErr := spool.Replay(t.Context(), r.c, r.dir)
	if !errors.Is(openErr, spool.ErrInUse) || !errors.Is(replayErr, spool.ErrInUse) {
		t.Errorf("Open: %v; Replay: %v", openErr, replayErr)
	}
	if _, err := spool.Replay(t.Context(), r.c, t.TempDir()); err == nil || !strings.Contains(err.Error(), "not a spool") {
		t.Errorf("Replay(another folder) = %v", err)
	}
}

func TestADamagedFileIsSetAsideAndHarmsNoOther(t *testing.T) {
	r := newRig(t)
	r.leave(message("k", "flipped"), message("k", "halved"), message("k", "emptied"), message("k", "whole"))
	files, err := filepath.Glob(filepath.Join(r.dir, "*.waiting"))
	must(t, err)
	for i, damage := range []func([]byte) []byte{
		func(b []byte) []byte { return []byte(strings.Replace(string(b), "flipped", "flopped", 1)) },
		func(b []byte) []byte { return b[:len(b)/2] },
		func([]byte) []byte { return nil },
	} {
		data, err := os.ReadFile(files[i])
		must(t, errors.Join(err, os.WriteFile(files[i], damage(data), 0o600)))
	}
	notes := filepath.Join(r.dir, "notes.tmp")
	must(t, os.WriteFile(notes, nil, 0o600))

	r.drain(r.open(spool.Config{}))
	r.expect("whole")
	entries := r.list()
	if len(entries) != 3 || slices.ContainsFunc(entries, func(e spool.Entry) bool { return !e.Damaged || !e.SetAside }) {
		t.Errorf("the folder has %+v", entries)
	}
	_, err = os.Stat(notes)
	must(t, err)
}

func TestAFullSpoolSaysSoAndRegainsItsRoom(t *testing.T) {
	r := newRig(t)
	s := r.open(spool.Config{MaxBytes: 8 << 10})
	_, _ = s.Send(t.Context(), client.Message{Topic: topic}) // Set aside.
	r.refuse(remoting.Busy)
	r.send(s, message("k", "a"), true)
	if _, err := s.Send(t.Context(), message("", "no room")); !errors.Is(err, spool.ErrFull) || !errors.Is(err, client.ErrBusy) {
		t.Errorf("Send() = %v", err)
	}
	_, err := spool.Discard(r.dir)
	must(t, err)
	testkit.Eventually(t, "the discarded one's room is free", func() bool {
		_, err := s.Send(t.Context(), message("k", "b"))
		return err == nil
	})
	r.refuse("")
	r.drain(s)
	r.refuse(remoting.Busy)
	r.send(s, message("k", "c"), true)
	r.expect("a", "b")
}

func TestAFolderThatCannotBeWrittenFailsTheSend(t *testing.T) {
	r := newRig(t)
	s := r.open(spool.Config{})
	must(t, os.RemoveAll(r.dir))
	r.refuse(remoting.Busy)
	if receipt, err := s.Send(t.Context(), message("", "m")); receipt.Spooled || !errors.Is(err, os.ErrNotExist) || s.Waiting() != 0 {
		t.Errorf("Send() = %+v, %v", receipt, err)
	}
}

func TestCloseSpoolsWhatIsUnderWay(t *testing.T) {
	r := newRig(t)
	r.c = r.Client(t) // One that retries.
	s := r.open(spool.Config{Timeout: time.Hour})
	r.StopBroker()
	var spooled atomic.Int64
	m := message("k", "?")
	for _, b := range []byte("abc") {
		m.Body[0] = b
		s.SendAsync(t.Context(), m, func(receipt spool.Receipt, err error) {
			if receipt.Spooled && err == nil {
				spooled.Add(1)
			}
		})
	}
	must(t, s.Close())
	if _, err := s.Send(t.Context(), m); spooled.Load() != 3 || !errors.Is(err, client.ErrClosed) {
		t.Errorf("%d were spooled, and a later send got %v", spooled.Load(), err)
	}
	s = r.open(spool.Config{})
	r.StartBroker()
	r.drain(s)
	r.expect("a", "b", "c")
}

// spoolUntilKilled is a process without a cluster. It prints each number that it has spooled.
func spoolUntilKilled(dir string) {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{NameServers: []string{"nowhere:1"}, StartOffline: true, Dial: testkit.NoNetwork})
	var s *spool.Spool
	if err == nil {
		s, err = spool.Open(c, spool.Config{Dir: dir, Timeout: time.Millisecond})
	}
	for n := 0; err == nil && n < 10000; n++ {
		if _, err = s.Send(ctx, message("k", strconv.Itoa(n))); err == nil {
			fmt.Println(n)
		}
	}
	fmt.Fprintln(os.Stderr, "not killed:", err)
	os.Exit(1)
}

func TestWhatWasSpooledSurvivesAKill(t *testing.T) {
	r := newRig(t)
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), childFolder+"="+r.dir), os.Stderr
	output, err := child.StdoutPipe()
	must(t, errors.Join(err, child.Start()))
	var promised []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if promised = append(promised, lines.Text()); len(promised) == 30 {
			must(t, child.Process.Kill())
		}
	}
	_ = child.Wait() // It was killed.

	r.drain(r.open(spool.Config{}))
	got := r.bodies() // With at most one more, which it had no time to tell of.
	if len(promised) < 30 || len(got) < len(promised) || len(got) > len(promised)+1 || !slices.Equal(got[:len(promised)], promised) {
		t.Errorf("it promised %q, and the topic has %q", promised, got)
	}
}

func TestADamagedFileCanBeDiscardedBeforeAnyoneHasTriedIt(t *testing.T) {
	r := newRig(t)
	r.leave(message("", "damaged"), message("", "whole"))
	id := r.list()[0].ID
	must(t, os.WriteFile(filepath.Join(r.dir, id+".waiting"), nil, 0o600))
	if n, err := spool.Discard(r.dir, id); n != 1 || err != nil || len(r.list()) != 1 {
		t.Errorf("Discard() = %d, %v, and left %+v", n, err, r.list())
	}
}

func TestAClientThatMayLoseMessagesIsRefused(t *testing.T) {
	r := newRig(t)
	r.leave(message("", "kept"))
	hasty := r.ClientWith(t, client.Config{Acks: client.AcksNone, DisableIdempotence: true})
	_, openErr := spool.Open(hasty, spool.Config{Dir: r.dir})
	_, replayErr := spool.Replay(t.Context(), hasty, r.dir)
	for _, err := range []error{openErr, replayErr} {
		if err == nil || !strings.Contains(err.Error(), "AcksAll") || len(r.list()) != 1 {
			t.Errorf("the error is %v, and the folder has %+v", err, r.list())
		}
	}
}

func TestABadMessageIsRefusedEvenBehindASpooledOne(t *testing.T) {
	r := newRig(t)
	r.refuse(remoting.Busy)
	s := r.open(spool.Config{})
	r.send(s, message("k", "first"), true)
	bad := message("k", "second")
	bad.Keys = []string{"two words"}
	if receipt, err := s.Send(t.Context(), bad); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("Send() = %+v, %v", receipt, err)
	}
}
