package clients

import (
	"slices"

	"github.com/perigeemq/perigeemq/remoting"
)

// What one connection may announce.
const (
	maxIDLength      = 512
	maxIDs           = 16
	maxGroups        = 4096
	maxSubscriptions = 16 << 10
)

// What all connections may announce together.
const (
	maxAllSubscriptions = 1_000_000
	maxAllFilterBytes   = 32 << 20
)

func validate(h *remoting.Heartbeat) error {
	if h.ClientID == "" || len(h.ClientID) > maxIDLength {
		return remoting.Errorf(remoting.Invalid, "a client id has from 1 to %d bytes, not %d", maxIDLength, len(h.ClientID))
	}
	subscriptions := 0
	for _, c := range h.Consumers {
		if err := remoting.ValidateGroup(c.Group); err != nil {
			return err
		}
		longest := max(len(c.ConsumeType), len(c.MessageModel), len(c.ConsumeFrom))
		for _, s := range c.Subscriptions {
			longest = max(longest, len(s.Topic), len(s.ExpressionType))
		}
		if longest > maxIDLength {
			return remoting.Errorf(remoting.Invalid, "a name in the subscriptions of group %q has %d bytes; the limit is %d", c.Group, longest, maxIDLength)
		}
		subscriptions += len(c.Subscriptions)
	}
	if len(h.Consumers) > maxGroups || len(h.Producers) > maxGroups || subscriptions > maxSubscriptions {
		return remoting.Errorf(remoting.TooLarge, "a client may be in %d groups of each kind, with %d subscriptions in all; spread them over more clients",
			maxGroups, maxSubscriptions)
	}
	return nil
}

// A load is what clients have announced. A member without subscriptions counts as one, and so does a producer.
type load struct{ subscriptions, filterBytes int }

func (l *load) add(m *Member, sign int) {
	l.subscriptions += sign * max(len(m.Subscriptions), 1)
	for _, s := range m.Subscriptions {
		l.filterBytes += sign * len(s.Expression)
	}
}

// roomFor refuses a heartbeat only if it asks for more than its connection has. c is nil for a new connection.
func (r *Registry) roomFor(c *client, h *remoting.Heartbeat) error {
	if c == nil {
		c = new(client)
	}
	var more load
	for _, m := range c.members {
		more.add(m, -1)
	}
	for _, data := range h.Consumers {
		more.subscriptions += max(len(data.Subscriptions), 1)
		for _, s := range data.Subscriptions {
			more.filterBytes += len(s.Expression)
		}
	}
	for _, producer := range h.Producers {
		if enlistable(c.producing, producer.Group) {
			more.subscriptions++
		}
	}
	switch {
	case more.subscriptions > 0 && r.load.subscriptions+more.subscriptions > maxAllSubscriptions:
		return remoting.Errorf(remoting.QuotaExceeded, "the broker takes %d subscriptions from all its clients, which is the most; "+
			"stop clients, or spread the groups over more brokers", maxAllSubscriptions)
	case more.filterBytes > 0 && r.load.filterBytes+more.filterBytes > maxAllFilterBytes:
		return remoting.Errorf(remoting.QuotaExceeded, "the broker takes %d MiB of filters from all its clients, which is the most; shorten some",
			maxAllFilterBytes>>20)
	}
	return nil
}

// enlistable reports whether a name would be new to one of a client's lists, and has room there.
func enlistable(own []string, name string) bool {
	return name != "" && len(name) <= maxIDLength && len(own) < maxGroups && !slices.Contains(own, name)
}

// narrow takes out of a heartbeat the groups and topics that the client does not have yet.
func (c *client) narrow(h *remoting.Heartbeat) *remoting.Heartbeat {
	h.Producers = nil
	h.Consumers = slices.DeleteFunc(h.Consumers, func(data remoting.ConsumerData) bool { return c.members[data.Group] == nil })
	for i, data := range h.Consumers {
		h.Consumers[i].Subscriptions = slices.DeleteFunc(data.Subscriptions, func(s remoting.Subscription) bool {
			_, has := c.members[data.Group].Subscriptions[s.Topic]
			return !has
		})
	}
	return h
}
