package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

const (
	keysPerProducer = 16
	orderInterval   = 10 * time.Millisecond
	longestTimer    = 3 * time.Second
)

func (l *Load) sendOrders(c *client.Client, producer int) {
	var keys [keysPerProducer]string
	for i := range keys {
		keys[i] = fmt.Sprintf("customer-%d-%d", producer, i)
	}
	sent := 0
	l.every(orderInterval, func() {
		for due := int(time.Since(l.began).Seconds() * float64(l.config.Rate) / instances); sent < due; sent++ {
			l.send(c, history.Message{Topic: ordersTopic, Key: keys[sent%len(keys)]})
		}
	})
}

// jobInterval spaces one producer's jobs of one kind.
func (l *Load) jobInterval() time.Duration {
	return time.Second * 30 * instances / time.Duration(l.config.Rate)
}

func (l *Load) sendJobs(c *client.Client) {
	var delay time.Duration
	l.every(l.jobInterval(), func() {
		delay = (delay + 37*time.Millisecond) % longestTimer
		l.send(c, history.Message{Topic: jobsTopic})
		l.send(c, history.Message{Topic: jobsTopic, Due: time.Now().Add(delay)})
	})
}

func (l *Load) send(c *client.Client, m history.Message) {
	id := l.History.Begin(m)
	message := client.Message{Topic: m.Topic, OrderKey: m.Key, DeliverAt: m.Due, Body: body(id)}
	c.SendAsync(l.writers.ctx, message, func(receipt client.Receipt, err error) { l.record(id, receipt, err) })
}

func (l *Load) record(id history.ID, receipt client.Receipt, err error) {
	l.fail("a send", err)
	switch {
	case errors.Is(err, client.ErrOutcomeUnknown):
	case err != nil:
		l.History.End(id, history.Refused, history.Place{})
	case receipt.Offset == client.NoOffset:
		l.History.End(id, history.Accepted, history.Place{})
	default:
		l.History.End(id, history.Accepted, history.Place{Topic: receipt.Queue.Topic, Queue: receipt.Queue.ID, Offset: receipt.Offset})
	}
}

// Probe sends one more message, and returns when it is acknowledged.
func (l *Load) Probe(ctx context.Context) error {
	id := l.History.Begin(history.Message{Topic: jobsTopic})
	receipt, err := l.clients[0].Send(ctx, client.Message{Topic: jobsTopic, Body: body(id)})
	l.record(id, receipt, err)
	return err
}

var errSilent = errors.New("the local step keeps its decision to itself")

// transact commits two in three transactions, and leaves one in five to a check-back.
func (l *Load) transact(ctx context.Context, c *client.Client) {
	count := 0
	l.every(l.jobInterval(), func() {
		count++
		id, ran := l.History.Begin(history.Message{Topic: jobsTopic}), false
		_, err := c.SendTx(ctx, client.Message{Topic: jobsTopic, Body: body(id)}, func(context.Context, client.Tx) error {
			ran = true
			if verdict := l.decide(id, count%3 != 0); count%5 != 0 {
				return verdict
			}
			return errSilent
		})
		if !ran || errors.Is(err, client.ErrAlreadySettled) {
			l.fail("a transaction", err)
		}
		if l.decide(id, false) == nil {
			l.History.End(id, history.Accepted, history.Place{})
		} else {
			l.History.End(id, history.Refused, history.Place{})
		}
	})
}

// checkBack rolls back a transaction whose local step has not run, which then cannot commit.
func (l *Load) checkBack(_ context.Context, tx client.Tx) error {
	return l.decide(idOf(tx.Message.Body), false)
}

// decide returns a transaction's verdict, which is commit only if that was the first decision.
func (l *Load) decide(id history.ID, commit bool) error {
	if committed, _ := l.decisions.LoadOrStore(id, commit); committed == true {
		return nil
	}
	return client.ErrRollback
}
