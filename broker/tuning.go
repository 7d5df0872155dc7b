package broker

import (
	"context"
	"sync/atomic"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/duty"
	"github.com/perigeemq/perigeemq/remoting"
)

// A tuner hands the parts of a running broker the settings that may change, so that they keep no copy.
type tuner struct{ current atomic.Pointer[tuning] }

// A tuning is replaced, never changed.
type tuning struct {
	policy    decide.Policy
	duties    duty.Config
	fullRatio float64
	builtIn   []remoting.RegisteredTopic
}

func (t *tuner) policy() *decide.Policy              { return &t.current.Load().policy }
func (t *tuner) duties() *duty.Config                { return &t.current.Load().duties }
func (t *tuner) fullRatio() float64                  { return t.current.Load().fullRatio }
func (t *tuner) builtIn() []remoting.RegisteredTopic { return t.current.Load().builtIn }

func (t *tuner) set(c Config) {
	next := &tuning{
		policy: decide.Policy{
			AutoCreateTopics: c.AutoCreateTopics, AutoCreateGroups: c.AutoCreateGroups, DefaultQueues: c.DefaultQueues,
			DelayLevels: c.DelayLevels, MaxDelay: c.MaxDelay, TransactionTimeout: c.TransactionTimeout, MaxParkedBytes: c.MaxParkedBytes,
		},
		duties: duty.Config{
			CheckInterval: c.TransactionCheckInterval, MaxChecks: c.TransactionCheckMax,
			Retention: duty.Retention{
				MaxAge: c.Retention, MaxBytes: c.MaxCommitLogSize, CleanRatio: float64(c.DiskCleanPercent) / 100, DropUnconsumed: c.DeleteUnconsumed,
			},
		},
		fullRatio: float64(c.DiskFullPercent) / 100,
		builtIn:   c.builtInTopics(),
	}
	if c.TraceTopicEnable {
		next.policy.TraceTopic = c.TraceTopic
	}
	t.current.Store(next)
}

func (c Config) builtInTopics() []remoting.RegisteredTopic {
	const readWrite = remoting.PermRead | remoting.PermWrite
	// Stock tools find a cluster's brokers, and stock responders the requester's, through the routes of these.
	topics := []remoting.RegisteredTopic{
		{Name: c.ClusterName, ReadQueues: 1, WriteQueues: 1, Perm: readWrite | remoting.PermInherit},
		{Name: remoting.ReplyTopic(c.ClusterName), ReadQueues: 1, WriteQueues: 1, Perm: readWrite},
	}
	if c.AutoCreateTopics {
		topics = append(topics, remoting.RegisteredTopic{
			Name: remoting.DefaultTopic, ReadQueues: c.DefaultQueues, WriteQueues: c.DefaultQueues, Perm: readWrite | remoting.PermInherit,
		})
	} else if c.TraceTopicEnable {
		topics = append(topics, remoting.RegisteredTopic{Name: c.TraceTopic, ReadQueues: 1, WriteQueues: 1, Perm: readWrite})
	}
	return topics
}

// retune returns once the NameServers know which topics may now be created.
func (b *Broker) retune(c Config) {
	b.tuned.set(c)
	b.engine.State.TopicChanges.Raise()
	b.registrar.Announce(context.Background())
}
