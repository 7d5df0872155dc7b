package cluster

import (
	"context"
	"maps"
	"time"
)

const (
	refreshInterval = 30 * time.Second       // For routes and leaders, while all is well.
	searchInterval  = time.Second            // For a route that is expected to appear.
	roundInterval   = 100 * time.Millisecond // The least time between two rounds.
	routeLife       = 10 * time.Minute       // For a route that nobody asks for.
)

func (c *Cluster) refreshSoon() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// refreshLoop belongs to the Cluster. However many callers see trouble, it asks once a round.
func (c *Cluster) refreshLoop() {
	var registered map[string]string // Each group's leader, as last read.
	var due time.Time
	for {
		select {
		case <-c.wake:
		case <-time.After(searchInterval):
		case <-c.ctx.Done():
			return
		}
		c.mu.Lock()
		alert := time.Now().Before(c.alertUntil)
		c.mu.Unlock()

		changed := false
		if alert || !time.Now().Before(due) {
			due = time.Now().Add(alertPeriod)
			if latest := c.rereadLeaders(); len(latest) > 0 {
				changed = registered != nil && !maps.Equal(registered, latest)
				registered, due = latest, time.Now().Add(refreshInterval)
			}
			c.tryOtherReplicas()
		}
		c.rereadRoutes(changed)
		c.stayConnected(registered)

		select {
		case <-time.After(roundInterval):
		case <-c.ctx.Done():
		}
		if alert {
			c.refreshSoon()
		}
	}
}

func (c *Cluster) rereadLeaders() map[string]string {
	brokers, err := c.Brokers(c.ctx)
	if err != nil {
		c.config.Logger.Debug("cannot reread leaders; the cached ones stay", "error", err)
	}
	leaders := map[string]string{}
	for _, broker := range brokers {
		leaders[broker.BrokerName] = broker.Leader()
	}
	return leaders
}

// stayConnected dials the leaders that must be able to call this client: all of them for
// check-backs, and those of its topics for changes to a consumer group.
func (c *Cluster) stayConnected(registered map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := c.consumedBrokers()
	if len(c.producers) > 0 {
		for broker := range registered {
			wanted[broker] = true
		}
	}
	for broker := range wanted {
		l := c.leaders[broker]
		if l == nil || c.links[l.address] != nil || l.dialing {
			continue
		}
		l.dialing = true
		c.wg.Go(func() {
			ctx, cancel := context.WithTimeout(c.ctx, c.config.RequestTimeout)
			defer cancel()
			_, _ = c.Conn(ctx, broker) // A failure starts the next round.
			c.mu.Lock()
			defer c.mu.Unlock()
			l.dialing = false
		})
	}
}

// consumedBrokers returns the brokers that must know the client's consumer groups. The caller holds c.mu.
func (c *Cluster) consumedBrokers() map[string]bool {
	brokers := map[string]bool{}
	for _, group := range c.consumers {
		for _, subscription := range group.Subscriptions {
			if t := c.topics[subscription.Topic]; t != nil {
				for _, share := range t.route {
					brokers[share.BrokerName] = true
				}
			}
		}
	}
	return brokers
}
