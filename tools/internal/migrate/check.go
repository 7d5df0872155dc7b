package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
)

// An obstacle keeps one queue from being copied, and leaves the others alone.
type obstacle string

func (o obstacle) Error() string { return string(o) }

func (q *queue) obstaclef(format string, args ...any) error {
	return obstacle(q.source.String() + ": " + fmt.Sprintf(format, args...))
}

// blame reports an obstacle, and returns any other error.
func (r *run) blame(q *queue, err error) error {
	if _, ok := errors.AsType[obstacle](err); !ok {
		return err
	}
	q.failed = true
	r.tally.fail(q.topic(), 1, "%v", err)
	return nil
}

// check finds all that stands in the way, before anything is changed.
func (r *run) check(ctx context.Context, s *survey) error {
	byTopic := map[string][]*share{}
	for sh := range s.shares {
		byTopic[sh.name] = append(byTopic[sh.name], sh)
		if why := sh.unfit(); why != "" {
			r.tally.fail(sh.name, 1, "on %s %s", sh.from, why)
		}
	}
	for name := range s.groups {
		if err := remoting.ValidateGroup(name); err != nil {
			r.tally.problem("%v; leave it out with --exclude", err)
		}
	}
	r.noteSettings(s)
	err := each(ctx, maps.Values(byTopic), func(ctx context.Context, shares []*share) error { return r.checkLayout(ctx, s, shares) })
	if err != nil {
		return err
	}
	if err := r.tally.verdict(ErrRefused); err != nil {
		return err
	}
	if err := each(ctx, s.queues, func(ctx context.Context, q *queue) error { return r.blame(q, r.checkQueue(ctx, q)) }); err != nil {
		return err
	}
	if r.Final {
		if err := r.checkNothingStays(ctx, s); err != nil {
			return err
		}
	}
	return r.tally.verdict(ErrRefused)
}

// unfit says why the share cannot be copied, if so.
func (sh *share) unfit() string {
	const exclude = "; leave it out with --exclude"
	config := sh.config
	holdsMessages := func(q *queue) bool { return q.end > q.first }
	if err := remoting.ValidateTopic(sh.name); err != nil {
		return "the " + err.Error() + exclude
	}
	switch {
	case config.Mapping != nil:
		return "it is a static topic, whose queues span brokers" + exclude
	case strings.EqualFold(config.Attributes["cleanup.policy"], "COMPACTION"):
		return "it is compacted, and a queue here has no holes" + exclude
	case strings.EqualFold(config.Attributes["queue.type"], "BatchCQ"):
		return "it stores each batch as one record" + exclude
	case strings.EqualFold(config.Attributes["message.type"], "LITE"):
		return "it is a lite topic" + exclude
	case config.Perm&remoting.PermRead == 0 && slices.ContainsFunc(sh.queues, holdsMessages):
		return "it is closed to readers; give it perm 6 with Apache's updateTopic, or" + exclude[1:]
	case slices.ContainsFunc(sh.queues[config.ReadQueues:], holdsMessages):
		return fmt.Sprintf("it has messages beyond its %d read queues; raise those with Apache's updateTopic", config.ReadQueues)
	case sh.there != nil && (sh.there.WriteQueues > config.WriteQueues || sh.there.ReadQueues > config.ReadQueues):
		return fmt.Sprintf("it has %d queues to write and %d to read, but %d and %d on %s at the target, so order keys would move; "+
			"change the target's, or delete it", config.WriteQueues, config.ReadQueues, sh.there.WriteQueues, sh.there.ReadQueues, sh.to)
	}
	return ""
}

