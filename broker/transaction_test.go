package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// A half is what a decision must name.
type half struct {
	position  int64
	id, group string
}

func (m message) half(group, id string) message {
	return m.with(record.PropertyTransactional, "true").with(record.PropertyProducerGroup, group).with(record.PropertyUniqueKey, id)
}

func (c *conn) sendHalf(m message, id string) half {
	c.t.Helper()
	return half{c.send(m.half(checkout, id)).position, id, checkout}
}

func (h half) decision(outcome remoting.Outcome) remoting.Request {
	return remoting.Request{
		Code:   remoting.CodeEndTransaction,
		Header: &remoting.EndTransactionHeader{Group: h.group, Position: h.position, UniqueKey: h.id, Outcome: outcome},
	}
}

func (c *conn) decide(h half, outcome remoting.Outcome) error {
	_, err := c.call(h.decision(outcome))
	return err
}

func TestAHalfIsInvisibleUntilItsCommitAndThenDeliveredOnce(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		c := start(t).dial(encoding)
		kept, withdrawn := c.sendHalf(order("kept").with(record.PropertyKeys, "key"), "A"), c.sendHalf(order("withdrawn"), "B")
		must(t, c.decide(kept, remoting.OutcomeUndecided))
		c.wantOrders()
		wantBodies(t, "the index", c.find(byKey("key")))
		_, err := c.view(kept.position)
		wantRefusal(t, err, remoting.NotFound)
		wantRefusal(t, c.sendBack(kept.position, 0), remoting.NotFound)

		for range 2 {
			must(t, c.decide(kept, remoting.OutcomeCommit))
			must(t, c.decide(withdrawn, remoting.OutcomeRollback))
		}
		wantRefusal(t, c.decide(kept, remoting.OutcomeRollback), remoting.AlreadySettled, "committed")
		wantRefusal(t, c.decide(withdrawn, remoting.OutcomeCommit), remoting.AlreadySettled, "rolled back")
		c.wantOrders("kept")
		wantBodies(t, "the index", c.find(byKey("key")), "kept")
		c.wantFigure("pendingHalves", 0)
		c.wantFigure("parkedBytes", 0)
		c.wantFigure("lateDecisions", 4)
	})
}

func TestOfTwoDecisionsAtOnceTheFirstWins(t *testing.T) {
	t.Parallel()
	outcomes := []remoting.Outcome{remoting.OutcomeCommit, remoting.OutcomeRollback, remoting.OutcomeUndecided}
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		r := start(t, flushing(flush))
		local, checked := r.dial(remoting.JSON), r.dial(remoting.Binary)
		var delivered []string
		var undecided int64
		for round := range 30 * len(outcomes) * len(outcomes) {
			id, pair := strconv.Itoa(round), [2]remoting.Outcome{outcomes[round%3], outcomes[round/3%3]}
			h := local.sendHalf(order(id), id)
			answers := [2]<-chan error{local.begin(h.decision(pair[0])), checked.begin(h.decision(pair[1]))}
			var won []remoting.Outcome
			for i, answer := range answers {
				if err := <-answer; err == nil && pair[i] != remoting.OutcomeUndecided {
					won = append(won, pair[i])
				} else if err != nil && !errors.Is(err, remoting.AlreadySettled) {
					t.Fatal(err)
				}
			}
			switch won = slices.Compact(won); {
			case pair == [2]remoting.Outcome{}:
				undecided++
			case len(won) != 1:
				t.Fatalf("of the decisions %v, those that were told they stand are %v", pair, won)
			case won[0] == remoting.OutcomeCommit:
				delivered = append(delivered, id)
			}
		}
		r.wantOrders(delivered...)
		r.wantFigure("pendingHalves", undecided)
	})
}

func TestADecisionSettlesOnlyTheHalfThatItNames(t *testing.T) {
	t.Parallel()
	// Two brokers with one history stand for a leader that lost its last entry, and its successor.
	lost := start(t).sendHalf(order("lost"), "A")
	r := start(t)
	other := r.sendHalf(order("other"), "B")
	if lost.position != other.position {
		t.Fatalf("the halves lie at %d and %d, want one position", lost.position, other.position)
	}
	plain, timer := r.send(order("plain").to(orders, 1).with(record.PropertyUniqueKey, "C")), r.send(order("timer").after(time.Hour).with(record.PropertyUniqueKey, "D"))
	for _, wrong := range []half{
		lost,
		{other.position, other.id, "another-group"},
		{other.position, "", checkout},
		{other.position + 1, other.id, checkout},
		{-1, other.id, checkout},
		{plain.position, "C", ""},
		{timer.position, "D", ""},
	} {
		for _, outcome := range []remoting.Outcome{remoting.OutcomeCommit, remoting.OutcomeRollback} {
			wantRefusal(t, r.decide(wrong, outcome), remoting.NotFound, "no half message")
		}
	}
	r.wantOrders()
	r.wantFigure("pendingTimers", 1)
	must(t, r.decide(other, remoting.OutcomeCommit))
	r.wantOrders("other")
}

func TestCommitsOfOneConnectionKeepTheirOrder(t *testing.T) {
	t.Parallel()
	r := start(t)
	bodies := numbered(0, 200)
	var halves []half
	for i, body := range bodies {
		halves = append(halves, r.sendHalf(order(body), fmt.Sprint(i)))
	}
	slices.Reverse(halves)
	slices.Reverse(bodies)
	for _, h := range halves {
		must(t, r.OneWay(t.Context(), h.decision(remoting.OutcomeCommit)))
	}
	r.awaitFigure("pendingHalves", 0)
	r.wantOrders(bodies...)
}

func TestTheDelayOfAHalfBeginsAtItsCommit(t *testing.T) {
	t.Parallel()
	r := start(t)
	h := r.sendHalf(order("reminder").after(time.Minute), "A")
	r.advance(time.Hour)
	must(t, r.decide(h, remoting.OutcomeCommit))
	must(t, r.decide(h, remoting.OutcomeCommit))
	if timers := r.parked(remoting.ParkedTimer); len(timers) != 1 || timers[0].Due < r.now()+time.Minute.Milliseconds() {
		t.Fatalf("the timers are %+v, want one that is due a minute after %d", timers, r.now())
	}
	r.advance(time.Minute + time.Millisecond)
	r.awaitFigure("pendingTimers", 0)
	r.wantOrders("reminder")
}

func TestParksOfADeletedTopicNeverReachItsSuccessor(t *testing.T) {
	t.Parallel()
	r := start(t)
	h := r.sendHalf(order("half"), "A")
	r.send(order("timer").after(time.Minute))
	must(t, r.try(remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: orders}, nil))
	r.createTopic(orders, 4, "")
	r.advance(time.Hour)
	_ = r.decide(h, remoting.OutcomeCommit) // The answer depends on whether the sweep came first.
	r.awaitFigure("parkedBytes", 0)
	r.wantOrders()
}

func TestParkedBytesHaveAQuota(t *testing.T) {
	t.Parallel()
	r := start(t, withLeastParkedBytes)
	body := numbered(0, 1)[0]
	h := r.sendHalf(order(body), "A")
	r.fillParkedBytes()
	for _, m := range []message{order(body).half(checkout, "B"), order(body).after(time.Hour)} {
		_, err := r.trySend(m)
		wantRefusal(t, err, remoting.QuotaExceeded, "maxParkedBytes")
	}
	r.send(order(body))
	must(t, r.decide(h, remoting.OutcomeRollback))
	r.send(order(body).after(time.Hour))
}
