package decide

import (
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

// Limits that keep the tables, which are in memory, bounded. They refuse only what is new.
// With the longest names, the list of a broker's topics and that of its groups each still fit in a frame.
const (
	MaxTopics     = 40_000
	MaxGroups     = 40_000
	MaxCopyTopics = 2 * MaxGroups // Of retries and dead letters, which outlive their groups.
	MaxQueues     = 1024          // Of one topic on one broker.
	MaxAllQueues  = 1_000_000
	MaxOffsets    = 1_000_000
	MaxLocks      = MaxOffsets
	MaxStreams    = 256 << 10
	MaxDedupKeys  = 1_000_000

	maxUnwrittenParks = 500_000
	maxAttributesSize = 4 << 10
)

var (
	errTooManyTopics = full("has %d topics", MaxTopics, "delete some, or use another broker group")
	errTooManyGroups = full("has %d consumer groups", MaxGroups, "delete some with their offsets, or use another broker group")
	errTooManyCopies = full("has %d topics of retries and dead letters", MaxCopyTopics, "delete those whose groups are gone")
	errTooManyQueues = full("takes %d queues in all", MaxAllQueues, "ask for fewer, or delete topics")
	errTooManyPairs  = full("keeps offsets for %d pairs of group and queue", MaxOffsets, "delete groups or topics that are no longer used")
	errTooManyLocks  = full("has %d queues locked", MaxLocks, "give topics fewer queues, or stop consumers")
)

func full(what string, limit int, cure string) error {
	return remoting.Errorf(remoting.QuotaExceeded, "the broker "+what+", which is the most; %s", limit, cure)
}

// roomForTopic always lets a group that exists have a queue for its retries, and one for its dead letters.
func roomForTopic(d *Draft, t fact.Topic) error {
	old, exists := d.State.Topics.Latest(t.Name)
	switch more := t.CountedQueues() - old.CountedQueues(); {
	case !exists && !t.HoldsCopies() && d.State.PlainTopics.Sum() >= MaxTopics:
		return errTooManyTopics
	case !exists && t.HoldsCopies() && d.State.CopyTopics.Sum() >= MaxCopyTopics && !hasGroup(d, t):
		return errTooManyCopies
	case more > 0 && d.State.CountedQueues.Sum()+more > MaxAllQueues:
		return errTooManyQueues
	}
	return nil
}

func hasGroup(d *Draft, copies fact.Topic) bool {
	name, _ := remoting.OwnerOf(copies.Name)
	_, exists := d.State.Groups.Latest(name)
	return exists
}

func roomForGroup(d *Draft) error {
	switch {
	case d.State.Groups.AtMost() >= MaxGroups:
		return errTooManyGroups
	case d.State.CopyTopics.Sum() >= MaxCopyTopics:
		return errTooManyCopies
	}
	return nil
}

// RoomForOffset refuses only a group's first offset in a queue.
func RoomForOffset(d *Draft, key fact.GroupQueue) error {
	if d.State.Offsets.AtMost() < MaxOffsets {
		return nil
	}
	if _, stored := d.State.Offsets.Latest(key); !stored {
		return errTooManyPairs
	}
	return nil
}
