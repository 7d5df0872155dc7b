package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"
)

// A measurement runs a load's goroutines and watches the servers meanwhile. The first error ends it:
// a run that lost a connection has no figure worth reporting.
type measurement struct {
	window
	ctx                 context.Context
	hangUp              context.CancelCauseFunc // Closes every link.
	workers, assistants sync.WaitGroup
	meters              []*meter
	pids                []int   // The servers', and last our own.
	costs               []usage // For each pid: the CPU used within the window, and the most memory seen.
}

var errFinished = errors.New("finished")

func startMeasurement(ctx context.Context, hangUp context.CancelCauseFunc, o options) *measurement {
	r := &measurement{window: window{time.Now(), o.warmUp, o.warmUp + o.duration}, ctx: ctx, hangUp: hangUp}
	if len(o.pids) > 0 {
		r.pids = append(slices.Clone(o.pids), os.Getpid())
		r.work(func(*meter) error { return r.watch() })
	}
	return r
}

// work starts a goroutine that the measurement waits for.
func (r *measurement) work(task func(*meter) error) { r.start(&r.workers, task) }

// assist starts a goroutine that runs until its link is closed.
func (r *measurement) assist(task func(*meter) error) { r.start(&r.assistants, task) }

func (r *measurement) start(wg *sync.WaitGroup, task func(*meter) error) {
	m := newMeter(r.window)
	r.meters = append(r.meters, m)
	wg.Go(func() {
		if err := task(m); err != nil {
			r.hangUp(err)
		}
	})
}

func (r *measurement) wait() error {
	r.workers.Wait()
	r.hangUp(errFinished)
	r.assistants.Wait()
	if cause := context.Cause(r.ctx); !errors.Is(cause, errFinished) {
		return cause
	}
	return nil
}

func (r *measurement) watch() error {
	if err := sleep(r.ctx, r.from-r.now()); err != nil {
		return err
	}
	first, err := readUsages(r.pids)
	if err != nil {
		return err
	}
	r.costs = slices.Clone(first)
	for last := false; !last; {
		if err := sleep(r.ctx, min(250*time.Millisecond, r.until-r.now())); err != nil {
			return err
		}
		last = r.now() >= r.until
		current, err := readUsages(r.pids)
		if err != nil {
			return err
		}
		for i, u := range current {
			r.costs[i].cpu = u.cpu - first[i].cpu
			r.costs[i].rssAnon = max(r.costs[i].rssAnon, u.rssAnon)
		}
	}
	return nil
}
