//go:build long

package broker_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

const batchSize = 250

// pump sends the requests from one number up to another, with many open. It returns the first failure, and how far the successes came.
func (c *conn) pump(from, to, open int, request func(n int) remoting.Request) (acknowledged int, failure error) {
	answers := make(chan error, open)
	acknowledged = from
	for next, answered := from, from; answered < next || (next < to && failure == nil); {
		if next < to && next-answered < open && failure == nil {
			if failure = c.Go(c.t.Context(), request(next), 0, func(_ *remoting.Frame, err error) { answers <- err }); failure == nil {
				next++
			}
			continue
		}
		err := <-answers
		if err == nil && acknowledged == answered {
			acknowledged++
		}
		if answered++; failure == nil {
			failure = err
		}
	}
	return acknowledged, failure
}

// A series is numbered messages of one size, each with its number as its key. Batch n goes to queue n%4.
type series struct{ padding string }

func seriesOf(size int) series { return series{strings.Repeat(" ", size-10)} }

func (s series) body(n int) string { return fmt.Sprintf("%010d", n) + s.padding }

func (s series) batch(n int) remoting.Request {
	messages := make([]message, batchSize)
	for i := range messages {
		messages[i] = order(s.body(n*batchSize+i)).to(orders, int32(n%4)).with(record.PropertyKeys, strconv.Itoa(n*batchSize+i))
	}
	return batch(remoting.ProduceHeader{}, messages...)
}

// audit reads every queue, and wants the series from its start through at least so many batches.
func (s series) audit(c *conn, batches int) {
	c.t.Helper()
	for queue := range 4 {
		read := 0
		c.scan(orders, int32(queue), func(rec record.View) {
			if n := (read/batchSize*4+queue)*batchSize + read%batchSize; string(rec.Body()) != s.body(n) {
				c.t.Fatalf("message %d of queue %d is %.10s, want %d", read, queue, rec.Body(), n)
			}
			read++
		})
		if want := (batches + 3 - queue) / 4 * batchSize; read < want {
			c.t.Fatalf("queue %d has %d messages, want at least %d", queue, read, want)
		}
	}
}

// timeStart returns how long it takes from starting the program to the answer to a send.
func (p *process) timeStart() time.Duration {
	p.t.Helper()
	began := time.Now()
	p.start()
	p.send(order("first").to(filler, 0))
	return time.Since(began).Round(time.Millisecond)
}

// watchMemory samples the process's private memory, until the result is called for its peak.
func (p *process) watchMemory() (peak func() int64) {
	var highest int64
	var stopped atomic.Bool
	var sampler sync.WaitGroup
	path := fmt.Sprintf("/proc/%d/status", p.running.Process.Pid)
	sampler.Go(func() {
		for ; !stopped.Load(); time.Sleep(10 * time.Millisecond) {
			status, _ := os.ReadFile(path)
			var kibibytes int64
			if _, rest, found := bytes.Cut(status, []byte("RssAnon:")); found {
				_, _ = fmt.Sscan(string(rest), &kibibytes)
			}
			highest = max(highest, kibibytes<<10)
		}
	})
	peak = func() int64 {
		stopped.Store(true)
		sampler.Wait()
		return highest
	}
	p.t.Cleanup(func() { peak() })
	return peak
}

func wantMemory(t *testing.T, what string, peak, limit int64) {
	t.Helper()
	t.Logf("private memory at its peak, %s: %d MiB", what, peak>>20)
	if peak == 0 || peak > limit {
		t.Errorf("want up to %d MiB", limit>>20)
	}
}

func TestLongKillUnderLoad(t *testing.T) { killUnderLoad(t, 100, 8*fileSize) }

func TestLongRestartAndRebuildWith3GiB(t *testing.T) {
	program := buildBroker(t)
	for _, flush := range []broker.FlushType{broker.AsyncFlush, broker.SyncFlush} {
		t.Run(string(flush), func(t *testing.T) {
			p, s := startProcess(t, program, "--flushDiskType="+string(flush)), seriesOf(1<<10)
			p.createTopic(filler, 1, "")
			acknowledged, c := make(chan int), dial(t, p.Address(), remoting.Msgpack)
			go func() {
				batches, _ := c.pump(0, 4<<30/(batchSize<<10), 8, s.batch) // The kill ends it.
				acknowledged <- batches
			}()
			for goal := 3<<30 + rand.Int64N(128<<20); p.figure("commitLogMaxOffset") < goal; {
				time.Sleep(5 * time.Millisecond)
			}
			p.kill()
			batches := <-acknowledged

			took := p.timeStart()
			t.Logf("after kill -9 with %d MiB, the first send is answered in %v", p.figure("commitLogMaxOffset")>>20, took)
			if took > 2*time.Second {
				t.Error("want that within 2 s")
			}
			s.audit(p.conn, batches)

			p.stop()
			must(t, errors.Join(os.RemoveAll(filepath.Join(p.dir, "consumequeue")), os.RemoveAll(filepath.Join(p.dir, "index"))))
			t.Logf("without consumequeue and index, in %v", p.timeStart())
			s.audit(p.conn, batches)
			for _, n := range []int{0, batches * batchSize / 2, batches*batchSize - 1} {
				wantBodies(t, "a key", p.find(byKey(strconv.Itoa(n))), s.body(n))
			}
		})
	}
}

