package remoting

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/perigeemq/perigeemq/remoting/internal/fastjson"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// The kinds of filter expression. An empty type means tags.
const (
	ExpressionTag = "TAG"
	ExpressionSQL = "SQL92"
)

// The values of a consumer's ConsumeType, MessageModel and ConsumeFrom.
const (
	ConsumePush = "CONSUME_PASSIVELY"

	ModelClustering   = "CLUSTERING"
	ModelBroadcasting = "BROADCASTING"

	FromLastOffset  = "CONSUME_FROM_LAST_OFFSET"
	FromFirstOffset = "CONSUME_FROM_FIRST_OFFSET"
	FromTimestamp   = "CONSUME_FROM_TIMESTAMP"
)

// A Heartbeat tells a broker which groups a client belongs to.
type Heartbeat struct {
	ClientID  string         `json:"clientID"`
	Producers []ProducerData `json:"producerDataSet"`
	Consumers []ConsumerData `json:"consumerDataSet"`
}

// ProducerData is a client's membership of a producer group.
type ProducerData struct {
	Group string `json:"groupName"`
}

// ConsumerData is a client's membership of a consumer group.
type ConsumerData struct {
	Group         string         `json:"groupName"`
	ConsumeType   string         `json:"consumeType,omitempty"`
	MessageModel  string         `json:"messageModel,omitempty"`
	ConsumeFrom   string         `json:"consumeFromWhere,omitempty"`
	Subscriptions []Subscription `json:"subscriptionDataSet"`
}

// A Subscription is a group's filter on one topic.
type Subscription struct {
	Topic          string `json:"topic"`
	Expression     string `json:"subString"`
	ExpressionType string `json:"expressionType"`
	Version        int64  `json:"subVersion"` // Milliseconds from Java, nanoseconds from Go.
}

// Tags returns the tags that the subscription names: none if it is for every message, or in SQL.
func (s Subscription) Tags() (tags []string) {
	if cmp.Or(s.ExpressionType, ExpressionTag) != ExpressionTag || strings.TrimSpace(s.Expression) == "*" {
		return nil
	}
	for tag := range strings.SplitSeq(s.Expression, "||") {
		if tag = strings.TrimSpace(tag); tag != "" {
			tags = append(tags, tag)
		}
	}
	return tags
}

// MarshalJSON adds the tags and their hashes, by which Apache's broker filters. They are never
// read back, because clients disagree on both the hash and its JSON type.
func (s Subscription) MarshalJSON() ([]byte, error) {
	tags, hashes := []string{}, []int64{}
	if s.ExpressionType == "" {
		s.ExpressionType = ExpressionTag
	}
	for _, tag := range s.Tags() {
		tags, hashes = append(tags, tag), append(hashes, record.TagHash(tag))
	}
	type plain Subscription
	return json.Marshal(struct {
		plain
		Tags   []string `json:"tagsSet"`
		Hashes []int64  `json:"codeSet"`
	}{plain(s), tags, hashes})
}

// A FilterCheck asks whether a subscription's expression compiles.
type FilterCheck struct {
	ClientID     string       `json:"clientId"`
	Group        string       `json:"group"`
	Subscription Subscription `json:"subscriptionData"`
}

// An UnregisterHeader takes a client out of the groups it names.
type UnregisterHeader struct {
	ClientID      string
	ProducerGroup string
	ConsumerGroup string
}

func (h *UnregisterHeader) describe(c *fieldCodec) {
	c.text("clientID", &h.ClientID, required)
	c.text("producerGroup", &h.ProducerGroup, optional)
	c.text("consumerGroup", &h.ConsumerGroup, optional)
}

// A GroupHeader names a consumer group.
type GroupHeader struct {
	Group string
	Topic string // Ours, for CodeGroupMembers: list only those that should share this topic's queues.
}

func (h *GroupHeader) describe(c *fieldCodec) {
	c.text("consumerGroup", &h.Group, required)
	c.text("topic", &h.Topic, optional)
}

// A ProducerGroupHeader names a producer group.
type ProducerGroupHeader struct{ Group string }

func (h *ProducerGroupHeader) describe(c *fieldCodec) { c.text("producerGroup", &h.Group, required) }

// GroupMembers lists the clients of a consumer group.
type GroupMembers struct {
	ClientIDs []string `json:"consumerIdList"`
}

// A Queue identifies a queue in a cluster.
type Queue struct {
	BrokerName string `json:"brokerName"`
	QueueID    int32  `json:"queueId"`
	Topic      string `json:"topic"`
}

// A LockRequest takes, renews or gives up queues for ordered consumption.
type LockRequest struct {
	Group    string  `json:"consumerGroup"`
	ClientID string  `json:"clientId"`
	Queues   []Queue `json:"mqSet"`

	LeaseMillis int64 `json:"leaseMillis,omitempty"` // Ours: replaces the broker's lease.
	UntilClose  bool  `json:"untilClose,omitempty"`  // Ours: the locks also end with the connection.
}

// A LockResult lists the queues that the client now holds.
type LockResult struct {
	Queues []Queue `json:"lockOKMQSet"`
}

// A Connection describes a connected client.
type Connection struct {
	ClientID string `json:"clientId"`
	Address  string `json:"clientAddr"`
	Language string `json:"language"` // From [Language.String].
	Version  int32  `json:"version"`
}

// ProducerConnections lists the clients of a producer group.
type ProducerConnections struct {
	Connections []Connection `json:"connectionSet"`
}

// ConsumerConnections describes a consumer group that is online.
type ConsumerConnections struct {
	Connections   []Connection
	Subscriptions []Subscription
	ConsumeType   string
	MessageModel  string
	ConsumeFrom   string
}

type apacheConsumerConnections struct {
	Connections   []Connection            `json:"connectionSet"`
	Subscriptions map[string]Subscription `json:"subscriptionTable"`
	ConsumeType   string                  `json:"consumeType,omitempty"`
	MessageModel  string                  `json:"messageModel,omitempty"`
	ConsumeFrom   string                  `json:"consumeFromWhere,omitempty"`
}

func (b ConsumerConnections) toApache() any {
	byTopic := keyBy(b.Subscriptions, func(s Subscription) string { return s.Topic })
	return apacheConsumerConnections{b.Connections, byTopic, b.ConsumeType, b.MessageModel, b.ConsumeFrom}
}

func (b *ConsumerConnections) fromApache(data []byte) error {
	var form apacheConsumerConnections
	err := fastjson.Unmarshal(data, &form)
	*b = ConsumerConnections{form.Connections, inKeyOrder(form.Subscriptions), form.ConsumeType, form.MessageModel, form.ConsumeFrom}
	return err
}
