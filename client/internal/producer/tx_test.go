package producer_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

const txGroup = "checkout"

var errUnsure = errors.New("the database timed out")

func verdict(err error) client.TxFunc { return func(context.Context, client.Tx) error { return err } }

func checkedBy(check client.TxFunc) client.Config {
	return client.Config{TxGroup: txGroup, TxCheck: check}
}

func (r *rig) pendingHalves() int {
	stats, err := r.c.Admin().BrokerStats(r.ctx, "broker-a")
	must(r.t, err)
	n, err := strconv.Atoi(stats["pendingHalves"])
	must(r.t, err)
	return n
}

func (r *rig) awaitSettled() {
	r.t.Helper()
	eventually(r.t, "no half is pending", func() bool { return r.pendingHalves() == 0 })
}

// leaveUndecided stores a half from a client that then dies.
func (r *rig) leaveUndecided(m client.Message) client.Receipt {
	c := r.ClientWith(r.t, checkedBy(verdict(errUnsure)))
	receipt, err := c.SendTx(r.ctx, m, verdict(errUnsure))
	expectError(r.t, err, client.ErrOutcomeUnknown, errUnsure)
	must(r.t, c.Close(r.ctx))
	return receipt
}

func TestAMessageIsDeliveredIfAndOnlyIfItsLocalStepCommits(t *testing.T) {
	r := newRig(t, 1)
	c := r.ClientWith(t, checkedBy(verdict(errUnsure)))
	noStock := fmt.Errorf("no stock: %w", client.ErrRollback)
	_, err := c.SendTx(r.ctx, message("rolled back"), verdict(noStock))
	expectError(t, err, noStock, client.ErrRollback, client.ErrFinal)

	m := client.Message{Topic: topic, Body: []byte("committed"), Tag: "paid", Properties: map[string]string{"a": "b"}}
	var id string
	receipt, err := c.SendTx(r.ctx, m, func(_ context.Context, tx client.Tx) error {
		id = tx.ID
		r.expect()
		return nil
	})
	must(t, err)
	if got := stored(t, r.c); len(got) != 1 || got[0].ID != id || receipt.ID != id || !reflect.DeepEqual(got[0].Message, m) {
		t.Errorf("transaction %s with %+v delivered %+v", id, receipt, got)
	}
	if n := r.pendingHalves(); n != 0 {
		t.Errorf("%d halves are pending", n)
	}
}

func TestTheLocalStepDoesNotRunWithoutItsHalf(t *testing.T) {
	r := newRig(t, 1)
	forbidden := func(context.Context, client.Tx) error { panic("the local step ran") }
	_, err := r.c.SendTx(r.ctx, message("m"), forbidden)
	expectError(t, err, client.ErrInvalid)
	c := r.tapped(checkedBy(verdict(nil)), testkit.Tap{Requests: testkit.Times(1, remoting.Forbidden)})
	_, err = c.SendTx(r.ctx, message("m"), forbidden)
	expectError(t, err, client.ErrForbidden)
}

func TestARestartedProcessAnswersForItsPredecessor(t *testing.T) {
	r := newRig(t, 1)
	saved := client.Message{Topic: topic, Body: []byte("saved"), Keys: []string{"order-1"}, Properties: map[string]string{"a": "b"}}
	receipt := r.leaveUndecided(saved)
	r.leaveUndecided(message("not saved"))
	r.StopBroker()
	r.Advance(24 * time.Hour) // Far longer than all the checks together, but nobody could be asked.
	r.StartBroker()

	r.ClientWith(t, checkedBy(func(_ context.Context, tx client.Tx) error {
		if tx.ID != receipt.ID {
			return client.ErrRollback
		}
		if tx.Checks != 1 || tx.Age.Round(time.Hour) != 24*time.Hour || !reflect.DeepEqual(tx.Message, saved) {
			t.Errorf("the check got %+v", tx)
		}
		return nil
	}))
	r.awaitSettled()
	r.expect("saved")
}

func TestACheckThatCannotTellOrPanicsIsRepeated(t *testing.T) {
	r := newRig(t, 1)
	r.leaveUndecided(message("m"))
	var calls atomic.Int64
	r.ClientWith(t, checkedBy(func(context.Context, client.Tx) error {
		switch calls.Add(1) {
		case 1:
			return errUnsure
		case 2:
			panic("a bug")
		}
		return nil
	}))
	eventually(t, "the third check has committed", func() bool {
		r.Advance(time.Second)
		return r.pendingHalves() == 0
	})
	if r.expect("m"); calls.Load() < 3 {
		t.Errorf("it was settled after %d checks", calls.Load())
	}
}

