package grouptest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
)

// add starts a replica with an empty store, and waits until it is a voter.
func (r *replica) add() {
	r.Helper()
	r.start()
	r.must(r.admin.AddReplica(r.ctx, r.group.name, r.name, r.peers.address))
	r.settle()
}

func (j *journal) firstOffset() int64 {
	j.Helper()
	queues, err := j.admin.Queues(j.ctx, topic)
	j.must(err)
	return queues[0].First
}

func TestAReplicaCatchesUpPastATrimWhileNoTrafficFlows(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		leave  func(*replica)
		arrive func(*replica) *replica
	}{
		"lagging": {(*replica).stop, func(r *replica) *replica { r.start(); return r }},
		"wiped":   {(*replica).wipe, func(r *replica) *replica { r.start(); return r }},
		"new": {(*replica).crash, func(dead *replica) *replica {
			dead.must(dead.admin.RemoveReplica(dead.ctx, dead.group.name, dead.name))
			r := dead.provide()
			r.add()
			return r
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGroup(t, 3, asItIs)
			j := g.newJournal()
			j.send(2)
			_, followers := g.roles()
			tc.leave(followers[0])
			_, err := j.sdk.Send(g.ctx, client.Message{Topic: topic, Body: []byte("reminder"), Delay: 30 * 24 * time.Hour})
			g.must(err)
			g.leader().stock().commit(2)
			j.send(120)
			g.advance(100 * time.Hour)
			j.send(60)
			g.eventually("two files are trimmed", func() bool { return j.firstOffset() > 80 })

			r := tc.arrive(followers[0])
			r.promote()
			j.verify(j.firstOffset())
			s := r.stock()
			if offset := s.offset(); offset != 2 {
				t.Errorf("the offset is %d, want 2", offset)
			}
			g.advance(30 * 24 * time.Hour)
			g.eventually("the timer is delivered", func() bool { return slices.Equal(s.pull(int64(len(j.sent))), []string{"reminder"}) })
		})
	}
}

func TestALoneBrokerGrowsIntoAGroupOfThree(t *testing.T) {
	g := startGroup(t, 1, asItIs)
	j, first := g.newJournal(), g.leader()
	j.send(60)
	first.stop()
	newcomers := []*replica{g.provide(), g.provide()}
	first.start()
	j.sendDuring(func() {
		for _, r := range newcomers {
			r.add()
		}
		first.crash()
	})
	j.verify(0)
}

func TestARemovedReplicaLeavesTheRoutesAndNoLongerCounts(t *testing.T) {
	g := startGroup(t, 4, asItIs)
	j := g.newJournal()
	_, followers := g.roles()
	removed := followers[0]
	j.sendDuring(func() {
		g.must(g.admin.RemoveReplica(g.ctx, g.name, removed.name))
		g.eventually("it has left", func() bool {
			brokers, err := g.admin.Brokers(g.ctx)
			return err == nil && len(brokers[0].Followers) == 2 && removed.state().Role == remoting.RoleOutside
		})
		removed.stop()
		followers[1].crash() // Two of four would be no majority.
	})
	j.verify(0)

	if err := g.admin.RemoveReplica(g.ctx, g.name, g.leader().name); !errors.Is(err, client.ErrConflict) {
		t.Errorf("removing the leader: %v, want a refusal", err)
	}
}

func TestTwoWipedReplicasTakeTheLogOfTheThird(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j := g.newJournal()
	j.send(10)
	g.settle()
	survivor, wiped := g.replicas[2], g.replicas[:2]
	survivor.stop()
	for _, r := range wiped {
		r.wipe()
	}
	for _, r := range g.replicas {
		r.start()
	}
	wiped[0].promote()
	j.verify(0)
}

func TestAForcedReplicaLeadsAloneAndTheOldMembersCannotTakeItsLog(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j := g.newJournal()
	j.send(10)
	g.settle()
	old, followers := g.roles()
	survivor := followers[0]
	force := client.ReplicaForce{Broker: g.name, Replica: survivor.name}
	if _, err := g.admin.ForceReplica(g.ctx, force); !errors.Is(err, client.ErrConflict) {
		t.Fatalf("forcing a healthy group: %v, want a refusal", err)
	}
	followers[1].crash()
	old.crash()
	g.eventually("it is forced", func() bool {
		_, err := g.admin.ForceReplica(g.ctx, force)
		return err == nil
	})
	j.send(10)

	old.start()
	g.eventually("the old member is told that it is stale", func() bool { return g.logged("holds the log of another group") })
	j.send(1)
	j.verify(0)
	old.wipe()
	old.add()
	old.promote()
	j.verify(0)
}
