package duty

import (
	"context"
	"math"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
)

// postponement keeps a timer whose record is damaged from holding up the others while that is repaired.
const postponement = 10 * time.Second

func (d *Duties) deliverTimers(ctx context.Context) {
	for ctx.Err() == nil {
		due, next, err := d.Engine.State.Parks.Scan(park.First(fact.ForTime), d.Now().UnixMilli(), pageSize)
		if err == nil && len(due) == 0 {
			d.awaitTimer(ctx, next)
			continue
		}
		if err == nil {
			err = d.deliver(ctx, due)
		}
		if err != nil {
			d.complain(ctx, "deliver timers", err)
			await.Sleep(ctx, retryPause)
		}
	}
}

func (d *Duties) deliver(ctx context.Context, due []fact.Park) error {
	loaded, unreadable := d.load(due)
	if len(loaded) == 0 {
		d.complain(ctx, "read a timer", unreadable)
		return d.Engine.Inbox.Do(ctx, func(draft *decide.Draft) error {
			return decide.IgnoreSettled(decide.Amend(draft, due[0].ID, func(p *fact.Park) {
				if p.Position == due[0].Position { // Otherwise it was only carried.
					p.Due = draft.Time() + postponement.Milliseconds()
				}
			}))
		})
	}
	return sequencer.Each(ctx, d.Engine.Inbox, loaded, func(draft *decide.Draft, p decide.Parked) error {
		return decide.IgnoreSettled(decide.Deliver(draft, p))
	})
}

// awaitTimer returns at a moment in Unix ms, or when a sooner timer comes.
func (d *Duties) awaitTimer(ctx context.Context, due int64) {
	for {
		var elapsed <-chan time.Time
		if due != math.MaxInt64 {
			wait := time.UnixMilli(due).Sub(d.Now())
			if wait <= 0 {
				return
			}
			elapsed = time.After(min(wait, clockPoll))
		}
		select {
		case <-elapsed:
		case <-d.Engine.State.Parks.Sooner():
			return
		case <-ctx.Done():
			return
		}
	}
}
