package cluster

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// nameServerTimeout is short, because a failover waits while a dead NameServer is asked.
const nameServerTimeout = 2 * time.Second

// An Exchange is some requests on one connection.
type Exchange func(ctx context.Context, conn *remoting.Conn) error

// Conn returns the connection to a broker group's leader. Pass what goes wrong on it to [Cluster.Report].
func (c *Cluster) Conn(ctx context.Context, broker string) (*remoting.Conn, error) {
	if c.ctx.Err() != nil {
		return nil, ErrClosed()
	}
	address, err := c.leaderAddress(ctx, broker)
	if err != nil {
		return nil, err
	}
	conn, err := c.brokers.Get(ctx, address)
	if err != nil && ctx.Err() == nil {
		c.suspect(address, unreachable)
	} else if err != nil {
		c.suspect(address, doubted) // The dial hangs, or the caller was in a hurry.
	}
	return conn, err
}

// Report looks for another leader if err, from a request on conn, suggests that there is one. It does not block.
func (c *Cluster) Report(conn *remoting.Conn, err error) {
	for _, reason := range [...]error{remoting.NotLeader, remoting.ShuttingDown, remoting.NoMajority, remoting.StoreFailed} {
		if errors.Is(err, reason) {
			c.suspect(conn.Address(), doubted)
		}
	}
}

// Try runs exchange once on the connection to a broker group's leader. Only ctx bounds it, so it suits long polls.
func (c *Cluster) Try(ctx context.Context, broker string, exchange Exchange) error {
	conn, err := c.Conn(ctx, broker)
	if err != nil {
		return err
	}
	if err = exchange(ctx, conn); err != nil {
		c.Report(conn, err)
	}
	return err
}

// Do repeats [Cluster.Try], each time within the request timeout, until it succeeds, fails for
// good or ctx ends. The exchange must be safe to repeat.
func (c *Cluster) Do(ctx context.Context, broker string, exchange Exchange) error {
	return c.Retry(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, c.config.RequestTimeout)
		defer cancel()
		return c.Try(ctx, broker, exchange)
	})
}

// Ask is [remoting.Conn.Ask] under [Cluster.Do].
func (c *Cluster) Ask(ctx context.Context, broker string, code remoting.Code, header remoting.Header, body, result any) (*remoting.Frame, error) {
	var reply *remoting.Frame
	err := c.Do(ctx, broker, func(ctx context.Context, conn *remoting.Conn) (err error) {
		reply, err = conn.Ask(ctx, code, header, body, result)
		return err
	})
	return reply, err
}

// Retry repeats attempt until it succeeds, fails for good or ctx ends.
func (c *Cluster) Retry(ctx context.Context, attempt func(context.Context) error) error {
	var last error
	for mayHaveHappened := false; ; {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		_, class := Classify(err)
		if class == remoting.ClassFinal {
			return err
		}
		mayHaveHappened = mayHaveHappened || class == remoting.ClassUnknown
		if last == nil || ctx.Err() == nil { // An attempt that was cut short says less than the one before.
			last = err
		}
		select {
		case <-time.After(c.Backoff()):
		case <-ctx.Done():
			return GiveUp(last, ctx.Err(), mayHaveHappened)
		case <-c.ctx.Done():
			return GiveUp(last, ErrClosed(), mayHaveHappened)
		}
	}
}

// Backoff returns the pause before a retry, with jitter of a fifth either way.
func (c *Cluster) Backoff() time.Duration {
	return time.Duration(float64(c.config.RetryBackoff) * (0.8 + 0.4*rand.Float64()))
}

// Direct runs exchange once, within the request timeout, against one NameServer or one replica.
func (c *Cluster) Direct(ctx context.Context, address string, exchange Exchange) error {
	return c.exchangeWithin(ctx, c.config.RequestTimeout, address, exchange)
}

func (c *Cluster) exchangeWithin(ctx context.Context, timeout time.Duration, address string, exchange Exchange) error {
	if c.ctx.Err() != nil {
		return ErrClosed()
	}
	attempt, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := c.direct.Get(attempt, address)
	if err != nil {
		return err
	}
	err = exchange(attempt, conn)
	if err != nil && attempt.Err() != nil && ctx.Err() == nil {
		conn.Close() // It may be half open, and would then never answer again.
	}
	return err
}

// NameServers returns the NameServers' addresses.
func (c *Cluster) NameServers() []string { return c.config.NameServers }

// AskNameServer reads from the first NameServer that has an answer.
func (c *Cluster) AskNameServer(ctx context.Context, code remoting.Code, header remoting.Header, result any) error {
	_, err := c.askNameServers(ctx, func(ctx context.Context, conn *remoting.Conn) error {
		_, err := conn.Ask(ctx, code, header, nil, result)
		return err
	})
	return err
}

// askNameServers returns which one answered. A refusal stands only if no other does better,
// since a NameServer that has just started knows nothing.
func (c *Cluster) askNameServers(ctx context.Context, exchange Exchange) (source int, err error) {
	var refusal error
	first, count := int(c.preferred.Load()), len(c.config.NameServers)
	for i := range count {
		source = (first + i) % count
		err = c.exchangeWithin(ctx, nameServerTimeout, c.config.NameServers[source], exchange)
		if err == nil {
			c.preferred.CompareAndSwap(int64(first), int64(source))
			return source, nil
		}
		if _, class := Classify(err); class == remoting.ClassFinal {
			refusal = err
		}
		if ctx.Err() != nil {
			if i == 0 { // Callers with little time must not all spend it on the same dead server.
				c.preferNextAfter(source)
			}
			break
		}
	}
	if refusal != nil {
		return 0, refusal
	}
	return 0, remoting.Errorf(remoting.NotSent, "no NameServer answers: %w", err)
}

func (c *Cluster) preferNextAfter(source int) {
	c.preferred.CompareAndSwap(int64(source), int64((source+1)%len(c.config.NameServers)))
}
