package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/load"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/network"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
)

// A run is one cluster's life under load and faults.
type run struct {
	options
	site
	out     io.Writer
	load    *load.Load
	answers network.Dropper
	spared  []*servers.Process // No fault ends them.
	result  result
}

func (r *run) execute(ctx context.Context, dir string, blows *dealer) error {
	return r.underLoad(ctx, dir, func(ctx context.Context) error {
		for len(r.result.resumes) < r.faults || r.load.History.Accepted() < r.messages {
			if err := r.deal(ctx, blows.next()); err != nil {
				return err
			}
		}
		return r.conclude(ctx)
	})
}

// underLoad runs work while the servers and the load run.
func (r *run) underLoad(ctx context.Context, dir string, work func(context.Context) error) error {
	return r.host(ctx, r.options, dir, func(ctx context.Context, abort func(error)) (err error) {
		config := load.Config{NameServers: r.cluster.NameServerAddresses(), Dial: r.answers.Dial, Rate: r.rate, Soak: r.duration, Failed: abort}
		for _, replica := range r.cluster.Replicas {
			config.Replicas = append(config.Replicas, replica.Address)
		}
		if r.load, err = load.Start(ctx, r.observer, config); err != nil {
			return err
		}
		defer r.load.Close()
		return work(ctx)
	})
}

func (r *run) judge() error { return r.result.judge(r.out, r.options) }

// deal strikes one blow, heals the cluster, and waits for sends to resume.
func (r *run) deal(ctx context.Context, b blow) error {
	leader, err := r.awaitLeader(ctx, b.needsHealth)
	if err != nil {
		return err
	}
	nodes, names := make([]int, len(b.ranks)), make([]string, len(b.ranks))
	for i, rank := range b.ranks {
		nodes[i] = (leader + rank) % len(nodes)
		names[i] = r.cluster.Replicas[nodes[i]].Name
	}
	fmt.Fprintf(r.out, "%s %3d %-21s %v for %v, with %s leading", time.Now().Format("15:04:05.000"),
		len(r.result.resumes)+1, b.name, names[:b.victims], b.hold, r.cluster.Replicas[leader].Name)
	defer fmt.Fprintln(r.out)

	struck := time.Now()
	if err := b.strike(scene{r.cluster, &r.answers, nodes[:b.victims], nodes[b.victims:], r.spared}); err != nil {
		return err
	}
	if b.name == killLeader && !slices.Contains(r.spared, r.cluster.Replicas[leader]) {
		if err := r.timeSend(ctx, struck, "failed over", &r.result.failovers); err != nil {
			return err
		}
	}
	sleep(ctx, time.Until(struck.Add(b.hold)))

	healed := time.Now()
	r.answers.DropOneIn(0)
	r.cluster.Network.Heal(b.keepHeld)
	if err := r.cluster.Revive(); err != nil {
		return err
	}
	if err := r.timeSend(ctx, healed, "resumed", &r.result.resumes); err != nil {
		return err
	}
	sleep(ctx, b.calm)
	return nil
}

// timeSend notes how long after a moment a send that begins now is acknowledged.
func (r *run) timeSend(ctx context.Context, since time.Time, what string, times *[]time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := r.load.Probe(ctx); err != nil {
		return err
	}
	took := time.Since(since).Round(time.Millisecond)
	*times = append(*times, took)
	fmt.Fprintf(r.out, "; %s in %v", what, took)
	return nil
}

// conclude lets the load run dry, reads everything from each replica in turn, and checks the history.
func (r *run) conclude(ctx context.Context) (err error) {
	if err := r.load.StopSending(ctx); err != nil {
		return err
	}
	// The check goes ahead even if work is stuck, since it tells which.
	stuck := await(ctx, "the work to end", func(ctx context.Context) error { return r.load.Idle(ctx) })
	ctx, cancel := context.WithTimeout(ctx, patience*time.Duration(r.replicas))
	defer cancel()
	if r.result.deadLetters, err = r.load.StopReading(ctx); err != nil {
		return err
	}
	if err := r.readEachReplica(ctx, r.load.ReadAll); err != nil {
		return err
	}
	recorded := &r.load.History
	r.result.checked, r.result.violations = true, recorded.Check()
	r.result.accepted, r.result.dropped = recorded.Accepted(), r.answers.Dropped()
	r.result.commits, r.result.lookUps = recorded.OffsetCalls()
	return stuck
}
