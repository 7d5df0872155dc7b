package remoting

import "strings"

// PullFlags modify a pull.
type PullFlags int32

// The pull flags.
const (
	PullCommit       PullFlags = 1 << iota // Also commit CommitOffset.
	PullSuspend                            // May be held until a message arrives.
	PullSubscription                       // Filter by Expression, not by the heartbeat's subscription.
)

// A PullHeader reads a queue.
type PullHeader struct {
	Group               []byte
	Topic               []byte
	QueueID             int32
	QueueOffset         int64
	MaxMessages         int32 // Go's pull consumer sends 0 and expects one.
	MaxBytes            int32 // Zero: the broker's limit.
	Flags               PullFlags
	CommitOffset        int64
	SuspendMillis       int64
	Expression          []byte
	ExpressionType      []byte // ExpressionTag (also if empty) or ExpressionSQL.
	SubscriptionVersion int64
}

func (h *PullHeader) describe(c *fieldCodec) {
	c.view("consumerGroup", &h.Group, required)
	c.view("topic", &h.Topic, required)
	integer(c, "queueId", &h.QueueID, required)
	integer(c, "queueOffset", &h.QueueOffset, required)
	integer(c, "maxMsgNums", &h.MaxMessages, always)
	integer(c, "maxMsgBytes", &h.MaxBytes, optional)
	integer(c, "sysFlag", &h.Flags, always)
	integer(c, "commitOffset", &h.CommitOffset, always)
	integer(c, "suspendTimeoutMillis", &h.SuspendMillis, always)
	c.view("subscription", &h.Expression, optional)
	c.view("expressionType", &h.ExpressionType, optional)
	integer(c, "subVersion", &h.SubscriptionVersion, always)
}

// A PullResultHeader goes with a success and with each of the three pull statuses.
type PullResultHeader struct {
	NextOffset        int64
	MinOffset         int64
	MaxOffset         int64
	SuggestedBrokerID int64
	Paused            bool // Ours: nothing came because the group is paused.
}

func (h *PullResultHeader) describe(c *fieldCodec) {
	integer(c, "nextBeginOffset", &h.NextOffset, required)
	integer(c, "minOffset", &h.MinOffset, required)
	integer(c, "maxOffset", &h.MaxOffset, required)
	integer(c, "suggestWhichBrokerId", &h.SuggestedBrokerID, always)
	c.boolean("paused", &h.Paused, optional)
}

// A QueryHeader finds messages by key.
type QueryHeader struct {
	Topic          string
	Key            string
	MaxMessages    int32
	BeginTimestamp int64
	EndTimestamp   int64
	UniqueKey      bool   // Key is a message's unique key.
	IndexType      string // From Apache 5.5: K for a key, U for a unique key, T for a tag.
	LastKey        string // From Apache 5.5: where the previous page ended.
	Before         int64  // PerigeeMQ's own: only messages before this position, unless it is 0.
}

func (h *QueryHeader) describe(c *fieldCodec) {
	c.text("topic", &h.Topic, required)
	c.text("key", &h.Key, required)
	integer(c, "maxNum", &h.MaxMessages, always)
	integer(c, "beginTimestamp", &h.BeginTimestamp, required)
	integer(c, "endTimestamp", &h.EndTimestamp, required)
	c.boolean("_UNIQUE_KEY_QUERY", &h.UniqueKey, always)
	c.text("indexType", &h.IndexType, optional)
	c.text("lastKey", &h.LastKey, optional)
	integer(c, "beforePosition", &h.Before, optional)
}

// A QueryResultHeader says how far the index has come.
type QueryResultHeader struct {
	IndexTimestamp int64
	IndexPosition  int64
}

func (h *QueryResultHeader) describe(c *fieldCodec) {
	integer(c, "indexLastUpdateTimestamp", &h.IndexTimestamp, always)
	integer(c, "indexLastUpdatePhyoffset", &h.IndexPosition, always)
}

