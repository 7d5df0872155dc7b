package simulation

import (
	"slices"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/perigeemq/perigeemq/broker/internal/replica"
)

func (w *world) change(request func(*replica.Replica) error) {
	w.Helper()
	leader := w.leader()
	w.until("the leader takes the change", func() bool { return request(leader.node.Replica) == nil })
	leader.conclude(leader.runNode())
	w.until("the change is applied", func() bool { return !leader.node.Replica.ChangingMembers() })
}

// removal returns the request that removes this machine.
func (m *machine) removal(r *replica.Replica) error { return r.RemoveMember(m.name) }

func TestACutTailStaysGoneThroughAPowerLoss(t *testing.T) {
	for _, s := range []setup{threeAsync, threeSync} {
		t.Run(s.String(), func(t *testing.T) {
			w := started(t, s)
			old := w.leader()
			w.network.isolate(old)
			term, fork := old.node.Replica.Term(), old.log().End().Index
			for range 200 { // More than a file.
				old.send()
			}
			w.until("another replica leads", func() bool { return len(w.leaders()) == 1 && w.leaders()[0] != old })
			w.stopFlushing(old)
			if files := old.log().Files(); len(files) < 2 {
				t.Fatalf("the tail is within one file: %v", files)
			}
			clear(w.network.cut)
			w.until("the tail is cut", func() bool { return old.log().End().Term != term })

			w.loseUnflushed(old)
			if end := old.log().End(); end.Term == term && end.Index > fork {
				t.Errorf("the log ends at %+v, in the tail that was cut after %d", end, fork)
			}
			w.settle()
		})
	}
}

func TestAnIsolatedFollowerRejoinsWithoutDisturbingTheLeader(t *testing.T) {
	w := started(t, threeAsync)
	leader, followers := w.roles()
	term := leader.node.Replica.Term()
	for _, messages := range []int{0, 5} { // Its log is first as good as any, and then behind.
		w.network.isolate(followers[0])
		leader.commit(messages)
		w.run(10 * election)
		clear(w.network.cut)
		w.run(3 * election)
		w.settle()
	}
	if now := w.leader().node.Replica.Term(); now != term {
		t.Errorf("the term went from %d to %d", term, now)
	}
}

func TestALeaderThatSleptThroughItsDeposalAnswersNoRead(t *testing.T) {
	w := started(t, threeAsync)
	old := w.leader()
	old.pausedUntil = forever
	w.network.isolate(old)
	w.leader().increment()
	w.until("the counter has grown", func() bool { return w.ledger.counted() > 0 })

	old.pausedUntil = 0
	read := old.readCounter()
	w.until("the read is answered", func() bool { return read.answered })
	if read.err == nil {
		t.Error("the read succeeded")
	}
}

func TestADeposedLeaderCommitsNothingByHearingThatTheGroupHasShrunk(t *testing.T) {
	w := started(t, setup{founders: 5})
	old, followers := w.roles()
	w.network.isolate(old, followers[0])
	doomed := old.send()
	w.run(5) // Two of five hold it.
	old.pausedUntil = forever
	leader := w.leader()
	w.network.cut = map[link]bool{}
	for _, m := range followers[1:] {
		if m != leader {
			w.change(m.removal)
		}
	}
	w.run(election)

	old.inbox = slices.DeleteFunc(old.inbox, func(p packet) bool {
		status := w.network.decode(p).Status
		return status == nil || len(status.Members.List) != 3
	})
	old.pausedUntil = 0
	old.conclude(old.work())
	if w.settle(); doomed.acknowledged() {
		t.Error("a send that two of five held was acknowledged")
	}
}

func TestReadsOutliveTheRemovalOfTheOnlyOtherVoter(t *testing.T) {
	w := started(t, setup{founders: 2})
	leader, followers := w.roles()
	w.must(followers[0].removal(leader.node.Replica))
	leader.conclude(leader.runNode())
	w.until("the follower has the change", func() bool { return followers[0].node.Replica.Stable() == leader.log().End().Index })
	followers[0].kill(forever)
	read := leader.readCounter()
	leader.conclude(leader.runNode())
	w.until("the read is answered", read.acknowledged)
}

func TestALearnerNoticesThatItsLeaderIsGone(t *testing.T) {
	w := started(t, setup{founders: 1, spares: 1})
	voter, learner := w.machines[0], w.machines[1]
	learner.addOrRemove()
	w.until("it is out of doubt", func() bool { return !learner.inDoubt() })
	voter.kill(forever)
	w.network.forget()
	w.until("it may be forced", func() bool { return learner.node.Replica.CheckForce() == nil })
}

