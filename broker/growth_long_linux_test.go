//go:build long

package broker_test

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// A cost is what a broker's process has used.
type cost struct {
	cpu       time.Duration
	allocated int64 // Bytes, freed or not.
	kept      int64 // Bytes of heap and stacks after a collection.
}

var metricsLine = regexp.MustCompile(`"address":"([^"]+)".*serving metrics`)

func (p *process) cpuTime() time.Duration {
	var used unix.Timespec
	must(p.t, unix.ClockGettime(int32(^p.running.Process.Pid<<3|2), &used)) // As clock_getcpuclockid would name it.
	return time.Duration(used.Nano())
}

// memory collects twice, which empties the pools.
func (p *process) memory() (allocated, kept int64) {
	var page []byte
	for range 2 {
		reply, err := http.Get("http://" + metricsLine.FindStringSubmatch(p.log.String())[1] + "/debug/pprof/heap?gc=1&debug=1")
		must(p.t, err)
		page, err = io.ReadAll(reply.Body)
		must(p.t, errors.Join(err, reply.Body.Close()))
	}
	stat := func(name string) int64 {
		value, err := strconv.ParseInt(string(regexp.MustCompile(`# ` + name + ` = (\d+)`).FindSubmatch(page)[1]), 10, 64)
		must(p.t, err)
		return value
	}
	return stat("TotalAlloc"), stat("HeapAlloc") + stat("Stack")
}

func costOf(t *testing.T, program string, size int, work func(p *process, size int)) (c cost) {
	t.Run(strconv.Itoa(size), func(t *testing.T) {
		p := startProcess(t, program, "--metricsPort=0", "--pprofEnable=true")
		p.send(order("warm").to(orders, 3))
		allocated, kept := p.memory()
		began := p.cpuTime()
		work(p, size)
		c.cpu = p.cpuTime() - began
		c.allocated, c.kept = p.memory()
		c.allocated, c.kept = c.allocated-allocated, c.kept-kept
	})
	return c
}

// inTurn makes so many requests, each after the answer to the last.
func (c *conn) inTurn(count int, request func(n int) remoting.Request) {
	c.t.Helper()
	_, err := c.pump(0, count, 1, request)
	must(c.t, err)
}

func sendingBatches(count int) func(*process, int) {
	return func(p *process, size int) {
		request := batch(remoting.ProduceHeader{}, slices.Repeat([]message{order("ten bytes.")}, size)...)
		p.inTurn(count, func(int) remoting.Request { return request })
	}
}

var growths = []struct {
	name  string
	usual int
	work  func(p *process, size int)
}{
	{"topics", 1000, func(p *process, size int) { // Each is created and sent to, and half are deleted.
		p.inTurn(size, func(n int) remoting.Request { return topicRequest(padded(n, 24), 8, "") })
		p.all(size*8, func(n int) remoting.Request { return order("x").to(padded(n/8, 24), int32(n%8)).request() })
		p.inTurn(size/2, func(n int) remoting.Request { return deletingTopic(padded(n, 24)) })
	}},
	{"groups", 500, func(p *process, size int) { // Each joins, commits and is reported on.
		p.inTurn(size, func(n int) remoting.Request { return p.subscribing(padded(n, 24), 1, "") })
		p.all(size*4, func(n int) remoting.Request { return committing(padded(n/4, 24), orders, n%4) })
		p.inTurn(size, func(n int) remoting.Request {
			return remoting.Request{Code: remoting.CodeGroupReport, Header: &remoting.GroupHeader{Group: padded(n, 24)}}
		})
	}},
	{"queues", 100, func(p *process, size int) { // Of each of 50 topics, with a message and an offset.
		p.all(50, func(n int) remoting.Request { return topicRequest(padded(n, 4), size, "") })
		p.all(50*size, func(n int) remoting.Request { return order("x").to(padded(n%50, 4), int32(n/50)).request() })
		p.all(50*size, func(n int) remoting.Request { return committing(billing, padded(n%50, 4), n/50) })
	}},
	{"connections", 500, func(p *process, size int) { // Each is a member of a group of five.
		p.join(size, func(n int) remoting.Request {
			return p.withBody(remoting.CodeHeartbeat, remoting.Heartbeat{ClientID: strconv.Itoa(n), Consumers: []remoting.ConsumerData{{Group: padded(n/5, 4)}}})
		})
	}},
	{"held pulls", 5000, func(p *process, size int) { // A tenth as many groups are created meanwhile.
		answers := p.hold(size)
		p.inTurn(size/10, func(n int) remoting.Request { return p.groupRequest(padded(n, 8)) })
		p.send(order("awaited"))
		for range size {
			must(p.t, receive(p.t, answers))
		}
	}},
	{"producers", 20_000, func(p *process, size int) { p.all(size, producing) }},
	{"parked messages", 100_000, func(p *process, size int) { p.inTurn(size/batchSize, timers) }},
	{"deduplication keys", 50_000, func(p *process, size int) {
		p.createPayments(time.Hour)
		p.all(size/batchSize, keyedPayments)
	}},
	{"filter length", 6000, func(p *process, size int) { // 100 filters, each over 100 messages.
		p.all(100, func(int) remoting.Request { return order("x").with("a", "2").request() })
		p.inTurn(100, func(n int) remoting.Request {
			h := pullOf(orders, 0, 0)
			h.Flags, h.ExpressionType, h.Expression = remoting.PullSubscription, []byte(remoting.ExpressionSQL), []byte(conditionOf(size+n))
			return remoting.Request{Code: remoting.CodePull, Header: h}
		})
	}},
	// Between these two, at a mebibyte of records, a batch's buffers are no longer pooled.
	{"batch size", 500, sendingBatches(200)},
	{"size of a large batch", 10_000, sendingBatches(10)},
	{"keys of a message", 300, func(p *process, size int) {
		p.inTurn(1000, func(n int) remoting.Request {
			keys := make([]string, size)
			for i := range keys {
				keys[i] = strconv.Itoa(n*size + i)
			}
			return order("x").with(record.PropertyKeys, strings.Join(keys, " ")).request()
		})
	}},
}

// Work that is quadratic would allocate a hundred times as much. What a broker does every few seconds adds to the
// tenfold, the more so on a busy machine. Times are only reported.
func TestLongGrowth(t *testing.T) {
	const (
		mostGrowth = 40
		noise      = 16 << 20 // Less says little: small work finds its buffers in pools, and measuring allocates too.
	)
	program := buildBroker(t)
	for _, g := range growths {
		t.Run(g.name, func(t *testing.T) {
			usual, tenfold := costOf(t, program, g.usual, g.work), costOf(t, program, 10*g.usual, g.work)
			t.Logf("%s: CPU %.1f× (%v), allocated %.1f× (%d MiB), kept %.1f× (%d KiB)", g.name,
				float64(tenfold.cpu)/float64(usual.cpu), tenfold.cpu.Round(time.Millisecond),
				float64(tenfold.allocated)/float64(usual.allocated), tenfold.allocated>>20,
				float64(tenfold.kept)/float64(usual.kept), tenfold.kept>>10)
			if tenfold.allocated > mostGrowth*max(usual.allocated, noise) {
				t.Errorf("ten times the work allocates over %d times as much", mostGrowth)
			}
		})
	}
}
