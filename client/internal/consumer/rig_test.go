package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	topic = "orders"
	group = "billing"
)

// A rig is a real broker with one topic, and a client that sends and administers.
type rig struct {
	*clienttest.Cluster
	t     *testing.T
	ctx   context.Context
	c     *client.Client
	admin *client.Admin
}

// newRig makes the test parallel. With no queues, the topic does not exist.
func newRig(t *testing.T, queues int) *rig {
	t.Parallel()
	return newSerialRig(t, queues)
}

func newSerialRig(t *testing.T, queues int) *rig {
	r := &rig{Cluster: clienttest.Start(t), t: t, ctx: t.Context()}
	r.c = r.Client(t)
	r.admin = r.c.Admin()
	if queues > 0 {
		r.createTopic(topic, queues)
	}
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	testkit.Must(r.t, err)
}

func (r *rig) createTopic(name string, queues int) {
	r.t.Helper()
	r.must(r.admin.CreateTopic(r.ctx, client.Topic{Name: name, Queues: queues}))
}

func (r *rig) sendMessage(m client.Message) client.Receipt {
	r.t.Helper()
	if m.Topic == "" {
		m.Topic = topic
	}
	receipt, err := r.c.Send(r.ctx, m)
	r.must(err)
	return receipt
}

// send sends each body, with itself as its tag.
func (r *rig) send(bodies ...string) {
	r.t.Helper()
	for _, body := range bodies {
		r.sendMessage(client.Message{Body: []byte(body), Tag: body})
	}
}

// sendNumbers sends the bodies from..to-1, under 16 order keys, and returns them.
func (r *rig) sendNumbers(from, to int) []string {
	r.t.Helper()
	var bodies []string
	for n := from; n < to; n++ {
		bodies = append(bodies, strconv.Itoa(n))
		m := client.Message{Topic: topic, Body: []byte(strconv.Itoa(n)), OrderKey: strconv.Itoa(n % 16)}
		r.c.SendAsync(r.ctx, m, func(_ client.Receipt, err error) {
			if err != nil {
				r.t.Errorf("message %d: %v", n, err)
			}
		})
	}
	r.must(r.c.Flush(r.ctx))
	return bodies
}

// nextMillisecond returns a time that is after all that the broker has stored, and before all that it will.
func (r *rig) nextMillisecond() time.Time {
	r.Advance(2 * time.Millisecond)
	defer r.Advance(2 * time.Millisecond)
	return r.Now()
}

func complete(sub client.Subscription) client.Subscription {
	if sub.Group == "" {
		sub.Group = group
	}
	if sub.Topic == "" {
		sub.Topic = topic
	}
	return sub
}

// A member is a running Consume. It notes each delivery before its handler sees it.
type member struct {
	*client.Client
	inbox
	cancel context.CancelFunc
	done   chan struct{}
}

// join consumes on a client of its own. A nil handler succeeds.
func (r *rig) join(sub client.Subscription, handler client.Handler) *member {
	return r.joinOn(r.Client(r.t), sub, handler)
}

func (r *rig) joinOn(c *client.Client, sub client.Subscription, handler client.Handler) *member {
	m := &member{Client: c}
	return r.run(m, func(ctx context.Context) error {
		return c.Consume(ctx, complete(sub), func(ctx context.Context, d *client.Delivery) error {
			m.add(d)
			if handler == nil {
				return nil
			}
			return handler(ctx, d)
		})
	})
}

func (r *rig) run(m *member, consume func(context.Context) error) *member {
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(context.Background())
	m.t, m.done = r.t, make(chan struct{})
	go func() {
		defer close(m.done)
		if err := consume(ctx); err != nil {
			r.t.Errorf("consuming: %v", err)
		}
	}()
	r.t.Cleanup(m.leave)
	return m
}

func (m *member) leave() {
	m.cancel()
	<-m.done
}

// awaitQueues waits until m holds exactly so many of the topic's queues.
func (r *rig) awaitQueues(m *member, want int) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprintf("the member holds %d queues", want), func() bool { return r.queuesOf(m) == want })
}

