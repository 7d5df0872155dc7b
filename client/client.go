package client

import (
	"cmp"
	"context"
	"sync"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/client/internal/codec"
	"github.com/perigeemq/perigeemq/client/internal/consumer"
	"github.com/perigeemq/perigeemq/client/internal/producer"
)

// A Client sends, consumes and administers. It is safe for concurrent use, and one is enough for a process.
type Client struct {
	config  Config // With its defaults filled in.
	cluster *cluster.Cluster
	codecs  codec.Set

	producer *producer.Producer
	ids      *producer.IDs
	checks   *checks // Nil without a TxGroup.
	requests requests
	groups   consumer.Groups

	closing    context.Context // Ends when Close is called.
	beginClose context.CancelFunc
	closed     chan struct{} // Closed when the first Close returns.

	mu   sync.Mutex     // Orders new work against Close.
	work sync.WaitGroup // What Close waits for before it flushes.
}

// Dial returns a client once a NameServer has answered. The context bounds only that.
func Dial(ctx context.Context, config Config) (*Client, error) {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return nil, err
	}
	c := &Client{config: config, closed: make(chan struct{})}
	c.config.Credentials = Credentials{} // Printing a Client would show them.
	if config.TLS != nil {
		config.Dial = overTLS(config.Dial, config.TLS.Clone())
	}
	c.cluster = cluster.New(cluster.Config{
		NameServers:    config.NameServers,
		Dial:           config.Dial,
		Signer:         config.Credentials.signer(),
		Logger:         config.Logger,
		RequestTimeout: config.RequestTimeout,
		RetryBackoff:   config.RetryBackoff,
	})
	if !config.StartOffline {
		if _, err := c.cluster.Brokers(ctx); err != nil {
			c.cluster.Close()
			return nil, publicError(err)
		}
	}
	c.closing, c.beginClose = context.WithCancel(context.Background())
	c.producer, c.ids = producer.New(config.forProducer(c.cluster)), producer.NewIDs()
	if config.TxGroup != "" {
		c.checks = answerChecks(c)
	}
	return c, nil
}

// ID returns the name under which brokers and mqadmin list this client.
func (c *Client) ID() string { return c.cluster.ID() }

// begin registers work that Close must stop and wait for, such as a consumer. The returned context
// also ends when Close is called. Sends and connections keep working until finish is called.
func (c *Client) begin(ctx context.Context) (_ context.Context, finish func(), _ error) {
	if err := c.addWork(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.closing, cancel)
	return ctx, func() {
		stop()
		cancel()
		c.work.Done()
	}, nil
}

// addWork makes Close wait for a call of c.work.Done, unless it is too late.
func (c *Client) addWork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Err() != nil {
		return publicError(cluster.ErrClosed())
	}
	c.work.Add(1)
	return nil
}

// Close stops the consumers, waits for them and for running transactions, flushes the sends and
// disconnects. If ctx ends first, it disconnects at once, unfinished sends fail with [ErrClosed],
// and Close returns an error. Either way every callback has run by then. It may be called twice.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	first := c.closing.Err() == nil
	c.beginClose()
	c.mu.Unlock()
	if !first {
		return waitFor(ctx, c.closed)
	}
	defer close(c.closed)
	defer c.cluster.Close()

	idle := make(chan struct{})
	go func() {
		c.work.Wait()
		close(idle)
	}()
	workErr := waitFor(ctx, idle)
	return cmp.Or(publicError(c.producer.Close(ctx)), workErr)
}

func waitFor(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return errorf(ErrOutcomeUnknown, "the client closed with work unfinished: %w", ctx.Err())
	}
}
