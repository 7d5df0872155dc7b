package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/perigeemq/perigeemq/remoting"
)

// JoinProducers enters the client in a producer group, on every broker of the cluster.
func (c *Cluster) JoinProducers(group string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.producers = append(c.producers, remoting.ProducerData{Group: group})
	for _, l := range c.links {
		l.stale.Store(true)
	}
	c.refreshSoon()
}

// Ping sends a group's leader a heartbeat. Once it succeeds, that leader knows the client's groups.
func (c *Cluster) Ping(ctx context.Context, broker string) error {
	conn, err := c.Conn(ctx, broker)
	if err != nil {
		return err
	}
	c.mu.Lock()
	l := c.links[conn.Address()]
	current := l != nil && l.conn == conn
	c.mu.Unlock()
	if !current {
		return remoting.Errorf(remoting.NotSent, "the connection to %s has ended", conn.Address())
	}
	return c.announce(ctx, l)
}

// Join enters the client in a consumer group, or replaces its entry, and waits for the brokers
// that are connected or hold a subscribed topic whose route is cached. Whatever it returns, the
// entry stands until [Cluster.Leave], and brokers that missed it are told later.
func (c *Cluster) Join(ctx context.Context, group remoting.ConsumerData) error {
	c.mu.Lock()
	c.consumers[group.Group] = group
	brokers := c.consumedBrokers()
	c.mu.Unlock()
	dialErr := inParallel(slices.Collect(maps.Keys(brokers)), func(broker string) error {
		_, err := c.Conn(ctx, broker)
		return err
	})
	return errors.Join(inParallel(c.openLinks(), func(l *link) error { return c.announce(ctx, l) }), dialErr)
}

// Leave takes the client out of a consumer group, and waits for the connected brokers.
func (c *Cluster) Leave(ctx context.Context, group string) error {
	c.mu.Lock()
	delete(c.consumers, group)
	c.mu.Unlock()
	request := remoting.Request{Code: remoting.CodeUnregister, Header: &remoting.UnregisterHeader{ClientID: c.id, ConsumerGroup: group}}
	return inParallel(c.openLinks(), func(l *link) error {
		answer, err := c.sendInTurn(ctx, l, func() (remoting.Request, error) { return request, nil })
		if err != nil {
			l.conn.Close() // Membership ends with the connection; otherwise its queues would go unread.
			return err
		}
		return await(ctx, answer)
	})
}

func (c *Cluster) openLinks() []*link {
	c.mu.Lock()
	defer c.mu.Unlock()
	var open []*link
	for _, l := range c.links {
		if l.conn != nil && l.conn.Err() == nil {
			open = append(open, l)
		}
	}
	return open
}

// announce sends a heartbeat and waits for its answer.
func (c *Cluster) announce(ctx context.Context, l *link) error {
	answer, err := c.sendHeartbeat(ctx, l)
	if err != nil {
		return err
	}
	return await(ctx, answer)
}

func (c *Cluster) sendHeartbeat(ctx context.Context, l *link) (<-chan error, error) {
	return c.sendInTurn(ctx, l, func() (remoting.Request, error) {
		l.stale.Store(false)
		c.mu.Lock()
		heartbeat := remoting.Heartbeat{ClientID: c.id, Producers: c.producers, Consumers: slices.Collect(maps.Values(c.consumers))}
		c.mu.Unlock()
		body, err := remoting.EncodeBody(remoting.Msgpack, &heartbeat)
		return remoting.Request{Code: remoting.CodeHeartbeat, Body: body}, err
	})
}

// sendInTurn builds and writes a request about membership. Any failure brings on another heartbeat.
func (c *Cluster) sendInTurn(ctx context.Context, l *link, build func() (remoting.Request, error)) (<-chan error, error) {
	answer := make(chan error, 1)
	done := func(_ *remoting.Frame, err error) {
		if err != nil {
			l.stale.Store(true)
			c.Report(l.conn, err)
		}
		answer <- err
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		l.stale.Store(true)
		return nil, ctx.Err()
	}
	request, err := build()
	if err == nil {
		err = l.conn.Go(ctx, request, c.config.RequestTimeout, done)
	}
	if err != nil {
		l.stale.Store(true)
	}
	return answer, err
}

func await(ctx context.Context, answer <-chan error) error {
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func inParallel[T any](items []T, do func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = do(item) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