func (r *rig) queuesOf(m *member) (held int) {
	membership, _ := r.admin.Members(r.ctx, group) // The group may not exist yet.
	for _, lock := range membership.Locks {
		if lock.Member == m.ID() && lock.Queue.Topic == topic {
			held++
		}
	}
	return held
}

// offset returns the sum of the group's offsets in the topic.
func (r *rig) offset() (sum int64) {
	lag, _ := r.admin.Lag(r.ctx, group) // The group may not exist yet.
	for _, q := range lag.Queues {
		if q.Queue.Topic == topic {
			sum += q.Offset
		}
	}
	return sum
}

func (r *rig) awaitOffset(want int64) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprintf("the offsets add up to %d", want), func() bool { return r.offset() == want })
}

func (r *rig) read(within client.Range) *inbox {
	r.t.Helper()
	got := &inbox{t: r.t}
	for d, err := range r.c.Read(r.ctx, within) {
		r.must(err)
		got.add(d)
	}
	return got
}

// awaitDeadLetters returns the group's dead letters, once there are at least n.
func (r *rig) awaitDeadLetters(n int) (letters []*client.Delivery) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprintf("there are %d dead letters", n), func() bool {
		letters = r.deadLetters()
		return len(letters) >= n
	})
	return letters
}

func (r *rig) deadLetters() (letters []*client.Delivery) {
	for d, err := range r.c.Read(r.ctx, client.Range{Topic: "%DLQ%" + group}) {
		if err == nil { // The topic comes with the first dead letter.
			letters = append(letters, d)
		}
	}
	return letters
}

// An inbox collects deliveries.
type inbox struct {
	t   *testing.T
	mu  sync.Mutex
	got []*client.Delivery
}

func (in *inbox) add(d *client.Delivery) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.got = append(in.got, d)
}

func (in *inbox) all() []*client.Delivery {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clip(in.got)
}

func (in *inbox) await(n int) []*client.Delivery {
	in.t.Helper()
	testkit.Eventually(in.t, fmt.Sprintf("%d messages have come", n), func() bool { return len(in.all()) >= n })
	return in.all()
}

func (in *inbox) bodies() (bodies []string) {
	for _, d := range in.all() {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

// expect waits for as many messages as there are bodies, and checks that they are those, in any order.
func (in *inbox) expect(bodies ...string) {
	in.t.Helper()
	in.await(len(bodies))
	expectSame(in.t, in.bodies(), bodies)
}

func (in *inbox) expectInOrder(bodies ...string) {
	in.t.Helper()
	in.await(len(bodies))
	if got := in.bodies(); !slices.Equal(got, bodies) {
		in.t.Errorf("got %q, want %q", got, bodies)
	}
}

func expectSame(t *testing.T, got, want []string) {
	t.Helper()
	surplus := map[string]int{}
	for _, body := range got {
		surplus[body]++
	}
	for _, body := range want {
		surplus[body]--
	}
	var wrong []string
	for body, n := range surplus {
		if n != 0 {
			wrong = append(wrong, fmt.Sprintf("%.20q: %+d", body, n))
		}
	}
	if slices.Sort(wrong); len(wrong) > 0 {
		t.Errorf("%d messages came too often or too seldom: %.300s", len(wrong), strings.Join(wrong, ", "))
	}
}

// proxied returns a client whose requests with that code pass through the rule.
func (r *rig) proxied(code remoting.Code, rule testkit.Rule) *client.Client {
	return r.ClientWith(r.t, client.Config{Dial: testkit.Tap{Code: code, Requests: rule}.Dialer(r.t)})
}

func aboutTopic(request *remoting.Frame) bool {
	name, _ := request.Field("topic")
	return string(name) == topic
}

// A gate holds handlers back until it is opened, or the test ends.
type gate struct {
	context.Context
	open context.CancelFunc
}

func newGate(t *testing.T) gate {
	ctx, open := context.WithCancel(t.Context())
	return gate{ctx, open}
}

// holding returns a handler that waits at the gate with those bodies, or with all if there are none.
func (g gate) holding(bodies ...string) client.Handler {
	return func(_ context.Context, d *client.Delivery) error {
		if len(bodies) == 0 || slices.Contains(bodies, string(d.Body)) {
			<-g.Done()
		}
		return nil
	}
}
