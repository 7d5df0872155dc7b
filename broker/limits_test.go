package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

func withLeastParkedBytes(c *broker.Config) {
	c.MaxMessageSize = 40_000
	c.MaxParkedBytes = int64(c.MaxMessageSize) + record.BatchAllowance
}

// fillParkedBytes sends timers until none of a kilobyte is taken.
func (c *conn) fillParkedBytes() {
	c.t.Helper()
	for _, size := range []int{40_000, 1000} {
		var err error
		for sent := 0; err == nil && sent < 200; sent++ {
			_, err = c.trySend(order(strings.Repeat("x", size)).after(time.Hour))
		}
		wantRefusal(c.t, err, remoting.QuotaExceeded, "raise maxParkedBytes")
	}
}

func TestTimersThatFillTheQuotaHoldUpNoRetry(t *testing.T) {
	t.Parallel()
	r := start(t, withLeastParkedBytes)
	failed := r.send(order(strings.Repeat("x", 30_000)))
	r.fillParkedBytes()
	must(t, r.sendBack(failed.position, 1))
	must(t, r.sendBack(failed.position, 1))
	wantRefusal(t, r.sendBack(failed.position, 1), remoting.QuotaExceeded, "raise maxParkedBytes")
}

func TestABatchOfTimersThatCanNeverFitIsRefusedForGood(t *testing.T) {
	t.Parallel()
	r := start(t, withLeastParkedBytes, withFilesOf(2<<20))
	_, err := r.call(batch(remoting.ProduceHeader{}, slices.Repeat([]message{order("x").after(time.Hour)}, 3000)...))
	wantRefusal(t, err, remoting.TooLarge, "send less at once", "maxParkedBytes")
	r.wantFigure("parkedBytes", 0)
}

// padded returns a name of a length that ends in a number.
func padded(n, length int) string { return fmt.Sprintf("%0*d", length, n) }

func (c *conn) withBody(code remoting.Code, body any) remoting.Request {
	c.t.Helper()
	encoded, err := remoting.EncodeBody(remoting.Msgpack, body)
	must(c.t, err)
	return remoting.Request{Code: code, Body: encoded}
}

func topicRequest(name string, queues int, attributes string) remoting.Request {
	return remoting.Request{Code: remoting.CodeUpsertTopic, Header: &remoting.UpsertTopicHeader{
		Topic: name, ReadQueues: int32(queues), WriteQueues: int32(queues), Perm: remoting.PermRead | remoting.PermWrite, Attributes: attributes,
	}}
}

func (c *conn) groupRequest(name string) remoting.Request {
	return c.withBody(remoting.CodeUpsertGroup, remoting.DefaultGroupConfig(name))
}

// subscribing returns a heartbeat with so many subscriptions, each with an SQL92 filter unless that is empty.
func (c *conn) subscribing(group string, count int, filter string) remoting.Request {
	data := remoting.ConsumerData{Group: group}
	for n := range count {
		data.Subscriptions = append(data.Subscriptions, remoting.Subscription{Topic: padded(n, 24), Expression: filter})
		if filter != "" {
			data.Subscriptions[n].ExpressionType = remoting.ExpressionSQL
		}
	}
	return c.withBody(remoting.CodeHeartbeat, remoting.Heartbeat{ClientID: group, Consumers: []remoting.ConsumerData{data}})
}

// conditionOf returns an SQL92 filter of a length, with as many terms as fit.
func conditionOf(length int) string {
	return fmt.Sprintf("%-*s", length, strings.Repeat("a=1 OR ", (length-3)/7)+"a=2")
}

// A sizeLimit is a row of docs/limits.md that one request can reach.
type sizeLimit struct {
	most    int
	request func(size int) remoting.Request
	reason  remoting.Reason
	words   string
}

func (c *conn) sendLimits(maxMessageSize int) map[string]sizeLimit {
	text := func(size int) string { return strings.Repeat("x", size) }
	wide := func(body string) message { return order(body).to(orders, 3) }
	return map[string]sizeLimit{
		"body": {maxMessageSize, func(n int) remoting.Request { return wide(text(n)).request() }, remoting.TooLarge, "raise maxMessageSize"},
		"batch": {maxMessageSize + record.BatchAllowance, func(n int) remoting.Request {
			rest := n - 2*(&record.BatchEntry{}).Size() - maxMessageSize
			return batch(remoting.ProduceHeader{}, wide(text(maxMessageSize)), wide(text(rest)))
		}, remoting.TooLarge, "smaller batches"},
		"properties": {record.MaxSentPropertiesSize, func(n int) remoting.Request {
			return wide("x").with("p", text(1+n-len(wide("x").with("p", "x").properties))).request()
		}, remoting.TooLarge, "move data to the body"},
		"delay": {int(broker.DefaultConfig().MaxDelay.Milliseconds()), func(n int) remoting.Request {
			return wide("x").with(record.PropertyTimerDelayMillis, fmt.Sprint(n)).request()
		}, remoting.Invalid, "timerMaxDelaySec"},
	}
}

