package record

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Properties that producers set.
const (
	PropertyKeys              = "KEYS" // Separated by spaces.
	PropertyTags              = "TAGS"
	PropertyUniqueKey         = "UNIQ_KEY" // The id that users see.
	PropertyWait              = "WAIT"
	PropertyDelayLevel        = "DELAY"
	PropertyTimerDelaySeconds = "TIMER_DELAY_SEC"
	PropertyTimerDelayMillis  = "TIMER_DELAY_MS"
	PropertyTimerDeliverAt    = "TIMER_DELIVER_MS"
	PropertyTransactional     = "TRAN_MSG"
	PropertyProducerGroup     = "PGROUP"
	PropertyCheckImmunity     = "CHECK_IMMUNITY_TIME_IN_SECONDS"
	PropertyCorrelationID     = "CORRELATION_ID"
	PropertyReplyToClient     = "REPLY_TO_CLIENT"
	PropertyTTL               = "TTL"
	PropertyMessageType       = "MSG_TYPE"
	PropertyShardingKey       = "__SHARDINGKEY"
	PropertyShardingKeyGo     = "SHARDING_KEY" // As Apache's Go client spells it.
	PropertyDedupKey          = "DEDUP_KEY"    // PerigeeMQ's own.
)

// Properties that brokers set.
const (
	PropertyCluster         = "CLUSTER"
	PropertyRegion          = "MSG_REGION"
	PropertyTraceOn         = "TRACE_ON"
	PropertyRealTopic       = "REAL_TOPIC"
	PropertyRealQueueID     = "REAL_QID"
	PropertyRetryTopic      = "RETRY_TOPIC"
	PropertyOriginMessageID = "ORIGIN_MESSAGE_ID"
	PropertyTimerOut        = "TIMER_OUT_MS"
	PropertyCheckTimes      = "TRANSACTION_CHECK_TIMES"
	PropertyTransactionID   = "__transactionId__"
	PropertyPushReplyTime   = "PUSH_REPLY_TIME"
	PropertyPopCheckpoint   = "POP_CK"
	PropertyLastError       = "LAST_ERROR" // PerigeeMQ's own.
)

// Properties that consumers set.
const (
	PropertyMinOffset         = "MIN_OFFSET"
	PropertyMaxOffset         = "MAX_OFFSET"
	PropertyConsumeStartTime  = "CONSUME_START_TIME"
	PropertyReconsumeTime     = "RECONSUME_TIME"
	PropertyMaxReconsumeTimes = "MAX_RECONSUME_TIMES"
)

// IsSystemProperty reports the names that only a client library or a broker may set, and not an application.
func IsSystemProperty(name string) bool {
	switch name {
	case PropertyTags, PropertyKeys, PropertyUniqueKey, PropertyDedupKey,
		PropertyShardingKey, PropertyShardingKeyGo,
		PropertyTimerDelaySeconds, PropertyTimerDelayMillis, PropertyTimerDeliverAt, PropertyTimerOut,
		PropertyTransactional, PropertyProducerGroup, PropertyCheckTimes, PropertyTransactionID,
		PropertyCluster, PropertyRegion, PropertyTraceOn, PropertyPopCheckpoint,
		PropertyRealTopic, PropertyRealQueueID, PropertyRetryTopic, PropertyOriginMessageID,
		PropertyLastError, PropertyMinOffset, PropertyMaxOffset, PropertyConsumeStartTime,
		PropertyReconsumeTime, PropertyMaxReconsumeTimes:
		return true
	}
	return false
}

// MaxPropertiesSize is the most bytes that a record's properties can take.
const MaxPropertiesSize = math.MaxInt16

// MaxSentPropertiesSize is the most in a send. It leaves room for what a broker adds when it retries or checks the message.
const MaxSentPropertiesSize = MaxPropertiesSize - 512

// ErrProperties means that properties cannot be stored as they are.
var ErrProperties = errors.New("illegal message properties")

const (
	nameEnd    = 0x01
	valueEnd   = 0x02
	separators = "\x01\x02"
)

// Properties is a run of name, 0x01, value, 0x02, without escaping. Some clients leave out the last 0x02.
type Properties []byte

// All yields each name and value in order.
func (p Properties) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := []byte(p); len(rest) > 0; {
			var pair []byte
			pair, rest, _ = cut(rest, valueEnd)
			if name, value, ok := cut(pair, nameEnd); ok && !yield(name, value) {
				return
			}
		}
	}
}

