package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
)

// A Topic describes a topic to create. Only Name is required.
type Topic struct {
	Name string
	// Queues is the number on each broker group. The default is [Config.DefaultQueues].
	Queues int
	// DedupWindow is how long a message's DedupKey is remembered. Without one, such keys are ignored.
	DedupWindow time.Duration
	// Brokers names the broker groups that hold the topic. The default is all that are running.
	Brokers []string
}

// A TopicChange holds the settings to change. Nil leaves one as it is.
type TopicChange struct {
	// Queues changes the number on each broker group, which moves order keys to other queues.
	// Queues that no longer take messages are still read, until ReadQueues is lowered too.
	Queues *int
	// ReadQueues hides the queues from that number up, with any messages that are still in them.
	ReadQueues *int
	// ReadOnly refuses sends.
	ReadOnly *bool
	// DedupWindow of zero turns deduplication off.
	DedupWindow *time.Duration
	// Brokers limits the change to those broker groups.
	Brokers []string
	// Forget names broker groups that held the topic and are gone for good. Until then their order
	// keys wait for them.
	Forget []string
}

// CreateTopic creates a topic and waits until the NameServers route to it. It fails with
// [ErrTopicExists] if one of the broker groups has it already. To spread a topic over further
// groups, which moves order keys to other queues, name only those.
func (a *Admin) CreateTopic(ctx context.Context, topic Topic) error {
	change := TopicChange{Queues: new(cmp.Or(topic.Queues, a.c.config.DefaultQueues)), DedupWindow: &topic.DedupWindow}
	if err := change.validate(); err != nil {
		return err
	}
	held, err := a.findTopic(ctx, topic.Name)
	if err != nil {
		return err
	}
	brokers, err := a.brokerNames(ctx, topic.Brokers...)
	if err != nil {
		return err
	}
	headers := map[string]remoting.UpsertTopicHeader{}
	for _, h := range held {
		if slices.Contains(brokers, h.broker) {
			return errorf(ErrTopicExists, "topic %q exists already, on %s", topic.Name, strings.Join(holders(held), ", "))
		}
		headers[h.broker] = TopicChange{}.applyTo(h.TopicConfig)
	}
	for _, broker := range brokers {
		header := change.applyTo(remoting.TopicConfig{Name: topic.Name, Perm: remoting.PermRead | remoting.PermWrite})
		header.CreateOnly = true
		headers[broker] = header
	}
	return a.writeTopic(ctx, headers, downShares(held))
}

// UpdateTopic changes a topic and waits until the NameServers know. Other clients notice within 30 s.
func (a *Admin) UpdateTopic(ctx context.Context, name string, change TopicChange) error {
	plan, err := a.planTopic(ctx, name, change)
	if err != nil {
		return err
	}
	return a.writeTopic(ctx, plan.headers, plan.down)
}

// PreviewTopic returns the topic as [Admin.UpdateTopic] would leave it, and changes nothing.
func (a *Admin) PreviewTopic(ctx context.Context, name string, change TopicChange) (TopicInfo, error) {
	plan, err := a.planTopic(ctx, name, change)
	if err != nil {
		return TopicInfo{}, err
	}
	info := describeTopic(name, plan.held, plan.down)
	for i := range info.Shares {
		share := &info.Shares[i]
		if header, running := plan.headers[share.Broker]; running && change.covers(share.Broker) {
			share.Queues, share.ReadQueues, share.ReadOnly = int(header.WriteQueues), int(header.ReadQueues), header.Perm&remoting.PermWrite == 0
			if change.DedupWindow != nil {
				share.DedupWindow = change.DedupWindow.Truncate(time.Millisecond)
			}
		}
	}
	return info, nil
}

// A topicPlan is a checked change to a topic.
type topicPlan struct {
	held    []heldTopic
	headers map[string]remoting.UpsertTopicHeader // For each of held, by broker.
	down    cluster.Route                         // The shares that stay in the layout though they are down.
}

func (a *Admin) planTopic(ctx context.Context, name string, change TopicChange) (topicPlan, error) {
	if err := change.validate(); err != nil {
		return topicPlan{}, err
	}
	held, err := a.existingTopic(ctx, name)
	if err != nil {
		return topicPlan{}, err
	}
	if err := checkHolders(name, held, change.Brokers); err != nil {
		return topicPlan{}, err
	}
	down := downShares(held)
	for _, broker := range change.Forget {
		i := slices.IndexFunc(down, func(share remoting.QueueData) bool { return share.BrokerName == broker })
		if i < 0 {
			return topicPlan{}, errorf(ErrInvalid, "topic %q can forget only a broker group that holds it and is down, which %q is not", name, broker)
		}
		down = slices.Delete(down, i, i+1)
	}
	headers := map[string]remoting.UpsertTopicHeader{}
	for _, h := range held {
		if !change.covers(h.broker) {
			headers[h.broker] = TopicChange{}.applyTo(h.TopicConfig)
			continue
		}
		header := change.applyTo(h.TopicConfig)
		if change.ReadQueues != nil && header.ReadQueues < header.WriteQueues {
			return topicPlan{}, errorf(ErrInvalid, "topic %q would take messages in %d queues on %s, but only %d would be read; lower the queues first",
				name, header.WriteQueues, h.broker, header.ReadQueues)
		}
		headers[h.broker] = header
	}
	return topicPlan{held, headers, down}, nil
}

