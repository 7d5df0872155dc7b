package broker_test

import (
	"errors"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// produced is the whole answer to the SDK's send.
type produced struct {
	remoting.ProduceResultHeader
	exceptions remoting.ProduceResult
}

func (c *conn) tryProduce(h remoting.ProduceHeader, messages ...message) (p produced, _ error) {
	reply, err := c.call(batch(h, messages...))
	if err != nil {
		return p, err
	}
	if len(reply.Body) > 0 {
		err = reply.DecodeBody(&p.exceptions)
	}
	return p, errors.Join(err, reply.DecodeHeader(&p.ProduceResultHeader))
}

func (c *conn) produce(h remoting.ProduceHeader, messages ...message) produced {
	c.t.Helper()
	p, err := c.tryProduce(h, messages...)
	must(c.t, err)
	return p
}

const deliveryTimeout = 2 * time.Minute

func sequenced(producer, sequence, floor uint64) remoting.ProduceHeader {
	return remoting.ProduceHeader{ProducerID: producer, Sequence: sequence, Floor: floor, TimeoutMillis: deliveryTimeout.Milliseconds()}
}

func TestRetriesOfAWholeWindowGetTheirFirstAnswers(t *testing.T) {
	t.Parallel()
	eachComeback(t, func(t *testing.T, r *rig, comeBack func()) {
		send := func(sequence uint64) produced {
			name := strconv.FormatUint(sequence, 10)
			return r.produce(sequenced(1, sequence, 1), order(name+"a"), order("timer").after(time.Hour), order(name+"b"))
		}
		var answers []produced
		for sequence := range uint64(8) {
			answers = append(answers, send(sequence+1))
		}
		stored := bodiesOf(r.records(orders, 0))
		comeBack()
		for i, want := range answers {
			if got := send(uint64(i + 1)); !reflect.DeepEqual(got, want) || got.QueueOffset != int64(2*i) || len(got.exceptions) != 1 {
				t.Errorf("the retry of send %d got %+v, want %+v at offset %d, with its timer", i+1, got, want, 2*i)
			}
		}
		r.wantOrders(stored...)
		r.wantFigure("pendingTimers", 8)
	})
}

func TestSequencesAreTakenOnlyInOrder(t *testing.T) {
	t.Parallel()
	type step struct {
		epoch           uint32
		sequence, floor uint64
		want            error
	}
	for name, c := range map[string]struct {
		steps  []step
		stored string
	}{
		"a gap waits for what is missing":   {[]step{{0, 1, 1, nil}, {0, 3, 2, remoting.OutOfSequence}, {0, 2, 2, nil}, {0, 3, 2, nil}}, "0.1 0.2 0.3"},
		"so does a stream's beginning":      {[]step{{0, 2, 1, remoting.OutOfSequence}, {0, 1, 1, nil}}, "0.1"},
		"the floor steps over a given-up":   {[]step{{0, 1, 1, nil}, {0, 3, 3, nil}, {0, 2, 2, remoting.OutOfSequence}}, "0.1 0.3"},
		"a settled send is not stored anew": {[]step{{0, 1, 1, nil}, {0, 2, 2, nil}, {0, 1, 1, remoting.OutOfSequence}}, "0.1 0.2"},
		"a new epoch fences the old":        {[]step{{0, 1, 1, nil}, {1, 1, 1, nil}, {0, 2, 2, remoting.Fenced}, {0, 1, 1, remoting.Fenced}, {1, 2, 1, nil}}, "0.1 1.1 1.2"},
		"a new epoch starts its count anew": {[]step{{0, 1, 1, nil}, {1, 2, 1, remoting.OutOfSequence}, {0, 2, 1, nil}}, "0.1 0.2"},
		"there is no sequence 0":            {[]step{{0, 0, 0, remoting.Invalid}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			for _, s := range c.steps {
				h, body := sequenced(1, s.sequence, s.floor), strconv.Itoa(int(s.epoch))+"."+strconv.Itoa(int(s.sequence))
				h.Epoch = s.epoch
				if _, err := r.tryProduce(h, order(body)); !errors.Is(err, s.want) {
					t.Fatalf("send %s: error = %v, want %v", body, err, s.want)
				}
			}
			r.wantOrders(strings.Fields(c.stored)...)
		})
	}
}

func TestEachProducerCountsForEachQueue(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.produce(sequenced(1, 1, 1), order("a"))
	r.produce(sequenced(2, 1, 1), order("b"))
	r.produce(sequenced(1, 1, 1), order("c").to(orders, 1))
	r.wantOrders("a", "b")
	r.wantQueue(orders, 1, "c")
}

func TestARefusedSendKeepsItsTurn(t *testing.T) {
	t.Parallel()
	r := start(t, withLeastParkedBytes)
	r.fillParkedBytes()
	_, err := r.tryProduce(sequenced(1, 1, 1), order("first"), order(numbered(0, 1)[0]).after(time.Hour))
	wantRefusal(t, err, remoting.QuotaExceeded)
	_, err = r.tryProduce(sequenced(1, 2, 1), order("second"))
	wantRefusal(t, err, remoting.OutOfSequence)
	r.produce(sequenced(1, 1, 1), order("first"))
	r.produce(sequenced(1, 2, 1), order("second"))
	r.wantOrders("first", "second")
}

func TestARepeatIsNotAnsweredBeforeTheFirstIsSafe(t *testing.T) {
	t.Parallel()
	body := numbered(0, 1)[0]
	for name, request := range map[string]remoting.Request{
		"by sequence": batch(sequenced(1, 1, 1), order(body)),
		"by key":      payment(body, "invoice").request(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, flushing(broker.SyncFlush))
			r.createPayments(time.Hour)
			_, release := r.disk.Hold(faultfs.Sync, "commitlog")
			defer release()
			first := r.begin(request)
			r.awaitAppended()
			second := r.begin(request)
			r.wantOrders() // The broker has read the repeat by now.
			r.disk.PowerLoss(nil)
			release()
			if one, other := receive(t, first), receive(t, second); one == nil || other == nil {
				t.Errorf("the answers are %v and %v, want no success for a message that was lost", one, other)
			}
			_ = r.tryStop() // It tells of the power loss.
		})
	}
}