func (c *conn) topicAndGroupLimits() map[string]sizeLimit {
	return map[string]sizeLimit{
		"topic's name":   {127, func(n int) remoting.Request { return topicRequest(padded(0, n), 1, "") }, remoting.Invalid, "the limit is 127"},
		"group's name":   {120, func(n int) remoting.Request { return c.groupRequest(padded(0, n)) }, remoting.Invalid, "the limit is 120"},
		"topic's queues": {1024, func(n int) remoting.Request { return topicRequest("wide", n, "") }, remoting.Invalid, "from 1 to 1024"},
		"deduplication window": {30 * 86_400_000, func(n int) remoting.Request {
			return topicRequest("keyed", 1, fmt.Sprint("+", remoting.AttributeDedupWindow, "=", n))
		}, remoting.Invalid, "30 days"},
		"attributes": {4096, func(n int) remoting.Request {
			const framing = 11 // As they are stored.
			return topicRequest("noted", 1, "+a="+padded(0, n-framing))
		}, remoting.TooLarge, "remove some"},
		"back-off": {64, func(n int) remoting.Request {
			config := remoting.DefaultGroupConfig(billing)
			config.RetryPolicy.Customized = &remoting.CustomizedRetry{DelaysMillis: make([]int64, n)}
			return c.withBody(remoting.CodeUpsertGroup, config)
		}, remoting.Invalid, "at most 64"},
	}
}

func (c *conn) memberLimits() map[string]sizeLimit {
	checking := func(filter string) remoting.Request {
		return c.withBody(remoting.CodeCheckFilter, remoting.FilterCheck{Subscription: remoting.Subscription{ExpressionType: remoting.ExpressionSQL, Expression: filter}})
	}
	return map[string]sizeLimit{
		"client id": {512, func(n int) remoting.Request {
			return c.withBody(remoting.CodeHeartbeat, remoting.Heartbeat{ClientID: padded(0, n)})
		}, remoting.Invalid, "1 to 512 bytes"},
		"groups of a connection": {4096, func(n int) remoting.Request {
			h := remoting.Heartbeat{ClientID: "many"}
			for i := range n {
				h.Producers = append(h.Producers, remoting.ProducerData{Group: padded(i, 4)})
			}
			return c.withBody(remoting.CodeHeartbeat, h)
		}, remoting.TooLarge, "more clients"},
		"subscriptions": {16_384, func(n int) remoting.Request { return c.subscribing(billing, n, "") }, remoting.TooLarge, "more clients"},
		"locks at once": {16_384, func(n int) remoting.Request {
			return c.withBody(remoting.CodeLock, remoting.LockRequest{Group: billing, ClientID: "a", Queues: slices.Repeat([]remoting.Queue{{Topic: orders}}, n)})
		}, remoting.Invalid, "16384 queues at once"},
		"filter": {64 << 10, func(n int) remoting.Request { return checking(conditionOf(n)) }, remoting.BadFilter, "the limit is 65536"},
		"nesting": {100, func(n int) remoting.Request {
			return checking(strings.Repeat("(", n-1) + "TRUE" + strings.Repeat(")", n-1))
		}, remoting.BadFilter, "100 deep"},
	}
}

// probeSizeLimits makes a request at each limit, and one a step past it.
func (c *conn) probeSizeLimits(maxMessageSize int) {
	c.send(order("before"))
	for _, limits := range []map[string]sizeLimit{c.sendLimits(maxMessageSize), c.topicAndGroupLimits(), c.memberLimits()} {
		for name, limit := range limits {
			if _, err := c.call(limit.request(limit.most)); err != nil {
				c.t.Errorf("%s at its limit: %v", name, err)
			}
			end := c.figure("commitLogMaxOffset")
			if _, err := c.call(limit.request(limit.most + 1)); !errors.Is(err, limit.reason) || !strings.Contains(err.Error(), limit.words) {
				c.t.Errorf("%s past its limit: error = %v, want %q and %q", name, err, limit.reason, limit.words)
			}
			c.wantFigure("commitLogMaxOffset", end)
		}
	}
	c.send(order("after"))
	c.wantOrders("before", "after")
}

