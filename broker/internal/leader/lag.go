package leader

import (
	"maps"
	"slices"
	"sync"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/pace"
	"github.com/perigeemq/perigeemq/remoting"
)

// paces is locked from the reading of an offset to its noting, so that readings are noted in their order.
type paces struct {
	sync.Mutex
	pace.Watch
}

// Backlogs returns how far each consumer group is behind, by the group's name. It waits for no other replica.
func (s *Service) Backlogs() map[string]remoting.Backlog {
	return maps.Collect(s.eachBacklog)
}

func (s *Service) eachBacklog(yield func(string, remoting.Backlog) bool) {
	for _, group := range s.state.Groups.Select(func(g fact.Group) bool { return !g.Shelved() }) {
		if !yield(group.Name, s.backlog(group, s.topicsOf(group))) {
			return
		}
	}
}

// watchPaces reads every group now and then, so that a first question finds the rates known.
func (s *Service) watchPaces() {
	for again := true; again; again = await.Sleep(s.ctx, pace.Interval) {
		began := s.Now().UnixMilli()
		s.eachBacklog(func(string, remoting.Backlog) bool { return s.ctx.Err() == nil })
		s.paces.Lock()
		s.paces.Forget(began)
		s.paces.Unlock()
	}
}

// topicsOf names, perhaps twice, the topics that a group has read or wants to.
func (s *Service) topicsOf(group fact.Group) []string {
	names, read := s.wantedBy(group), map[int64]bool{}
	for _, o := range s.state.Offsets.Of(group.ID) {
		read[o.Topic] = true
	}
	for id := range read {
		topic, _ := s.state.Topic(id)
		names = append(names, topic.Name)
	}
	return names
}

func (s *Service) wantedBy(group fact.Group) []string {
	return append(s.subscribedBy(group), remoting.RetryTopic(group.Name))
}

// subscribedBy leaves out the members that broadcast, since they keep their offsets themselves.
func (s *Service) subscribedBy(group fact.Group) (names []string) {
	for _, m := range s.clients.Members(group.Name) {
		if !m.Broadcasts() {
			names = slices.AppendSeq(names, maps.Keys(m.Subscriptions))
		}
	}
	return names
}

func (s *Service) backlog(group fact.Group, topics []string) (b remoting.Backlog) {
	slices.Sort(topics)
	subscribed := s.subscribedBy(group)
	slices.Sort(subscribed)
	for _, name := range slices.Compact(topics) {
		topic, _ := s.state.Topics.Get(name)
		_, wanted := slices.BinarySearch(subscribed, name)
		attended := wanted && !group.Paused
		for number := range topic.Queues() {
			q := s.queueBacklog(fact.GroupQueue{Group: group.ID, Queue: topic.Queue(number)}, attended)
			q.Queue = s.named(name, number)
			b.Queues = append(b.Queues, q)
		}
	}
	letters, _ := s.state.Topics.Get(remoting.DeadLetterTopic(group.Name))
	for number := range letters.Queues() {
		expired, _ := s.state.Expired.Get(fact.GroupQueue{Group: group.ID, Queue: letters.Queue(number)})
		b.ExpiredDeadLetters += expired.Count
	}
	return b
}

func (s *Service) queueBacklog(key fact.GroupQueue, attended bool) remoting.QueueBacklog {
	r := pace.Reading{Attended: attended}
	var first int64
	s.paces.Lock()
	r.Offset, _ = s.state.Offsets.Get(key)
	r.Expired, _ = s.state.Expired.Get(key)
	first, r.End = s.store.Bounds(key.ID())
	now := s.Now().UnixMilli()
	p := s.paces.Note(key, r, now)
	s.paces.Unlock()

	q := remoting.QueueBacklog{
		Offset: max(r.Offset.Next, first), End: r.End, Expired: r.Expired.Count,
		SpanMillis: p.Span.Milliseconds(), Fed: p.Fed, Consumed: p.Consumed,
	}
	if r.Expired.At != 0 {
		q.ExpiredAgoMillis = max(now-r.Expired.At, 0)
	}
	if q.Offset < q.End {
		if stored := s.storeTime(key.Queue, q.Offset); stored > 0 {
			q.AgeMillis = max(now-stored, 0)
		}
		q.StillMillis = min(p.Still.Milliseconds(), q.AgeMillis)
		q.StuckMillis = min(p.Attended.Milliseconds(), q.StillMillis)
	}
	return q
}

// reportBacklog adds what costs a read for each queue, and is of use only to a person.
func (s *Service) reportBacklog(group fact.Group) remoting.Backlog {
	s.SaveRidingCommits()
	b := s.backlog(group, s.topicsOf(group))
	for i, q := range b.Queues {
		if queue, err := s.queue(q.Queue.Topic, q.Queue.QueueID); err == nil {
			b.Queues[i].LastConsumed = s.storeTime(queue, q.Offset-1)
		}
	}
	return b
}

func (s *Service) countDeadLetters(group fact.Group) (count int64) {
	letters, _ := s.state.Topics.Get(remoting.DeadLetterTopic(group.Name))
	for number := range letters.Queues() {
		q := letters.Queue(number)
		first, end := s.store.Bounds(q.ID())
		for range s.state.Uncleared(q, first, end) {
			count++
		}
	}
	return count
}
