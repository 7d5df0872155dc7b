package migrate

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/tools/internal/remote"
)

var (
	systemTopics = []string{
		remoting.DefaultTopic, delayTopic, abandonedTopic, "BenchmarkTest", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "CHECKPOINT_TOPIC",
	}
	systemGroups = []string{
		remote.ToolsGroup, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP", "SCHEDULE_CONSUMER", "__MONITOR_CONSUMER", "CID_ONS-HTTP-PROXY",
		"CID_ONSAPI_PULL", "CID_ONSAPI_PERMISSION", "CID_ONSAPI_OWNER", "CID_DefaultHeartBeatSyncerTopic",
	}
)

func isSystemGroup(name string) bool {
	return slices.Contains(systemGroups, name) || strings.HasPrefix(name, "CID_RMQ_SYS_")
}

// isSystemTopic also knows the topics that each broker names after itself and its cluster.
func isSystemTopic(name string, brokers []remoting.BrokerData) bool {
	if group, owned := remoting.OwnerOf(name); owned {
		return isSystemGroup(group)
	}
	return slices.Contains(systemTopics, name) || strings.HasPrefix(strings.ToLower(name), "rmq_sys_") || name == "DefaultHeartBeatSyncerTopic" ||
		slices.ContainsFunc(brokers, func(b remoting.BrokerData) bool {
			return name == b.BrokerName || name == b.Cluster || name == remoting.ReplyTopic(b.Cluster)
		})
}

// A ChoiceError is a name or a pattern in a [Config] that fits nothing.
type ChoiceError string

func (e ChoiceError) Error() string { return string(e) }

func choiceErrorf(format string, args ...any) error { return ChoiceError(fmt.Sprintf(format, args...)) }

// matching returns the names that fit a pattern. Each pattern must fit one.
func matching(kind string, patterns, names []string) (map[string]bool, error) {
	chosen := map[string]bool{}
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, choiceErrorf("%q is neither a name nor a pattern such as orders-*", pattern)
		}
		fitting := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			fits, _ := path.Match(pattern, name)
			return !fits
		})
		if len(fitting) == 0 {
			return nil, choiceErrorf("the source has no %s that fits %q", kind, pattern)
		}
		for _, name := range fitting {
			chosen[name] = true
		}
	}
	return chosen, nil
}

// A reading is a group that has a position in a topic.
type reading struct{ group, topic string }

// choose returns the topics and the groups to copy, of those that the source has.
func (r *run) choose(allTopics, allGroups []string, readings map[reading]bool) (topics, groups map[string]bool, err error) {
	ordinary := slices.DeleteFunc(slices.Clone(allTopics), func(name string) bool {
		_, owned := remoting.OwnerOf(name)
		return owned
	})
	if topics, err = matching("topic", r.Topics, ordinary); err != nil {
		return nil, nil, err
	}
	if groups, err = matching("consumer group", r.Groups, allGroups); err != nil {
		return nil, nil, err
	}
	excluded, err := matching("topic or consumer group", r.Exclude, slices.Concat(allTopics, allGroups))
	if err != nil {
		return nil, nil, err
	}
	if len(r.Topics)+len(r.Groups) == 0 {
		topics, groups = setOf(ordinary), setOf(allGroups)
	}
	isExcluded := func(name string, _ bool) bool { return excluded[name] }
	maps.DeleteFunc(topics, isExcluded)
	maps.DeleteFunc(groups, isExcluded)

	isOrdinary := setOf(ordinary)
	maps.DeleteFunc(readings, func(read reading, _ bool) bool { return !isOrdinary[read.topic] })
	for read := range readings {
		switch {
		case excluded[read.group] || excluded[read.topic]:
		case len(r.Groups) == 0 && topics[read.topic]:
			groups[read.group] = true
		case len(r.Topics) == 0 && groups[read.group]:
			topics[read.topic] = true
		}
	}
	for read := range readings {
		if groups[read.group] && !topics[read.topic] {
			r.tally.note("Group %s also reads topic %s, which is not chosen.", read.group, read.topic)
		} else if topics[read.topic] && !groups[read.group] {
			r.tally.note("Topic %s is also read by group %s, which is not chosen.", read.topic, read.group)
		}
	}

	isGroup := setOf(allGroups)
	for _, name := range allTopics {
		switch group, owned := remoting.OwnerOf(name); {
		case !owned || excluded[name]:
		case groups[group]:
			topics[name] = true
		case !isGroup[group]:
			r.tally.note("Topic %s is left out: it is a deleted group's, or holds the retries of POP consumers.", name)
		}
	}
	return topics, groups, nil
}

func setOf(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set
}
