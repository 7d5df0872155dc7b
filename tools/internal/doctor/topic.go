package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
)

// A topic is what the NameServers say of one that is in question.
type topic struct {
	name   string
	shares []remoting.QueueData
	absent bool // It surely does not exist. With neither this nor shares, nothing is known.
}

// readable reports whether consumers can get at a queue, as far as is known.
func (t *topic) readable(q remoting.Queue) bool {
	return t == nil || !slices.ContainsFunc(t.shares, func(share remoting.QueueData) bool {
		return share.BrokerName == q.BrokerName && (share.Perm&remoting.PermRead == 0 || q.QueueID >= share.ReadQueues)
	})
}

// usersTopics leaves out those of retries and dead letters, and the routes that hold nothing.
func (e *exam) usersTopics() []string {
	reserved := []string{remoting.DefaultTopic}
	for _, n := range e.nameServers {
		for _, b := range n.brokers {
			reserved = append(reserved, b.Cluster, remoting.ReplyTopic(b.Cluster))
		}
	}
	return slices.DeleteFunc(without(e.listedTopics(), distinct(reserved)), isCopies)
}

func isCopies(topic string) bool { return remoting.HoldsCopies([]byte(topic)) }

func (e *exam) topicsInQuestion(groups []*group) (names []string) {
	if e.Topic != "" {
		return []string{e.Topic}
	}
	if e.Group == "" {
		names = e.usersTopics()
	}
	for _, g := range groups {
		names = append(names, g.topics()...)
	}
	return distinct(slices.DeleteFunc(names, isCopies))
}

// examineTopics returns those in question, by name.
func (e *exam) examineTopics(groups []*group) map[string]*topic {
	names, topics := e.topicsInQuestion(groups), map[string]*topic{}
	for _, name := range names {
		topics[name] = &topic{name: name}
	}
	each(names, func(name string) {
		if err := e.fetchRoute(topics[name]); err != nil {
			e.skipped("the routes of some topics", err.Error())
		}
		e.examineLayout(topics[name])
	})
	for _, name := range names {
		t := topics[name]
		if len(t.shares) > 0 {
			e.report.Seen.Topics++
			e.examineShares(t)
		} else if t.absent && name == e.Topic {
			f := Finding{Cause: UnknownTopic, Severity: Problem, Topic: name, Summary: fmt.Sprintf("topic %s does not exist, so it has no route", name)}
			e.found(e.withNearTopic(f))
		}
	}
	return topics
}

func (e *exam) fetchRoute(t *topic) error {
	header, mayHide := &remoting.TopicHeader{Topic: t.name}, false
	for _, n := range e.nameServers {
		var route remoting.Route
		if err := e.ask(n.address, remoting.CodeRoute, header, &route); !errors.Is(err, remoting.TopicNotFound) {
			t.shares = route.Queues
			return err
		}
		var down remoting.BrokerNames
		if err := e.ask(n.address, remoting.CodeDownBrokers, &remoting.DownHeader{Topic: t.name}, &down); err != nil {
			return err
		}
		mayHide = mayHide || slices.ContainsFunc(down.Names, func(name string) bool { return !e.registered(name) })
	}
	// Only a leader tells the NameServers of its topics.
	mayHide = mayHide || slices.ContainsFunc(e.brokers, func(b *brokerGroup) bool {
		return !slices.ContainsFunc(b.servers, func(s *server) bool { return s.leads })
	})
	if mayHide && len(e.nameServers) > 0 {
		e.skipped("whether topic "+t.name+" exists", "it may be on a broker group that is down, or has no registered leader")
	}
	t.absent = !mayHide && len(e.brokers) > 0
	return nil
}

// examineLayout finds the broker groups that are down although no NameServer remembers them.
func (e *exam) examineLayout(t *topic) {
	for _, share := range t.shares {
		b := e.broker(share.BrokerName)
		if b == nil || b.via == "" {
			continue
		}
		var config remoting.TopicConfig
		if err := e.ask(b.via, remoting.CodeTopicConfig, &remoting.TopicHeader{Topic: t.name}, &config); err != nil && !errors.Is(err, remoting.TopicNotFound) {
			e.skipped("whether some topics are also on broker groups that are down", err.Error())
		}
		for part := range strings.SplitSeq(config.Attributes[remoting.AttributeLayout], ";") {
			if colon := strings.LastIndexByte(part, ':'); colon > 0 {
				e.foundDown(part[:colon], fmt.Sprintf("topic %s has %s queues on it", t.name, part[colon+1:]))
			}
		}
		return
	}
}

// withNearTopic adds the evidence and the cure for a topic that does not exist.
func (e *exam) withNearTopic(f Finding) Finding {
	f.Evidence = append(f.Evidence, "no registered broker has it")
	f.Cure, f.Command = "Create it. Where autoCreateTopicEnable is on, the first send does too.", mqadmin("topic", "add", f.Topic)
	if near := nearest(f.Topic, e.usersTopics()); near != "" {
		f.Evidence = append(f.Evidence, "there is a topic "+near)
		f.Cure, f.Command = fmt.Sprintf("Write %s if that was meant, or else run `%s`.", near, f.Command), ""
	}
	return f
}

func (e *exam) examineShares(t *topic) {
	writable := func(share remoting.QueueData) bool {
		return share.Perm&remoting.PermWrite != 0 && share.WriteQueues > 0
	}
	for _, share := range t.shares {
		evidence := linef("on %s it has perm %d, %s to write and %d to read", share.BrokerName, share.Perm, counted(int(share.WriteQueues), "queue"), share.ReadQueues)
		edit := func(flags ...string) string { return mqadmin(append([]string{"topic", "edit", t.name}, flags...)...) }
		if !writable(share) {
			f := Finding{
				Cause: TopicNotWritable, Severity: problemIf(e.Topic != "" && !slices.ContainsFunc(t.shares, writable)), Topic: t.name,
				Summary: fmt.Sprintf("topic %s is closed to senders", t.name), Evidence: evidence,
				Cure: "Open it, unless it is being retired.", Command: edit("--read-only=false"),
			}
			if share.WriteQueues == 0 {
				f.Command = edit("--read-only=false", "--queues", strconv.Itoa(int(share.ReadQueues)), "--broker", share.BrokerName)
			}
			e.found(f)
		}
		if share.Perm&remoting.PermRead == 0 {
			e.found(Finding{
				Cause: TopicNotReadable, Severity: Problem, Topic: t.name, Summary: fmt.Sprintf("topic %s is closed to consumers", t.name), Evidence: evidence,
				Cure: "Give it perm 6, which is read and write.", Command: edit("--read-only=false"),
			})
		}
		if share.ReadQueues < share.WriteQueues {
			e.found(Finding{
				Cause: QueuesNotRead, Severity: Problem, Broker: share.BrokerName, Topic: t.name,
				Summary: fmt.Sprintf("topic %s takes messages in queues that no consumer reads", t.name), Evidence: evidence,
				Cure: "Have all its queues read.", Command: edit("--read-queues", strconv.Itoa(int(share.WriteQueues)), "--broker", share.BrokerName),
			})
		}
	}
}