// A ViewHeader asks for the record at a position.
type ViewHeader struct {
	Position int64
	Topic    string // Older clients leave it out.
}

func (h *ViewHeader) describe(c *fieldCodec) {
	integer(c, "offset", &h.Position, required)
	c.text("topic", &h.Topic, optional)
}

// A QueueHeader names a queue.
type QueueHeader struct {
	Topic   string
	QueueID int32
}

func (h *QueueHeader) describe(c *fieldCodec) {
	c.text("topic", &h.Topic, required)
	integer(c, "queueId", &h.QueueID, required)
}

// An OffsetByTimeHeader asks for the first offset stored at or after a time.
type OffsetByTimeHeader struct {
	Topic     string
	QueueID   int32
	Timestamp int64
	Upper     bool // Asks instead for the last offset stored at or before it.
}

func (h *OffsetByTimeHeader) describe(c *fieldCodec) {
	c.text("topic", &h.Topic, required)
	integer(c, "queueId", &h.QueueID, required)
	integer(c, "timestamp", &h.Timestamp, required)
	var boundary string
	if h.Upper {
		boundary = "UPPER"
	}
	c.text("boundaryType", &boundary, optional)
	if c.decoding() {
		h.Upper = strings.EqualFold(boundary, "UPPER")
	}
}

// An OffsetHeader answers with a queue offset.
type OffsetHeader struct {
	Offset     int64
	Generation int64 // Ours, for a group's stored offset: it changes whenever that is set anew.
}

func (h *OffsetHeader) describe(c *fieldCodec) {
	integer(c, "offset", &h.Offset, required)
	integer(c, "generation", &h.Generation, optional)
}

// A TimestampHeader answers with a time.
type TimestampHeader struct{ Timestamp int64 }

func (h *TimestampHeader) describe(c *fieldCodec) { integer(c, "timestamp", &h.Timestamp, required) }

// A GetOffsetHeader asks for a group's committed offset.
type GetOffsetHeader struct {
	Group      string
	Topic      string
	QueueID    int32
	OnlyStored bool // Fail with NotFound rather than answer 0 for a young queue.
}

func (h *GetOffsetHeader) describe(c *fieldCodec) {
	c.text("consumerGroup", &h.Group, required)
	c.text("topic", &h.Topic, required)
	integer(c, "queueId", &h.QueueID, required)
	c.unless("setZeroIfNotFound", &h.OnlyStored, optional)
}

// A CommitOffsetHeader stores a group's offset.
type CommitOffsetHeader struct {
	Group   string
	Topic   string
	QueueID int32
	Offset  int64 // -1 means none.
}

func (h *CommitOffsetHeader) describe(c *fieldCodec) {
	c.text("consumerGroup", &h.Group, required)
	c.text("topic", &h.Topic, required)
	integer(c, "queueId", &h.QueueID, required)
	integer(c, "commitOffset", &h.Offset, required)
}

// A SendBackHeader returns a message that its handler failed on.
type SendBackHeader struct {
	Position          int64
	Group             string
	DelayLevel        int32 // Zero lets the broker pick; negative means the dead-letter queue.
	OriginMessageID   string
	OriginTopic       string
	MaxReconsumeTimes Optional[int32]
	LastError         string // Ours: why the handler failed.
	DelayMillis       int64  // Ours: if positive, it replaces the level's delay.
}

func (h *SendBackHeader) describe(c *fieldCodec) {
	integer(c, "offset", &h.Position, required)
	c.text("group", &h.Group, required)
	integer(c, "delayLevel", &h.DelayLevel, always)
	c.text("originMsgId", &h.OriginMessageID, optional)
	c.text("originTopic", &h.OriginTopic, optional)
	c.constant("unitMode", "false")
	optionalInteger(c, "maxReconsumeTimes", &h.MaxReconsumeTimes)
	c.text("lastError", &h.LastError, optional)
	integer(c, "delayMillis", &h.DelayMillis, optional)
}
