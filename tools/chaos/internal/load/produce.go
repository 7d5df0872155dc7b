package load

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

const (
	keysPerProducer = 16
	longestTimer    = 3 * time.Second
)

func (l *Load) sendOrders(c *client.Client, producer int) {
	var keys [keysPerProducer]string
	for i := range keys {
		keys[i] = fmt.Sprintf("customer-%d-%d", producer, i)
	}
	sent := 0
	l.writers.every(l.pace.orders, func() {
		for due := int(time.Since(l.began).Seconds() * float64(l.config.Rate) / instances); sent < due; sent++ {
			l.send(c, keyed, history.Message{Topic: ordersTopic, Key: keys[sent%len(keys)]})
		}
	})
}

// jobInterval spaces one producer's jobs of one kind.
func (l *Load) jobInterval() time.Duration {
	return time.Second * 30 * instances / time.Duration(l.config.Rate)
}

func (l *Load) sendJobs(c *client.Client) {
	var delay time.Duration
	l.writers.every(l.jobInterval(), func() {
		delay = (delay + 37*time.Millisecond) % longestTimer
		l.send(c, plain, history.Message{Topic: jobsTopic})
		l.send(c, timers, history.Message{Topic: jobsTopic, Due: time.Now().Add(delay)})
	})
}

// begin records a message that is about to be sent, and builds it.
func (l *Load) begin(m history.Message) (history.ID, client.Message) {
	id := l.History.Begin(m)
	return id, build(id, m)
}

// build gives a job the tag and the property by which groups filter.
func build(id history.ID, m history.Message) client.Message {
	message := client.Message{Topic: m.Topic, OrderKey: m.Key, DeliverAt: m.Due, Body: body(id)}
	if m.Topic == jobsTopic {
		message.Tag = fmt.Sprint("rest", id%byTag.OneIn)
		message.Properties = map[string]string{"rest": strconv.Itoa(int(id % bySQL.OneIn))}
	}
	return message
}

func (l *Load) send(c *client.Client, k kind, m history.Message) {
	id, message := l.begin(m)
	c.SendAsync(l.writers.ctx, message, func(receipt client.Receipt, err error) {
		l.record(id, receipt, err)
		l.Tally.addIf(err == nil, k)
	})
}

func (l *Load) record(id history.ID, receipt client.Receipt, err error) {
	l.fail("a send", err)
	l.recordOutcome(id, receipt, err)
}

func (l *Load) recordOutcome(id history.ID, receipt client.Receipt, err error) {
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
	id, message := l.begin(history.Message{Topic: jobsTopic})
	receipt, err := l.clients[0].Send(ctx, message)
	l.record(id, receipt, err)
	return err
}

var errSilent = errors.New("the local step keeps its decision to itself")

// transact commits two in three transactions, and leaves one in five to a check-back.
func (l *Load) transact(ctx context.Context, c *client.Client) {
	count := 0
	l.writers.every(l.jobInterval(), func() {
		count++
		id, message := l.begin(history.Message{Topic: jobsTopic})
		ran := false
		_, err := c.SendTx(ctx, message, func(context.Context, client.Tx) error {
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
			l.Tally.add(committed)
		} else {
			l.History.End(id, history.Refused, history.Place{})
			l.Tally.add(rolledBack)
		}
	})
}

// checkBack rolls back a transaction whose local step has not run, which then cannot commit.
func (l *Load) checkBack(_ context.Context, tx client.Tx) error {
	l.Tally.add(checkedBack)
	return l.decide(idOf(tx.Message.Body), false)
}

// decide returns a transaction's verdict, which is commit only if that was the first decision.
func (l *Load) decide(id history.ID, commit bool) error {
	if first, _ := l.decisions.LoadOrStore(id, commit); first == true {
		return nil
	}
	return client.ErrRollback
}
