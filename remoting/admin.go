package remoting

import (
	"encoding/json"

	"github.com/perigeemq/perigeemq/remoting/internal/fastjson"
)

// A TopicHeader names a topic.
type TopicHeader struct{ Topic string }

func (h *TopicHeader) describe(c *fieldCodec) { c.text("topic", &h.Topic, required) }

// An UpsertTopicHeader creates or changes a topic.
type UpsertTopicHeader struct {
	Topic       string
	ReadQueues  int32
	WriteQueues int32
	Perm        Perm
	SysFlag     int32
	Order       bool
	Attributes  string // Changes, as in "+key=value,-key".
	CreateOnly  bool   // Ours: fail with TopicExists rather than change a topic.
}

func (h *UpsertTopicHeader) describe(c *fieldCodec) {
	c.text("topic", &h.Topic, required)
	c.constant("defaultTopic", DefaultTopic)
	integer(c, "readQueueNums", &h.ReadQueues, required)
	integer(c, "writeQueueNums", &h.WriteQueues, required)
	integer(c, "perm", &h.Perm, required)
	c.constant("topicFilterType", singleTag)
	integer(c, "topicSysFlag", &h.SysFlag, always)
	c.boolean("order", &h.Order, always)
	c.text("attributes", &h.Attributes, optional)
	c.boolean("createOnly", &h.CreateOnly, optional)
}

const singleTag = "SINGLE_TAG"

// A TopicConfig is a topic's settings on one broker.
type TopicConfig struct {
	Name        string            `json:"topicName"`
	ReadQueues  int32             `json:"readQueueNums"`
	WriteQueues int32             `json:"writeQueueNums"`
	Perm        Perm              `json:"perm"`
	SysFlag     int32             `json:"topicSysFlag"`
	Order       bool              `json:"order"`
	Attributes  map[string]string `json:"attributes"`
}

func (t TopicConfig) toApache() any {
	return struct {
		TopicConfig
		FilterType string `json:"topicFilterType"`
	}{t, singleTag}
}

// A GroupConfig is a consumer group's settings. Start from [DefaultGroupConfig].
type GroupConfig struct {
	Name                   string            `json:"groupName"`
	ConsumeEnable          bool              `json:"consumeEnable"`
	ConsumeFromMinEnable   bool              `json:"consumeFromMinEnable"`
	ConsumeBroadcastEnable bool              `json:"consumeBroadcastEnable"`
	ConsumeOrderly         bool              `json:"consumeMessageOrderly"`
	RetryQueues            int32             `json:"retryQueueNums"`
	RetryMaxTimes          int32             `json:"retryMaxTimes"`
	RetryPolicy            RetryPolicy       `json:"groupRetryPolicy"`
	BrokerID               int64             `json:"brokerId"`
	BrokerIDWhenSlow       int64             `json:"whichBrokerWhenConsumeSlowly"`
	NotifyMembersChanged   bool              `json:"notifyConsumerIdsChangedEnable"`
	SysFlag                int32             `json:"groupSysFlag"`
	ConsumeTimeoutMinutes  int32             `json:"consumeTimeoutMinute"`
	Attributes             map[string]string `json:"attributes"` // In CodeUpsertGroup the keys are "+key" or "-key".
}

// A RetryPolicy is a group's own back-off. The zero value means the usual ladder.
type RetryPolicy struct {
	Type        string            `json:"type,omitempty"` // CUSTOMIZED or EXPONENTIAL.
	Customized  *CustomizedRetry  `json:"customizedRetryPolicy,omitempty"`
	Exponential *ExponentialRetry `json:"exponentialRetryPolicy,omitempty"`
}

// A CustomizedRetry lists the delay before each retry.
type CustomizedRetry struct {
	DelaysMillis []int64 `json:"next"`
}

// An ExponentialRetry multiplies the delay with each retry.
type ExponentialRetry struct {
	InitialMillis int64 `json:"initial"`
	MaxMillis     int64 `json:"max"`
	Multiplier    int64 `json:"multiplier"`
}

// DefaultGroupConfig returns Apache's settings for a new group.
func DefaultGroupConfig(name string) GroupConfig {
	return GroupConfig{
		Name: name, ConsumeEnable: true, ConsumeFromMinEnable: true, ConsumeBroadcastEnable: true,
		RetryQueues: 1, RetryMaxTimes: 16, BrokerIDWhenSlow: 1, NotifyMembersChanged: true, ConsumeTimeoutMinutes: 15,
	}
}

// UnmarshalJSON gives the settings that an older client leaves out their defaults.
func (g *GroupConfig) UnmarshalJSON(data []byte) error {
	type plain GroupConfig
	*g = DefaultGroupConfig("")
	return json.Unmarshal(data, (*plain)(g))
}

// GroupConfigs lists every consumer group of a broker.
type GroupConfigs struct {
	Groups  []GroupConfig
	Version DataVersion
}

// A DataVersion tells one state of a table from the next.
type DataVersion struct {
	Timestamp int64 `json:"timestamp"`
	Counter   int32 `json:"counter"` // Go clients fail on anything wider.
}

type apacheGroupConfigs struct {
	Groups  map[string]GroupConfig `json:"subscriptionGroupTable"`
	Version DataVersion            `json:"dataVersion"`
}

func (g GroupConfigs) toApache() any {
	return apacheGroupConfigs{keyBy(g.Groups, func(c GroupConfig) string { return c.Name }), g.Version}
}

func (g *GroupConfigs) fromApache(data []byte) error {
	var form apacheGroupConfigs
	err := fastjson.Unmarshal(data, &form)
	*g = GroupConfigs{inKeyOrder(form.Groups), form.Version}
	return err
}

// A DeleteGroupHeader deletes a consumer group.
type DeleteGroupHeader struct {
	Group        string
	CleanOffsets bool
}

func (h *DeleteGroupHeader) describe(c *fieldCodec) {
	c.text("groupName", &h.Group, required)
	since5, before5 := h.CleanOffsets, h.CleanOffsets
	c.boolean("cleanOffset", &since5, always)
	c.boolean("removeOffset", &before5, always)
	if c.decoding() {
		h.CleanOffsets = since5 || before5
	}
}

// A GroupList names consumer groups.
type GroupList struct {
	Groups []string `json:"groupList"`
}

// A ConfigVersionHeader answers [CodeBrokerConfig].
type ConfigVersionHeader struct{ Version string }

func (h *ConfigVersionHeader) describe(c *fieldCodec) { c.text("version", &h.Version, always) }

// RuntimeInfo is a broker's figures, as an open-ended table.
type RuntimeInfo struct {
	Table map[string]string `json:"table"`
}
