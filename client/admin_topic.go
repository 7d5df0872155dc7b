package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
)

// A TopicInfo describes a topic that exists.
type TopicInfo struct {
	Name   string
	Shares []TopicShare // By broker name.
}

// A TopicShare is a topic's settings on one broker group.
type TopicShare struct {
	Broker      string
	Queues      int // That take messages.
	ReadQueues  int // That consumers read. It stays larger after Queues was lowered.
	ReadOnly    bool
	DedupWindow time.Duration
	Down        bool // The group is not running, and only its Queues are known.
}

// QueueStats is the extent of a queue, which holds the offsets from First up to, but without, End.
type QueueStats struct {
	Queue      Queue
	First, End int64
	LastStored time.Time // Zero if it is empty.
}

// Topics returns the names of all topics, sorted. Those of retries and dead letters begin with %.
// The names that brokers reserve are left out: TBW102, the cluster's, and that of its reply topic.
func (a *Admin) Topics(ctx context.Context) ([]string, error) {
	var list remoting.TopicList
	if err := a.c.cluster.AskNameServer(ctx, remoting.CodeListTopics, nil, &list); err != nil {
		return nil, publicError(err)
	}
	brokers, err := a.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	slices.Sort(list.Topics)
	return slices.DeleteFunc(list.Topics, func(name string) bool { // These are routes for Apache's clients, and hold nothing.
		return name == remoting.DefaultTopic ||
			slices.ContainsFunc(brokers, func(b Broker) bool { return name == b.Cluster || name == remoting.ReplyTopic(b.Cluster) })
	}), nil
}

// Topic returns a topic's settings, or [ErrTopicNotFound].
func (a *Admin) Topic(ctx context.Context, name string) (TopicInfo, error) {
	held, err := a.existingTopic(ctx, name)
	if err != nil {
		return TopicInfo{}, err
	}
	return describeTopic(name, held, downShares(held)), nil
}

func describeTopic(name string, held []heldTopic, down cluster.Route) TopicInfo {
	info := TopicInfo{Name: name}
	for _, h := range held {
		window, _ := strconv.ParseInt(h.Attributes[remoting.AttributeDedupWindow], 10, 64) // Absent means off.
		info.Shares = append(info.Shares, TopicShare{
			Broker: h.broker, Queues: int(h.WriteQueues), ReadQueues: int(h.ReadQueues),
			ReadOnly: h.Perm&remoting.PermWrite == 0, DedupWindow: time.Duration(window) * time.Millisecond,
		})
	}
	for _, share := range down {
		info.Shares = append(info.Shares, TopicShare{Broker: share.BrokerName, Queues: int(share.WriteQueues), Down: true})
	}
	slices.SortFunc(info.Shares, func(a, b TopicShare) int { return cmp.Compare(a.Broker, b.Broker) })
	return info
}

// DeleteTopic deletes a topic with its messages, its timers and every group's offsets in it, or
// returns [ErrTopicNotFound]. It is refused while a broker group that holds the topic is down. Where
// brokers create topics on first use, a send brings it back empty.
func (a *Admin) DeleteTopic(ctx context.Context, name string) error {
	held, err := a.existingTopic(ctx, name)
	if err != nil {
		return err
	}
	if down := downShares(held); len(down) > 0 {
		return errorf(ErrUnreachable, "topic %q is also on %s, which is not running; start it, or have the topic forget it", name, down[0].BrokerName)
	}
	return a.removeTopic(ctx, name, holders(held))
}

func (a *Admin) removeTopic(ctx context.Context, name string, brokers []string) error {
	defer a.c.cluster.Forget(name)
	err := onEach(brokers, func(broker string) error {
		_, err := a.ask(ctx, broker, remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: name}, nil, nil)
		return err
	})
	if err != nil {
		return err
	}
	return onEach(a.c.cluster.NameServers(), func(address string) error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		// A NameServer that misses this hears it from the brokers when it is back.
		_ = a.c.cluster.Direct(ctx, address, func(ctx context.Context, conn *remoting.Conn) error {
			_, err := conn.Ask(ctx, remoting.CodeDeleteRoute, &remoting.DeleteRouteHeader{Topic: name}, nil, nil)
			return err
		})
		return nil
	})
}

// Queues returns the extent of each of a topic's queues.
func (a *Admin) Queues(ctx context.Context, topic string) ([]QueueStats, error) {
	held, err := a.existingTopic(ctx, topic)
	if err != nil {
		return nil, err
	}
	return gather(holders(held), func(broker string) ([]QueueStats, error) { return a.queuesOn(ctx, broker, topic) })
}

