package decide

import (
	"cmp"
	"errors"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

const (
	retryCustomized  = "CUSTOMIZED"
	retryExponential = "EXPONENTIAL"
	maxRetryDelays   = 64
)

// NoGroup is the error for a consumer group that does not exist.
func NoGroup(name string) error {
	return remoting.Errorf(remoting.GroupNotFound, "consumer group %q does not exist on this broker; create it with `mqadmin group add`", name)
}

// NewGroup returns the settings of a group that nobody has configured.
func NewGroup(name string) fact.Group {
	defaults := remoting.DefaultGroupConfig(name)
	return fact.Group{Name: name, RetryQueues: defaults.RetryQueues, MaxRetries: defaults.RetryMaxTimes}
}

// EnsureGroup returns the group, created if need be and allowed.
func (p *Policy) EnsureGroup(d *Draft, name string) (fact.Group, error) {
	if g, ok := d.State.Groups.Latest(name); ok && !g.Shelved() {
		return g, nil
	}
	if !p.AutoCreateGroups {
		return fact.Group{}, NoGroup(name)
	}
	if err := remoting.ValidateGroup(name); err != nil {
		return fact.Group{}, err
	}
	return putGroup(d, NewGroup(name))
}

// EnsureRetryTopic returns the topic through which the group's failed messages come back.
func EnsureRetryTopic(d *Draft, g fact.Group) (fact.Topic, error) {
	topic, err := ensureTopic(d, remoting.RetryTopic(g.Name), max(g.RetryQueues, 1))
	if errors.Is(err, remoting.QuotaExceeded) {
		return ensureTopic(d, remoting.RetryTopic(g.Name), 1)
	}
	return topic, err
}

func putGroup(d *Draft, g fact.Group) (fact.Group, error) {
	if g.ID == 0 {
		if shelved, ok := d.State.Groups.Latest(fact.ShelfPrefix + g.Name); ok {
			g.ID, g.CopiesGone = shelved.ID, shelved.CopiesGone
			return g, replaceGroup(d, shelved, g)
		}
		if err := roomForGroup(d); err != nil {
			return g, err
		}
		g.ID = d.Position()
	}
	if err := d.Need(fact.SizeOf(g)); err != nil {
		return g, err
	}
	d.State.Groups.Put(d.Batch, g)
	return g, nil
}

// UpsertGroup creates or changes a group.
func (p *Policy) UpsertGroup(d *Draft, c remoting.GroupConfig) error {
	if c.RetryQueues < 0 || c.RetryQueues > MaxQueues || c.RetryMaxTimes < 0 {
		return remoting.Errorf(remoting.Invalid, "retryQueueNums is %d and retryMaxTimes is %d; neither may be negative, and there are at most %d queues",
			c.RetryQueues, c.RetryMaxTimes, MaxQueues)
	}
	g, _ := d.State.Groups.Latest(c.Name)
	if c.ConsumeEnable {
		if err := mayRelease(d, g); err != nil {
			return err
		}
	}
	g.Name, g.Paused, g.NoBroadcast, g.Ordered = c.Name, !c.ConsumeEnable, !c.ConsumeBroadcastEnable, c.ConsumeOrderly
	g.RetryQueues, g.MaxRetries = c.RetryQueues, c.RetryMaxTimes
	var err error
	if g.Backoff, err = p.backoffOf(c.RetryPolicy); err != nil {
		return err
	}
	if g.Attributes, err = changeAttributes(g.Attributes, c.Attributes); err != nil {
		return err
	}
	_, err = putGroup(d, g)
	return err
}

func (p *Policy) backoffOf(policy remoting.RetryPolicy) (b fact.Backoff, _ error) {
	outOfRange := func(millis int64) bool { return millis < 0 || millis > p.MaxDelay.Milliseconds() }
	switch {
	case policy.Type == retryExponential:
		e := cmp.Or(policy.Exponential, &remoting.ExponentialRetry{InitialMillis: 5000, MaxMillis: 7_200_000, Multiplier: 2})
		if e.InitialMillis < 1 || e.MaxMillis < e.InitialMillis || outOfRange(e.MaxMillis) || e.Multiplier < 1 || e.Multiplier > 1000 {
			return b, remoting.Errorf(remoting.Invalid, "an exponential back-off needs 0 < initial <= max <= %v, and a multiplier from 1 to 1000", p.MaxDelay)
		}
		return fact.Backoff{Initial: e.InitialMillis, Max: e.MaxMillis, Multiplier: e.Multiplier}, nil
	case policy.Customized != nil:
		delays := policy.Customized.DelaysMillis
		if len(delays) > maxRetryDelays || slices.ContainsFunc(delays, outOfRange) {
			return b, remoting.Errorf(remoting.Invalid, "a back-off has at most %d delays, each from 0 to %v", maxRetryDelays, p.MaxDelay)
		}
		return fact.Backoff{Delays: delays}, nil
	}
	return b, nil
}

// ConfigOf undoes [Policy.UpsertGroup].
func ConfigOf(g fact.Group) remoting.GroupConfig {
	c := remoting.DefaultGroupConfig(g.Name)
	c.ConsumeEnable, c.ConsumeBroadcastEnable, c.ConsumeOrderly = !g.Paused, !g.NoBroadcast, g.Ordered
	c.RetryQueues, c.RetryMaxTimes, c.Attributes = g.RetryQueues, g.MaxRetries, g.Attributes
	if b := g.Backoff; len(b.Delays) > 0 {
		c.RetryPolicy = remoting.RetryPolicy{Type: retryCustomized, Customized: &remoting.CustomizedRetry{DelaysMillis: b.Delays}}
	} else if b.Initial > 0 {
		c.RetryPolicy = remoting.RetryPolicy{
			Type: retryExponential, Exponential: &remoting.ExponentialRetry{InitialMillis: b.Initial, MaxMillis: b.Max, Multiplier: b.Multiplier},
		}
	}
	return c
}

// DeleteGroup deletes a group, if there is one, shelved or not. Its offsets and locks are swept up later.
func DeleteGroup(d *Draft, name string) error {
	g, ok := d.State.Groups.Latest(name)
	if !ok {
		if g, ok = d.State.Groups.Latest(fact.ShelfPrefix + name); !ok {
			return nil
		}
	}
	if err := d.Need(fact.RowSize); err != nil {
		return err
	}
	d.State.Groups.Delete(d.Batch, fact.Group{ID: g.ID, Name: g.Name})
	return nil
}

// ShelveGroup deletes a group, but keeps its offsets for the next group of that name.
func ShelveGroup(d *Draft, name string) error {
	g, ok := d.State.Groups.Latest(name)
	if !ok {
		return nil
	}
	if err := mayRelease(d, g); err != nil {
		return err
	}
	return replaceGroup(d, g, fact.Group{ID: g.ID, Name: fact.ShelfPrefix + name, CopiesGone: g.CopiesGone})
}

// replaceGroup gives an id, and so the offsets, another name.
func replaceGroup(d *Draft, old, next fact.Group) error {
	gone := fact.Group{ID: old.ID, Name: old.Name}
	if err := d.Need(fact.SizeOf(gone) + fact.SizeOf(next)); err != nil {
		return err
	}
	d.State.Groups.Put(d.Batch, next) // First, so that no census finds the id without a row.
	d.State.Groups.Delete(d.Batch, gone)
	return nil
}
