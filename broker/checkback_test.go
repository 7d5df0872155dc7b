package broker_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	checkTimeout  = 6 * time.Second
	checkInterval = 30 * time.Second
	checkMax      = 3
	// The broker rounds due times up, so that nothing comes early.
	tick = time.Millisecond
)

func fewChecks(c *broker.Config) {
	c.TransactionTimeout, c.TransactionCheckInterval, c.TransactionCheckMax = checkTimeout, checkInterval, checkMax
}

func (c *conn) joinProducers(group string) *conn {
	c.t.Helper()
	c.ask(remoting.CodeHeartbeat, nil, remoting.Heartbeat{ClientID: c.LocalAddr().String(), Producers: []remoting.ProducerData{{Group: group}}}, nil)
	return c
}

// wantCheck takes the next check-back, which must be that half's nth, and returns the half as it names it.
func (c *conn) wantCheck(h half, nth int) (named half, body string) {
	c.t.Helper()
	request := receive(c.t, c.checks)
	var header remoting.CheckTransactionHeader
	must(c.t, request.DecodeHeader(&header))
	rec, _, err := record.Parse(request.Body)
	must(c.t, err)
	named = half{header.Position, header.UniqueKey, string(rec.Properties().Get(record.PropertyProducerGroup))}
	if times := string(rec.Properties().Get(record.PropertyCheckTimes)); named != h || times != strconv.Itoa(nth) || string(rec.Topic()) != orders {
		c.t.Fatalf("got check %s of %+v in topic %s, want check %d of %+v", times, named, rec.Topic(), nth, h)
	}
	return named, string(rec.Body())
}

func (r *rig) checksOf(h half) int {
	r.t.Helper()
	halves := slices.Concat(r.parked(remoting.ParkedHalf), r.parked(remoting.ParkedExhausted))
	i := slices.IndexFunc(halves, func(m remoting.ParkedMessage) bool { return m.ID == h.position })
	if i < 0 {
		r.t.Fatalf("%+v no longer waits", h)
	}
	return int(halves[i].Checks)
}

func (r *rig) awaitChecks(h half, count int) {
	r.t.Helper()
	eventually(r.t, "the check is counted", func() bool { return r.checksOf(h) == count })
}

// passCheckRound moves the clock on by d, and returns once the broker has been through all that is due by then.
// It knows that by a half of another group, which falls due last.
func (r *rig) passCheckRound(d time.Duration) {
	r.t.Helper()
	r.advance(d - 2*tick)
	witness := r.dial(remoting.Msgpack)
	defer witness.Close()
	h := half{witness.send(order("witness").half("witnesses", "W").with(record.PropertyCheckImmunity, "0")).position, "W", "witnesses"}
	r.advance(2 * tick)
	witness.wantCheck(h, 1)
	r.awaitChecks(h, 1)
	must(r.t, witness.decide(h, remoting.OutcomeRollback))
}

func (r *rig) wantChecks(h half, want int) {
	r.t.Helper()
	if got := r.checksOf(h); got != want {
		r.t.Fatalf("the half has had %d checks, want %d", got, want)
	}
}

func TestCheckBacksFollowTheTimeoutTheIntervalAndTheLimit(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		r := start(t, fewChecks)
		c := r.dial(encoding) // Its send alone makes it one to ask.
		h := c.sendHalf(order("undecided"), "A")
		r.passCheckRound(checkTimeout)
		r.wantChecks(h, 0)
		for nth := 1; nth <= checkMax; nth++ {
			r.advance(tick)
			if _, body := c.wantCheck(h, nth); body != "undecided" {
				t.Errorf("the check-back's body is %q", body)
			}
			must(t, c.decide(h, remoting.OutcomeUndecided))
			r.awaitChecks(h, nth)
			r.passCheckRound(checkInterval - tick)
			r.wantChecks(h, nth)
		}
		r.wantFigure("exhaustedHalves", 0) // The last question has a whole interval for its answer.

		r.passCheckRound(10 * checkInterval)
		r.wantFigure("exhaustedHalves", 1)
		r.wantFigure("pendingHalves", 0)
		c.wantOrders()
		if len(c.checks) > 0 || !r.log.has("still undecided") {
			t.Errorf("%d checks came past the limit, or the exhausted half was not logged", len(c.checks))
		}
	})
}

