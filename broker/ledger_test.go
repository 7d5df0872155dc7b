package broker_test

import (
	"fmt"

	"github.com/perigeemq/perigeemq/remoting"
)

// A ledger is what one client has sent to a queue of orders, and how far the broker's answers came.
type ledger struct {
	queue      int32
	idempotent bool

	sent         []string
	acknowledged int
	committed    int
	audits       int
}

const inFlight = 8

func (l *ledger) request(i int) remoting.Request {
	m := order(l.sent[i]).to(orders, l.queue)
	if l.idempotent {
		return batch(sequenced(1, uint64(i+1), uint64(l.acknowledged+1)), m)
	}
	return m.request()
}

// loadUntilFailure sends with several requests open, and commits the group's offset after them. It may run on any goroutine.
func (l *ledger) loadUntilFailure(c *conn) {
	for {
		answers := make(chan error, inFlight)
		for range inFlight {
			l.sent = append(l.sent, fmt.Sprintf("%-700s", fmt.Sprint(l.audits, "/", len(l.sent))))
			if err := c.Go(c.t.Context(), l.request(len(l.sent)-1), patience, func(_ *remoting.Frame, err error) { answers <- err }); err != nil {
				return
			}
		}
		for range inFlight {
			if <-answers != nil {
				return
			}
			l.acknowledged++
		}
		if c.commit(l.queue, int64(l.acknowledged)) != nil {
			return
		}
		l.committed = l.acknowledged
	}
}

// audit wants all that was acknowledged, once and in order, and after it nothing but a beginning of the rest.
// An idempotent client first repeats what it has no answer for, and then wants everything.
func (l *ledger) audit(c *conn) {
	c.t.Helper()
	for ; l.idempotent && l.acknowledged < len(l.sent); l.acknowledged++ {
		_, err := c.call(l.request(l.acknowledged))
		must(c.t, err)
	}
	l.audits++
	kept := bodiesOf(c.records(orders, l.queue))
	wantBodies(c.t, fmt.Sprint("at audit ", l.audits, ", queue ", l.queue), kept, l.sent[:min(max(len(kept), l.acknowledged), len(l.sent))]...)
	if offset := int(c.committed(l.queue)); offset < l.committed || offset > len(kept) {
		c.t.Fatalf("at audit %d the group's offset in queue %d is %d, want one from %d to %d", l.audits, l.queue, offset, l.committed, len(kept))
	}
	l.sent, l.acknowledged = kept, len(kept)
}
