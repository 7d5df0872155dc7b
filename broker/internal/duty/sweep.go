package duty

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/broker/internal/state"
)

const (
	sweepInterval = 10 * time.Second
	sweepPoll     = 100 * time.Millisecond
)

// sweepRows deletes the rows that have expired, or whose topic or group is gone.
func (d *Duties) sweepRows(ctx context.Context) {
	s := d.Engine.State
	swept, deletions := d.Now(), s.TopicNews.Deletions()
	for await.Sleep(ctx, sweepPoll) {
		if latest := s.TopicNews.Deletions(); latest != deletions {
			deletions = latest
			d.complain(ctx, "drop a deleted topic's parked messages", d.sweepParks(ctx))
		}
		if d.Now().Sub(swept).Abs() > sweepInterval {
			swept = d.Now()
			d.complain(ctx, "delete unused rows", d.sweep(ctx))
		}
	}
}

func (d *Duties) census() *state.Census { return d.Engine.State.Census(d.Now().UnixMilli()) }

func (d *Duties) sweep(ctx context.Context) error {
	s, c := d.Engine.State, d.census()
	return errors.Join(
		sweepTable(ctx, d, s.Producers, c),
		sweepTable(ctx, d, s.Dedups, c),
		sweepTable(ctx, d, s.Offsets, c),
		sweepTable(ctx, d, s.Expired, c),
		sweepTable(ctx, d, s.Moves, c),
		sweepTable(ctx, d, s.Eras, c),
		sweepTable(ctx, d, s.QueueStarts, c),
		sweepTable(ctx, d, s.Cleared, c),
		sweepTable(ctx, d, s.Imports, c),
		sequencer.Each(ctx, d.Engine.Inbox, s.Locks.Select(nil), func(draft *decide.Draft, l fact.Lock) error {
			_, err := d.Leases.Unlock(draft, l.GroupQueue, func(l fact.Lock) bool { return c.Gone(l.GroupQueue) || d.Leases.Expired(l) })
			return err
		}),
	)
}

func sweepTable[K comparable, V state.Row[K]](ctx context.Context, d *Duties, table *state.Table[K, V], c *state.Census) error {
	dead := func(row V) bool { return table.Dead(c, row) }
	return sequencer.Each(ctx, d.Engine.Inbox, table.Select(dead), func(draft *decide.Draft, row V) error {
		if latest, ok := table.Latest(row.Key()); !ok || !dead(latest) {
			return nil
		}
		err := draft.NeedForRecords(fact.SizeOf(row)) // The reserve is for consumers and trims.
		if err == nil {
			table.Delete(draft.Batch, row)
		}
		return err
	})
}

// sweepParks frees the quota at once. What it misses goes when it is due, or would be carried.
func (d *Duties) sweepParks(ctx context.Context) error {
	s := d.Engine.State
	for waiting := range fact.Waitings {
		for from := park.First(waiting); ctx.Err() == nil; {
			parks, _, err := s.Parks.Scan(from, math.MaxInt64, pageSize)
			if err != nil {
				return err
			}
			if len(parks) == 0 {
				break
			}
			from = park.CursorAt(parks[len(parks)-1]).Next()
			orphans := slices.DeleteFunc(parks, func(p fact.Park) bool {
				_, alive := s.Topic(p.Topic)
				return alive
			})
			err = sequencer.Each(ctx, d.Engine.Inbox, orphans, func(draft *decide.Draft, p fact.Park) error {
				return decide.IgnoreSettled(decide.Release(draft, p.ID, fact.Orphaned))
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
