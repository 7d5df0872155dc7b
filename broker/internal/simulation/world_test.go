package simulation

import (
	"flag"
	"fmt"
	"hash"
	"hash/fnv"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"testing/cryptotest"

	"github.com/perigeemq/perigeemq/broker/internal/replica"
)

var narrate = flag.Bool("narrate", false, "print every fault and every replica's log lines")

// Time passes in steps.
const (
	stepsPerTick = 2
	election     = replica.ElectionTicks * stepsPerTick
	// recovery is how long a group may take to settle once its faults are over.
	recovery = 50 * election
)

// A setup is the group that a world starts with.
type setup struct {
	founders  int
	spares    int // Machines that are not members at first.
	syncFlush bool
}

func (s setup) String() string {
	mode := "ASYNC_FLUSH"
	if s.syncFlush {
		mode = "SYNC_FLUSH"
	}
	return fmt.Sprintf("%d replicas under %s", s.founders, mode)
}

// A world is a few machines, the network between them, and the record of what they have promised.
type world struct {
	testing.TB
	setup
	rng      *rand.Rand
	now      int
	machines []*machine
	network  network
	ledger   ledger
	story    hash.Hash64 // Of all that has happened.
}

func newWorld(t *testing.T, seed uint64, s setup) *world {
	cryptotest.SetGlobalRandom(t, seed) // Raft draws its election timeouts from there, and a replica its ids.
	return buildWorld(t, seed, s)
}

func buildWorld(t testing.TB, seed uint64, s setup) *world {
	w := &world{TB: t, setup: s, rng: rand.New(rand.NewPCG(seed, 0)), story: fnv.New64a()}
	w.network, w.ledger = network{world: w, cut: map[link]bool{}}, newLedger(w)
	for i := range s.founders + s.spares {
		w.machines = append(w.machines, &machine{world: w, name: fmt.Sprintf("n%d", i), fileSize: int64(16+i%3*4) << 10})
	}
	for _, m := range w.machines[:s.founders] {
		w.ledger.members.List = append(w.ledger.members.List, m.member())
	}
	for _, m := range w.machines {
		m.install()
		t.Cleanup(func() { _ = m.node.Release() }) // It may be without power.
	}
	return w
}

// started returns a world whose group has formed.
func started(t *testing.T, s setup) *world {
	w := newWorld(t, 1, s)
	w.settle()
	return w
}

func (w *world) note(format string, args ...any) {
	line := fmt.Sprintf("%5d ", w.now) + fmt.Sprintf(format, args...)
	_, _ = w.story.Write([]byte(line))
	if *narrate {
		fmt.Println(line)
	}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatalf("step %d: %v", w.now, err)
	}
}

func (w *world) chance(oneIn int) bool { return w.rng.IntN(oneIn) == 0 }

func pick[T any](w *world, from []T) T { return from[w.rng.IntN(len(from))] }

func (w *world) machine(name string) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == name })]
}

func (w *world) machinesOf(members []replica.Member) (machines []*machine) {
	for _, member := range members {
		machines = append(machines, w.machine(member.Name))
	}
	return machines
}

func (w *world) voters() []*machine { return w.machinesOf(w.ledger.members.Voters()) }

// leaders returns the running machines that believe that they lead.
func (w *world) leaders() []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !m.running() || !m.node.Replica.Leading() })
}

// leader waits until there is just one.
func (w *world) leader() *machine {
	w.Helper()
	w.until("one replica leads", func() bool { return len(w.leaders()) == 1 })
	return w.leaders()[0]
}

// roles returns the leader, and the other voters.
func (w *world) roles() (leader *machine, followers []*machine) {
	w.Helper()
	leader = w.leader()
	return leader, slices.DeleteFunc(w.voters(), func(m *machine) bool { return m == leader })
}

func (w *world) step() {
	defer func() {
		if w.Failed() { // Rapid's failures are panics.
			return
		}
		if cause := recover(); cause != nil { // As a failure, so that other seeds still run.
			w.Fatalf("step %d: panic: %v\n%s", w.now, cause, debug.Stack())
		}
	}()
	w.now++
	w.network.deliver()
	for _, m := range w.machines {
		m.step()
	}
}

func (w *world) run(steps int) {
	for range steps {
		w.step()
	}
}

func (w *world) until(what string, holds func() bool) {
	w.Helper()
	for deadline := w.now + recovery; !holds(); w.step() {
		if w.now == deadline {
			for _, m := range w.machines {
				leader, _ := m.node.Replica.Leader()
				s := m.node.Replica.Status()
				w.Logf("%s: leader %q, term %d, end %v, applied %v, doubt %v, members %v", s.Name, leader.Name, s.Term, s.End, s.Applied, s.Doubt, s.Members)
			}
			w.Fatalf("step %d: gave up waiting until %s", w.now, what)
		}
	}
}

// settle ends every fault, waits until the group works again, and checks all that it has promised.
func (w *world) settle() {
	w.Helper()
	w.heal()
	w.sendUntilAcknowledged()
	w.until("every member has caught up", w.converged)
	w.ledger.audit()
}

func (w *world) converged() bool {
	leaders := w.leaders()
	if len(leaders) != 1 || !leaders[0].node.Sequencer.Idle() {
		return false
	}
	own := leaders[0].node.Replica.Status()
	for _, member := range own.Members.List {
		status := w.machine(member.Name).node.Replica.Status()
		if member.Learner || status.Doubt || status.Applied != own.End || status.Members.Index != own.Members.Index {
			return false
		}
	}
	return own.Members.Logged
}
