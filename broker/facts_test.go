package broker_test

import (
	"reflect"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	payments = "payments" // A topic that remembers deduplication keys.
	year     = 365 * 24 * time.Hour
)

// A sample is what stateEveryKindOfFact was answered, for a later look.
type sample struct {
	orders   []string
	half     half
	produced produced
}

func (m message) after(delay time.Duration) message {
	return m.with(record.PropertyTimerDelayMillis, strconv.FormatInt(delay.Milliseconds(), 10))
}

func (c *conn) createPayments(window time.Duration) {
	c.t.Helper()
	c.createTopic(payments, 2, "+"+remoting.AttributeDedupWindow+"="+strconv.FormatInt(window.Milliseconds(), 10))
}

func payment(body, key string) message {
	return order(body).to(payments, 0).with(record.PropertyDedupKey, key)
}

func (c *conn) lock(clientID string, queue int32) (granted bool) {
	c.t.Helper()
	var result remoting.LockResult
	c.ask(remoting.CodeLock, nil, remoting.LockRequest{
		Group: billing, ClientID: clientID, Queues: []remoting.Queue{{Topic: orders, QueueID: queue}}, LeaseMillis: (10 * time.Minute).Milliseconds(),
	}, &result)
	return len(result.Queues) == 1
}

func (c *conn) sendBack(position int64, delayLevel int32) error {
	return c.try(remoting.CodeSendBack, &remoting.SendBackHeader{Group: billing, Position: position, DelayLevel: delayLevel}, nil)
}

func billingConfig() remoting.GroupConfig {
	config := remoting.DefaultGroupConfig(billing)
	config.RetryMaxTimes, config.ConsumeOrderly = 3, true
	config.RetryPolicy = remoting.RetryPolicy{Type: "CUSTOMIZED", Customized: &remoting.CustomizedRetry{DelaysMillis: []int64{year.Milliseconds()}}}
	return config
}

var sampleStream = remoting.ProduceHeader{ProducerID: 7, Sequence: 1, Floor: 1, TimeoutMillis: time.Hour.Milliseconds()}

// stateEveryKindOfFact leaves the rows and parks that clients cause, none of which ends by itself within an hour.
func (r *rig) stateEveryKindOfFact() (s sample) {
	r.t.Helper()
	r.createPayments(24 * time.Hour)
	r.createTopic("gone", 1, "")
	must(r.t, r.try(remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: "gone"}, nil))
	r.ask(remoting.CodeUpsertGroup, nil, billingConfig(), nil)

	s.orders = []string{"failed", "dead", "purged"}
	for i, level := range []int32{0, -1, -1} {
		must(r.t, r.sendBack(r.send(order(s.orders[i]).with(record.PropertyKeys, "key-"+s.orders[i])).position, level))
	}
	r.ask(remoting.CodeClearDeadLetters, nil, remoting.DeadLetterRequest{Group: billing, Offsets: []int64{1}}, nil)
	must(r.t, r.commit(0, 2))
	r.lock("owner", 0)

	r.send(payment("paid", "invoice-1"))
	s.produced = r.produce(sampleStream, order("once").to(orders, 1), order("timer").after(year))
	s.half = r.sendHalf(order("undecided").to(orders, 2), "undecided")
	must(r.t, r.decide(r.sendHalf(order("committed").to(orders, 3), "committed"), remoting.OutcomeCommit))
	must(r.t, r.decide(r.sendHalf(order("withdrawn").to(orders, 3), "withdrawn"), remoting.OutcomeRollback))
	return s
}

// check wants the messages as well as the rows and parks.
func (s sample) check(r *rig) {
	r.t.Helper()
	r.wantOrders(s.orders...)
	r.wantQueue(orders, 3, "committed")
	r.wantQueue(payments, 0, "paid")
	r.wantQueue(remoting.DeadLetterTopic(billing), 0, "dead")
	wantBodies(r.t, "the index", r.find(byKey("key-dead")), "dead")
	s.checkRowsAndParks(r)
}

// checkRowsAndParks looks at all that outlives retention, by using it up.
func (s sample) checkRowsAndParks(r *rig) {
	t := r.t
	t.Helper()
	wantRefusal(t, r.try(remoting.CodeTopicConfig, &remoting.TopicHeader{Topic: "gone"}, nil), remoting.TopicNotFound)
	var groups remoting.GroupConfigs
	r.ask(remoting.CodeListGroups, nil, nil, &groups)
	if want := []remoting.GroupConfig{billingConfig()}; !reflect.DeepEqual(groups.Groups, want) {
		t.Errorf("the groups are %+v, want %+v", groups.Groups, want)
	}
	r.wantCommitted(2)
	if r.lock("rival", 0) {
		t.Error("a rival got the lock")
	}

	r.send(payment("paid again", "invoice-1"))
	if end := r.end(payments, 0); end != 1 {
		t.Errorf("there are %d payments, want 1", end)
	}
	if again := r.produce(sampleStream, order("once").to(orders, 1), order("timer").after(year)); !reflect.DeepEqual(again, s.produced) || r.end(orders, 1) != 1 {
		t.Errorf("a retry was answered with %+v, want %+v and no second copy", again, s.produced)
	}

	r.wantFigure("pendingHalves", 1)
	must(t, r.decide(s.half, remoting.OutcomeCommit))
	r.wantQueue(orders, 2, "undecided")

	r.wantFigure("pendingTimers", 2)
	r.config.Retention = 2 * year
	r.restart()
	r.advance(year + time.Second)
	r.awaitFigure("pendingTimers", 0)
	r.wantQueue(remoting.RetryTopic(billing), 0, "failed")
	if records := r.records(orders, 1); string(records[len(records)-1].Body()) != "timer" || records[len(records)-1].QueueOffset() != 1 {
		t.Errorf("the timer's queue has %q, want the timer at offset 1", bodiesOf(records))
	}
}
