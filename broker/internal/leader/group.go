package leader

import (
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/server"
)

func (s *Session) changeGroup(r *server.Request, name, verb string, change func(*decide.Draft) error) error {
	if err := remoting.ValidateGroup(name); err != nil {
		return err
	}
	answer := AnswerTo(r)
	s.submit(change, func(err error) {
		if err == nil {
			s.Logger.Info().Str("group", name).Stringer("client", s.conn.RemoteAddr()).Msg("group " + verb)
		}
		answer.finish(err)
	})
	return nil
}

func (s *Session) upsertGroup(r *server.Request) error {
	var config remoting.GroupConfig
	if err := r.DecodeBody(&config); err != nil {
		return err
	}
	return s.changeGroup(r, config.Name, "set", func(d *decide.Draft) error { return s.Policy().UpsertGroup(d, config) })
}

func (s *Session) deleteGroup(r *server.Request) error {
	var h remoting.DeleteGroupHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	if !h.CleanOffsets && s.mayHaveOffsets(h.Group) {
		return s.changeGroup(r, h.Group, "deleted, and its offsets kept", func(d *decide.Draft) error { return decide.ShelveGroup(d, h.Group) })
	}
	return s.changeGroup(r, h.Group, "deleted", func(d *decide.Draft) error { return decide.DeleteGroup(d, h.Group) })
}

// mayHaveOffsets spares the table a row for each deleted group that never read anything.
func (s *Session) mayHaveOffsets(name string) bool {
	s.conn.WillBlock()
	s.SaveRidingCommits()
	unsure := s.confirm() != nil
	g, known := s.state.Groups.Get(name)
	return unsure || !known || len(s.state.Offsets.Of(g.ID)) > 0
}

func (s *Session) listGroups(r *server.Request) error {
	caller := s.caller
	return replyApart(s, r, func() (configs remoting.GroupConfigs, _ error) {
		configs.Version.Timestamp = s.state.Time()
		for _, g := range s.state.Groups.Select(nil) {
			if !g.Shelved() && caller.Has(acl.Group(g.Name)) {
				configs.Groups = append(configs.Groups, decide.ConfigOf(g))
			}
		}
		return configs, nil
	})
}

func (s *Session) consumeStats(r *server.Request) error {
	var h remoting.ConsumeStatsHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return replyApart(s, r, func() (stats remoting.ConsumeStats, _ error) {
		s.SaveRidingCommits()
		group, known := s.state.Groups.Get(h.Group)
		if !known {
			return stats, nil
		}
		stats.ConsumeTPS = s.Traffic.GroupRate(group.ID)
		names := namedTopics(&h)
		if len(names) == 0 {
			names = s.topicsOf(group)
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			topic, _ := s.state.Topics.Get(name)
			for number := range topic.Queues() {
				q := topic.Queue(number)
				o, _ := s.state.Offsets.Get(fact.GroupQueue{Group: group.ID, Queue: q})
				_, end := s.store.Bounds(q.ID())
				stats.Queues = append(stats.Queues, remoting.QueueProgress{
					Queue: s.named(name, number), BrokerOffset: end, ConsumerOffset: o.Next, PullOffset: o.Next, LastTimestamp: s.storeTime(q, o.Next-1),
				})
			}
		}
		return stats, nil
	})
}

func namedTopics(h *remoting.ConsumeStatsHeader) []string {
	return strings.FieldsFunc(h.Topic+";"+h.Topics, func(r rune) bool { return r == ';' })
}

func (s *Session) consumerConnections(r *server.Request) error {
	var h remoting.GroupHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	members := s.clients.Distinct(h.Group)
	if len(members) == 0 {
		return offline(h.Group)
	}
	newest := members[len(members)-1]
	body := remoting.ConsumerConnections{
		Subscriptions: newest.Listed(), ConsumeType: newest.ConsumeType, MessageModel: newest.Model, ConsumeFrom: newest.ConsumeFrom,
	}
	for _, m := range members {
		body.Connections = append(body.Connections, m.Connection)
	}
	r.ReplyBody(nil, body)
	return nil
}

func (s *Session) producerConnections(r *server.Request) error {
	var h remoting.ProducerGroupHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	connections := s.clients.Producers(h.Group)
	if len(connections) == 0 {
		return offline(h.Group).WithStatus(remoting.StatusSystemError)
	}
	r.ReplyBody(nil, remoting.ProducerConnections{Connections: connections})
	return nil
}

func (s *Session) groupReport(r *server.Request) error {
	var h remoting.GroupHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return replyApart(s, r, func() (remoting.GroupReport, error) {
		report := remoting.GroupReport{Conflicts: s.clients.Conflicts(h.Group)}
		for _, m := range s.clients.Distinct(h.Group) {
			report.Members = append(report.Members, remoting.GroupMember{Connection: m.Connection, MessageModel: m.Model, Subscriptions: m.Listed()})
		}
		group, exists := s.state.Groups.Get(h.Group)
		if !exists {
			return report, decide.NoGroup(h.Group)
		}
		report.Backlog, report.DeadLetters = s.reportBacklog(group), s.countDeadLetters(group)
		for _, lock := range s.state.Locks.Of(group.ID) {
			if topic, alive := s.state.Topic(lock.Topic); alive {
				report.Locks = append(report.Locks, remoting.QueueLock{Queue: s.named(topic.Name, lock.Number), ClientID: lock.Owner, Ordered: !lock.UntilClose})
			}
		}
		return report, nil
	})
}