func (change TopicChange) covers(broker string) bool {
	return len(change.Brokers) == 0 || slices.Contains(change.Brokers, broker)
}

func (change TopicChange) validate() error {
	for _, queues := range []*int{change.Queues, change.ReadQueues} {
		if queues != nil && (*queues < 1 || *queues > math.MaxInt32) {
			return errorf(ErrInvalid, "a topic cannot have %d queues", *queues)
		}
	}
	if window := change.DedupWindow; window != nil && *window != 0 && *window < time.Millisecond {
		return errorf(ErrInvalid, "the deduplication window is %v; give 1ms or more, or zero for none", *window)
	}
	return nil
}

func (change TopicChange) applyTo(old remoting.TopicConfig) remoting.UpsertTopicHeader {
	header := remoting.UpsertTopicHeader{
		Topic: old.Name, ReadQueues: old.ReadQueues, WriteQueues: old.WriteQueues, Perm: old.Perm, SysFlag: old.SysFlag, Order: old.Order,
	}
	if change.Queues != nil {
		header.WriteQueues = int32(*change.Queues)
		header.ReadQueues = max(header.ReadQueues, header.WriteQueues)
	}
	if change.ReadQueues != nil {
		header.ReadQueues = int32(*change.ReadQueues)
	}
	if change.ReadOnly != nil {
		if header.Perm = header.Perm&^remoting.PermWrite | remoting.PermRead; !*change.ReadOnly { // Either way it can be read.
			header.Perm |= remoting.PermWrite
		}
	}
	switch window := change.DedupWindow; {
	case window != nil && *window > 0:
		header.Attributes = fmt.Sprintf("+%s=%d", remoting.AttributeDedupWindow, window.Milliseconds())
	case window != nil && old.Attributes[remoting.AttributeDedupWindow] != "":
		header.Attributes = "-" + remoting.AttributeDedupWindow
	}
	return header
}

// writeTopic gives each running holder its settings, and with them the layout of the whole topic.
func (a *Admin) writeTopic(ctx context.Context, headers map[string]remoting.UpsertTopicHeader, down cluster.Route) error {
	var running cluster.Route
	for broker, header := range headers {
		running = append(running, remoting.QueueData{BrokerName: broker, WriteQueues: header.WriteQueues})
	}
	layout := "+" + remoting.AttributeLayout + "=" + running.With(down).Layout()
	return onEach(slices.Sorted(maps.Keys(headers)), func(broker string) error {
		header := headers[broker]
		header.Attributes = strings.TrimSuffix(layout+","+header.Attributes, ",")
		return a.writeShare(ctx, broker, header)
	})
}

// writeShare stores a topic's settings on one broker group, and waits until its route shows them.
func (a *Admin) writeShare(ctx context.Context, broker string, header remoting.UpsertTopicHeader) error {
	err := a.do(ctx, broker, func(ctx context.Context, conn *remoting.Conn) error {
		_, err := conn.Ask(ctx, remoting.CodeUpsertTopic, &header, nil, nil)
		if mayHaveHappened(err) {
			header.CreateOnly = false // The topic that a repeat finds may be this call's own.
		}
		return err
	})
	if err != nil {
		return err
	}
	return a.awaitRoute(ctx, broker, header)
}

// awaitRoute waits until the topic's route shows a broker group with those settings.
func (a *Admin) awaitRoute(ctx context.Context, broker string, header remoting.UpsertTopicHeader) error {
	return a.await(ctx, func(ctx context.Context) error {
		route, err := a.c.cluster.Lookup(ctx, header.Topic)
		if err == nil && !slices.ContainsFunc(route, func(share remoting.QueueData) bool {
			return share.BrokerName == broker && share.Perm == header.Perm &&
				share.ReadQueues == header.ReadQueues && share.WriteQueues == header.WriteQueues
		}) {
			err = errors.New("they have other settings")
		}
		if err != nil {
			return fmt.Errorf("topic %q is stored, but the NameServers do not route to it yet: %w", header.Topic, err)
		}
		return nil
	})
}
