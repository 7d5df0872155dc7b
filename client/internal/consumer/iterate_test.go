package consumer_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
)

func TestWhatALoopDidNotAckComesAgain(t *testing.T) {
	r := newRig(t, 1)
	r.send("a", "b", "c")
	var last *client.Delivery
	for d, err := range r.c.Messages(r.ctx, complete(client.Subscription{})) {
		r.must(err)
		if last = d; d.Tag == "c" {
			break
		}
		if d.Tag == "a" {
			r.must(d.Ack(r.ctx))
		}
	}
	if err := last.Ack(r.ctx); !errors.Is(err, client.ErrAlreadySettled) {
		t.Errorf("Ack() after the loop = %v, want ErrAlreadySettled", err)
	}
	r.join(client.Subscription{}, nil).expect("b", "c")
}

func TestALoopGetsFailedAndUnansweredMessagesAgain(t *testing.T) {
	r := newRig(t, 1)
	r.send("failed", "ignored")
	ctx, cancel := context.WithTimeout(r.ctx, testkit.Patience)
	defer cancel()
	again := &inbox{t: t}
	for d, err := range r.c.Messages(ctx, complete(client.Subscription{HandlerTimeout: 300 * time.Millisecond, Backoff: atOnce})) {
		r.must(err)
		if d.Attempt > 1 && d.Ack(ctx) == nil {
			again.add(d)
		} else if d.Tag == "failed" {
			_ = d.Fail(ctx, nil) // On a slow machine the attempt has timed out instead.
		}
		if len(again.all()) == 2 {
			cancel()
		}
	}
	again.expect("failed", "ignored")
}

func TestARetryThatALoopAbandonsComesAgainWhileTheMemberStays(t *testing.T) {
	r := newRig(t, 1)
	r.createTopic("refunds", 1)
	r.joinOn(r.c, client.Subscription{Topic: "refunds"}, nil)
	r.send("a")
	for d, err := range r.c.Messages(r.ctx, complete(client.Subscription{Backoff: atOnce})) {
		r.must(err)
		if d.Attempt == 2 {
			break
		}
		r.must(d.Fail(r.ctx, errors.New("once")))
	}
	r.joinOn(r.c, client.Subscription{}, nil).expect("a")
}

func TestAnErrorIsALoopsLastItem(t *testing.T) {
	r := newRig(t, 1)
	var errs []error
	for _, err := range r.c.Messages(r.ctx, complete(client.Subscription{SQL: "a ="})) {
		errs = append(errs, err)
	}
	if len(errs) != 1 || !errors.Is(errs[0], client.ErrBadFilter) {
		t.Errorf("the loop got %v", errs)
	}
}

func TestReadYieldsARangeAndLeavesNoGroup(t *testing.T) {
	r := newRig(t, 1)
	r.read(client.Range{Topic: topic}).expectInOrder()
	r.send("a")
	since := r.nextMillisecond()
	r.send("b", "c")
	until := r.nextMillisecond()
	r.send("d")
	q := client.Queue{Topic: topic, Broker: "broker-a"}

	r.read(client.Range{Topic: topic}).expectInOrder("a", "b", "c", "d")
	r.read(client.Range{Topic: topic, Since: since, Until: until}).expectInOrder("b", "c")
	r.read(client.Range{Topic: topic, Since: until.Add(time.Hour)}).expectInOrder()
	r.read(client.Range{Topic: topic, Until: until.Add(time.Hour), Tags: []string{"a", "d"}}).expectInOrder("a", "d")
	r.read(client.Range{Topic: topic, SQL: "TAGS <> 'b'", Until: until}).expectInOrder("a", "c")
	r.read(client.Range{Topic: topic, Offsets: map[client.Queue]int64{q: 2}}).expectInOrder("c", "d")
	r.read(client.Range{Topic: topic, Offsets: map[client.Queue]int64{q: 99}}).expectInOrder()

	if groups, err := r.admin.TopicGroups(r.ctx, topic); err != nil || len(groups) > 0 {
		t.Errorf("TopicGroups() = %v, %v", groups, err)
	}
}

func TestReadCoversEveryQueueOrThoseNamed(t *testing.T) {
	r := newRig(t, 3)
	sent := r.sendNumbers(0, 4000)
	r.read(client.Range{Topic: topic}).expect(sent...)
	one := r.read(client.Range{Topic: topic, Queues: []client.Queue{{Broker: "broker-a", ID: 1}}}).all()
	if len(one) == 0 || slices.ContainsFunc(one, func(d *client.Delivery) bool { return d.Queue.ID != 1 }) {
		t.Errorf("reading one queue gave %d messages, or another queue's", len(one))
	}
}

func TestAReadThatFollowsWaitsForTheTopicAndEndsQuietly(t *testing.T) {
	r := newRig(t, 0)
	m := new(member)
	r.run(m, func(ctx context.Context) error {
		for d, err := range r.c.Read(ctx, client.Range{Topic: topic, Follow: true}) {
			if err != nil {
				return err
			}
			m.add(d)
		}
		return nil
	})
	r.send("a")
	m.await(1)
	r.send("b")
	m.expect("a", "b")
}

func TestAReadThatCannotFinishSaysWhy(t *testing.T) {
	r := newRig(t, 1)
	r.send("a", "b")
	for _, tc := range []struct {
		within client.Range
		want   error
	}{
		{client.Range{Topic: "absent"}, client.ErrTopicNotFound},
		{client.Range{Topic: topic, SQL: "a >"}, client.ErrBadFilter},
		{client.Range{Topic: topic, Queues: []client.Queue{{Broker: "broker-a", ID: 7}}}, client.ErrQueueNotFound},
		{client.Range{Topic: topic, Follow: true, Until: time.Now()}, client.ErrInvalid},
		{client.Range{Topic: topic}, context.Canceled},
	} {
		ctx, cancel := context.WithCancel(r.ctx)
		var last error
		for _, last = range r.c.Read(ctx, tc.within) {
			cancel()
		}
		if cancel(); !errors.Is(last, tc.want) {
			t.Errorf("Read(%+v) ended with %v, want %v", tc.within, last, tc.want)
		}
	}
}
