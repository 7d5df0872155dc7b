package main

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

func (f *fakeCluster) report(command string, flags ...string) (r report, failed bool) {
	f.t.Helper()
	out, runErr := f.run(command, append(flags, "--json")...)
	if err := json.Unmarshal(out, &r); err != nil {
		f.t.Fatalf("mqbench printed %q and returned %v", out, runErr)
	}
	return r, runErr != nil
}

// busyReport lengthens the run until something happened within it, which a starved machine may need.
func busyReport(t *testing.T, command string, flags ...string) (*fakeCluster, report) {
	t.Helper()
	for duration := 50 * time.Millisecond; duration < time.Minute; duration *= 4 {
		f := new(fakeCluster).start(t)
		r, failed := f.report(command, append(flags, "--duration="+duration.String())...)
		if failed {
			t.Fatalf("failures: %v", r.Failures)
		}
		if r.Messages > 0 {
			f.mu.Lock()
			t.Cleanup(f.mu.Unlock)
			return f, r
		}
	}
	t.Fatal("no message was counted")
	return nil, report{}
}

func TestSendsAreTaggedDistinctAndReachEveryQueue(t *testing.T) {
	for _, header := range []string{"json", "binary", "msgpack"} {
		for _, batch := range []string{"1", "5"} {
			t.Run(header+"/"+batch, func(t *testing.T) {
				f, r := busyReport(t, "send", "--header", header, "--batch", batch)
				keys := map[string]bool{}
				for id, queue := range f.queues {
					if len(queue) == 0 {
						t.Errorf("queue %d got nothing", id)
					}
					for _, view := range queue {
						key := string(view.Properties().Get(record.PropertyUniqueKey))
						if keys[key] || len(key) != 32 || string(view.Properties().Get(record.PropertyTags)) != tag || len(view.Body()) != 32 {
							t.Fatalf("a message has %d bytes and the properties %q; key seen before: %v", len(view.Body()), view.Properties(), keys[key])
						}
						keys[key] = true
					}
				}
				// What was still in flight at the end is stored, but not counted.
				if uncounted := int64(len(keys)) - r.Messages; uncounted < 0 || uncounted > 4*65*int64(r.Batch) {
					t.Errorf("%d messages were reported and %d stored", r.Messages, len(keys))
				}
				if f.codes[remoting.CodeProduce] != (header == "msgpack") {
					t.Errorf("codes used: %v", f.codes)
				}
			})
		}
	}
}

func TestReadFillsItsBacklogOnce(t *testing.T) {
	f, r := busyReport(t, "read", "--backlog=2048", "--pull=50")
	stored := 0
	for _, queue := range f.queues {
		stored += len(queue)
	}
	if stored < 2048 || stored > 2048+4*32 || r.Latency.Max <= 0 {
		t.Errorf("%d messages were stored, and the report is %+v", stored, r)
	}
}

func TestLatencyCountsEveryMessageThatAStallHeldUp(t *testing.T) {
	f := (&fakeCluster{onSend: func(n int) error {
		if n == 1 {
			time.Sleep(400 * time.Millisecond)
		}
		return nil
	}}).start(t)
	// Most of these cannot even be sent during the stall, since the window is full.
	r, failed := f.report("latency", "--rate=30000", "--connections=1")
	if failed || r.Messages != 3000 || r.Latency.P50 < 295 {
		t.Errorf("report = %+v, want 3000 messages that all waited 300 ms or more", r)
	}
}

func TestFailuresAreCountedByCause(t *testing.T) {
	f := (&fakeCluster{lose: true, onSend: func(n int) error {
		return []error{remoting.Busy, remoting.Busy, remoting.DiskFull, nil}[n%4]
	}}).start(t)
	r, failed := f.report("latency", "--rate=400", "--timeout=2s")
	counts := map[string]int64{}
	for _, failure := range r.Failures {
		counts[failure.Cause] = failure.Count
	}
	if !failed || r.Messages != 0 || counts["busy (code 2)"] != 20 || counts["disk full (code 14)"] != 10 || counts["not delivered"] != 10 {
		t.Errorf("failed = %v, report = %+v", failed, r)
	}
}