func (a *Admin) queuesOn(ctx context.Context, broker, topic string) (queues []QueueStats, err error) {
	var stats remoting.TopicStats
	_, err = a.ask(ctx, broker, remoting.CodeTopicStats, &remoting.TopicHeader{Topic: topic}, nil, &stats)
	for _, q := range stats.Queues {
		queues = append(queues, QueueStats{queueFromWire(q.Queue), q.MinOffset, q.MaxOffset, timeOrZero(q.LastTimestamp)})
	}
	slices.SortFunc(queues, func(a, b QueueStats) int { return compareQueues(a.Queue, b.Queue) })
	return queues, err
}

// TopicGroups returns the consumer groups that read a topic or have offsets in it, sorted.
func (a *Admin) TopicGroups(ctx context.Context, topic string) ([]string, error) {
	held, err := a.existingTopic(ctx, topic)
	if err != nil {
		return nil, err
	}
	groups, err := gather(holders(held), func(broker string) ([]string, error) {
		var list remoting.GroupList
		_, err := a.ask(ctx, broker, remoting.CodeTopicConsumers, &remoting.TopicHeader{Topic: topic}, nil, &list)
		return list.Groups, err
	})
	slices.Sort(groups)
	return slices.Compact(groups), err
}

// A heldTopic is a topic as one broker group has it.
type heldTopic struct {
	remoting.TopicConfig
	broker string
}

func holders(held []heldTopic) (brokers []string) {
	for _, h := range held {
		brokers = append(brokers, h.broker)
	}
	return brokers
}

// downShares returns the shares that the topic's layout names, but that were not found.
func downShares(held []heldTopic) (down cluster.Route) {
	for _, h := range held {
		layout, _ := cluster.ParseLayout(h.Attributes[remoting.AttributeLayout]) // A topic that a send created has none.
		down = down.With(layout)
	}
	found := holders(held)
	return slices.DeleteFunc(down, func(share remoting.QueueData) bool { return slices.Contains(found, share.BrokerName) })
}

// findTopic asks the chosen broker groups, or all, for a topic. They know better than a NameServer,
// which hears of a change a moment later.
func (a *Admin) findTopic(ctx context.Context, name string, chosen ...string) ([]heldTopic, error) {
	if err := remoting.ValidateTopic(name); err != nil {
		return nil, publicError(err)
	}
	brokers, err := a.brokerNames(ctx, chosen...)
	if err != nil {
		return nil, err
	}
	return gather(brokers, func(broker string) ([]heldTopic, error) {
		h := heldTopic{broker: broker}
		_, err := a.ask(ctx, broker, remoting.CodeTopicConfig, &remoting.TopicHeader{Topic: name}, nil, &h.TopicConfig)
		if errors.Is(err, remoting.TopicNotFound) {
			return nil, nil
		}
		return []heldTopic{h}, err
	})
}

// existingTopic is findTopic for a topic that must be somewhere, and on each group that is chosen.
func (a *Admin) existingTopic(ctx context.Context, name string, chosen ...string) ([]heldTopic, error) {
	held, err := a.findTopic(ctx, name, chosen...)
	if err != nil {
		return nil, err
	}
	if err := checkHolders(name, held, chosen); err != nil {
		return nil, err
	}
	if len(held) == 0 {
		return nil, errorf(ErrTopicNotFound, "topic %q does not exist", name)
	}
	return held, nil
}

func checkHolders(name string, held []heldTopic, brokers []string) error {
	for _, broker := range brokers {
		if !slices.Contains(holders(held), broker) {
			return errorf(ErrTopicNotFound, "topic %q does not exist on %s", name, broker)
		}
	}
	return nil
}

// awaitNewTopic waits for the route of a topic that a send has only just created, since the send is
// answered first. It leaves every failure for the caller's own look-up to report.
func (a *Admin) awaitNewTopic(ctx context.Context, name string) {
	if a.c.cluster.Cached(name) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := a.c.cluster.Lookup(ctx, name); !errors.Is(err, remoting.TopicNotFound) {
		return
	}
	held, _ := a.findTopic(ctx, name)
	for _, h := range held {
		_ = a.awaitRoute(ctx, h.broker, TopicChange{}.applyTo(h.TopicConfig))
	}
}
