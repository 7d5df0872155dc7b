// Package backlog puts messages into a topic exactly once: a group's backlog of another topic, or the lines of a file.
// Its manual is docs/operations.md.
//
// A run keeps no state of its own. Each batch moves a mark in the target's log, as a compare-and-set, so a run may be
// killed at any moment, or overlap with another.
package backlog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
	"github.com/perigeemq/perigeemq/tools/internal/remote"
)

// A Topic is a topic in a cluster, and an admin's way to reach it.
type Topic struct {
	Name     string
	Admin    *client.Admin
	Endpoint remote.Endpoint
	Timeout  time.Duration // Of one attempt at a request.
}

// open fails unless every broker group that has the topic is running.
func (t Topic) open(ctx context.Context, side string) (*remote.Cluster, []client.TopicShare, error) {
	if remoting.HoldsCopies([]byte(t.Name)) {
		return nil, nil, fail.With(client.ErrInvalid, "%s holds a group's retries or dead letters; see mqadmin dlq redrive", t.Name)
	}
	down, err := t.Admin.DownBrokers(ctx, t.Name)
	if err != nil {
		return nil, nil, err
	}
	if len(down) > 0 {
		return nil, nil, fail.With(client.ErrRetriable, "topic %q is also on %s, where no replica is running; start one", t.Name, down[0])
	}
	info, err := t.Admin.Topic(ctx, t.Name)
	if err != nil {
		return nil, nil, err
	}
	cluster := remote.Open(side, t.Endpoint, remoting.Msgpack, t.Timeout)
	if _, err := cluster.Locate(ctx); err != nil {
		cluster.Close()
		return nil, nil, err
	}
	return cluster, info.Shares, nil
}

// An Order says what keeps messages in order that have no order key. Empty is the order that an earlier run took, or
// else [ByQueue].
type Order string

// The orders. Where a message lacks the key or the property, its queue counts.
const (
	ByQueue    Order = "queue" // The one that it came from, so all of that queue's go to one queue.
	ByKey      Order = "key"   // The first of its keys.
	ByNothing  Order = "none"
	byProperty       = "property="
)

// ParseOrder reads an order's name.
func ParseOrder(text string) (Order, error) {
	if name, ok := strings.CutPrefix(text, byProperty); ok && name != "" || slices.Contains([]Order{ByQueue, ByKey, ByNothing}, Order(text)) {
		return Order(text), nil
	}
	return "", errors.New("write queue, key, property=NAME or none")
}

// The terms fix each message's queue. The first run has them recorded, and later ones follow, though the topic has changed.
type terms struct {
	Shares  []share `json:"shares"` // By name.
	Order   Order   `json:"order"`
	TopicID string  `json:"topicId"` // On the first broker group.
}

type share struct {
	Broker string `json:"broker"`
	Queues int    `json:"queues"`
}

func (t terms) String() string {
	encoded, _ := json.Marshal(t) // It holds only texts and numbers.
	return string(encoded)
}

// A queue is one of any topic. The zero value is none.
type queue struct {
	broker string
	number int32
}

// A target is the topic that messages go to.
type target struct {
	cluster *remote.Cluster
	topic   string
	terms   terms
	queues  []queue // In the order in which clients count them.
	asked   Order
}

func openTarget(ctx context.Context, topic Topic, order Order) (_ target, err error) {
	cluster, shares, err := topic.open(ctx, "target")
	if err != nil {
		return target{}, err
	}
	defer func() {
		if err != nil {
			cluster.Close()
		}
	}()
	t := target{cluster: cluster, topic: topic.Name, asked: order, terms: terms{Order: cmp.Or(order, ByQueue)}}
	for _, s := range shares {
		if s.ReadOnly {
			return t, fmt.Errorf("topic %q is read-only on %s; open it with mqadmin topic edit", topic.Name, s.Broker)
		}
		if s.Queues > 0 {
			t.terms.Shares = append(t.terms.Shares, share{s.Broker, s.Queues})
		}
	}
	if len(t.terms.Shares) == 0 {
		return t, fmt.Errorf("topic %q has no queue that takes messages", topic.Name)
	}
	t.terms.TopicID, err = t.idOn(ctx, t.terms.Shares[0].Broker)
	return t.with(t.terms), err
}

func (t target) with(fixed terms) target {
	t.terms, t.queues = fixed, nil
	for _, s := range fixed.Shares {
		for number := range int32(s.Queues) {
			t.queues = append(t.queues, queue{s.Broker, number})
		}
	}
	return t
}

var errOtherTopic = errors.New("that is another topic of this name: one in another cluster, or one that has been deleted since")

// under returns the target as an earlier run had it.
func (t target) under(ctx context.Context, recorded string) (target, error) {
	var earlier terms
	if err := json.Unmarshal([]byte(recorded), &earlier); err != nil || len(earlier.Shares) == 0 {
		return t, fmt.Errorf("its terms, %.200q, are not this release's", recorded)
	}
	if t.asked != "" && t.asked != earlier.Order {
		return t, fmt.Errorf("it was begun with --order-by %s", earlier.Order)
	}
	first := earlier.Shares[0].Broker
	if !slices.ContainsFunc(t.terms.Shares, func(s share) bool { return s.Broker == first }) {
		return t, errOtherTopic
	}
	id, err := t.idOn(ctx, first)
	if err == nil && id != earlier.TopicID {
		err = errOtherTopic
	}
	return t.with(earlier), err
}

func (t target) idOn(ctx context.Context, broker string) (string, error) {
	result, err := t.post(ctx, broker, remoting.Feed{Name: "none"})
	return result.TopicID, err
}

func (t target) post(ctx context.Context, broker string, request remoting.Feed) (result remoting.FeedResult, _ error) {
	request.Topic = t.topic
	reply, err := t.cluster.Post(ctx, broker, remoting.CodeFeed, request)
	if err == nil {
		err = reply.DecodeBody(&result)
	}
	return result, err
}

// route returns the queue for the message of that number in its feed, and whether only its old queue orders it.
func (t target) route(p record.Properties, from queue, number int64) (_ queue, byQueue bool) {
	key := t.orderKey(p)
	ordered := from != queue{} && t.terms.Order != ByNothing
	if len(key) == 0 && !ordered {
		key = p.Get(record.PropertyDedupKey) // Each broker group knows only its own.
	}
	home := int64(crc32.ChecksumIEEE([]byte(from.broker))) + int64(from.number)
	switch n := len(t.queues); {
	case len(key) > 0: // Where the SDK would send it.
		return t.queues[record.QueueOfHash(int32(record.TagHash(key)), n)], false
	case !ordered:
		return t.queues[(home+number)%int64(n)], false
	case slices.ContainsFunc(t.terms.Shares, func(s share) bool { return s.Broker == from.broker && int(from.number) < s.Queues }):
		return from, true
	default:
		return t.queues[home%int64(n)], true
	}
}

func (t target) orderKey(p record.Properties) []byte {
	for _, name := range [...]string{record.PropertyShardingKey, record.PropertyShardingKeyGo} {
		if key := p.Get(name); len(key) > 0 {
			return key
		}
	}
	if name, ok := strings.CutPrefix(string(t.terms.Order), byProperty); ok {
		return p.Get(name)
	}
	if t.terms.Order == ByKey {
		for key := range p.Keys() {
			return key
		}
	}
	return nil
}
