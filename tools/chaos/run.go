package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/load"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/network"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
)

// patience bounds each wait for the cluster, so that a run always ends.
const patience = 90 * time.Second

// brokerSettings make files roll and check-backs come often, and keep faults from using up the checks.
var brokerSettings = []string{
	"mappedFileSizeCommitLog=33554432", "transactionTimeOut=500", "transactionCheckInterval=500", "transactionCheckMax=1000",
}

// A run is one cluster's life under load and faults.
type run struct {
	options
	out     io.Writer
	cluster *servers.Cluster
	admin   *client.Admin
	load    *load.Load
	answers network.Dropper
	result  result
}

// execute returns an error if the run could not be brought to its end.
func (r *run) execute(ctx context.Context, dir string, blows *dealer) (err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer func() {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
	}()
	r.cluster, err = servers.Start(servers.Config{
		Bin: r.bin, Dir: dir, Replicas: r.replicas, BrokerSettings: slices.Concat(brokerSettings, r.settings), Crashed: abort,
	})
	if err != nil {
		return err
	}
	defer r.cluster.Close()
	config := load.Config{NameServers: r.cluster.NameServerAddresses(), Dial: r.answers.Dial, Rate: r.rate, Failed: abort}
	for _, replica := range r.cluster.Replicas {
		config.Replicas = append(config.Replicas, replica.Address)
	}
	observer, err := client.Dial(ctx, client.Config{NameServers: config.NameServers, StartOffline: true})
	if err != nil {
		return err
	}
	defer observer.Close(ctx)
	r.admin = observer.Admin()
	if _, err := r.awaitLeader(ctx, true); err != nil {
		return err
	}
	if r.load, err = load.Start(ctx, observer, config); err != nil {
		return err
	}
	defer r.load.Close()

	for len(r.result.resumes) < r.faults || r.load.History.Accepted() < r.messages {
		if err := r.deal(ctx, blows.next()); err != nil {
			return err
		}
	}
	return r.conclude(ctx)
}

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
	if err := b.strike(scene{r.cluster, &r.answers, nodes[:b.victims], nodes[b.victims:]}); err != nil {
		return err
	}
	if b.name == killLeader {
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
	stuck := await(ctx, "the work to end", func(ctx context.Context) error { return r.load.Idle(ctx, servers.BrokerName) })
	ctx, cancel := context.WithTimeout(ctx, patience*time.Duration(r.replicas))
	defer cancel()
	if r.result.deadLetters, err = r.load.StopReading(ctx); err != nil {
		return err
	}
	for _, replica := range r.cluster.Replicas {
		if _, err := r.awaitLeader(ctx, true); err != nil {
			return err
		}
		if err := await(ctx, replica.Name+" to lead", func(ctx context.Context) error {
			_, err := r.admin.MoveLeader(ctx, servers.BrokerName, replica.Name)
			return err
		}); err != nil {
			return err
		}
		if err := r.load.ReadAll(ctx, "the last reader of "+replica.Name); err != nil {
			return err
		}
	}
	recorded := &r.load.History
	r.result.checked, r.result.violations = true, recorded.Check()
	r.result.accepted, r.result.dropped = recorded.Accepted(), r.answers.Dropped()
	r.result.commits, r.result.lookUps = recorded.OffsetCalls()
	return stuck
}

// awaitLeader returns the leader's node, if asked only once every replica has caught up with it.
func (r *run) awaitLeader(ctx context.Context, caughtUp bool) (leader int, err error) {
	err = await(ctx, "the group", func(ctx context.Context) error {
		set, err := r.admin.Replicas(ctx, servers.BrokerName)
		if err != nil {
			return err
		}
		for _, p := range r.cluster.Replicas {
			if replica, _ := set.Replica(p.Name); caughtUp && (replica.Address == "" || !replica.InSync || replica.InDoubt) {
				return fmt.Errorf("%s has not caught up: %+v", p.Name, set)
			}
		}
		if leader = slices.IndexFunc(r.cluster.Replicas, func(p *servers.Process) bool { return p.Name == set.Leader }); leader < 0 {
			return errors.New("it has no leader")
		}
		return nil
	})
	return leader, err
}

func await(ctx context.Context, what string, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		if sleep(ctx, 50*time.Millisecond); ctx.Err() != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
