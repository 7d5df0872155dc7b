// Package load keeps a cluster busy through the SDK, and records all that happens in a history.
package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

const (
	ordersTopic = "orders" // Keyed messages.
	jobsTopic   = "jobs"   // Plain messages, timers and transactions.

	instances = 2 // Of each producer, reader and group member.
)

var (
	ledger  = history.Group{Name: "ledger", Topic: ordersTopic, Ordered: true}
	workers = history.Group{Name: "workers", Topic: jobsTopic}
)

// Config describes a [Load].
type Config struct {
	NameServers []string
	Replicas    []string // Their addresses for clients.
	// Dial opens the load's connections to brokers.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Rate is in keyed messages a second. Jobs add about a tenth.
	Rate int
	// Soak, unless it is zero, is the length of a soak. That adds every other kind of message, visitors, and what lets retention run.
	Soak time.Duration
	// Failed hears of errors that a client at its defaults should never meet.
	Failed func(error)
}

// A Load is producers, readers, two consumer groups, and clerks that commit and look up an offset.
type Load struct {
	History history.History
	Tally   Tally

	config    Config
	began     time.Time
	topics    []string
	groups    []string
	pace      pace
	clients   []*client.Client
	observer  *client.Client      // Its connections are left alone.
	decisions sync.Map            // The transactions' database: from a history.ID to whether it committed.
	dead      map[history.ID]bool // The dead letters met so far.

	writers, readers crew
}

// A pace says how finely the load is spread. The servers' work goes by rounds more than by messages.
type pace struct {
	orders, clerks time.Duration
	offsetStock    int // A clerk's. Retention waits for the oldest.
}

var (
	brisk = pace{orders: 10 * time.Millisecond, clerks: 100 * time.Millisecond, offsetStock: 500}
	easy  = pace{orders: 100 * time.Millisecond, clerks: 300 * time.Millisecond, offsetStock: 5}
)

// A crew is goroutines that stop together.
type crew struct {
	ctx    context.Context
	cancel context.CancelFunc
	turn   sync.RWMutex // Read-locked for each step of [crew.every].
	sync.WaitGroup
}

func (c *crew) stop() {
	c.cancel()
	c.Wait()
}

// every calls step at intervals until the crew stops.
func (c *crew) every(interval time.Duration, step func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for c.ctx.Err() == nil {
		c.turn.RLock()
		step()
		c.turn.RUnlock()
		<-ticker.C
	}
}

// Start creates the topics through observer, and begins the load. Ending ctx abandons it.
func Start(ctx context.Context, observer *client.Client, config Config) (*Load, error) {
	l := &Load{config: config, began: time.Now(), observer: observer, pace: brisk, dead: map[history.ID]bool{}}
	l.topics, l.groups = []string{ordersTopic, jobsTopic}, []string{ledger.Name, workers.Name}
	if config.Soak > 0 {
		l.pace, l.topics, l.groups = easy, append(l.topics, stepsTopic), append(l.groups, byTag.Name, bySQL.Name, steppers.Name)
	}
	l.writers.ctx, l.writers.cancel = context.WithCancel(ctx)
	l.readers.ctx, l.readers.cancel = context.WithCancel(ctx)
	if err := l.start(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Load) start(ctx context.Context) error {
	admin := l.observer.Admin()
	for _, topic := range []client.Topic{
		{Name: ordersTopic, Queues: 4}, {Name: jobsTopic, Queues: 4, DedupWindow: dedupWindow}, {Name: stepsTopic, Queues: 2}, {Name: clerksTopic, Queues: 1},
	} {
		if err := admin.CreateTopic(ctx, topic); err != nil {
			return err
		}
	}
	if err := admin.CreateGroup(ctx, client.Group{Name: clerksGroup}); err != nil {
		return err
	}
	for i := range instances {
		config := client.Config{NameServers: l.config.NameServers, Dial: l.dial, TxGroup: "checkout", TxCheck: l.checkBack}
		if l.config.Soak > 0 && i == 0 {
			config.Compression, config.CompressAbove = client.CompressZstd, compressAbove
		}
		c, err := client.Dial(ctx, config)
		if err != nil {
			return err
		}
		l.clients = append(l.clients, c)
		l.writers.Go(func() { l.sendOrders(c, i) })
		l.writers.Go(func() { l.sendJobs(c) })
		l.writers.Go(func() { l.transact(ctx, c) })
		l.readers.Go(func() { l.consume(c, ledger) })
		l.readers.Go(func() { l.consume(c, workers) })
		for _, topic := range l.topics {
			l.readers.Go(func() { l.follow(c, fmt.Sprint("live reader ", i), topic) })
		}
	}
	for _, address := range l.config.Replicas {
		l.writers.Go(func() { l.clerk(address) })
	}
	if l.config.Soak > 0 {
		l.startSoak(ctx)
	}
	return nil
}

func (l *Load) dial(ctx context.Context, address string) (net.Conn, error) {
	if slices.Contains(l.config.NameServers, address) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	return l.config.Dial(ctx, address)
}

// Hold keeps the writers from their next steps until release is called. Readers and groups go on.
func (l *Load) Hold() (release func()) {
	l.writers.turn.Lock()
	return l.writers.turn.Unlock
}

// Close ends the load without waiting for its sends.
func (l *Load) Close() {
	l.writers.cancel()
	l.readers.cancel()
	for _, c := range l.clients {
		_ = c.Close(l.writers.ctx) // The context has ended, so it reports unfinished work.
	}
	l.writers.Wait()
	l.readers.Wait()
}

func (l *Load) fail(what string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, client.ErrClosed) {
		l.config.Failed(fmt.Errorf("%s failed: %w", what, err))
	}
}

// body repeats the id, up to a length that depends on it too, so that any damage shows.
func body(id history.ID) []byte {
	return bytes.Repeat(append(strconv.AppendInt(nil, int64(id), 10), ' '), 1+int(id)%23)
}

func idOf(text []byte) history.ID {
	digits, _, _ := bytes.Cut(text, []byte{' '})
	id, err := strconv.ParseUint(string(digits), 10, 31)
	if err != nil || !bytes.Equal(text, body(history.ID(id))) {
		return history.Garbled
	}
	return history.ID(id)
}