// Get returns the value of the named property, or nil. Of a repeated name it takes the first, and Apache's clients the
// last: to replace a property, drop it before adding it.
func (p Properties) Get(name string) []byte {
	for rest := []byte(p); len(rest) > len(name); {
		var pair []byte
		pair, rest, _ = cut(rest, valueEnd)
		if len(pair) > len(name) && pair[len(name)] == nameEnd && string(pair[:len(name)]) == name {
			return pair[len(name)+1:]
		}
	}
	return nil
}

// Keys yields each of the business keys in KEYS.
func (p Properties) Keys() iter.Seq[[]byte] { return SplitKeys(p.Get(PropertyKeys)) }

// SplitKeys yields each of the business keys in a value of KEYS.
func SplitKeys(keys []byte) iter.Seq[[]byte] {
	return func(yield func(key []byte) bool) {
		for rest := keys; len(rest) > 0; {
			var key []byte
			key, rest, _ = cut(rest, ' ')
			if len(key) > 0 && !yield(key) {
				return
			}
		}
	}
}

// Append adds a property, as the built-in append would. Check text from outside with [ValidateProperty] first.
func (p Properties) Append(name, value string) Properties { return appendProperty(p, name, value) }

// AppendBytes is [Properties.Append] for a value held in bytes.
func (p Properties) AppendBytes(name string, value []byte) Properties {
	return appendProperty(p, name, value)
}

func appendProperty[Text string | []byte](p Properties, name string, value Text) Properties {
	if len(p) > 0 && p[len(p)-1] != valueEnd {
		p = append(p, valueEnd)
	}
	p = append(append(p, name...), nameEnd)
	return append(append(p, value...), valueEnd)
}

// Without returns a new copy that lacks the named properties.
func (p Properties) Without(names ...string) Properties {
	return p.AppendWithout(make(Properties, 0, len(p)+1), names...)
}

// AppendWithout is [Properties.Without] into a buffer of the caller's.
func (p Properties) AppendWithout(dst Properties, names ...string) Properties {
	for name, value := range p.All() {
		if !slices.ContainsFunc(names, func(unwanted string) bool { return unwanted == string(name) }) {
			dst = append(append(dst, name...), nameEnd)
			dst = append(append(dst, value...), valueEnd)
		}
	}
	return dst
}

// Validate reports properties that are too large, or have a pair that is not one name and one value.
func (p Properties) Validate() error {
	if len(p) > MaxPropertiesSize {
		return fmt.Errorf("%w: they take %d bytes, and the limit is %d", ErrProperties, len(p), MaxPropertiesSize)
	}
	for rest := []byte(p); len(rest) > 0; {
		var pair []byte
		pair, rest, _ = cut(rest, valueEnd)
		name, value, ok := cut(pair, nameEnd)
		if len(pair) > 0 && (!ok || len(name) == 0 || bytes.IndexByte(value, nameEnd) >= 0) {
			return propertyError(string(name))
		}
	}
	return nil
}

// ValidateProperty reports a name or value that [Properties.Append] cannot carry.
func ValidateProperty(name, value string) error {
	if name == "" || strings.ContainsAny(name, separators) || strings.ContainsAny(value, separators) {
		return propertyError(name)
	}
	return nil
}

func propertyError(name string) error {
	return fmt.Errorf("%w: near %.64q: each needs a name, and neither name nor value may hold the bytes 0x01 or 0x02",
		ErrProperties, name)
}

// TagHash returns the hash that pulls filter by: Java's String.hashCode of the tag, and 0 for no tag.
func TagHash[Text ~string | ~[]byte](tag Text) int64 {
	var hash int32
	for i := 0; i < len(tag); {
		if tag[i] < utf8.RuneSelf {
			hash = 31*hash + int32(tag[i])
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(string(tag[i:min(len(tag), i+utf8.UTFMax)]))
		if utf16.RuneLen(r) == 2 {
			var high rune
			high, r = utf16.EncodeRune(r)
			hash = 31*hash + high
		}
		hash = 31*hash + r
		i += size
	}
	return int64(hash)
}

// cut is bytes.Cut for one byte. Appending to before never overwrites after.
func cut(b []byte, separator byte) (before, after []byte, found bool) {
	if i := bytes.IndexByte(b, separator); i >= 0 {
		return b[:i:i], b[i+1:], true
	}
	return b, nil, false
}

// QueueOfHash returns which of so many queues takes the keys with that [TagHash], as Apache's Java client has it.
func QueueOfHash(hash int32, queues int) int {
	i := int(hash) % queues
	return max(i, -i)
}