func TestAChangeOfMembersSurvivesAPowerLossEverywhere(t *testing.T) {
	w := started(t, setup{founders: 5})
	leader, followers := w.roles()
	w.stopFlushing(w.machines...)
	leader.commit(20)
	w.must(followers[0].removal(leader.node.Replica))
	leader.conclude(leader.runNode())
	w.run(election / 2)
	w.loseUnflushed(w.machines...)
	w.settle()

	_, followers = w.roles()
	w.change(followers[0].removal)
	if _, stays := w.ledger.members.Find(followers[0].name); stays {
		t.Errorf("%s was not removed", followers[0].name)
	}
}

func TestNoReplicaStartsFromATrimThatAPowerLossCanUndo(t *testing.T) {
	w := started(t, threeAsync)
	leader, followers := w.roles()
	behind := followers[0]
	w.network.isolate(behind)
	leader.commit(150)
	w.change((*replica.Replica).RestateMembers)
	w.stopFlushing(leader, followers[1])
	leader.trim()
	w.until("the log is trimmed", func() bool { return leader.log().Start().Index > 0 })
	clear(w.network.cut)
	w.stopFlushing(behind)
	w.run(2 * election)

	w.loseUnflushed(w.machines...)
	w.settle()
}

func TestAVoteThatFailsIsTriedAgainSoon(t *testing.T) {
	w := started(t, threeAsync)
	const kills = 20
	waited := 0
	for range kills {
		w.leader().kill(forever)
		w.network.loses = func(m *replica.Message) bool { return m.Raft != nil }
		w.run(2 * election) // Both have stood by now.
		w.network.loses = nil
		from := w.now
		w.leader()
		waited += w.now - from
		w.settle()
	}
	if mean := waited / kills; mean > election*2/5 {
		t.Errorf("the next vote was won after %d steps on average, and an election timeout is %d", mean, election)
	}
}

func TestAHandOverOutlastsASuccessorThatMissesItsCue(t *testing.T) {
	w := started(t, threeAsync)
	leader, followers := w.roles()
	w.run(election) // Answers to appends would bring more cues.
	missed := 0
	w.network.loses = func(m *replica.Message) bool {
		if m.Raft.GetType() != pb.MsgTimeoutNow || missed == 2 {
			return false
		}
		missed++
		return true
	}
	w.must(leader.node.Replica.HandOver(followers[0].name))
	if err := leader.node.Replica.HandOver(followers[1].name); err == nil {
		t.Error("a second hand-over, to another replica, was accepted")
	}
	leader.conclude(leader.runNode())
	w.run(election)
	if now := w.leader(); now != followers[0] || missed != 2 {
		t.Errorf("%s leads after %d missed cues, want %s after 2", now.name, missed, followers[0].name)
	}
}

func TestAReplicaThatCannotSaveItsVoteWaitsForRoom(t *testing.T) {
	w := started(t, setup{founders: 5})
	leader, followers := w.roles()
	full, term := followers[0], followers[0].node.Replica.Term()
	free := full.refuseVotes()
	w.change(followers[1].removal)
	leader.kill(forever)
	w.run(6 * election)
	if now := full.node.Replica.Term(); now != term || len(w.leaders()) > 0 {
		t.Errorf("without room it went from term %d to %d, and %d replicas lead", term, now, len(w.leaders()))
	}

	free()
	w.leader().commit(5) // That takes its vote.
	w.settle()
}

func TestASuccessorThatFailedToTakeOverIsAskedLast(t *testing.T) {
	for full := range 3 {
		w := started(t, setup{founders: 5})
		leader, followers := w.roles()
		w.run(election)
		followers[full].refuseVotes()
		w.loseUnflushed(followers[3]) // Only a new term takes it back.
		if w.run(10 * election); leader.node.Replica.Leading() || followers[3].inDoubt() {
			t.Errorf("the leadership did not move while %s had no room", followers[full].name)
		}
	}
}

func TestALeaderThatIsCutOffInAHandOverStepsDownInTime(t *testing.T) {
	w := started(t, threeAsync)
	leader, followers := w.roles()
	w.must(leader.node.Replica.HandOver(followers[0].name))
	w.network.isolate(leader)
	if w.run(5 * election / 2); leader.node.Replica.Leading() {
		t.Error("it still leads")
	}
}
