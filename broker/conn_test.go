package broker_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	orders   = "orders"
	billing  = "billing"  // A consumer group.
	checkout = "checkout" // A producer group.
)

// A conn is a client that speaks the bare protocol. Methods that return no error end the test on one.
type conn struct {
	*remoting.Conn
	t      testing.TB
	checks chan *remoting.Frame
}

func dial(t testing.TB, address string, encoding remoting.Encoding) *conn {
	t.Helper()
	c := &conn{t: t, checks: make(chan *remoting.Frame, 4096)}
	var err error
	c.Conn, err = remoting.Dial(t.Context(), address, remoting.ConnConfig{Encoding: encoding, OnRequest: func(_ *remoting.Conn, request *remoting.Frame) {
		if request.Code == remoting.CodeCheckTransaction && len(c.checks) < cap(c.checks) {
			c.checks <- request.Clone()
		}
	}})
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func (c *conn) call(request remoting.Request) (*remoting.Frame, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	return c.Call(ctx, request)
}

// try sends a request without a body, and decodes the answer's header into result unless that is nil.
func (c *conn) try(code remoting.Code, header, result remoting.Header) error {
	reply, err := c.call(remoting.Request{Code: code, Header: header})
	if err != nil || result == nil {
		return err
	}
	return reply.DecodeHeader(result)
}

func (c *conn) ask(code remoting.Code, header remoting.Header, body, result any) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	_, err := c.Ask(ctx, code, header, body, result)
	must(c.t, err)
}

// begin sends a request, and returns where its error will arrive.
func (c *conn) begin(request remoting.Request) <-chan error {
	c.t.Helper()
	done := make(chan error, 1)
	must(c.t, c.Go(c.t.Context(), request, patience, func(_ *remoting.Frame, err error) { done <- err }))
	return done
}

func (c *conn) createTopic(name string, queues int32, attributes string) {
	c.t.Helper()
	must(c.t, c.try(remoting.CodeUpsertTopic, &remoting.UpsertTopicHeader{
		Topic: name, ReadQueues: queues, WriteQueues: queues, Perm: remoting.PermRead | remoting.PermWrite, Attributes: attributes,
	}, nil))
}

// figure returns one of the broker's own counts.
func (c *conn) figure(name string) int64 {
	c.t.Helper()
	var info remoting.RuntimeInfo
	c.ask(remoting.CodeRuntimeInfo, nil, nil, &info)
	value, err := strconv.ParseInt(info.Table[name], 10, 64)
	must(c.t, err)
	return value
}

func (c *conn) wantFigure(name string, want int64) {
	c.t.Helper()
	if got := c.figure(name); got != want {
		c.t.Errorf("%s = %d, want %d", name, got, want)
	}
}

func (c *conn) awaitFigure(name string, want int64) {
	c.t.Helper()
	eventually(c.t, fmt.Sprint(name, " is ", want), func() bool { return c.figure(name) == want })
}

// A message is for one queue. Its methods return changed copies.
type message struct {
	topic      string
	queue      int32
	body       string
	properties record.Properties
}

// order returns a message for queue 0 of orders.
func order(body string) message { return message{topic: orders, body: body} }

func (m message) to(topic string, queue int32) message {
	m.topic, m.queue = topic, queue
	return m
}

func (m message) with(name, value string) message {
	m.properties = slices.Clone(m.properties).Append(name, value)
	return m
}

func (m message) request() remoting.Request {
	return remoting.Request{
		Code: remoting.CodeSendV2, Body: []byte(m.body),
		Header: &remoting.SendHeader{Group: []byte(checkout), Topic: []byte(m.topic), QueueID: m.queue, Properties: m.properties},
	}
}

// numbered returns the bodies from one number up to another, of a kilobyte each.
func numbered(from, to int) (bodies []string) {
	for n := from; n < to; n++ {
		bodies = append(bodies, fmt.Sprintf("%-1000s", fmt.Sprintf("#%d#", n)))
	}
	return bodies
}

// A receipt says where a message was stored.
type receipt struct{ offset, position int64 }

func (c *conn) trySend(m message) (receipt, error) {
	reply, err := c.call(m.request())
	if err != nil {
		return receipt{}, err
	}
	var h remoting.SendResultHeader
	if err := reply.DecodeHeader(&h); err != nil {
		return receipt{}, err
	}
	_, position, err := record.ParseOffsetID(string(h.MessageID))
	return receipt{h.QueueOffset, position}, err
}

func (c *conn) send(m message) receipt {
	c.t.Helper()
	stored, err := c.trySend(m)
	must(c.t, err)
	return stored
}

// sendAll sends orders without waiting between them, and returns their bodies.
func (c *conn) sendAll(bodies []string) []string {
	c.t.Helper()
	var answers []<-chan error
	for _, body := range bodies {
		answers = append(answers, c.begin(order(body).request()))
	}
	for _, answer := range answers {
		must(c.t, <-answer)
	}
	return bodies
}

// batch returns the SDK's send of messages, to the queue of the first.
func batch(h remoting.ProduceHeader, messages ...message) remoting.Request {
	h.Topic, h.QueueID = []byte(messages[0].topic), messages[0].queue
	request := remoting.Request{Code: remoting.CodeProduce, Header: &h}
	for _, m := range messages {
		request.Body = record.AppendBatchEntry(request.Body, &record.BatchEntry{Body: []byte(m.body), Properties: m.properties})
	}
	return request
}