func TestTheAnswerToACheckBackSettlesTheHalf(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		r := start(t, fewChecks)
		c := r.dial(encoding)
		kept, withdrawn := c.sendHalf(order("kept"), "A"), c.sendHalf(order("withdrawn"), "B")
		r.advance(checkTimeout + tick)
		kept, _ = c.wantCheck(kept, 1)
		withdrawn, _ = c.wantCheck(withdrawn, 1)
		must(t, c.OneWay(t.Context(), kept.decision(remoting.OutcomeCommit)))
		must(t, c.OneWay(t.Context(), withdrawn.decision(remoting.OutcomeRollback)))
		r.awaitFigure("pendingHalves", 0)

		r.passCheckRound(checkInterval * 2)
		c.wantOrders("kept")
		if len(c.checks) > 0 {
			t.Error("a settled half was asked about again")
		}
	})
}

func TestAnImmunityLongerThanAllChecksSpendsNone(t *testing.T) {
	t.Parallel()
	r := start(t, fewChecks)
	h := r.sendHalf(order("slow").with(record.PropertyCheckImmunity, "3600"), "A")
	for range 2 * checkMax {
		r.passCheckRound(time.Hour / (2 * checkMax))
	}
	r.wantChecks(h, 0)
	r.advance(tick)
	r.wantCheck(h, 1)
}

func TestChecksAreNotSpentWhileNobodyCanBeAsked(t *testing.T) {
	t.Parallel()
	r := start(t, fewChecks)
	sender := r.dial(remoting.JSON)
	h := sender.sendHalf(order("orphan"), "A")
	must(t, sender.try(remoting.CodeUnregister, &remoting.UnregisterHeader{ClientID: "sender", ProducerGroup: checkout}, nil))
	stranger := r.dial(remoting.JSON).joinProducers("another-group")
	for range 2 * checkMax {
		r.passCheckRound(checkInterval + tick)
	}
	r.wantChecks(h, 0)
	r.wantFigure("exhaustedHalves", 0)

	r.dial(remoting.Binary).joinProducers(checkout).wantCheck(h, 1)
	if len(sender.checks)+len(stranger.checks) > 0 {
		t.Error("a client outside the group was asked")
	}
}

func TestEachCheckGoesToAnotherProducer(t *testing.T) {
	t.Parallel()
	r := start(t, fewChecks)
	h := r.sendHalf(order("undecided"), "A")
	other := r.dial(remoting.JSON).joinProducers(checkout)
	for nth := 1; nth <= 2; nth++ {
		r.advance(checkInterval)
		r.awaitChecks(h, nth)
	}
	receive(t, r.checks)
	receive(t, other.checks)
}

func TestCheckBacksAndExhaustedHalvesOutliveTheProcess(t *testing.T) {
	t.Parallel()
	eachComeback(t, func(t *testing.T, r *rig, comeBack func()) {
		h := r.sendHalf(order("undecided"), "A")
		for nth := 1; nth <= checkMax; nth++ {
			comeBack()
			r.advance(checkInterval)
			r.dial(remoting.JSON).joinProducers(checkout).wantCheck(h, nth)
			r.awaitChecks(h, nth)
		}
		r.advance(checkInterval)
		r.awaitFigure("exhaustedHalves", 1)

		r.advance(year)
		comeBack()
		r.wantFigure("exhaustedHalves", 1)
		r.wantChecks(h, checkMax)
		must(t, r.decide(h, remoting.OutcomeCommit))
		r.wantOrders("undecided")
		r.wantFigure("exhaustedHalves", 0)
	}, fewChecks)
}
