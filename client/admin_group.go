package client

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// A Group is a consumer group's settings. Only Name is required.
type Group struct {
	Name string
	// MaxAttempts is how often a message is handled before it becomes a dead letter, unless the
	// member that failed has a limit of its own. The default is 17.
	MaxAttempts int
	// Backoff is the delay before each retry; the last one repeats. The default rises from 10 s to 2 h.
	Backoff []time.Duration
	// Paused holds back the group's messages, without spending their attempts.
	Paused bool
}

// A GroupInfo describes a consumer group that exists.
type GroupInfo struct {
	Group            // As the first of Brokers has it, but Paused if it is paused on any.
	Brokers []string // The broker groups that know it.
	Uneven  bool     // They disagree on its settings. Any update evens them out.
}

// A GroupChange holds the settings to change. Nil leaves one as it is.
type GroupChange struct {
	MaxAttempts *int
	Backoff     *[]time.Duration // An empty list restores the default.
	Paused      *bool
}

// Groups returns every consumer group, by name.
func (a *Admin) Groups(ctx context.Context) ([]GroupInfo, error) {
	_, held, err := a.listGroups(ctx)
	if err != nil {
		return nil, err
	}
	return describeGroups(held), nil
}

// Group returns a consumer group's settings, or [ErrGroupNotFound].
func (a *Admin) Group(ctx context.Context, name string) (GroupInfo, error) {
	_, held, err := a.existingGroup(ctx, name)
	if err != nil {
		return GroupInfo{}, err
	}
	return describeGroups(held)[0], nil
}

// CreateGroup creates a consumer group on every broker group. It fails with [ErrConflict] if one has it already.
// After [ErrIncomplete], [Admin.UpdateGroup] gives it to those that were down.
func (a *Admin) CreateGroup(ctx context.Context, group Group) error {
	return a.wholly(ctx, "", func() error { return a.createGroup(ctx, group) })
}

func (a *Admin) createGroup(ctx context.Context, group Group) error {
	config := remoting.DefaultGroupConfig(group.Name)
	change := GroupChange{Backoff: &group.Backoff, Paused: &group.Paused}
	if group.MaxAttempts != 0 {
		change.MaxAttempts = &group.MaxAttempts
	}
	if err := change.applyTo(&config); err != nil {
		return err
	}
	brokers, held, err := a.findGroup(ctx, group.Name)
	if err != nil {
		return err
	}
	if len(held) > 0 {
		return errorf(ErrConflict, "group %q exists already", group.Name)
	}
	return a.writeGroup(ctx, brokers, config)
}

// UpdateGroup changes a consumer group on every broker group, also where it has not consumed yet.
func (a *Admin) UpdateGroup(ctx context.Context, name string, change GroupChange) error {
	return a.wholly(ctx, "", func() error { return a.updateGroup(ctx, name, change) })
}

func (a *Admin) updateGroup(ctx context.Context, name string, change GroupChange) error {
	brokers, held, err := a.existingGroup(ctx, name)
	if err != nil {
		return err
	}
	config := held[0].GroupConfig
	config.ConsumeEnable = !describeGroups(held)[0].Paused
	config.Attributes = nil // Here they would be changes.
	if err := change.applyTo(&config); err != nil {
		return err
	}
	return a.writeGroup(ctx, brokers, config)
}

// PauseGroup holds back a group's messages until [Admin.ResumeGroup], through restarts and failovers.
// Members stay connected, and finish the messages that they have fetched.
func (a *Admin) PauseGroup(ctx context.Context, name string) error {
	return a.UpdateGroup(ctx, name, GroupChange{Paused: new(true)})
}

// ResumeGroup undoes [Admin.PauseGroup].
func (a *Admin) ResumeGroup(ctx context.Context, name string) error {
	return a.UpdateGroup(ctx, name, GroupChange{Paused: new(false)})
}

// DeleteGroup deletes a consumer group with its offsets, its waiting retries and its dead letters,
// or returns [ErrGroupNotFound]. Stop its members first: where brokers create groups on first use,
// a member brings it back.
func (a *Admin) DeleteGroup(ctx context.Context, name string) error {
	return a.wholly(ctx, "", func() error { return a.deleteGroup(ctx, name) })
}

func (a *Admin) deleteGroup(ctx context.Context, name string) error {
	brokers, _, err := a.existingGroup(ctx, name)
	if err != nil {
		return err
	}
	// The group goes last, so that a call that fails halfway can be repeated.
	for _, topic := range []string{remoting.RetryTopic(name), remoting.DeadLetterTopic(name)} {
		if err := a.removeTopic(ctx, topic, brokers); err != nil {
			return err
		}
	}
	return onEach(brokers, func(broker string) error {
		_, err := a.ask(ctx, broker, remoting.CodeDeleteGroup, &remoting.DeleteGroupHeader{Group: name, CleanOffsets: true}, nil, nil)
		return err
	})
}