func TestARequestAtALimitWorksAndOnePastItIsRefused(t *testing.T) {
	t.Parallel()
	const size = 300 << 10
	start(t, withFilesOf(4<<20), func(c *broker.Config) { c.MaxMessageSize = size }).probeSizeLimits(size)
}

func TestAStepWritesToALimitedNumberOfQueues(t *testing.T) {
	t.Parallel()
	s := newStepper(start(t, withFilesOf(4<<20)), 2)
	must(t, s.take(s.step(0, 1, slices.Repeat([]message{invoice("x", 0)}, remoting.MaxOutputs)...)))
	wantRefusal(t, s.take(s.step(1, 2, slices.Repeat([]message{invoice("x", 0)}, remoting.MaxOutputs+1)...)), remoting.TooLarge, "the limit is 4096")
}

func TestQueuesInAllHaveALimitThatSparesRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	r := start(t)
	failed, config := r.send(order("failed")), remoting.DefaultGroupConfig(billing)
	config.RetryQueues = 8
	r.ask(remoting.CodeUpsertGroup, nil, config, nil)
	var created []<-chan error
	for left := decide.MaxAllQueues - 4; left > 0; left -= decide.MaxQueues {
		created = append(created, r.begin(topicRequest(padded(len(created), 4), min(left, decide.MaxQueues), "")))
	}
	for _, err := range created {
		must(t, <-err)
	}
	for _, comeBack := range []func(){func() {}, r.restart} {
		comeBack()
		for _, more := range []remoting.Request{topicRequest("new", 1, ""), topicRequest(orders, 5, ""), topicRequest("%DLQ%wide", 2, "")} {
			wantRefusal(t, <-r.begin(more), remoting.QuotaExceeded, "1000000 queues", "delete topics")
		}
	}
	must(t, r.sendBack(failed.position, 1))
	must(t, r.sendBack(failed.position, -1))
	r.createTopic(orders, 3, "")
	r.createTopic("new", 1, "")
	must(t, r.try(remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: "0000"}, nil))
	r.createTopic("newer", decide.MaxQueues, "")
	r.wantOrders("failed")
}

// It is not parallel, since it counts all the allocations of the process.
func TestOneMoreTopicCostsTheSameAmongMany(t *testing.T) {
	r, names := start(t), 0
	next := func() remoting.Request {
		names++
		return topicRequest(padded(names, 8), 1, "")
	}
	cost := func() float64 { return testing.AllocsPerRun(20, func() { must(t, <-r.begin(next())) }) }
	amongFew := cost()
	var created []<-chan error
	for range 1000 {
		created = append(created, r.begin(next()))
	}
	for _, err := range created {
		must(t, <-err)
	}
	if amongMany := cost(); amongMany > 3*amongFew {
		t.Errorf("a topic takes %v allocations among a thousand, and %v among a few", amongMany, amongFew)
	}
	must(t, r.try(remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: padded(1, 8)}, nil))
	eventually(t, "the routes follow", func() bool { return r.routed(padded(names, 8)) && r.routed(orders) && !r.routed(padded(1, 8)) })
}

func TestTheListsOfAFullBrokerFitInAFrame(t *testing.T) {
	t.Parallel()
	each := func(encoding remoting.Encoding, list func(n int) any) int {
		two, err := remoting.EncodeBody(encoding, list(2))
		must(t, err)
		one, err := remoting.EncodeBody(encoding, list(1))
		must(t, err)
		return len(two) - len(one)
	}
	topics := func(n int) any {
		return remoting.TopicList{Topics: slices.Repeat([]string{padded(0, remoting.MaxTopicLength)}, n)}
	}
	groups := func(length int) func(int) any {
		return func(n int) any {
			var list remoting.GroupConfigs
			for i := range n {
				list.Groups = append(list.Groups, remoting.DefaultGroupConfig(padded(i, length)))
			}
			return list
		}
	}
	for name, size := range map[string]int{
		"topics":                    (decide.MaxTopics + decide.MaxCopyTopics) * each(remoting.JSON, topics),
		"groups":                    decide.MaxGroups * each(remoting.Msgpack, groups(remoting.MaxGroupLength)),
		"groups for Apache's tools": decide.MaxGroups * each(remoting.JSON, groups(40)),
	} {
		if size > remoting.MaxFrameSize-4096 {
			t.Errorf("the list of %s takes %d bytes", name, size)
		}
	}
}
