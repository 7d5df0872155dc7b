package duty

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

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
	swept, topics, changed := d.Now(), s.TopicsByID(), s.TopicChanges.Next()
	for Sleep(ctx, sweepPoll) {
		select {
		case <-changed:
			changed = s.TopicChanges.Next()
			before := topics
			topics = s.TopicsByID()
			for id := range before {
				if _, alive := topics[id]; !alive {
					d.complain(ctx, "drop a deleted topic's parked messages", d.sweepParks(ctx))
					break
				}
			}
		default:
		}
		if d.Now().Sub(swept).Abs() > sweepInterval {
			swept = d.Now()
			d.complain(ctx, "delete unused rows", d.sweep(ctx))
		}
	}
}

// census tells what has been deleted. An id is a position, so whatever is newer than the census is taken for alive.
type census struct {
	position int64
	topics   map[int64]fact.Topic
	groups   map[int64]fact.Group
}

func takeCensus(s *state.State) census { return census{s.Position(), s.TopicsByID(), s.GroupsByID()} }

func (c census) topicGone(id int64) bool {
	_, alive := c.topics[id]
	return !alive && id < c.position
}

func (c census) gone(key fact.GroupQueue) bool {
	_, alive := c.groups[key.Group]
	return c.topicGone(key.Topic) || (!alive && key.Group < c.position)
}

func (d *Duties) sweep(ctx context.Context) error {
	s := d.Engine.State
	c, now := takeCensus(s), d.Now().UnixMilli()
	return errors.Join(
		sweepTable(ctx, d, s.Producers, func(p fact.Producer) bool { return p.Expires < now || c.topicGone(p.Topic) }),
		sweepTable(ctx, d, s.Dedups, func(k fact.Dedup) bool { return k.Expires < now || c.topicGone(k.Topic) }),
		sweepTable(ctx, d, s.Offsets, func(o fact.Offset) bool { return c.gone(o.GroupQueue) }),
		sweepTable(ctx, d, s.QueueStarts, func(q fact.QueueStart) bool { return c.topicGone(q.Topic) }),
		sweepTable(ctx, d, s.Cleared, func(marks fact.Cleared) bool {
			first, _ := s.Store.Bounds(marks.ID())
			return marks.First+fact.ClearedSpan <= first || c.topicGone(marks.Topic)
		}),
		sequencer.Each(ctx, d.Engine.Inbox, s.Locks.Select(nil), func(draft *decide.Draft, l fact.Lock) error {
			_, err := d.Leases.Unlock(draft, l.GroupQueue, func(l fact.Lock) bool { return c.gone(l.GroupQueue) || d.Leases.Expired(l) })
			return err
		}),
	)
}

func sweepTable[K comparable, V state.Row[K]](ctx context.Context, d *Duties, table *state.Table[K, V], dead func(V) bool) error {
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
	c := takeCensus(s)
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
			orphans := slices.DeleteFunc(parks, func(p fact.Park) bool { return !c.topicGone(p.Topic) })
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