func TestLongAKeyAmongTenMillionMessages(t *testing.T) {
	const messages, lookUps = 10_000_000, 2000
	p, s := startProcess(t, buildBroker(t)), seriesOf(32)
	for i, end := range []func(){p.kill, p.stop, p.kill, p.stop} {
		_, err := p.pump(i*messages/batchSize/4, (i+1)*messages/batchSize/4, 16, s.batch)
		must(t, err)
		end()
		p.start()
	}
	for _, dir := range []string{"commitlog", "index"} {
		if files, _ := os.ReadDir(filepath.Join(p.dir, dir)); len(files) < 2 {
			t.Errorf("%s has not rolled", dir)
		}
	}
	began := time.Now()
	for i := range lookUps {
		n := i * (messages - 1) / (lookUps - 1)
		wantBodies(t, fmt.Sprint("key ", n), p.find(byKey(strconv.Itoa(n))), s.body(n))
		wantBodies(t, "a key that nobody used", p.find(byKey(strconv.Itoa(messages+n))))
	}
	t.Logf("a look-up takes %v", time.Since(began)/(2*lookUps))
}

func TestLongABacklogOf4GiBTakesLittleMemory(t *testing.T) {
	const batches = 4 << 30 / (batchSize << 10)
	p, s := startProcess(t, buildBroker(t)), seriesOf(1<<10)
	peak := p.watchMemory()
	_, err := p.pump(0, batches, 64, s.batch)
	must(t, err)
	wantMemory(t, "writing", peak(), 256<<20)

	peak = p.watchMemory()
	s.audit(p.conn, batches)
	wantMemory(t, "draining", peak(), 256<<20)
}

// Past the limit, new producers are told to try again until others have expired. That takes minutes.
func TestLongAMillionOneMessageProducers(t *testing.T) {
	const producers = 1_000_000
	p := startProcess(t, buildBroker(t))
	peak, began := p.watchMemory(), time.Now()
	idle := sequenced(producers+1, 1, 1)
	idle.TimeoutMillis = 1
	p.produce(idle, order("first").to(orders, 1))
	var tracked int64
	for done := 0; done < producers; {
		var err error
		done, err = p.pump(done, producers, 256, func(n int) remoting.Request {
			return batch(remoting.ProduceHeader{ProducerID: uint64(n + 1), Sequence: 1, Floor: 1, TimeoutMillis: 1}, order(strconv.Itoa(n)))
		})
		if tracked = max(tracked, p.figure("trackedProducers")); err != nil {
			wantRefusal(t, err, remoting.QuotaExceeded, "use one client")
			time.Sleep(time.Second)
		}
	}
	t.Logf("%d producers in %v, at most %d at once", producers, time.Since(began).Round(time.Second), tracked)
	wantMemory(t, "with that many", peak(), 512<<20)
	if stored := p.end(orders, 0); stored != producers || tracked > decide.MaxStreams {
		t.Errorf("%d messages are stored, and %d producers were tracked", stored, tracked)
	}

	idle.Sequence, idle.Floor = 2, 2
	eventually(t, "the idle producer carries on", func() bool {
		_, err := p.tryProduce(idle, order("second").to(orders, 1))
		return err == nil
	})
	p.wantQueue(orders, 1, "first", "second")
}

func timers(int) remoting.Request {
	messages := make([]message, batchSize)
	for i := range messages {
		messages[i] = order("x").after(time.Hour + rand.N(time.Hour))
	}
	return batch(remoting.ProduceHeader{}, messages...)
}

func TestLongTimersThatOutrunTheDiskAreHeldBack(t *testing.T) {
	r := start(t, withFilesOf(16<<20))
	_, release := r.disk.Hold(faultfs.Sync, "commitlog") // No checkpoint gets past it.
	defer release()
	batches, err := r.pump(0, 2_000_000/batchSize, 1, timers)
	wantRefusal(t, err, remoting.Busy, "try again")
	r.send(order("other messages go on"))

	release()
	eventually(t, "timers are taken again", func() bool {
		_, err := r.call(timers(0))
		return err == nil
	})
	r.wantFigure("pendingTimers", int64(batches+1)*batchSize)
}
