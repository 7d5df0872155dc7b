package duty

import (
	"context"
	"errors"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
)

// Other carries take up to half of what a trim frees, and the groups' filters up to this part.
const erasShare = 4

// trim states again all that is alive only before cut, and then makes the log start there.
// So the log that is kept is always enough to rebuild a broker.
func (d *Duties) trim(ctx context.Context, cut store.Mark) error {
	for _, carry := range []func(context.Context, store.Mark) error{d.stateQueueStarts, d.carryRows, d.carryParks, d.carryMembers, d.carryEras, d.countExpired} {
		if err := carry(ctx, cut); err != nil {
			return err
		}
	}
	err := d.Engine.Inbox.Do(ctx, func(draft *decide.Draft) error {
		if ctx.Err() != nil { // Another leader may have stated other starts since.
			return ctx.Err()
		}
		if err := draft.Need(fact.RowSize); err != nil {
			return err
		}
		draft.State.Trim.Put(draft.Batch, fact.Trim(cut))
		return nil
	})
	if err == nil {
		d.Logger.Info().Int64("position", cut.Position).Msg("removed the oldest file of the log")
	}
	return err
}

func (d *Duties) stateQueueStarts(ctx context.Context, cut store.Mark) error {
	s := d.Engine.State
	var starts []fact.QueueStart
	for _, id := range s.Store.Queues() {
		first, err := s.Store.OffsetAtPosition(id, cut.Position)
		if err != nil {
			return err
		}
		start := fact.QueueStart{Queue: fact.Queue{Topic: id.Topic, Number: id.Queue}, First: first}
		if stated, _ := s.QueueStarts.Get(start.Queue); stated.First != first {
			starts = append(starts, start)
		}
	}
	return sequencer.Each(ctx, d.Engine.Inbox, starts, func(draft *decide.Draft, start fact.QueueStart) error {
		err := draft.Need(fact.RowSize)
		if err == nil {
			s.QueueStarts.Put(draft.Batch, start)
		}
		return err
	})
}

func (d *Duties) carryRows(ctx context.Context, cut store.Mark) error {
	return sequencer.Each(ctx, d.Engine.Inbox, d.Engine.State.Stale(cut.Position, d.census()), func(draft *decide.Draft, carry state.Carry) error {
		return carry(draft.Batch, draft.Need)
	})
}

// carryEras carries as many as fit in their share of what the trim frees, and leaves the disk's reserve alone.
// Filters can be long, and a history must not keep a full disk full.
func (d *Duties) carryEras(ctx context.Context, cut store.Mark) error {
	s := d.Engine.State
	budget := (cut.Position - s.Store.Log().Start().Position) / erasShare
	return sequencer.Each(ctx, d.Engine.Inbox, s.StaleEras(cut.Position, d.census()), func(draft *decide.Draft, carry state.Carry) error {
		err := carry(draft.Batch, func(bytes int) error {
			if int64(bytes) > budget {
				return remoting.DiskFull
			}
			err := draft.NeedForRecords(bytes)
			if err == nil {
				budget -= int64(bytes)
			}
			return err
		})
		if errors.Is(err, remoting.DiskFull) {
			return nil
		}
		return err
	})
}

// HoldCarries keeps every park's record where it is, until release is called.
func (d *Duties) HoldCarries() (release func()) {
	d.carrying.RLock()
	return d.carrying.RUnlock
}

func (d *Duties) carryParks(ctx context.Context, cut store.Mark) error {
	for {
		parks, err := d.Engine.State.Parks.Between(0, cut.Position, pageSize)
		if err != nil || len(parks) == 0 {
			return err
		}
		loaded, err := d.load(parks)
		if err != nil {
			if err = d.giveUp(ctx, parks[len(loaded)], err); err != nil {
				return err
			}
		}
		d.carrying.Lock()
		err = sequencer.Each(ctx, d.Engine.Inbox, loaded, func(draft *decide.Draft, p decide.Parked) error {
			return decide.IgnoreSettled(decide.Carry(draft, p, cut.Position))
		})
		d.carrying.Unlock()
		if err != nil {
			return err
		}
	}
}

// giveUp ends a park whose record is damaged, if no replica has a copy. Kept, it would stop retention until the disk is full.
func (d *Duties) giveUp(ctx context.Context, p fact.Park, unreadable error) error {
	if !errors.Is(unreadable, store.ErrCorrupt) || !d.Engine.Alone() {
		return unreadable
	}
	err := d.Engine.Inbox.Do(ctx, func(draft *decide.Draft) error { return decide.Release(draft, p.ID, fact.Lost) })
	if err == nil {
		d.Logger.Error().Err(unreadable).Int64("position", p.ID).Msg("a timer or a half message is lost: it is damaged, and its file is due to go")
	}
	return decide.IgnoreSettled(err)
}

func (d *Duties) carryMembers(ctx context.Context, cut store.Mark) error {
	for stated := false; ; {
		err := d.Engine.Call(func(r *replica.Replica) error {
			if stated = r.Members().Logged && r.Members().Index > cut.Index; stated || r.ChangingMembers() {
				return nil
			}
			return r.RestateMembers()
		})
		if err != nil || stated {
			return err
		}
		if !await.Sleep(ctx, clockPoll/5) {
			return ctx.Err()
		}
	}
}

// parkedIn is about how much it takes to carry the parks of a file.
func (d *Duties) parkedIn(file store.File) (bytes int64, _ error) {
	for from := file.Start.Position; ; {
		parks, err := d.Engine.State.Parks.Between(from, file.End.Position, 16*pageSize)
		if err != nil || len(parks) == 0 {
			return bytes, err
		}
		for _, p := range parks {
			bytes, from = bytes+int64(p.Size)+state.TypicalRow, p.Position+1
		}
	}
}
