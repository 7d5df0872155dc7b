package producer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
)

// patience is how long one broker may hold up a question that others can answer too.
const patience = 2 * time.Second

// resolveSoon has the topic's queues looked up, off the sender's goroutine. The caller holds the lock.
func (t *topic) resolveSoon() {
	t.stale = true
	if !t.resolving {
		t.resolving = true
		t.p.start(t.resolveLoop)
	}
}

func (t *topic) resolveLoop() {
	for t.keepResolving() {
		if err := t.resolve(false); err != nil && t.unresolved(err) && !t.p.pause() {
			return
		}
	}
}

func (t *topic) keepResolving() bool {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	t.resolving, t.stale = t.stale, false
	if !t.resolving && t.route == nil {
		t.forget() // Names that do not exist must not pile up.
	}
	return t.resolving
}

// resolve finds the route, and where keys go if that is wanted or some send needs it.
func (t *topic) resolve(wanted bool) error {
	route, err := t.p.findRoute(t.name)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(route, func(share remoting.QueueData) bool { return share.WriteQueues > 0 }) {
		return remoting.Errorf(remoting.Forbidden, "topic %q has no queue that takes messages", t.name)
	}
	t.p.mu.Lock()
	t.setRoute(route)
	routed, waiting := t.byKey != nil, len(t.unrouted.batches) > 0
	t.p.mu.Unlock()
	if !routed && !waiting && !wanted {
		return nil
	}

	layout, err := t.p.readLayout(t.name, route)
	if err != nil && !routed {
		return err
	}
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	if layout == nil {
		layout = t.layout // The groups seen so far are the best guess.
	}
	t.setLayout(route.With(layout))
	return nil
}

// unresolved counts err against the batches that wait for a look-up, and reports whether any still do.
func (t *topic) unresolved(err error) bool {
	t.p.mu.Lock()
	defer t.p.unlockAndTell()
	waiting := func() []*batch {
		if t.route == nil {
			return slices.Concat(t.loose.batches, t.unrouted.batches)
		}
		return slices.Clone(t.unrouted.batches)
	}
	t.cause = err
	for _, b := range waiting() {
		b.attempts++
		t.p.retryOrFail(b, err)
	}
	again := len(waiting()) > 0
	t.stale = t.stale || again
	return again
}

// findRoute returns a topic's route, or the one that it will have once sends have created it.
func (p *Producer) findRoute(name string) (cluster.Route, error) {
	c := p.config.Cluster
	route, err := c.Route(p.ctx, name)
	if !errors.Is(err, remoting.TopicNotFound) {
		return route, err
	}
	brokers, err := c.Brokers(p.ctx)
	if err != nil {
		return nil, err
	}
	if len(brokers) == 0 {
		return nil, remoting.Errorf(remoting.NotLeader, "no broker has registered with the NameServers")
	}
	template, templateErr := c.Lookup(p.ctx, remoting.DefaultTopic)
	// Again, because the topic's broker may have registered only since the first time.
	if route, err = c.Lookup(p.ctx, name); !errors.Is(err, remoting.TopicNotFound) {
		return route, err
	}
	switch {
	case templateErr == nil:
		return p.create(name, template), nil
	case !errors.Is(templateErr, remoting.TopicNotFound):
		return nil, templateErr
	case slices.ContainsFunc(brokers, func(b remoting.BrokerData) bool { return b.Leader() == "" }):
		return nil, remoting.Errorf(remoting.NotLeader, "topic %q has no route, and a broker group has no leader", name)
	}
	return nil, remoting.Errorf(remoting.TopicNotFound,
		"topic %q does not exist, and no broker creates topics on first use; create it with mqadmin", name)
}

// create asks each broker group outright for a new topic, and returns its route. A send would create the topic
// too, but only on its own group, which would move keys as the route grew, and before readers can find it.
func (p *Producer) create(name string, template cluster.Route) cluster.Route {
	route := slices.Clone(template)
	for i := range route {
		queues := min(route[i].WriteQueues, p.config.DefaultQueues)
		route[i].ReadQueues, route[i].WriteQueues, route[i].Perm = queues, queues, remoting.PermRead|remoting.PermWrite
	}
	var wg sync.WaitGroup
	for _, share := range route {
		wg.Go(func() {
			err := p.askOnce(share.BrokerName, remoting.CodeUpsertTopic, &remoting.UpsertTopicHeader{
				Topic: name, ReadQueues: share.ReadQueues, WriteQueues: share.WriteQueues, Perm: share.Perm,
				Attributes: "+" + remoting.AttributeLayout + "=" + route.Layout(), CreateOnly: true,
			}, nil, nil)
			if err != nil && !errors.Is(err, remoting.TopicExists) {
				p.config.Logger.Info("topic not created yet; the first send will", "topic", name, "broker", share.BrokerName, "error", err)
			}
		})
	}
	wg.Wait()
	actual, _ := p.config.Cluster.Lookup(p.ctx, name) // Another client may have come first, with other queues.
	return actual.With(route)
}

// readLayout returns the layout that the first broker to answer has on record, if it has one.
func (p *Producer) readLayout(name string, route cluster.Route) (_ cluster.Route, err error) {
	for _, share := range route {
		var config remoting.TopicConfig
		err = p.askOnce(share.BrokerName, remoting.CodeTopicConfig, &remoting.TopicHeader{Topic: name}, nil, &config)
		if layout := config.Attributes[remoting.AttributeLayout]; layout != "" {
			return cluster.ParseLayout(layout)
		}
		if err == nil || errors.Is(err, remoting.TopicNotFound) {
			return nil, nil
		}
	}
	return nil, err
}

func (p *Producer) askOnce(broker string, code remoting.Code, header remoting.Header, body, result any) error {
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	return p.config.Cluster.Try(ctx, broker, func(ctx context.Context, conn *remoting.Conn) error {
		_, err := conn.Ask(ctx, code, header, body, result)
		return err
	})
}