func (change GroupChange) applyTo(config *remoting.GroupConfig) error {
	if attempts := change.MaxAttempts; attempts != nil {
		if *attempts < 1 || *attempts > math.MaxInt32 {
			return errorf(ErrInvalid, "a message cannot have %d attempts; 1 means no retry", *attempts)
		}
		config.RetryMaxTimes = int32(*attempts - 1)
	}
	if change.Backoff != nil {
		var delays []int64
		for _, delay := range *change.Backoff {
			if delay < time.Millisecond {
				return errorf(ErrInvalid, "a retry's delay is %v; give 1ms or more", delay)
			}
			delays = append(delays, delay.Milliseconds())
		}
		config.RetryPolicy = remoting.RetryPolicy{}
		if len(delays) > 0 {
			config.RetryPolicy = remoting.RetryPolicy{Type: customizedRetry, Customized: &remoting.CustomizedRetry{DelaysMillis: delays}}
		}
	}
	if change.Paused != nil {
		config.ConsumeEnable = !*change.Paused
	}
	return nil
}

// The types of a [remoting.RetryPolicy].
const (
	customizedRetry  = "CUSTOMIZED"
	exponentialRetry = "EXPONENTIAL"
)

// backoffOf lists a policy's delays. An exponential one comes from Apache's tools.
func backoffOf(policy remoting.RetryPolicy) (delays []time.Duration) {
	var millis []int64
	if e := policy.Exponential; policy.Type == exponentialRetry && e != nil {
		millis = []int64{min(e.InitialMillis, e.MaxMillis)}
		for last := millis[0]; 0 < last && last < e.MaxMillis && e.Multiplier > 1; millis = append(millis, last) {
			if last > e.MaxMillis/e.Multiplier {
				last = e.MaxMillis
			} else {
				last *= e.Multiplier
			}
		}
	} else if policy.Customized != nil {
		millis = policy.Customized.DelaysMillis
	}
	for _, delay := range millis {
		delays = append(delays, time.Duration(delay)*time.Millisecond)
	}
	return delays
}

func (a *Admin) writeGroup(ctx context.Context, brokers []string, config remoting.GroupConfig) error {
	return onEach(brokers, func(broker string) error {
		_, err := a.ask(ctx, broker, remoting.CodeUpsertGroup, nil, &config, nil)
		return err
	})
}

// A heldGroup is a consumer group as one broker group has it.
type heldGroup struct {
	remoting.GroupConfig
	broker string
}

// listGroups returns every broker group, and their consumer groups by name and then broker.
func (a *Admin) listGroups(ctx context.Context) (brokers []string, held []heldGroup, err error) {
	if brokers, err = a.brokerNames(ctx); err != nil {
		return nil, nil, err
	}
	held, err = gather(brokers, func(broker string) (held []heldGroup, err error) {
		var list remoting.GroupConfigs
		_, err = a.ask(ctx, broker, remoting.CodeListGroups, nil, nil, &list)
		for _, config := range list.Groups {
			held = append(held, heldGroup{config, broker})
		}
		return held, err
	})
	slices.SortStableFunc(held, func(a, b heldGroup) int { return cmp.Compare(a.Name, b.Name) })
	return brokers, held, err
}

func (a *Admin) findGroup(ctx context.Context, name string) (brokers []string, held []heldGroup, err error) {
	if err := remoting.ValidateGroup(name); err != nil {
		return nil, nil, publicError(err)
	}
	brokers, held, err = a.listGroups(ctx)
	return brokers, slices.DeleteFunc(held, func(h heldGroup) bool { return h.Name != name }), err
}

func (a *Admin) existingGroup(ctx context.Context, name string) (brokers []string, held []heldGroup, err error) {
	if brokers, held, err = a.findGroup(ctx, name); err == nil && len(held) == 0 {
		err = noGroup(name)
	}
	return brokers, held, err
}

func noGroup(name string) error { return errorf(ErrGroupNotFound, "group %q does not exist", name) }

// describeGroups merges what the broker groups say of each consumer group.
func describeGroups(held []heldGroup) (groups []GroupInfo) {
	for _, h := range held {
		group := Group{Name: h.Name, MaxAttempts: int(h.RetryMaxTimes) + 1, Backoff: backoffOf(h.RetryPolicy), Paused: !h.ConsumeEnable}
		if len(groups) == 0 || groups[len(groups)-1].Name != h.Name {
			groups = append(groups, GroupInfo{Group: group})
		}
		info := &groups[len(groups)-1]
		info.Brokers = append(info.Brokers, h.broker)
		info.Uneven = info.Uneven || group.MaxAttempts != info.MaxAttempts || group.Paused != info.Paused ||
			!slices.Equal(group.Backoff, info.Backoff)
		info.Paused = info.Paused || group.Paused
	}
	return groups
}
