package nameserver

import (
	"slices"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	// maxBrokerTopics is well above what a broker lets itself have.
	maxBrokerTopics = 250_000
	// maxRoutes bounds the pairs of a topic and a broker group, and a quarter as many are kept of groups that are down.
	maxRoutes = 4_000_000
)

var (
	errTooManyRoutes = remoting.Errorf(remoting.QuotaExceeded, "the NameServer knows %d pairs of topic and broker group, which is the most, "+
		"so new topics have no route; delete topics, or split the cluster", maxRoutes)
	errNothingToChange = remoting.Errorf(remoting.Conflict, "the NameServer has no registration from this connection to change; send every topic")
)

func validateTopics(topics []remoting.RegisteredTopic, earlier int) error {
	if earlier+len(topics) > maxBrokerTopics {
		return remoting.Errorf(remoting.TooLarge, "a broker may register %d topics; delete some", maxBrokerTopics)
	}
	if i := slices.IndexFunc(topics, func(t remoting.RegisteredTopic) bool { return len(t.Name) > remoting.MaxTopicLength }); i >= 0 {
		return remoting.ValidateTopic(topics[i].Name)
	}
	return nil
}

// topicsOf returns a registration's topics by name.
func topicsOf(r remoting.Registration) map[string]remoting.QueueData {
	topics := make(map[string]remoting.QueueData, len(r.Topics))
	for _, t := range r.Topics {
		topics[t.Name] = remoting.QueueData{BrokerName: r.BrokerName, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag}
	}
	return topics
}

// continues reports whether the group's topics are what r's connection said last.
func (g *group) continues(r *replica) bool {
	return !g.edited && r.leads() && slices.ContainsFunc(g.replicas, func(old *replica) bool { return old.leads() && old.link.serial == r.link.serial })
}

// setTopics enters a leader's topics, of which the group may have so many. Those that it has already stay in any case.
func (g *group) setTopics(r *replica, topics map[string]remoting.QueueData, deleted []string, room int) (err error) {
	if !r.Partial {
		for name := range topics {
			if len(topics) <= room {
				break
			}
			if _, had := g.topics[name]; !had {
				delete(topics, name)
				err = errTooManyRoutes
			}
		}
		g.topics, g.edited = topics, false
		return err
	}
	for _, name := range deleted {
		delete(g.topics, name)
	}
	for name, queues := range topics {
		if _, had := g.topics[name]; had || len(g.topics) < min(room, maxBrokerTopics) {
			g.topics[name] = queues
		} else {
			err = errTooManyRoutes
		}
	}
	return err
}

func countRoutes(groups []*group) (count int) {
	for _, g := range groups {
		count += len(g.topics)
	}
	return count
}
