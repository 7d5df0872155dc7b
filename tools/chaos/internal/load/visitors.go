package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

const (
	visitInterval = 500 * time.Millisecond
	// visitTimeout is also what brokers are told to remember a visitor's producer for.
	visitTimeout = 5 * time.Second
	visitorName  = "visitor-%d"
)

var (
	codecs = []client.Compression{client.CompressNone, client.CompressZlib, client.CompressLZ4, client.CompressZstd}
	// luggage is large enough for a broker to change how it reads the connection.
	luggage = bytes.Repeat([]byte("luggage "), 2500)
)

// A guestBook has clients come and go, each with a producer, a topic and groups whose names never return.
// Whatever a server keeps of them is a leak.
type guestBook struct {
	*Load
	gone atomic.Int64 // The visitors with lower numbers have left.
}

// visit may be cut short by a fault, which is one more way to leave.
func (g *guestBook) visit() {
	defer g.gone.Add(1)
	ctx, cancel := context.WithTimeout(g.writers.ctx, visitTimeout)
	defer cancel()
	number := int(g.gone.Load())
	name, commit := fmt.Sprintf(visitorName, number), func(context.Context, client.Tx) error { return nil }
	c, err := client.Dial(ctx, client.Config{
		NameServers: g.config.NameServers, Dial: g.dial, DeliveryTimeout: visitTimeout, Compression: codecs[number%len(codecs)], TxGroup: name, TxCheck: commit,
	})
	if err != nil {
		return
	}
	defer c.Close(ctx)
	if c.Admin().CreateTopic(ctx, client.Topic{Name: name, Queues: 2}) != nil {
		return
	}
	id, job := g.begin(history.Message{Topic: jobsTopic})
	receipt, err := c.Send(ctx, job)
	g.recordOutcome(id, receipt, err)

	_, leftBehind := c.Send(ctx, client.Message{Topic: name, Body: []byte(name), Delay: visitTimeout})
	_, err = c.SendTx(ctx, client.Message{Topic: name, Keys: []string{name}, Body: luggage}, commit)
	if errors.Join(leftBehind, err) == nil && g.readBack(ctx, c, name, number) {
		g.Tally.add(visits)
		g.Tally.addIf(c.Config().Compression != client.CompressNone, compressed)
	}
	if number%7 == 0 {
		cancel() // It leaves without a word.
	}
}

// readBack reports whether the luggage came. It leaves a retry or a dead letter, and offsets in a topic that stays.
func (g *guestBook) readBack(ctx context.Context, c *client.Client, name string, number int) (came bool) {
	ctx, cancel := context.WithCancel(ctx)
	var onlooker crew
	defer onlooker.Wait()
	defer cancel()
	onlooker.Go(func() {
		sub := client.Subscription{Group: name + "-onlooker", Topic: jobsTopic, SQL: fmt.Sprintf("visitor = %d", number), Start: client.StartLast}
		_ = c.Consume(ctx, sub, func(context.Context, *client.Delivery) error { return nil })
	})
	sub := client.Subscription{Group: name, Topic: name, Ordered: number%3 == 0, MaxAttempts: 1 + number%2, Backoff: []time.Duration{visitTimeout}}
	for d, err := range c.Messages(ctx, sub) {
		if err != nil {
			return false
		}
		if came = bytes.Equal(d.Body, luggage); came {
			_ = d.Fail(ctx, errHandler)
			break
		}
		if string(d.Body) != name {
			g.config.Failed(fmt.Errorf("%s got a body of %d bytes that it had not sent", name, len(d.Body)))
		}
		_ = d.Ack(ctx)
	}
	return came
}

// tidy removes the topics and groups of those who have left. It goes by the servers' lists, since a late
// request can bring one back. After an error the next round will do.
func (g *guestBook) tidy() {
	ctx, admin, gone := g.readers.ctx, g.observer.Admin(), g.gone.Load()
	hasLeft := func(name string) bool {
		var number int64
		_, err := fmt.Sscanf(name, visitorName, &number)
		return err == nil && number < gone
	}
	groups, _ := admin.Groups(ctx)
	for _, group := range groups {
		if hasLeft(group.Name) {
			g.Tally.addIf(admin.DeleteGroup(ctx, group.Name) == nil, removed)
		}
	}
	topics, _ := admin.Topics(ctx)
	for _, topic := range topics {
		if hasLeft(topic) {
			g.Tally.addIf(admin.DeleteTopic(ctx, topic) == nil, removed)
		}
	}
}