func TestOnlyChecksThatWereSentCount(t *testing.T) {
	r := newRig(t, 1)
	m := message("m")
	m.Properties = map[string]string{"CHECK_IMMUNITY_TIME_IN_SECONDS": "7200"} // Longer than all the checks together.
	r.leaveUndecided(m)
	grace := r.Now().Add(119 * time.Minute)
	r.ClientWith(t, checkedBy(func(_ context.Context, tx client.Tx) error {
		if tx.Checks != 1 || r.Now().Before(grace) {
			t.Errorf("check %d came %v before the grace period's end", tx.Checks, grace.Sub(r.Now()))
		}
		return nil
	}))
	eventually(t, "the check has committed", func() bool {
		r.Advance(2 * time.Minute)
		return r.pendingHalves() == 0
	})
	r.expect("m")
}

func TestTheFirstDecisionWinsInEveryPairing(t *testing.T) {
	verdicts := map[string]error{"commit": nil, "rollback": client.ErrRollback}
	for checkName, check := range verdicts {
		for localName, local := range verdicts {
			t.Run("check "+checkName+" then local "+localName, func(t *testing.T) {
				r := newRig(t, 1)
				r.ClientWith(t, checkedBy(verdict(check)))
				_, err := r.ClientWith(t, checkedBy(verdict(errUnsure))).SendTx(r.ctx, message("m"), func(context.Context, client.Tx) error {
					eventually(t, "the check has decided", func() bool {
						r.Advance(time.Second)
						return r.pendingHalves() == 0
					})
					return local
				})
				switch {
				case checkName != localName:
					expectError(t, err, client.ErrAlreadySettled)
				case !errors.Is(err, local):
					t.Errorf("SendTx() = %v", err)
				}
				if delivered := len(r.bodies()); (delivered == 1) != (check == nil) || delivered > 1 {
					t.Errorf("%d messages were delivered", delivered)
				}
			})
		}
	}
}

func TestDecisionsThatRaceDeliverAtMostOnceAndAsTheSenderIsTold(t *testing.T) {
	r := newRig(t, 2)
	const n = 64 // The lowest two bits of each number are the verdicts.
	var starts [n]*gate
	for i := range starts {
		starts[i] = newGate(t)
	}
	verdicts := [2]error{nil, client.ErrRollback}
	config := checkedBy(func(_ context.Context, tx client.Tx) error {
		i, _ := strconv.Atoi(string(tx.Message.Body))
		starts[i].open()
		return verdicts[i&1]
	})
	r.ClientWith(t, config)
	c := r.ClientWith(t, config)
	var senders sync.WaitGroup
	var errs [n]error
	var finished atomic.Int64
	for i := range n {
		senders.Go(func() {
			defer finished.Add(1)
			_, errs[i] = c.SendTx(r.ctx, message(strconv.Itoa(i)), func(context.Context, client.Tx) error {
				<-starts[i].opened.Done()
				return verdicts[i>>1&1]
			})
		})
	}
	eventually(t, "every half was checked", func() bool {
		r.Advance(time.Second)
		return finished.Load() == n
	})
	senders.Wait()
	copies := map[string]int{}
	for _, body := range r.bodies() {
		copies[body]++
	}
	for i, err := range errs {
		want := 0
		if err == nil || errors.Is(err, client.ErrAlreadySettled) && i&1 == 0 {
			want = 1
		}
		if got := copies[strconv.Itoa(i)]; got != want || err != nil && !errors.Is(err, client.ErrFinal) {
			t.Errorf("transaction %d ended with %v, and has %d copies", i, err, got)
		}
	}
}

func TestADecisionSettlesOnlyItsOwnHalf(t *testing.T) {
	r := newRig(t, 1)
	decisions := make(chan remoting.EndTransactionHeader, 1)
	c := r.tapped(checkedBy(verdict(errUnsure)), testkit.Tap{Code: remoting.CodeEndTransaction, Also: remoting.CodeEndTransactions, Requests: func(f *remoting.Frame) error {
		var h remoting.EndTransactionHeader
		if f.Code == remoting.CodeEndTransaction && f.DecodeHeader(&h) == nil {
			decisions <- h
		}
		return remoting.Forbidden
	}})
	_, err := c.SendTx(r.ctx, message("m"), verdict(nil))
	must(t, err) // The local step has committed, and a check-back will see to the rest.

	own := testkit.Receive(t, decisions)
	otherID, otherGroup := own, own
	otherID.UniqueKey, otherGroup.Group = "7F000001", "another"
	conn := r.dial(remoting.Msgpack)
	for _, h := range []remoting.EndTransactionHeader{otherID, otherGroup} {
		if _, err := conn.Ask(r.ctx, remoting.CodeEndTransaction, &h, nil, nil); !errors.Is(err, remoting.NotFound) {
			t.Errorf("%+v got %v", h, err)
		}
		together := remoting.Decisions{Group: h.Group, Positions: []int64{h.Position}, UniqueKeys: []string{h.UniqueKey}, Outcomes: []remoting.Outcome{h.Outcome}}
		var left remoting.DecisionsLeft
		if _, err := conn.Ask(r.ctx, remoting.CodeEndTransactions, nil, together, &left); err != nil || len(left.Indexes) != 1 {
			t.Errorf("%+v got %+v, %v", together, left, err)
		}
	}
	r.expect()
	_, err = conn.Ask(r.ctx, remoting.CodeEndTransaction, &own, nil, nil)
	must(t, err)
	r.expect("m")
}

