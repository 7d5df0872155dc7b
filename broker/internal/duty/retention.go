package duty

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
)

const retentionInterval = 250 * time.Millisecond

// Retention says when the oldest file of the log goes.
type Retention struct {
	MaxAge time.Duration // After this it goes, consumed or not.
	// Past either limit it goes if all its messages are consumed, or if DropUnconsumed allows.
	MaxBytes       int64 // Zero: none.
	CleanRatio     float64
	DropUnconsumed bool
}

// A trimmer remembers what is costly to find out about the files.
type trimmer struct {
	*Duties
	Retention                      // As of this round.
	closed    map[store.Mark]int64 // By a file's end: when it was filled, in Unix ms.
	// No trim is worth its carry among the files up to futile. That is not worked out again before retry.
	futile store.Mark
	retry  time.Time
	// holders names what kept a file at the last look, if space was short.
	holders string
}

func (d *Duties) trimLog(ctx context.Context) {
	t := trimmer{Duties: d, closed: map[store.Mark]int64{}}
	defer d.Engine.SetPressure(engine.Pressure{})
	for await.Sleep(ctx, retentionInterval) {
		for again := true; again && ctx.Err() == nil; {
			t.Retention = d.Settings().Retention
			trimmed, err := t.trimOne(ctx)
			d.complain(ctx, "remove old files", err)
			again = trimmed && err == nil
		}
		if t.holders != "" && t.holders != d.Engine.Pressure().Holders {
			d.sampled.Warn().Str("heldBy", t.holders).Msg("space is short, and the oldest file of the log is still needed")
		}
		d.Engine.SetPressure(engine.Pressure{Overfull: t.overfull(), Holders: t.holders})
	}
}

func (t *trimmer) size() int64 {
	log := t.Engine.State.Store.Log()
	return log.End().Position - log.Start().Position
}

// overfull tolerates the file that is being written, which cannot go.
func (t *trimmer) overfull() error {
	if t.MaxBytes == 0 || t.size() <= t.MaxBytes || len(t.Engine.State.Store.Log().Files()) < 2 {
		return nil
	}
	return remoting.Errorf(remoting.DiskFull, "the log has reached maxCommitLogSize, %s, and its oldest messages are not consumed yet; "+
		"let the consumers catch up, delete groups that are no longer used, or raise the limit", humanize.IBytes(uint64(t.MaxBytes)))
}

// pressed reports whether space is short.
func (t *trimmer) pressed(ctx context.Context) bool {
	if t.MaxBytes > 0 && t.size() > t.MaxBytes {
		return true
	}
	if !t.Engine.Unlinked() { // The last trim has yet to show on the volume.
		return false
	}
	space, err := t.Engine.State.Store.Space()
	if err == nil && float64(space.Total-space.Free) >= t.CleanRatio*float64(space.Total) {
		return true
	}
	tight := false
	if t.Engine.OutOfRoom() {
		_ = t.Engine.Inbox.Do(ctx, func(d *decide.Draft) error { // It fails only with the leadership.
			tight = d.Tight()
			return nil
		})
	}
	return tight
}

// trimOne drops the first file if it may go, and if that is a step towards freeing at least twice what is carried.
func (t *trimmer) trimOne(ctx context.Context) (trimmed bool, _ error) {
	s := t.Engine.State
	files, pressed := s.Store.Log().Files(), t.pressed(ctx)
	var removable []store.File
	t.holders = ""
	for _, file := range files[:len(files)-1] {
		may, err := t.mayGo(file, pressed)
		if err != nil {
			return false, err
		}
		if !may {
			break
		}
		if removable = append(removable, file); worthIt(removable, s.LiveBytes()) {
			return true, t.trim(ctx, removable[0].End)
		}
	}
	if len(removable) == 0 {
		return false, nil
	}
	last := removable[len(removable)-1].End
	if pressed && t.holders == "" {
		t.holders = "timers, retries and halves, which would cost more to move than they free"
	}
	if last == t.futile && t.Now().Before(t.retry) {
		return false, nil
	}
	// Not all that is alive may lie in these files, so count what does.
	carried := int64(len(s.Stale(last.Position, t.census()))) * state.TypicalRow
	for i, file := range removable {
		parked, err := t.parkedIn(file)
		if err != nil {
			return false, err
		}
		if carried += parked; worthIt(removable[:i+1], carried) {
			return true, t.trim(ctx, removable[0].End)
		}
	}
	t.futile, t.retry = last, t.Now().Add(sweepInterval)
	return false, nil
}

func worthIt(files []store.File, carried int64) bool {
	return 2*carried <= files[len(files)-1].End.Position-files[0].Start.Position
}

func (t *trimmer) mayGo(file store.File, pressed bool) (bool, error) {
	if file.End.Position > t.Engine.State.Position() || file.End == file.Start {
		return false, nil
	}
	closed, err := t.closedAt(file.End)
	switch {
	case err != nil:
		return false, err
	case t.Now().UnixMilli()-closed > t.MaxAge.Milliseconds():
		return true, nil
	case !pressed:
		return false, nil
	case t.DropUnconsumed:
		return true, nil
	}
	t.holders, err = t.holdersBefore(file.End.Position)
	return t.holders == "" && err == nil, err
}

// closedAt returns a time that nothing before a mark is newer than.
func (t *trimmer) closedAt(end store.Mark) (int64, error) {
	if closed, known := t.closed[end]; known {
		return closed, nil
	}
	log := t.Engine.State.Store.Log()
	for index := end.Index; index <= log.End().Index; index++ {
		entries, err := log.Entries(index, index+1, 0)
		if errors.Is(err, store.ErrCorrupt) {
			continue // Damage must not keep its own file from expiring.
		}
		if err != nil {
			return 0, err
		}
		if closed, timed := fact.Time(entries[0]); timed {
			maps.DeleteFunc(t.closed, func(mark store.Mark, _ int64) bool { return mark.Index <= log.Start().Index })
			t.closed[end] = closed
			return closed, nil
		}
	}
	return t.Engine.State.Time(), nil
}
