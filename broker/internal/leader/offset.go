package leader

import (
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/clients"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// Stock clients are slow to learn that a topic has come to another broker. Until it is this old
// there, they read it from its start.
const youngTopic = 5 * time.Minute

func (s *Session) commitOffset(r *server.Request) error {
	var h remoting.CommitOffsetHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	if key, ok := s.appliedKey(h.Group, h.Topic, h.QueueID); ok {
		s.riding.take(key) // It came earlier.
	}
	s.submit(func(d *decide.Draft) error {
		key, err := s.Policy().Locate(d, h.Group, h.Topic, h.QueueID)
		if err != nil {
			return err
		}
		return decide.CommitOffset(d, key, h.Offset)
	}, AnswerTo(r).finish)
	return nil
}

func (s *Service) appliedKey(group, topic string, number int32) (fact.GroupQueue, bool) {
	g, known := s.state.Groups.Get(group)
	q, err := s.queue(topic, number)
	return fact.GroupQueue{Group: g.ID, Queue: q}, known && !g.Shelved() && err == nil
}

// getOffset goes through the sequencer, so that it sees every commit that came before, and no deposed leader answers.
func (s *Session) getOffset(r *server.Request) error {
	var h remoting.GetOffsetHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	answer, member, stock := AnswerTo(r), s.clients.Member(s.conn, h.Group), r.Encoding != remoting.Msgpack
	var found fact.Offset
	s.submit(func(d *decide.Draft) (err error) {
		found, err = s.offsetFor(d, &h, member, stock)
		return err
	}, func(err error) {
		if err != nil {
			answer.Fail(err)
			return
		}
		if found.Reset != 0 && member != nil {
			s.noteTold(found.GroupQueue, found.Reset)
		}
		answer.Reply(remoting.StatusSuccess, &remoting.OffsetHeader{Offset: found.Next, Generation: found.Generation()}, nil)
	})
	return nil
}

func (s *Session) offsetFor(d *decide.Draft, h *remoting.GetOffsetHeader, member *clients.Member, stock bool) (o fact.Offset, err error) {
	topic, exists := d.State.Topics.Latest(h.Topic)
	if !exists {
		return o, decide.NoTopic(h.Topic)
	}
	group, _ := d.State.Groups.Latest(h.Group)
	key := fact.GroupQueue{Group: group.ID}
	if key.Queue, err = decide.QueueOf(topic, h.QueueID); err != nil {
		return o, err
	}
	if err := s.riding.decide(d, key); err != nil {
		return o, err
	}
	if stored, ok := d.State.Offsets.Latest(key); ok {
		return stored, nil
	}
	switch {
	case h.OnlyStored:
	case member != nil && group.ID != 0 && !member.Broadcasts():
		start, decided, err := s.startOf(d, topic, key, member, stock)
		if err == nil && decided {
			err = decide.StartOffset(d, key, start)
		}
		if err != nil || decided {
			o, _ = d.State.Offsets.Latest(key)
			return o, err
		}
		if err := decide.RoomForOffset(d, key); err != nil { // Or it would consume, and its commits be dropped.
			return o, err
		}
	case stock && d.End(key.Queue) == 0: // Or it would ask for the end, and miss a message that came between.
		return o, nil
	}
	return o, remoting.Errorf(remoting.NotFound, "group %.128q has no offset in queue %d of topic %q", h.Group, h.QueueID, h.Topic)
}

// startOf says where a member begins in a queue for which its group has no offset, unless that is up to the member.
// Whatever reached the queue after the group began to read the topic is for the group.
func (s *Session) startOf(d *decide.Draft, topic fact.Topic, key fact.GroupQueue, member *clients.Member, stock bool) (int64, bool, error) {
	began := d.State.Position()
	if subscription, ok := member.Subscriptions[topic.Name]; ok {
		began = subscription.Since
	}
	for number := range topic.Queues() {
		if o, ok := d.State.Offsets.Latest(fact.GroupQueue{Group: key.Group, Queue: topic.Queue(number)}); ok {
			began = min(began, o.Since)
		}
	}
	first, _ := s.store.Bounds(key.ID())
	young := stock && d.Time()-topic.Created < youngTopic.Milliseconds() && member.ConsumeFrom != remoting.FromTimestamp
	if young || strings.HasPrefix(topic.Name, remoting.RetryPrefix) {
		return first, true, nil
	}
	then, err := s.store.OffsetAtPosition(key.ID(), began)
	return then, then == first || (stock && member.ConsumeFrom == remoting.FromLastOffset), err
}