func TestLostAnswersRepeatNeitherTheHalfNorTheDelivery(t *testing.T) {
	r := newRig(t, 1)
	for _, code := range []remoting.Code{remoting.CodeProduce, remoting.CodeEndTransactions} {
		config := checkedBy(verdict(errUnsure))
		config.DisableIdempotence = true // Halves are idempotent all the same.
		c := r.tapped(config, testkit.Tap{Code: code, Answers: testkit.Times(1, testkit.ErrCut)})
		_, err := c.SendTx(r.ctx, message("m"), verdict(nil))
		must(t, err)
	}
	if r.expect("m", "m"); r.pendingHalves() != 0 {
		t.Error("a half is left over")
	}
}

func TestDecisionsThatTravelTogetherEachGetTheirOwnOutcome(t *testing.T) {
	const count = 60
	r := newRig(t, 1)
	var stored, decided sync.WaitGroup
	var largest atomic.Int64
	stored.Add(count)
	decided.Add(count)
	c := r.tapped(checkedBy(verdict(errUnsure)), testkit.Tap{Code: remoting.CodeEndTransactions, Requests: func(f *remoting.Frame) error {
		decided.Wait() // So that the rest pile up behind the first.
		var together remoting.Decisions
		err := f.DecodeBody(&together)
		largest.Store(max(largest.Load(), int64(len(together.Positions))))
		return err
	}})
	var senders sync.WaitGroup
	for n := range count {
		senders.Go(func() {
			want := []error{nil, client.ErrRollback, client.ErrAlreadySettled}[n%3]
			_, err := c.SendTx(r.ctx, message([]string{"committed", "rolled back", "overruled"}[n%3]), func(ctx context.Context, tx client.Tx) error {
				defer decided.Done()
				stored.Done()
				stored.Wait() // A half would wait behind the first decision too.
				if n%3 != 2 {
					return want
				}
				found, err := r.c.Admin().FindTransactions(ctx, tx.Message.Topic, tx.ID)
				if err == nil {
					_, err = r.c.Admin().RollbackTransaction(ctx, found[0])
				}
				return err
			})
			if !errors.Is(err, want) {
				t.Errorf("transaction %d ended with %v, want %v", n, err, want)
			}
		})
	}
	senders.Wait()
	if r.expect(slices.Repeat([]string{"committed"}, count/3)...); largest.Load() < 3 || r.pendingHalves() != 0 {
		t.Errorf("at most %d decisions came together, and %d halves are left", largest.Load(), r.pendingHalves())
	}
}

func TestADecisionOutlivesItsContextAndCloseWaitsForIt(t *testing.T) {
	r := newRig(t, 1)
	c := r.ClientWith(t, checkedBy(verdict(errUnsure)))
	ctx, cancel := context.WithCancel(r.ctx)
	closed := make(chan error, 1)
	_, err := c.SendTx(ctx, message("m"), func(context.Context, client.Tx) error {
		cancel()
		go func() { closed <- c.Close(r.ctx) }()
		eventually(t, "Close has begun", func() bool {
			_, err := c.SendTx(ctx, message("refused"), verdict(nil))
			return errors.Is(err, client.ErrClosed)
		})
		return nil
	})
	must(t, errors.Join(err, testkit.Receive(t, closed)))
	r.await("m")
}

func TestARollbackFreesItsDedupKeyAndACommitDoesNot(t *testing.T) {
	r := newRig(t, 1)
	r.deduplicate()
	c := r.ClientWith(t, checkedBy(verdict(errUnsure)))
	_, err := c.SendTx(r.ctx, once("k", "rolled back"), verdict(client.ErrRollback))
	expectError(t, err, client.ErrRollback)
	_, err = c.SendTx(r.ctx, once("k", "committed"), verdict(nil))
	must(t, err)
	_, err = c.SendTx(r.ctx, once("k", "repeat"), verdict(errUnsure))
	expectError(t, err, client.ErrConflict)
	r.expect("committed")
}

func TestAClientAnswersNoCheckOnItsOwnRunningStep(t *testing.T) {
	r := newRig(t, 1)
	c := r.ClientWith(t, checkedBy(verdict(client.ErrRollback))) // It finds nothing saved yet.
	_, err := c.SendTx(r.ctx, message("slow"), func(context.Context, client.Tx) error {
		r.leaveUndecided(message("checked after it"))
		eventually(t, "both were checked", func() bool {
			r.Advance(time.Second)
			return r.pendingHalves() < 2
		})
		return nil
	})
	must(t, err)
	r.expect("slow")
}
