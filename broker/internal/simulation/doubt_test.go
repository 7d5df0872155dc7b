package simulation

import (
	"errors"
	"os"
	"testing"

	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

var (
	threeAsync = setup{founders: 3}
	threeSync  = setup{founders: 3, syncFlush: true}
)

// commit waits until a leader has acknowledged so many messages, one after another.
func (m *machine) commit(messages int) {
	m.Helper()
	for range messages {
		m.until("a send is acknowledged", m.send().acknowledged)
	}
}

// loseUnflushed is a power loss in which nothing survives by luck.
func (w *world) loseUnflushed(some ...*machine) {
	for _, m := range some {
		m.boot++
		m.fs.PowerLoss(nil)
		m.kill(0)
	}
	w.ledger.reckon()
}

// stopFlushing holds back every sync from now on, after one last.
func (w *world) stopFlushing(some ...*machine) {
	for _, m := range some {
		_, err := m.log().Sync()
		w.must(err)
		m.slowUntil = forever
	}
}

// copyStore returns a function that restarts the machine on its store as it is now.
func (m *machine) copyStore() (putBack func()) {
	old := m.TempDir()
	m.must(os.CopyFS(old, os.DirFS(m.dir)))
	return func() {
		m.must(m.node.Release())
		m.dir, m.fs = old, faultfs.New()
		m.open()
	}
}

func (w *world) leaderless(steps int) bool {
	for range steps {
		if w.step(); len(w.leaders()) > 0 {
			return false
		}
	}
	return true
}

func TestAReplicaThatMayHaveLostAnEntryElectsNobodyUntilItHasHeardEveryVoter(t *testing.T) {
	for name, tc := range map[string]struct {
		setup
		fault  func(*machine)
		elects bool
	}{
		"kill":                         {threeAsync, func(m *machine) { m.kill(0) }, true},
		"reboot after a clean stop":    {threeAsync, (*machine).restart, true},
		"power loss under SYNC_FLUSH":  {threeSync, func(m *machine) { m.loseUnflushed(m) }, true},
		"power loss under ASYNC_FLUSH": {threeAsync, func(m *machine) { m.loseUnflushed(m) }, false},
		"wipe":                         {threeSync, (*machine).wipe, false},
		"lost vote":                    {threeSync, (*machine).loseVoteIfSpared, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t, tc.setup)
			leader, followers := w.roles()
			holder, behind := followers[0], followers[1]
			if !w.syncFlush {
				w.stopFlushing(holder)
			}
			w.network.isolate(behind)
			leader.commit(5)
			tc.fault(holder)
			w.heal()
			leader.kill(forever)
			w.network.forget()

			if elected := !w.leaderless(10 * election); elected != tc.elects {
				t.Errorf("the two that are left elected a leader: %v, want %v", elected, tc.elects)
			}
			w.settle()
		})
	}
}

func TestPowerLossEverywhereTakesOnlyWhatTheFlushModeAllows(t *testing.T) {
	for s, lost := range map[setup]int{threeSync: 0, threeAsync: 5, {founders: 5, syncFlush: true}: 0, {founders: 5}: 5} {
		t.Run(s.String(), func(t *testing.T) {
			w := started(t, s)
			leader := w.leader()
			leader.commit(5)
			if !w.syncFlush {
				w.stopFlushing(w.machines...)
			}
			leader.commit(5)
			before := len(w.ledger.promises)
			w.loseUnflushed(w.machines...)
			if got := before - len(w.ledger.promises); got != lost {
				t.Errorf("%d acknowledged messages were lost, want %d", got, lost)
			}
			w.settle()
		})
	}
}

func TestOneReplicaThatKeptItsPowerSavesEverything(t *testing.T) {
	w := started(t, threeAsync)
	leader, followers := w.roles()
	w.stopFlushing(w.machines...)
	leader.commit(5)
	w.loseUnflushed(leader, followers[0])
	if w.settle(); w.ledger.losses != 0 {
		t.Error("acknowledged messages were lost")
	}
}

func TestAFollowerThatWasPutBackFromAnOldCopyCatchesUp(t *testing.T) {
	w := started(t, threeSync)
	leader, followers := w.roles()
	m := followers[0]
	putBack := m.copyStore()
	leader.commit(5)
	w.settle()

	putBack()
	w.until("it doubts itself", m.inDoubt)
	w.settle()
}

func TestAFollowerPutBackOnAFullDiskStaysInDoubt(t *testing.T) {
	w := started(t, threeSync)
	leader, followers := w.roles()
	m := followers[0]
	putBack := m.copyStore()
	w.network.isolate(followers[1])
	leader.commit(5)

	putBack()
	free := m.refuseVotes()
	w.run(election / 2)
	w.heal()
	leader.kill(forever)
	w.network.forget()
	if free(); !w.leaderless(10 * election) {
		t.Error("the two that lack the messages elected a leader")
	}
	w.settle()
}

func TestALearnerThatOutlivedEntriesWhichTheVotersLostStops(t *testing.T) {
	w := started(t, setup{founders: 1, spares: 1})
	voter, learner := w.machines[0], w.machines[1]
	learner.addOrRemove()
	w.network.loses = func(m *replica.Message) bool { // So it is never promoted.
		return m.Status != nil && m.Status.Name == learner.name && !m.Status.Doubt
	}
	w.until("it is out of doubt", func() bool { return !learner.inDoubt() })
	w.stopFlushing(voter)
	voter.commit(5)
	w.until("it has applied them", func() bool { return learner.node.State.Applied() == voter.node.State.Applied() })
	w.loseUnflushed(voter)

	w.heal()
	var err error
	for range 5 * election {
		w.now++
		w.network.deliver()
		if voter.step(); err == nil {
			err = learner.work()
		}
	}
	if !errors.Is(err, replica.ErrDiverged) {
		t.Errorf("the learner ended with %v, want %v", err, replica.ErrDiverged)
	}
}

func TestAReplicaThatLostItsVoteDoesNotLeadAloneAGroupThatHasGrown(t *testing.T) {
	w := started(t, setup{founders: 1, spares: 1, syncFlush: true})
	first, second := w.machines[0], w.machines[1]
	second.addOrRemove()
	w.until("there is a learner", func() bool { return len(w.ledger.members.List) == 2 })
	w.settle()
	w.network.isolate(first)
	first.lose("replica", "checkpoint")
	first.downUntil = 0
	if !w.leaderless(5 * election) {
		t.Error("one of two voters leads alone")
	}
	w.settle()
}
