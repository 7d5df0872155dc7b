package producer_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const topic = "orders"

var (
	must       = testkit.Must
	eventually = testkit.Eventually
)

// A rig is a real broker with one topic.
type rig struct {
	*clienttest.Cluster
	t   *testing.T
	ctx context.Context
	c   *client.Client
}

// newRig makes the test parallel. With no queues, the topic does not exist.
func newRig(t *testing.T, queues int) *rig {
	t.Parallel()
	return newSerialRig(t, queues)
}

func newSerialRig(t *testing.T, queues int) *rig {
	r := &rig{Cluster: clienttest.Start(t), t: t, ctx: bounded(t)}
	r.c = r.Client(t)
	if queues > 0 {
		must(t, r.c.Admin().CreateTopic(r.ctx, client.Topic{Name: topic, Queues: queues}))
	}
	return r
}

func bounded(t *testing.T) context.Context { return within(t, 2*testkit.Patience) }

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// tapped returns a client that retries quickly, and whose sends pass the tap unless that names another code.
func (r *rig) tapped(config client.Config, tap testkit.Tap) *client.Client {
	return r.ClientWith(r.t, withTap(r.t, config, tap))
}

func withTap(t *testing.T, config client.Config, tap testkit.Tap) client.Config {
	tap.Code = cmp.Or(tap.Code, remoting.CodeProduce)
	config.Dial, config.RetryBackoff = tap.Dialer(t), cmp.Or(config.RetryBackoff, 5*time.Millisecond)
	return config
}

func message(body string) client.Message { return client.Message{Topic: topic, Body: []byte(body)} }

func keyed(key, body string) client.Message {
	return client.Message{Topic: topic, OrderKey: key, Body: []byte(body)}
}

func send(t *testing.T, c *client.Client, m client.Message) client.Receipt {
	t.Helper()
	receipt, err := c.Send(bounded(t), m)
	must(t, err)
	return receipt
}

// stored returns what the topic holds, each queue in its order.
func stored(t *testing.T, c *client.Client) (all []*client.Delivery) {
	t.Helper()
	for d, err := range c.Read(t.Context(), client.Range{Topic: topic}) {
		must(t, err)
		all = append(all, d)
	}
	return all
}

func (r *rig) bodies() (bodies []string) {
	r.t.Helper()
	for _, d := range stored(r.t, r.c) {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

func (r *rig) expect(bodies ...string) {
	r.t.Helper()
	if got := r.bodies(); !slices.Equal(got, bodies) {
		r.t.Errorf("the topic holds %.40q, want %.40q", got, bodies)
	}
}

func (r *rig) await(bodies ...string) {
	r.t.Helper()
	eventually(r.t, fmt.Sprintf("%d messages are stored", len(bodies)), func() bool { return len(r.bodies()) >= len(bodies) })
	r.expect(bodies...)
}

// dial returns a bare connection to the broker.
func (r *rig) dial(encoding remoting.Encoding) *remoting.Conn {
	conn, err := remoting.Dial(r.ctx, r.Broker(), remoting.ConnConfig{Encoding: encoding})
	must(r.t, err)
	r.t.Cleanup(conn.Close)
	return conn
}

// expectError checks that err is all that is wanted, and has exactly one class.
func expectError(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Errorf("error %q is not %q", fmt.Sprint(err), want)
		}
	}
	classes := slices.DeleteFunc([]error{client.ErrFinal, client.ErrRetriable, client.ErrOutcomeUnknown}, func(class error) bool {
		return !errors.Is(err, class)
	})
	if len(classes) != 1 {
		t.Errorf("error %q has the classes %q", fmt.Sprint(err), classes)
	}
}

// A gate is a rule that holds frames up until it is opened, or the test ends.
type gate struct {
	opened  context.Context
	open    context.CancelFunc
	arrived atomic.Int64
}

func newGate(t *testing.T) *gate {
	g := new(gate)
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) hold(*remoting.Frame) error {
	g.arrived.Add(1)
	<-g.opened.Done()
	return nil
}

func (g *gate) awaitArrival(t *testing.T) {
	t.Helper()
	eventually(t, "a frame is at the gate", func() bool { return g.arrived.Load() > 0 })
}

// A ledger sends numbered messages, and holds their outcomes against what is stored.
type ledger struct {
	t    *testing.T
	keys int // How many order keys take turns. Zero: none.
	size int // Of each body, at least.

	mu       sync.Mutex
	outcomes []outcome
	finished atomic.Int64
}

type outcome struct {
	calls   int
	receipt client.Receipt
	err     error
}

// send sends n more messages without waiting for them.
func (l *ledger) send(c *client.Client, n int) {
	for range n {
		l.mu.Lock()
		number := len(l.outcomes)
		l.outcomes = append(l.outcomes, outcome{})
		l.mu.Unlock()
		m := message(fmt.Sprintf("%0*d", l.size, number))
		if l.keys > 0 {
			m.OrderKey = strconv.Itoa(number % l.keys)
		}
		c.SendAsync(l.t.Context(), m, func(receipt client.Receipt, err error) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.outcomes[number] = outcome{l.outcomes[number].calls + 1, receipt, err}
			l.finished.Add(1)
		})
	}
}

// audit checks every promise of an idempotent producer, and returns how many sends failed.
func (l *ledger) audit(reader *client.Client) (failed int) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	found, latest := map[int]*client.Delivery{}, map[string]int{}
	for _, d := range stored(l.t, reader) {
		number, err := strconv.Atoi(string(d.Body))
		must(l.t, err)
		if found[number] != nil {
			l.t.Fatalf("message %d is stored twice", number)
		}
		if before, seen := latest[d.OrderKey]; seen && l.keys > 0 && (before > number || found[before].Queue != d.Queue) {
			l.t.Fatalf("key %s has message %d in %v, and then %d in %v", d.OrderKey, before, found[before].Queue, number, d.Queue)
		}
		found[number], latest[d.OrderKey] = d, number
	}
	for number, o := range l.outcomes {
		switch d := found[number]; {
		case o.calls != 1:
			l.t.Fatalf("message %d had %d callbacks", number, o.calls)
		case o.err != nil && d != nil && !errors.Is(o.err, client.ErrOutcomeUnknown):
			l.t.Fatalf("message %d is stored, but failed with %v", number, o.err)
		case o.err != nil:
			failed++
		case d == nil:
			l.t.Fatalf("message %d is lost, in spite of %+v", number, o.receipt)
		case o.receipt != client.Receipt{ID: d.ID, Queue: d.Queue, Offset: d.Offset}:
			l.t.Fatalf("message %d is %s at %v+%d, but its receipt is %+v", number, d.ID, d.Queue, d.Offset, o.receipt)
		}
	}
	return failed
}

// expectAllStored flushes c and audits.
func (l *ledger) expectAllStored(c, reader *client.Client) {
	l.t.Helper()
	must(l.t, c.Flush(l.t.Context()))
	if failed := l.audit(reader); failed > 0 {
		first := slices.IndexFunc(l.outcomes, func(o outcome) bool { return o.err != nil })
		l.t.Errorf("%d sends failed, the first with: %v", failed, l.outcomes[first].err)
	}
}
