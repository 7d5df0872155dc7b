package load

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"
)

// A Measurement runs a load's goroutines and watches the servers meanwhile. The first error ends it:
// a run that lost a connection has no figure worth reporting.
type Measurement struct {
	Window
	options             Options
	ctx                 context.Context
	hangUp              context.CancelCauseFunc // Closes every link.
	workers, assistants sync.WaitGroup
	meters              []*Meter
	pids                []int   // The servers', and last our own.
	costs               []Usage // For each pid: the CPU used within the window, and the most memory seen.
}

var errFinished = errors.New("finished")

// Start starts the clock. hangUp cancels ctx, which must end whatever the load is waiting for.
func Start(ctx context.Context, hangUp context.CancelCauseFunc, o Options) *Measurement {
	r := &Measurement{Window: Window{time.Now(), o.WarmUp, o.WarmUp + o.Duration}, options: o, ctx: ctx, hangUp: hangUp}
	if len(o.PIDs) > 0 {
		r.pids = append(slices.Clone(o.PIDs), os.Getpid())
		r.Work(func(*Meter) error { return r.watch() })
	}
	return r
}

// Work starts a goroutine that the measurement waits for.
func (r *Measurement) Work(task func(*Meter) error) { r.start(&r.workers, task) }

// Assist starts a goroutine that runs until the others have ended.
func (r *Measurement) Assist(task func(*Meter) error) { r.start(&r.assistants, task) }

func (r *Measurement) start(wg *sync.WaitGroup, task func(*Meter) error) {
	m := newMeter(r.Window)
	r.meters = append(r.meters, m)
	wg.Go(func() {
		if err := task(m); err != nil {
			r.hangUp(err)
		}
	})
}

// Wait returns the error that ended the run early, if one did.
func (r *Measurement) Wait() error {
	r.workers.Wait()
	r.hangUp(errFinished)
	r.assistants.Wait()
	if cause := context.Cause(r.ctx); !errors.Is(cause, errFinished) {
		return cause
	}
	return nil
}

func (r *Measurement) watch() error {
	if err := Sleep(r.ctx, r.from-r.Now()); err != nil {
		return err
	}
	first, err := ReadUsages(r.pids)
	if err != nil {
		return err
	}
	r.costs = slices.Clone(first)
	for last := false; !last; {
		if err := Sleep(r.ctx, min(250*time.Millisecond, r.Until-r.Now())); err != nil {
			return err
		}
		last = r.Now() >= r.Until
		current, err := ReadUsages(r.pids)
		if err != nil {
			return err
		}
		for i, u := range current {
			r.costs[i].CPU = u.CPU - first[i].CPU
			r.costs[i].RssAnon = max(r.costs[i].RssAnon, u.RssAnon)
		}
	}
	return nil
}