func TestProducersAreForgottenOnlyAfterTheirTimeoutAndThenCarryOn(t *testing.T) {
	t.Parallel()
	r := start(t)
	for producer := range uint64(100) {
		h := sequenced(100+producer, 1, 1)
		h.TimeoutMillis = 1
		r.produce(h, order("brief").to(orders, 1))
	}
	first := r.produce(sequenced(1, 1, 1), order("first"))
	r.advance(deliveryTimeout)
	r.awaitFigure("trackedProducers", 1)
	if again := r.produce(sequenced(1, 1, 1), order("first")); !reflect.DeepEqual(again, first) {
		t.Errorf("a retry within the timeout got %+v, want %+v", again, first)
	}

	r.advance(time.Hour)
	r.awaitFigure("trackedProducers", 0)
	r.rebuild()
	r.wantFigure("trackedProducers", 0)
	r.produce(sequenced(1, 2, 2), order("second"))
	r.produce(sequenced(1, 3, 2), order("third"))
	r.wantOrders("first", "second", "third")
}

func TestAKeyIsStoredOnceWithinItsTopicsWindow(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		r := start(t)
		r.createPayments(time.Hour)
		c := r.dial(encoding)
		first := c.send(payment("first", "invoice"))
		r.advance(time.Hour - tick)
		if again := c.send(payment("repeat", "invoice")); again != first {
			t.Errorf("the repeat was answered with %+v, want %+v", again, first)
		}
		c.send(payment("repeat in another queue", "invoice").to(payments, 1))
		c.send(payment("other", "another invoice"))
		r.advance(tick)
		c.send(payment("after the window", "invoice"))
		c.wantQueue(payments, 0, "first", "other", "after the window")
		c.wantQueue(payments, 1)

		for range 2 { // This topic has no window.
			c.send(payment("kept", "invoice").to(orders, 0))
		}
		c.wantOrders("kept", "kept")
		r.advance(2 * time.Hour)
		r.awaitFigure("dedupKeys", 0)
	})
}

func TestABatchListsItsDuplicatesAndStillTakesItsTurn(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.createPayments(time.Hour)
	elsewhere := r.send(payment("a", "a").to(payments, 1))
	got := r.produce(sequenced(1, 1, 1), payment("b", "b"), payment("a again", "a"), payment("b again", "b"), payment("c", "c"))
	want := remoting.ProduceResult{
		{Index: 1, Duplicate: true, QueueID: 1, Position: elsewhere.position},
		{Index: 2, Duplicate: true, Position: got.Position},
	}
	if !reflect.DeepEqual(got.exceptions, want) {
		t.Errorf("the exceptions are %+v, want %+v", got.exceptions, want)
	}
	r.produce(sequenced(1, 2, 1), payment("c again", "c"))
	r.produce(sequenced(1, 3, 1), payment("d", "d"))
	r.wantQueue(payments, 0, "b", "c", "d")
}

func TestAHalfTakesItsKeyOnlyWhenItCommits(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.createPayments(time.Hour)
	must(t, r.decide(r.sendHalf(payment("withdrawn", "invoice"), "A"), remoting.OutcomeRollback))
	second, third := r.sendHalf(payment("second", "invoice"), "B"), r.sendHalf(payment("third", "invoice"), "C")
	must(t, r.decide(second, remoting.OutcomeCommit))
	must(t, r.decide(third, remoting.OutcomeCommit))
	r.sendHalf(payment("fourth", "invoice"), "D")
	r.wantQueue(payments, 0, "second")
	r.wantFigure("pendingHalves", 0)
}

func TestTwoMessagesWithOneUniqueKeyAreBothKept(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		c := start(t).dial(encoding)
		c.send(order("one").with(record.PropertyUniqueKey, "SAME"))
		c.send(order("two").with(record.PropertyUniqueKey, "SAME"))
		three, four := c.sendHalf(order("three"), "SAME"), c.sendHalf(order("four"), "SAME")
		must(t, c.decide(three, remoting.OutcomeCommit))
		must(t, c.decide(four, remoting.OutcomeRollback))
		wantRefusal(t, c.decide(four, remoting.OutcomeCommit), remoting.AlreadySettled)
		c.wantOrders("one", "two", "three")
		byID := byKey("SAME")
		byID.UniqueKey = true
		wantBodies(t, "the index", c.find(byID), "three", "two", "one")
	})
}