func TestTableShowsTheWatchedProcesses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	pid := strconv.Itoa(os.Getpid())
	out, err := new(fakeCluster).start(t).run("send", "--pid", pid)
	if err != nil || strings.Count(string(out), "("+pid+")") != 2 || !strings.Contains(string(out), "p99.9") {
		t.Errorf("mqbench printed %s and returned %v", out, err)
	}
}

func TestUsageIsReadWhateverAProcessIsCalled(t *testing.T) {
	got, err := parseUsage("7 (a) b (c) S 1 7 7 0 -1 4194304 9 0 0 0 250 50 3 4 20 0", "Name:\ta\nRssAnon:\t    2048 kB\nRssFile:\t9 kB\n")
	if want := (usage{"a) b (c", 3 * time.Second, 2 << 20}); err != nil || got != want {
		t.Errorf("parseUsage() = %+v, %v, want %+v", got, err, want)
	}
}

func TestBadFlagsNameTheirCause(t *testing.T) {
	f := new(fakeCluster).start(t)
	for flag, want := range map[string]string{
		"--header=xml":    "json, binary or msgpack",
		"--in-flight=0":   "--in-flight is 0",
		"--size=8000000":  "GiB",
		"--topic=a b":     "topic name",
		"--pid=-1":        "cannot watch process -1",
		"--cluster=other": "no broker in cluster other",
	} {
		if _, err := f.run("send", flag); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", flag, err, want)
		}
	}
}

func TestSilentBrokerEndsTheRun(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	o := options{topic: "t", queues: 1, size: 16, connections: 1, inFlight: 1, batch: 1, duration: time.Hour, timeout: 200 * time.Millisecond}
	if _, err := sendLoad(t.Context(), o, []string{listener.Addr().String()}); err == nil || !strings.Contains(err.Error(), "timeout") {
		t.Errorf("sendLoad() error = %v, want a timeout", err)
	}
}

// An acknowledger is a connection that answers each frame written to it, in order, with a prepared reply.
type acknowledger struct {
	net.Conn
	replies map[*byte][]byte // By the frame's first byte.
	unread  bytes.Buffer
}

func (a *acknowledger) Read(p []byte) (int, error) { return a.unread.Read(p) }

func (a *acknowledger) Write(frame []byte) (int, error) {
	a.unread.Write(a.replies[&frame[0]])
	return len(frame), nil
}

func TestSendingAllocatesNothingPerMessage(t *testing.T) {
	const requests = 64
	for _, encoding := range []remoting.Encoding{remoting.JSON, remoting.Binary, remoting.Msgpack} {
		broker := &acknowledger{replies: map[*byte][]byte{}}
		s := &sender{link: &link{}, requests: make([]request, requests), free: make(chan *request, requests)}
		for i := range s.requests {
			err := s.requests[i].encode(options{encoding: encoding, topic: "t", size: 16, batch: 1}, int32(i), 0, strings.Repeat("a", keyHalf))
			if err != nil {
				t.Fatal(err)
			}
			s.free <- &s.requests[i]
			broker.replies[&s.requests[i].frame[0]], _ = remoting.AppendFrame(nil, remoting.Envelope{Encoding: encoding, Opaque: int32(i), Flags: remoting.FlagResponse}, nil, nil)
		}
		s.conn, s.frames = broker, remoting.NewReader(s.link)
		m := newMeter(window{epoch: time.Now(), until: forever})
		perRun := testing.AllocsPerRun(5, func() {
			left := 10 * requests
			if err := s.saturate(m, requests, func(time.Duration) bool { left--; return left >= 0 }); err != nil {
				t.Fatal(err)
			}
		})
		if perRun > requests {
			t.Errorf("%v: %v allocations for %d messages", encoding, perRun, 10*requests)
		}
	}
}