// checkLayout sees to it that clients will find a topic's queues in the same order, which is what maps a key to its queue.
func (r *run) checkLayout(ctx context.Context, s *survey, shares []*share) error {
	topic := shares[0].name
	_, owned := remoting.OwnerOf(topic)
	taken := map[string]string{}
	for i, sh := range shares {
		if other, twice := taken[sh.to]; twice {
			r.tally.fail(topic, 1, "%s and %s both hold it, and cannot share %s: each needs a broker group of its own", other, sh.from, sh.to)
		} else if i > 0 && sh.to < shares[i-1].to && !owned {
			r.tally.fail(topic, 1, "%s and %s would change places as %s and %s, so order keys would move; choose names that sort as the old ones do",
				shares[i-1].from, sh.from, shares[i-1].to, sh.to)
		}
		taken[sh.to] = sh.from
	}
	if owned {
		return nil
	}
	if len(s.routes[topic].Queues) > len(shares) {
		r.tally.fail(topic, 1, "it is also on brokers outside cluster %s, so order keys would move; leave out --from-cluster, or the topic", r.Cluster)
	}
	if conf := s.routes[topic].OrderTopicConf; conf != "" {
		r.tally.note("Topic %s has the queue order %q in the source's NameServer, which is not copied.", topic, conf)
	}
	var route remoting.Route
	err := r.target.AskNameServer(ctx, remoting.CodeRoute, &remoting.TopicHeader{Topic: topic}, &route)
	for _, held := range route.Queues {
		if taken[held.BrokerName] == "" {
			r.tally.fail(topic, 1, "the target also has it on %s, so order keys would move; delete it there", held.BrokerName)
		}
	}
	return except(err, remoting.TopicNotFound)
}

// noteSettings tells of settings that differ. They are not copied again, since people close the source to stop its clients.
func (r *run) noteSettings(s *survey) {
	for sh := range s.shares {
		want := sh.wanted()
		switch {
		case sh.there == nil && want.Perm&remoting.PermWrite == 0:
			r.tally.note("Topic %s is closed to sends at the source, and so at the target.", sh.name)
		case sh.there != nil && (sh.there.Perm != want.Perm || sh.there.Order != want.Order || !maps.Equal(sh.there.Attributes, want.Attributes)):
			r.tally.note("Topic %s has another perm or other attributes at the target, and keeps them.", sh.name)
		}
	}
	for _, p := range s.pairs {
		for name, config := range p.groups {
			if there, exists := p.groupsThere[name]; !exists && !config.ConsumeEnable {
				r.tally.note("Group %s is paused at the source, and so at the target.", name)
			} else if exists && !reflect.DeepEqual(essence(there), essence(config)) {
				r.tally.note("Group %s has other settings at the target, and keeps them.", name)
			}
		}
	}
}

// essence keeps of a group's settings those that say how often, and whether, its messages come.
func essence(g remoting.GroupConfig) remoting.GroupConfig {
	return remoting.GroupConfig{
		ConsumeEnable: g.ConsumeEnable, ConsumeBroadcastEnable: g.ConsumeBroadcastEnable, ConsumeOrderly: g.ConsumeOrderly,
		RetryQueues: g.RetryQueues, RetryMaxTimes: g.RetryMaxTimes,
	}
}

// checkQueue makes sure that the target's queue is a beginning of the source's.
func (r *run) checkQueue(ctx context.Context, q *queue) error {
	const cure = "delete the topic at the target and run again, or leave it out with --exclude"
	there := q.there
	if there.Copied > q.end { // Another run may have seen the source later.
		end, err := q.source.End(ctx)
		if err != nil {
			return err
		}
		if there.Copied > end {
			return q.obstaclef("it ends at offset %d, but its copy at %d, so that is of another queue; %s", end, there.Copied, cure)
		}
	}
	if last := there.Copied - 1; last >= max(there.First, q.first) {
		original, err := q.source.FirstFrom(ctx, last, last+1)
		if err != nil {
			return err
		}
		copied, err := q.target.FirstFrom(ctx, last, last+1)
		if err != nil {
			return err
		}
		if original != nil && copied != nil && unlike(original, copied) != "" {
			return q.obstaclef("the target has another message at offset %d, so it is a copy of another queue; %s", last, cure)
		}
	}
	switch {
	case q.closed() || there.Copied >= q.end:
		return nil
	case there.End != there.Copied:
		return q.obstaclef("the target holds messages that were not copied, from offset %d on; %s", there.Copied, cure)
	case q.first > there.Copied && there.Copied > there.First:
		return r.mayStartAnew(q, there.Copied, q.first)
	}
	return nil
}

// mayStartAnew judges a gap that the source's retention has left after the messages that the target holds.
func (r *run) mayStartAnew(q *queue, from, to int64) error {
	if r.SkipGaps {
		return nil
	}
	return q.obstaclef("the source's retention has removed offsets %d to %d before they were copied; "+
		"--skip-gaps goes on from %d, and drops the older messages at the target too", from, to-1, to)
}
