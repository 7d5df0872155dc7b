package simulation

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// A fault befalls a machine, or the whole group.
type fault struct {
	name   string
	weight int
	strike func(*machine)
}

var faults = []fault{
	{"heal", 12, func(m *machine) { m.heal() }},
	{"rough network", 3, func(m *machine) { m.network.rough = true }},
	{"isolate", 3, func(m *machine) { m.network.isolate(m) }},
	{"split", 2, func(m *machine) { m.network.isolate(m, pick(m.world, m.machines)) }},
	{"one-way cut", 3, func(m *machine) { m.network.cut[link{m, pick(m.world, m.machines)}] = true }},
	{"pause", 3, func(m *machine) { m.pausedUntil = m.now + m.aWhile() }},
	{"slow disk", 3, func(m *machine) { m.slowUntil = m.now + m.aWhile() }},
	{"full disk", 2, (*machine).fillDisk},
	{"kill", 3, func(m *machine) { m.kill(m.aWhile()) }},
	{"kill in a file operation", 3, func(m *machine) { m.fuse, m.outage = 1+m.rng.IntN(30), false }},
	{"power loss in a file operation", 3, func(m *machine) { m.fuse, m.outage = 1+m.rng.IntN(30), true }},
	{"power loss", 3, func(m *machine) { m.blackout(m) }},
	{"power loss on two", 1, func(m *machine) { m.blackout(m, pick(m.world, m.machines)) }},
	{"power loss on all", 1, func(m *machine) { m.blackout(m.machines...) }},
	{"clean restart", 1, (*machine).restart},
	{"wipe", 3, (*machine).wipeIfSpared},
	{"lost vote", 1, (*machine).loseVoteIfSpared},
	{"lost checkpoint", 2, func(m *machine) { m.lose("checkpoint") }},
	{"hand over", 2, func(m *machine) { m.ask(func(r *replica.Replica) error { return r.HandOver(m.name) }) }},
	{"add or remove", 8, (*machine).addOrRemove},
}

func (w *world) aWhile() int { return w.rng.IntN(pick(w, []int{2, election, 6 * election})) }

// strike picks a fault and its victim, which is often a leader.
func (w *world) strike() {
	total := 0
	for _, f := range faults {
		total += f.weight
	}
	n := w.rng.IntN(total)
	f := faults[slices.IndexFunc(faults, func(f fault) bool { n -= f.weight; return n < 0 })]
	victim := pick(w, append(w.leaders(), w.machines...))
	w.note("%s: %s", victim.name, f.name)
	f.strike(victim)
}

func (w *world) heal() {
	w.network.rough, w.network.loses = false, nil
	clear(w.network.cut)
	for _, m := range w.machines {
		m.downUntil, m.pausedUntil, m.slowUntil, m.fuse = 0, 0, 0, 0
		m.freeDisk()
	}
}

// fillDisk leaves the store only its own reserve.
func (m *machine) fillDisk() {
	if !m.full {
		m.full = true
		m.fs.SetCapacity(m.fs.Used())
	}
}

// refuseVotes is a full disk on which even the reserve is spent.
func (m *machine) refuseVotes() (free func()) {
	return m.fs.Fail(faultfs.Create, "replica.new", syscall.ENOSPC)
}

func (m *machine) freeDisk() {
	m.full = false
	m.fs.SetCapacity(0)
}

// blackout takes the power from some machines at the same instant.
func (w *world) blackout(some ...*machine) {
	for _, m := range some {
		flushed := m.log().Synced()
		m.cutPower()
		if m.kill(w.aWhile()); m.log().End().Index < flushed.Index {
			w.Fatalf("step %d: %s had flushed up to %+v, and has only %+v", w.now, m.name, flushed, m.log().End())
		}
	}
	w.ledger.reckon()
}

func (m *machine) restart() {
	m.fuse = 0
	m.freeDisk()
	m.must(m.node.Replica.Close())
	m.cutPower()
	m.kill(m.aWhile())
	m.ledger.reckon()
}

// spared reports whether the group is meant to survive the loss of this machine's disk now.
func (m *machine) spared() bool {
	voters, lost := m.voters(), 0
	for _, voter := range voters {
		if voter == m || voter.inDoubt() || !voter.node.State.Whole() {
			lost++
		}
	}
	return m.ledger.members.Logged && 2*lost < len(voters)
}

func (m *machine) wipeIfSpared() {
	if !m.spared() {
		return
	}
	for _, other := range m.machines { // Its disk may hold the only copy that has been flushed.
		if !m.syncFlush {
			other.fuse = 0
			_, err := other.log().Sync()
			m.must(err)
		}
	}
	m.wipe()
	m.ledger.reckon()
}

func (m *machine) loseVoteIfSpared() {
	if m.spared() && !m.inDoubt() {
		m.lose("replica")
	}
}

// lose kills the process, and takes some files from its store.
func (m *machine) lose(files ...string) {
	m.fuse = 0
	for _, file := range files {
		if err := m.fs.Remove(filepath.Join(m.dir, file)); !errors.Is(err, fs.ErrNotExist) {
			m.must(err)
		}
	}
	m.kill(m.aWhile())
}

// ask is an operator's request to a leader, which may refuse it.
func (w *world) ask(request func(*replica.Replica) error) {
	if leaders := w.leaders(); len(leaders) > 0 {
		leader := pick(w, leaders)
		w.note("%s answers: %v", leader.name, request(leader.node.Replica))
		leader.conclude(leader.runNode())
	}
}

func (m *machine) addOrRemove() {
	m.ask(func(r *replica.Replica) error {
		if _, member := r.Members().Find(m.name); member {
			return r.RemoveMember(m.name)
		}
		return r.AddMember(m.name, m.name)
	})
}