func parseRecords(data []byte) (records []record.View, _ error) {
	for len(data) > 0 {
		rec, rest, err := record.Parse(data)
		if err != nil {
			return nil, err
		}
		records, data = append(records, rec), rest
	}
	return records, nil
}

func pullOf(topic string, queue int32, offset int64) *remoting.PullHeader {
	return &remoting.PullHeader{Topic: []byte(topic), QueueID: queue, QueueOffset: offset, MaxMessages: 1024}
}

// A page is the answer to a pull.
type page struct {
	remoting.PullResultHeader
	status  remoting.Status
	records []record.View
}

func (c *conn) pull(h *remoting.PullHeader) (p page, _ error) {
	reply, err := c.call(remoting.Request{Code: remoting.CodePull, Header: h})
	if err != nil {
		return p, err
	}
	p.status = reply.Status()
	p.records, err = parseRecords(reply.Body)
	return p, errors.Join(err, reply.DecodeHeader(&p.PullResultHeader))
}

// scan yields a queue's records from its first to its end, and checks that their offsets rise.
func (c *conn) scan(topic string, queue int32, visit func(record.View)) {
	c.t.Helper()
	for offset := int64(0); ; {
		p, err := c.pull(pullOf(topic, queue, offset))
		must(c.t, err)
		if p.status == remoting.StatusPullNotFound {
			return
		}
		for _, rec := range p.records {
			if rec.QueueOffset() < offset || rec.QueueID() != queue {
				c.t.Fatalf("offset %d of queue %d came where offset %d of queue %d was next", rec.QueueOffset(), rec.QueueID(), offset, queue)
			}
			offset = rec.QueueOffset() + 1
			visit(rec)
		}
		offset = p.NextOffset
	}
}

func (c *conn) records(topic string, queue int32) (records []record.View) {
	c.t.Helper()
	c.scan(topic, queue, func(rec record.View) { records = append(records, rec) })
	return records
}

func bodiesOf(records []record.View) (bodies []string) {
	for _, rec := range records {
		bodies = append(bodies, string(rec.Body()))
	}
	return bodies
}

func wantBodies(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		brief := func(bodies []string) []string { return strings.Fields(strings.Join(bodies, " ")) }
		t.Fatalf("%s has %d messages, %.20q, want %d, %.20q", what, len(got), brief(got), len(want), brief(want))
	}
}

func (c *conn) wantQueue(topic string, queue int32, want ...string) {
	c.t.Helper()
	wantBodies(c.t, fmt.Sprintf("queue %d of %s", queue, topic), bodiesOf(c.records(topic, queue)), want...)
}

// wantOrders checks all of queue 0 of orders.
func (c *conn) wantOrders(want ...string) {
	c.t.Helper()
	c.wantQueue(orders, 0, want...)
}

// offset sends a request that is answered with an offset.
func (c *conn) offset(code remoting.Code, header remoting.Header) int64 {
	c.t.Helper()
	var h remoting.OffsetHeader
	must(c.t, c.try(code, header, &h))
	return h.Offset
}

// first is where a queue of orders starts.
func (c *conn) first(queue int32) int64 {
	c.t.Helper()
	return c.offset(remoting.CodeMinOffset, &remoting.QueueHeader{Topic: orders, QueueID: queue})
}

func (c *conn) end(topic string, queue int32) int64 {
	c.t.Helper()
	return c.offset(remoting.CodeMaxOffset, &remoting.QueueHeader{Topic: topic, QueueID: queue})
}

// commit stores billing's progress in a queue of orders.
func (c *conn) commit(queue int32, offset int64) error {
	return c.try(remoting.CodeCommitOffset, &remoting.CommitOffsetHeader{Group: billing, Topic: orders, QueueID: queue, Offset: offset}, nil)
}

func (c *conn) committed(queue int32) int64 {
	c.t.Helper()
	return c.offset(remoting.CodeGetOffset, &remoting.GetOffsetHeader{Group: billing, Topic: orders, QueueID: queue, OnlyStored: true})
}

func (c *conn) wantCommitted(want int64) {
	c.t.Helper()
	if got := c.committed(0); got != want {
		c.t.Errorf("the group's offset in queue 0 is %d, want %d", got, want)
	}
}

func byKey(key string) *remoting.QueryHeader {
	return &remoting.QueryHeader{Topic: orders, Key: key, EndTimestamp: math.MaxInt64}
}

// find returns the bodies that a query finds.
func (c *conn) find(h *remoting.QueryHeader) []string {
	c.t.Helper()
	reply, err := c.call(remoting.Request{Code: remoting.CodeQuery, Header: h})
	if errors.Is(err, remoting.NotFound) {
		return nil
	}
	must(c.t, err)
	records, err := parseRecords(reply.Body)
	must(c.t, err)
	return bodiesOf(records)
}

func (c *conn) view(position int64) (body string, _ error) {
	reply, err := c.call(remoting.Request{Code: remoting.CodeViewMessage, Header: &remoting.ViewHeader{Position: position}})
	if err != nil {
		return "", err
	}
	rec, _, err := record.Parse(reply.Body)
	if err != nil {
		return "", err
	}
	return string(rec.Body()), nil
}

func (c *conn) parked(kind remoting.ParkedKind) []remoting.ParkedMessage {
	c.t.Helper()
	var page remoting.ParkedPage
	c.ask(remoting.CodeListParked, nil, remoting.ParkedQuery{Kind: kind}, &page)
	return page.Messages
}
