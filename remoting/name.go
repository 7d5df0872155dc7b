package remoting

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// Names that mean something to every RocketMQ client.
const (
	DefaultTopic     = "TBW102"  // Its route says where topics are created on first use.
	RetryPrefix      = "%RETRY%" // Followed by a group: that group's retry topic.
	DeadLetterPrefix = "%DLQ%"   // Followed by a group: that group's dead letters.
)

// The longest names, in bytes. A group's retry topic is then still a legal topic.
const (
	MaxTopicLength = 127
	MaxGroupLength = MaxTopicLength - len(RetryPrefix)
)

// RetryTopic returns the topic through which a group's failed messages come back.
func RetryTopic(group string) string { return RetryPrefix + group }

// DeadLetterTopic returns the topic that keeps the messages a group gave up on.
func DeadLetterTopic(group string) string { return DeadLetterPrefix + group }

// ReplyTopic returns the topic to which the answers to a cluster's requests are sent.
func ReplyTopic(cluster string) string { return cluster + "_REPLY_TOPIC" }

// OwnerOf returns the group whose retries or dead letters a topic holds.
func OwnerOf(topic string) (group string, owned bool) {
	if group, owned = strings.CutPrefix(topic, RetryPrefix); owned {
		return group, true
	}
	return strings.CutPrefix(topic, DeadLetterPrefix)
}

// HoldsCopies reports whether a topic is a group's retries or dead letters.
func HoldsCopies(topic []byte) bool {
	return bytes.HasPrefix(topic, []byte(RetryPrefix)) || bytes.HasPrefix(topic, []byte(DeadLetterPrefix))
}

// ValidateTopic returns an [Invalid] error unless name is a legal topic name.
func ValidateTopic[T string | []byte](name T) error {
	return validateName("topic", name, MaxTopicLength)
}

// ValidateGroup returns an [Invalid] error unless name is a legal group name.
func ValidateGroup[T string | []byte](name T) error {
	return validateName("group", name, MaxGroupLength)
}

func validateName[T string | []byte](kind string, name T, limit int) error {
	if len(name) == 0 {
		return Errorf(Invalid, "the %s name is empty", kind)
	}
	if len(name) > limit {
		return Errorf(Invalid, "%s name %q... has %d bytes; the limit is %d", kind, string(name[:32]), len(name), limit)
	}
	for i := range len(name) {
		b := name[i]
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("_-%|", b) >= 0 {
			continue
		}
		illegal, _ := utf8.DecodeRuneInString(string(name[i:]))
		return Errorf(Invalid, "%s name %q contains %q; use ASCII letters, digits, _, -, %% and |", kind, string(name), illegal)
	}
	return nil
}
