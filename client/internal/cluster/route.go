package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// A Route is a topic's share on each broker group, sorted by name. It is never changed.
type Route []remoting.QueueData

// ReadQueues returns the topic's readable queues, in the order by which Apache's clients share them out.
func (r Route) ReadQueues(topic string) []remoting.Queue {
	var queues []remoting.Queue
	for _, share := range r {
		if share.Perm&remoting.PermRead != 0 {
			for id := range share.ReadQueues {
				queues = append(queues, remoting.Queue{BrokerName: share.BrokerName, QueueID: id, Topic: topic})
			}
		}
	}
	return queues
}

// A topic is the cache entry for one route.
type topic struct {
	route       Route     // Nil until one is found. The last one found stays, whatever NameServers say later.
	due         time.Time // When to read it again.
	asked       time.Time // When the read began that found route.
	used        time.Time
	unsureUntil time.Time // It lost a broker, perhaps only because a NameServer restarted.
	watchers    listeners[func()]
}

// Route returns a topic's cached route, or else looks it up.
func (c *Cluster) Route(ctx context.Context, name string) (Route, error) {
	if route := c.Cached(name); route != nil {
		return route, nil
	}
	return c.Lookup(ctx, name)
}

// Cached returns a topic's cached route, or nil.
func (c *Cluster) Cached(name string) Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[name]
	if t == nil {
		return nil
	}
	t.used = time.Now()
	return t.route
}

// Lookup asks the NameServers for a topic's route, and caches what it finds.
func (c *Cluster) Lookup(ctx context.Context, name string) (Route, error) {
	var answer remoting.Route
	asked := time.Now()
	source, err := c.askNameServers(ctx, func(ctx context.Context, conn *remoting.Conn) error {
		_, err := conn.Ask(ctx, remoting.CodeRoute, &remoting.TopicHeader{Topic: name}, nil, &answer)
		return err
	})
	if err != nil {
		return nil, err
	}
	route := append(Route{}, answer.Queues...)
	slices.SortFunc(route, func(a, b remoting.QueueData) int { return cmp.Compare(a.BrokerName, b.BrokerName) })

	c.mu.Lock()
	c.learnLeaders(source, answer.Brokers)
	t := c.topic(name)
	changed := t.update(route, asked)
	c.mu.Unlock()
	if changed {
		for _, watcher := range t.watchers.all() {
			(*watcher)()
		}
		c.refreshSoon() // To connect to new brokers.
	}
	return route, nil
}

func (t *topic) update(route Route, asked time.Time) (changed bool) {
	if asked.Before(t.asked) {
		return false
	}
	if len(route) < len(t.route) {
		t.unsureUntil = asked.Add(2 * alertPeriod)
	}
	changed = t.route == nil || !slices.Equal(t.route, route)
	t.route, t.asked, t.due = route, asked, asked.Add(refreshInterval)
	if asked.Before(t.unsureUntil) {
		t.due = asked.Add(searchInterval)
	}
	return changed
}

// topic returns a cache entry, new if need be. The caller holds c.mu.
func (c *Cluster) topic(name string) *topic {
	t := c.topics[name]
	if t == nil {
		t = &topic{used: time.Now()}
		c.topics[name] = t
	}
	return t
}

// Watch calls changed whenever the topic's route appears or changes, until stop is called. The
// topic need not exist yet. The function must not block.
func (c *Cluster) Watch(name string, changed func()) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refreshSoon()
	return c.topic(name).watchers.add(changed)
}

// Invalidate has a topic's route read again soon. It does not block.
func (c *Cluster) Invalidate(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.topics[name]; t != nil {
		t.due = time.Time{}
		c.refreshSoon()
	}
}

// Forget drops the cached route of a topic that is known to be deleted.
func (c *Cluster) Forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.topics[name]; t != nil {
		t.route, t.due, t.asked = nil, time.Time{}, time.Now()
	}
}

// rereadRoutes reads the routes that are due, or all, and drops those that nobody uses.
func (c *Cluster) rereadRoutes(all bool) {
	var due []string
	now := time.Now()
	c.mu.Lock()
	for name, t := range c.topics {
		switch {
		case len(t.watchers.all()) > 0 && t.route == nil && !now.Before(t.due):
			t.due, due = now.Add(searchInterval), append(due, name)
		case len(t.watchers.all()) == 0 && (t.route == nil || t.asked.Sub(t.used) > routeLife):
			delete(c.topics, name)
		case all || !now.Before(t.due):
			t.due, due = now.Add(alertPeriod), append(due, name) // A success puts it off further.
		}
	}
	c.mu.Unlock()
	for _, name := range due {
		if _, err := c.Lookup(c.ctx, name); err != nil && !errors.Is(err, remoting.TopicNotFound) {
			c.config.Logger.Debug("cannot reread routes; the cached ones stay", "error", err)
			return
		}
	}
}
