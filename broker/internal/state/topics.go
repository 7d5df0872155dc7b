package state

import (
	"slices"
	"sync"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// maxTopicNews is how many changes are remembered at least. Whoever has missed more looks at every topic.
const maxTopicNews = 512

// TopicNews tells which topics have changed lately, so that the work on a change does not grow with their number.
type TopicNews struct {
	mu        sync.Mutex
	names     []string // Of the last changes.
	count     int64
	deletions int64
}

func (n *TopicNews) add(name string, deleted bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.names) == 2*maxTopicNews {
		n.names = slices.Delete(n.names, 0, maxTopicNews)
	}
	if n.names, n.count = append(n.names, name), n.count+1; deleted {
		n.deletions++
	}
}

// Since names the topics of the changes after the first so many, if they are still known, and counts all changes.
func (n *TopicNews) Since(seen int64) (names []string, count int64, known bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if missed := n.count - seen; missed <= int64(len(n.names)) {
		return slices.Clone(n.names[len(n.names)-int(missed):]), n.count, true
	}
	return nil, n.count, false
}

// Deletions counts the topics that were deleted.
func (n *TopicNews) Deletions() int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.deletions
}

// Topic returns the applied topic with that id.
func (s *State) Topic(id int64) (fact.Topic, bool) {
	for _, t := range s.Topics.Of(id) {
		return t, true
	}
	return fact.Topic{}, false
}

func (s *State) tallyTopics() {
	one := func(holds bool) int {
		if holds {
			return 1
		}
		return 0
	}
	s.PlainTopics = s.Topics.tally(func(t fact.Topic) int { return one(!t.HoldsCopies()) })
	s.CopyTopics = s.Topics.tally(func(t fact.Topic) int { return one(t.HoldsCopies()) })
	s.CountedQueues = s.Topics.tally(fact.Topic.CountedQueues)
}
