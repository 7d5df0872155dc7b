// Package duty is the work that a leader does unasked: it delivers timers, checks back on halves,
// sweeps up rows that nothing needs, and trims the log.
package duty

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/clients"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting/server"
)

const (
	// clockPoll is how soon a jump of the clock is noticed.
	clockPoll = 25 * time.Millisecond
	// retryPause follows a failure that may pass, such as a full disk.
	retryPause = 250 * time.Millisecond
	// pageSize and pageBytes bound the parks, and the bodies, that a duty has in hand.
	pageSize  = 256
	pageBytes = 4 << 20
)

// Config is the settings of the duties.
type Config struct {
	CheckInterval time.Duration
	MaxChecks     int32
	Retention
}

// Duties are those of one leadership.
type Duties struct {
	Settings func() *Config
	Engine   *engine.Engine
	Clients  *clients.Registry
	Leases   *decide.Leases

	BrokerName string
	StoreHost  func(*server.Conn) netip.AddrPort
	Now        func() time.Time
	Logger     zerolog.Logger

	sampled  zerolog.Logger
	carrying sync.RWMutex
}

// Run does the duties until ctx ends.
func (d *Duties) Run(ctx context.Context) {
	d.sampled = d.Logger.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})
	var wg sync.WaitGroup
	for _, loop := range []func(context.Context){d.deliverTimers, d.checkHalves, d.sweepRows, d.trimLog} {
		wg.Go(func() { loop(ctx) })
	}
	wg.Wait()
}

// complain logs a duty's failure, unless the leadership has ended.
func (d *Duties) complain(ctx context.Context, what string, err error) {
	if err != nil && ctx.Err() == nil && d.Engine.View().Leading {
		d.Engine.Damaged(err)
		d.sampled.Warn().Err(err).Msg("cannot " + what + "; trying again")
	}
}

// load reads the records of the first parks, up to pageBytes. It stops before one that cannot be read.
func (d *Duties) load(parks []fact.Park) (loaded []decide.Parked, _ error) {
	bytes := 0
	for _, p := range parks {
		parked, err := decide.Load(d.Engine.State, p)
		if err != nil {
			return loaded, err
		}
		loaded = append(loaded, parked)
		if bytes += len(parked.Record); bytes > pageBytes {
			break
		}
	}
	return loaded, nil
}
