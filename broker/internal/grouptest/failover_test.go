package grouptest

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// steady makes elections too slow for a busy machine to set one off.
func steady(config *broker.Config) { config.ElectionTimeout = time.Second }

func syncFlush(config *broker.Config) { config.FlushDiskType = broker.SyncFlush }

func TestSendsOutliveTheCrashOfAnyMinority(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		size int
		tune func(*broker.Config)
	}{"one of three": {3, asItIs}, "one of three under SYNC_FLUSH": {3, syncFlush}, "two of five": {5, asItIs}} {
		t.Run(name, func(t *testing.T) {
			g := startGroup(t, tc.size, tc.tune)
			j := g.newJournal()
			var crashed []*replica
			for range tc.size / 2 {
				crashed = append(crashed, g.leader())
				j.sendDuring(crashed[len(crashed)-1].crash)
			}
			j.verify(0)

			crashed[0].start()
			crashed[0].promote()
			j.verify(0)
		})
	}
}

func TestALeaderWhoseSyncFailsLeavesTheWorkToTheOthers(t *testing.T) {
	g := startGroup(t, 3, syncFlush)
	j, old := g.newJournal(), g.leader()
	j.sendDuring(func() {
		old.fs.Fail(faultfs.Sync, "commitlog", syscall.EIO)
		first, second := g.connect(g.nameServers[0]), g.connect(g.nameServers[1])
		g.eventually("the routes have left it", func() bool {
			return g.routed(first) != old.clients.address && g.routed(second) != old.clients.address
		})
	})
	if err := old.close(); !errors.Is(err, syscall.EIO) {
		t.Errorf("Close() = %v, want the failure of the sync", err)
	}

	old.isolate()
	old.start()
	if !old.state().InDoubt {
		t.Error("it trusts its log after a failed sync")
	}
	old.rejoin()
	old.promote()
	j.verify(0)
}

func TestAStoppingLeaderHandsOverFirst(t *testing.T) {
	g := startGroup(t, 3, steady)
	j := g.newJournal()
	j.sendDuring(func() {
		for range g.replicas {
			old, followers := g.roles()
			old.stop()
			if !slices.ContainsFunc(followers, func(r *replica) bool { return r.report().Leader == r.name }) {
				t.Errorf("%s stopped before another replica led", old.name)
			}
			old.start()
			g.settle()
		}
	})
	j.verify(0)
}

func TestAnOldLeaderReturnsToTheTopicsAndOffsetsThatItsSuccessorLeft(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j, a := g.newJournal(), g.leader()
	j.send(5)
	a.stock().commit(1)
	a.stop()

	g.must(g.admin.CreateTopic(g.ctx, client.Topic{Name: "refunds", Queues: 3}))
	g.leader().stock().commit(4)
	a.start()
	a.promote()

	var refunds remoting.TopicConfig
	a.stock().ask(remoting.CodeTopicConfig, &remoting.TopicHeader{Topic: "refunds"}, nil, &refunds)
	if offset := a.stock().offset(); offset != 4 || refunds.WriteQueues != 3 {
		t.Errorf("the offset is %d and the new topic has %d queues, want 4 and 3", offset, refunds.WriteQueues)
	}
}

func TestGroupsOffsetsLocksAndTimersFailOver(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j, old := g.newJournal(), g.leader()
	j.send(3)
	g.must(g.admin.CreateGroup(g.ctx, client.Group{Name: consumers, MaxAttempts: 4}))
	_, err := j.sdk.Send(g.ctx, client.Message{Topic: topic, Body: []byte("reminder"), Delay: time.Hour})
	g.must(err)
	owner := old.stock()
	owner.commit(2)
	if !owner.lock("owner") {
		t.Fatal("a free queue was not granted")
	}
	old.crash()

	s := g.leader().stock()
	if info, err := g.admin.Group(g.ctx, consumers); err != nil || info.MaxAttempts != 4 {
		t.Errorf("the group is %+v, %v; want 4 attempts", info, err)
	}
	if offset := s.offset(); offset != 2 {
		t.Errorf("the offset is %d, want 2", offset)
	}
	if s.lock("rival") || !s.lock("owner") {
		t.Error("the lock did not stay with its owner")
	}
	j.verify(0)

	g.advance(time.Hour)
	g.eventually("the timer is delivered", func() bool { return len(s.pull(3)) > 0 })
	j.sent = append(j.sent, "reminder")
	old.start()
	old.promote()
	j.send(1)
	j.verify(0)
}

func TestWithoutAMajoritySendsFailRetriablyAndNothingUncommittedIsRead(t *testing.T) {
	g := startGroup(t, 3, steady)
	j := g.newJournal()
	j.send(2)
	old, followers := g.roles()
	reader, hasty := old.stock(), g.dial(client.Config{Acks: client.AcksLeader, DisableIdempotence: true})
	_, err := hasty.Send(g.ctx, client.Message{Topic: topic, Body: []byte("hasty")})
	g.must(err)
	j.sent = append(j.sent, "hasty")
	j.send(1)
	for _, r := range followers {
		r.crash()
	}

	_, err = hasty.Send(g.ctx, client.Message{Topic: topic, Body: []byte("uncommitted")})
	g.must(err)
	if got := reader.pull(0); !slices.Equal(got, j.sent) {
		t.Errorf("a pull returned %q, want %q", got, j.sent)
	}
	g.eventually("the leader has stepped down", func() bool { return old.report().Leader == "" })
	refusal := make(chan error)
	go func() {
		_, err := reader.send("refused", nil)
		refusal <- err
	}()
	_, err = g.dial(client.Config{DeliveryTimeout: 4 * time.Second}).Send(g.ctx, client.Message{Topic: topic, Body: []byte("refused")})
	if !errors.Is(err, client.ErrNoMajority) || !errors.Is(err, client.ErrRetriable) {
		t.Errorf("the SDK's send failed with %v, want a retriable ErrNoMajority", err)
	}
	if err := remoting.AsError(<-refusal); err == nil || err.Status != remoting.StatusServiceNotAvailable || !strings.Contains(err.Message, "no majority") {
		t.Errorf("a stock client's send failed with %v, want status 14 and the cause", err)
	}

	old.isolate()
	for _, r := range followers {
		r.start()
	}
	g.leader(old)
	old.rejoin()
	j.send(1)
	old.promote()
	j.verify(0)
}

func TestAtThreeOfThreeAStoppedFollowerMakesSendsFailRetriably(t *testing.T) {
	g := startGroup(t, 3, func(config *broker.Config) { config.MinInSyncReplicas = 3 })
	j := g.newJournal()
	j.send(2)
	leader, followers := g.roles()
	followers[0].crash()
	if _, err := leader.stock().send("on two replicas at most", nil); err == nil {
		t.Fatal("a send was acknowledged")
	}
	j.sent = g.read(topic) // Its outcome is unknown.

	once := g.dial(client.Config{MaxAttempts: 1})
	_, err := once.Send(g.ctx, client.Message{Topic: topic, Body: []byte("refused")})
	if !errors.Is(err, client.ErrTooFewReplicas) || !errors.Is(err, client.ErrRetriable) {
		t.Errorf("the send failed with %v, want a retriable ErrTooFewReplicas", err)
	}
	followers[0].start()
	j.send(1)
	j.verify(0)
}
