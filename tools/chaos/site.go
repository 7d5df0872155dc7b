package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
)

// patience bounds each wait for the cluster, so that a run always ends.
const patience = 90 * time.Second

// brokerSettings make files roll and check-backs come often, and keep faults from using up the checks.
var brokerSettings = []string{
	"mappedFileSizeCommitLog=33554432", "transactionTimeOut=500", "transactionCheckInterval=500", "transactionCheckMax=1000",
}

// A site is the servers of a run, and a client that no fault touches.
type site struct {
	cluster  *servers.Cluster
	observer *client.Client
	admin    *client.Admin
}

// host starts the servers, runs work once they are healthy, and stops them. Abort ends the run with a cause.
func (s *site) host(ctx context.Context, o options, dir string, work func(ctx context.Context, abort func(error)) error) (err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer func() {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
	}()
	s.cluster, err = servers.Start(servers.Config{
		Bin: o.bin, Dir: dir, Replicas: o.replicas, BrokerSettings: slices.Concat(brokerSettings, o.settings), Profiles: o.duration > 0, Crashed: abort,
	})
	if err != nil {
		return err
	}
	defer s.cluster.Close()
	if s.observer, err = client.Dial(ctx, client.Config{NameServers: s.cluster.NameServerAddresses(), StartOffline: true}); err != nil {
		return err
	}
	defer s.observer.Close(ctx)
	s.admin = s.observer.Admin()
	if _, err := s.awaitLeader(ctx, true); err != nil {
		return err
	}
	return work(ctx, abort)
}

// started reports whether the servers have left anything to look at.
func (s *site) started() bool { return s.cluster != nil }

// readEachReplica makes each replica the leader in turn, and calls read with the name of its reader.
func (s *site) readEachReplica(ctx context.Context, read func(ctx context.Context, reader string) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience*time.Duration(len(s.cluster.Replicas)))
	defer cancel()
	for _, replica := range s.cluster.Replicas {
		if err := s.makeLeader(ctx, replica); err != nil {
			return err
		}
		if err := read(ctx, "the last reader of "+replica.Name); err != nil {
			return err
		}
	}
	return nil
}

// makeLeader hands the leadership to a replica, once all have caught up.
func (s *site) makeLeader(ctx context.Context, replica *servers.Process) error {
	if _, err := s.awaitLeader(ctx, true); err != nil {
		return err
	}
	return await(ctx, replica.Name+" to lead", func(ctx context.Context) error {
		_, err := s.admin.MoveLeader(ctx, servers.BrokerName, replica.Name)
		return err
	})
}

// awaitLeader returns the leader's node, if asked only once every replica has caught up with it.
func (s *site) awaitLeader(ctx context.Context, caughtUp bool) (leader int, err error) {
	err = await(ctx, "the group", func(ctx context.Context) error {
		set, err := s.admin.Replicas(ctx, servers.BrokerName)
		if err != nil {
			return err
		}
		for _, p := range s.cluster.Replicas {
			if replica, _ := set.Replica(p.Name); caughtUp && (replica.Address == "" || !replica.InSync || replica.InDoubt) {
				return fmt.Errorf("%s has not caught up: %+v", p.Name, set)
			}
		}
		if leader = slices.IndexFunc(s.cluster.Replicas, func(p *servers.Process) bool { return p.Name == set.Leader }); leader < 0 {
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
