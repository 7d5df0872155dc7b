package leader

import (
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// changeTopic is answered once the NameServers know of the change.
func (s *Session) changeTopic(r *server.Request, name, verb string, change func(*decide.Draft) error) error {
	if err := remoting.ValidateTopic(name); err != nil {
		return err
	}
	if name == remoting.DefaultTopic {
		return remoting.Errorf(remoting.Invalid, "topic %s is the template for new topics; the broker's settings define it", name)
	}
	return s.apart(r, func(a Answer) error {
		if err := s.inbox.Do(s.ctx, change); err != nil {
			return err
		}
		s.Logger.Info().Str("topic", name).Stringer("client", s.conn.RemoteAddr()).Msg("topic " + verb)
		s.Announce(s.ctx)
		for _, group := range s.clients.Subscribers(name) {
			s.clients.Rebalance(group)
		}
		a.finish(nil)
		return nil
	})
}

func (s *Session) upsertTopic(r *server.Request) error {
	var h remoting.UpsertTopicHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return s.changeTopic(r, h.Topic, "set", func(d *decide.Draft) error { return decide.UpsertTopic(d, h) })
}

func (s *Session) deleteTopic(r *server.Request) error {
	var h remoting.TopicHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return s.changeTopic(r, h.Topic, "deleted", func(d *decide.Draft) error { return decide.DeleteTopic(d, h.Topic) })
}

// describeTopic answers a request about one topic.
func describeTopic[Body any](s *Session, r *server.Request, describe func(fact.Topic) Body) error {
	var h remoting.TopicHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return replyApart(s, r, func() (body Body, _ error) {
		topic, err := s.topic(h.Topic)
		if err != nil {
			return body, err
		}
		return describe(topic), nil
	})
}

func (s *Session) topicConfig(r *server.Request) error {
	return describeTopic(s, r, func(t fact.Topic) remoting.TopicConfig {
		return remoting.TopicConfig{
			Name: t.Name, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, Perm: remoting.Perm(t.Perm),
			SysFlag: t.SysFlag, Order: t.Ordered, Attributes: t.Attributes,
		}
	})
}

func (s *Session) topicStats(r *server.Request) error {
	return describeTopic(s, r, func(t fact.Topic) (stats remoting.TopicStats) {
		for number := range t.Queues() {
			q := t.Queue(number)
			first, end := s.store.Bounds(q.ID())
			if recent, err := s.store.OffsetAtTime(q.ID(), s.Now().Add(-time.Minute).UnixMilli()); err == nil {
				stats.PutTPS += float64(max(end-recent, 0)) / time.Minute.Seconds()
			}
			stats.Queues = append(stats.Queues, remoting.QueueStats{
				Queue: s.named(t.Name, number), MinOffset: first, MaxOffset: end, LastTimestamp: s.storeTime(q, end-1),
			})
		}
		return stats
	})
}

func (s *Session) topicConsumers(r *server.Request) error {
	return describeTopic(s, r, func(t fact.Topic) remoting.GroupList {
		names := s.clients.Subscribers(t.Name)
		for _, o := range s.state.Offsets.Select(func(o fact.Offset) bool { return o.Topic == t.ID }) {
			for _, g := range s.state.Groups.Of(o.Group) {
				if !g.Shelved() {
					names = append(names, g.Name)
				}
			}
		}
		slices.Sort(names)
		return remoting.GroupList{Groups: slices.Compact(names)}
	})
}
