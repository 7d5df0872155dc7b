package simulation

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"

	"pgregory.net/rapid"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/remoting"
)

// Every run tries the same histories, unless -rapid.seed asks for others.
func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "40")
}

func TestTheSequencerAgreesWithTheModel(t *testing.T) { checkHistories(t) }

// checkHistories also wants the histories to have come to every kind of answer and mishap.
func checkHistories(t *testing.T) {
	met := map[string]int{}
	rapid.Check(t, func(r *rapid.T) {
		seed := rapid.Uint64().Draw(r, "seed")
		cryptotest.SetGlobalRandom(t, seed)
		newTrial(reporter{t, r}, seed, met).run()
	})
	for _, what := range slices.Sorted(maps.Keys(met)) {
		t.Logf("%7d %s", met[what], what)
	}
	for _, what := range []string{
		"send: stored", "send: again stored", "send: " + refused(remoting.Fenced), "send: " + refused(remoting.OutOfSequence),
		"commit: " + done, "commit: " + settled, "rollback: " + done, "check: " + settled, "fire: " + done, "recall: " + settled,
		"offset: " + done, "reset: " + done, "follow: " + done, "step: stepped to", "step: " + refused(remoting.Conflict),
		"step: " + refused(remoting.Fenced), severalInFlight, refusedProposal, unknownAndKept, unknownAndLost,
	} {
		if met[what] == 0 {
			t.Errorf("no history came to %q", what)
		}
	}
}

const (
	severalInFlight = "decided with three batches or more in flight"
	refusedProposal = "a refused proposal"
	unknownAndKept  = "no sure answer, and kept"
	unknownAndLost  = "no sure answer, and lost"
)

// A reporter lets a world fail one of rapid's runs, which it can then shrink.
type reporter struct {
	*testing.T
	rapid *rapid.T
}

func (r reporter) Fatalf(format string, args ...any) { r.rapid.Fatalf(format, args...) }
func (r reporter) Logf(format string, args ...any)   { r.rapid.Logf(format, args...) }
func (r reporter) Failed() bool                      { return r.rapid.Failed() }
func (r reporter) Cleanup(f func())                  { r.rapid.Cleanup(f) }

func (r reporter) TempDir() string {
	dir, err := os.MkdirTemp("", "sequencer")
	if err != nil {
		r.Fatalf("%v", err)
	}
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// A place is that of one entry. Leaders of several terms may each decide a batch for one index.
type place struct{ index, term uint64 }

// A trial is one history of a group. The model takes each command when a sequencer does, and is kept for every place
// in every leader's log. So whichever entries survive, it says what must follow from them.
type trial struct {
	*world
	rapid *rapid.T
	met   map[string]int

	models   map[place]*model
	tickets  []*ticket
	answered uint64 // The last entry that an answer has rested on.
	numbers  int

	leases    *decide.Leases
	read      decide.Parked // The last that was read.
	sightings map[use]sighting
}

// A ticket follows a command through a sequencer.
type ticket struct {
	command
	node    *engine.Node
	after   uint64 // The trial's answered, when it was submitted.
	restsOn place  // The zero value until it is decided.
	want    string
	got     string
}

func newTrial(r reporter, seed uint64, met map[string]int) *trial {
	t := &trial{rapid: r.rapid, met: met, models: map[place]*model{}, leases: decide.NewLeases(), sightings: map[use]sighting{}}
	t.world = buildWorld(r, seed, setup{founders: oneOf(t, 1, 3, 3), syncFlush: oneOf(t, true, true, false)})
	return t
}

func (t *trial) number() int {
	t.numbers++
	return t.numbers
}

func (t *trial) run() {
	t.until("the group has formed", t.converged)
	for _, name := range []string{"orders", "payments"} {
		t.submit(t.leader(), putTopic(name, modelTopic{queues: 2, window: 30}, true))
	}
	t.rapid.Repeat(map[string]func(*rapid.T){"act": func(*rapid.T) {
		if len(t.leaders()) == 0 {
			t.awaitLeader()
		}
		m := oneOf(t, t.leaders()...)
		for range oneOf(t, 1, 2, 6) {
			t.submit(m, t.commands(m)...)
		}
		t.disturb(m)
		t.world.run(oneOf(t, 1, 0, 1, 2, 4, 8, 8))
	}})

	t.heal()
	t.until("every member has caught up", t.converged)
	t.ledger.audit()
	for _, m := range t.machines {
		t.compare(m)
	}
	for _, k := range t.tickets {
		t.close(k)
	}
}

func (t *trial) awaitLeader() {
	for waited := 0; len(t.leaders()) == 0 && waited < 3*election; waited++ {
		t.step()
	}
	if len(t.leaders()) == 0 {
		t.heal()
		t.leader()
	}
}

// disturb mostly leaves the leader alone.
func (t *trial) disturb(m *machine) {
	mishaps := map[string]func(){
		"a slow disk": func() { m.slowUntil = t.now + 10 },
		"a refusal":   func() { t.refuseProposal(m) },
		"isolation": func() { // It goes on deciding while the others elect a leader.
			t.network.isolate(m)
			t.world.run(oneOf(t, 0, election-2))
		},
		"a long pause": func() { // It wakes beside its successor.
			m.pausedUntil = t.now + 3*election
			t.network.isolate(m)
			t.world.run(3*election - 1)
		},
		"a hand-over":  func() { t.ask(func(r *replica.Replica) error { return r.HandOver("") }) },
		"healing":      t.heal,
		"a checkpoint": m.checkpoint,
		"a kill":       func() { m.kill(1) },
		"a rebuild":    func() { m.lose("checkpoint") },
		"a power loss": func() {
			if t.syncFlush { // Otherwise answers may be undone.
				t.blackout(t.machines...)
			}
		},
		"a look": func() { t.compare(m) },
	}
	if oneOf(t, false, false, true) {
		name := oneOf(t, slices.Sorted(maps.Keys(mishaps))...)
		t.Logf("%s: %s", m.name, name)
		t.world.run(oneOf(t, 1, 0, 2)) // So that it meets batches on their way.
		mishaps[name]()
	}
}

func (m *machine) checkpoint() {
	if !m.saving {
		m.beginCheckpoint()
	}
}

// refuseProposal has the sequencer decide while Raft has work left, which makes the place stale.
// A decision on a parked message is among what is refused, and comes again.
func (t *trial) refuseProposal(m *machine) {
	r := m.node.Replica
	if !r.Leading() {
		return
	}
	t.submit(m, slices.Concat(t.settlePark(m), t.send(m))...)
	r.Confirm()
	decided := m.node.Sequencer.Decide()
	if at, unused := r.Next(); decided && unused {
		delete(t.models, place{at.Index + 1, r.Term()})
		t.met[refusedProposal]++
	}
	t.submit(m, t.settleAgain()...)
}

// modelAt returns what a machine's log adds up to, through an index.
func (t *trial) modelAt(m *machine, index uint64) *model {
	for ; index > 0; index-- {
		if term, _ := m.log().Term(index); t.models[place{index, term}] != nil {
			return t.models[place{index, term}]
		}
	}
	return newModel()
}

func (t *trial) latest(m *machine) *model { return t.modelAt(m, m.log().End().Index) }

func (t *trial) submit(m *machine, commands ...command) {
	for _, c := range commands {
		k := &ticket{command: c, node: m.node, after: t.answered}
		t.tickets = append(t.tickets, k)
		m.node.Sequencer.Inbox.Submit(context.Background(), &sequencer.Func{
			Bytes:   c.size,
			Decider: func(d *decide.Draft) error { return t.decide(m, k, d) },
			Then:    func(err error) { t.answer(m, k, err) },
		}, nil)
	}
}

func (t *trial) decide(m *machine, k *ticket, d *decide.Draft) error {
	// So the rule finds room, and is not called again for a later batch.
	if err := d.Need(k.size + 4*fact.RowSize); err != nil {
		return err
	}
	for _, earlier := range t.tickets[:slices.Index(t.tickets, k)] {
		if earlier.node == k.node && earlier.want == "" && earlier.got == "" {
			t.Fatalf("%s overtook %s", k.text, earlier.text)
		}
	}
	end := m.log().End()
	batch := place{end.Index + 1, m.node.Replica.Term()}
	if t.models[batch] == nil {
		t.models[batch] = t.latest(m).clone()
	}
	t.models[batch].now = d.Time()
	k.want, k.restsOn = k.expect(t.models[batch]), batch
	t.Logf("%s decides for %v: %s: %s", m.name, batch, k.text, k.want)
	if end.Index >= m.node.State.Applied().Index+3 {
		t.met[severalInFlight]++
	}
	err := k.decide(d)
	if d.Empty() {
		k.restsOn = place{end.Index, end.Term}
	}
	return err
}

const unsure = "unsure"

func (t *trial) answer(m *machine, k *ticket, err error) {
	if k.got != "" {
		t.Fatalf("%s is answered twice", k.text)
	}
	switch {
	case errors.Is(err, remoting.OutcomeUnknown):
		k.got = unsure
		return
	case errors.Is(err, remoting.NotLeader):
		if k.got = refused(remoting.NotLeader); k.want != "" && k.want != settled && !strings.HasPrefix(k.want, "refused") {
			t.Fatalf("%s is said to have stored nothing, but it was decided: %s", k.text, k.want)
		}
		return
	case !m.applied(k.restsOn):
		t.Fatalf("%s is answered before entry %v is committed", k.text, k.restsOn)
	case k.restsOn.index < k.after:
		t.Fatalf("%s is answered as of entry %v, though entry %d was acknowledged before it came", k.text, k.restsOn, k.after)
	case errors.Is(err, decide.ErrSettled):
		k.got = settled
	case err != nil:
		k.got = refused(remoting.AsError(err).Reason)
	case k.answer != nil:
		k.got = k.answer()
	default:
		k.got = done
	}
	if k.got != k.want {
		t.Fatalf("%s is answered with %q, want %q", k.text, k.got, k.want)
	}
	t.answered = max(t.answered, k.restsOn.index)
	verb, _, _ := strings.Cut(k.text, " ")
	if kind, _, _ := strings.Cut(k.got, ":"); err == nil {
		t.met[verb+": "+kind]++
	} else {
		t.met[verb+": "+k.got]++
	}
}

func (m *machine) applied(p place) bool {
	term, _ := m.log().Term(p.index)
	return p.index <= m.node.State.Applied().Index && term == p.term
}

// close checks a ticket once the group is at rest.
func (t *trial) close(k *ticket) {
	switch kept := t.leader().applied(k.restsOn); {
	case k.got == "" && slices.ContainsFunc(t.machines, func(m *machine) bool { return m.node == k.node }):
		t.Fatalf("%s is never answered", k.text)
	case k.want == "":
	case k.got == k.want && !kept:
		t.Fatalf("%s was answered, and entry %v is gone", k.text, k.restsOn)
	case k.got != k.want && kept:
		t.met[unknownAndKept]++
	case k.got != k.want:
		t.met[unknownAndLost]++
	}
}

func (t *trial) compare(m *machine) {
	if got, want := m.contents(), t.modelAt(m, m.node.State.Applied().Index).contents(); !slices.Equal(got, want) {
		t.Fatalf("%s has\n%s\nand the model\n%s", m.name, strings.Join(got, ""), strings.Join(want, ""))
	}
}

// contents is the product's [model.contents]. It passes over the rows that a deleted topic or group leaves to the sweep.
func (m *machine) contents() (lines []string) {
	s := m.node.State
	topics, groups, census := s.TopicsByID(), s.GroupsByID(), s.Census(0)
	nameOf := func(g fact.Group) string { return strings.TrimPrefix(g.Name, fact.ShelfPrefix) }
	useOf := func(key fact.GroupQueue) use {
		return use{queueName{topics[key.Topic].Name, key.Number}, nameOf(groups[key.Group])}
	}
	for _, t := range topics {
		lines = append(lines, fmt.Sprintln("topic", t.Name, t.Queues(), t.DedupWindow))
	}
	for _, g := range groups {
		lines = append(lines, fmt.Sprintln("group", nameOf(g), !g.Shelved()))
	}
	for _, q := range s.Store.Queues() {
		bodies := strings.Fields(strings.Join(m.ledger.read(m, q, 0, 0), " "))
		lines = append(lines, fmt.Sprintln("queue", queueName{topics[q.Topic].Name, q.Queue}, bodies))
	}
	for _, o := range s.Offsets.Select(func(o fact.Offset) bool { return !census.Gone(o.GroupQueue) }) {
		lines = append(lines, fmt.Sprintln("offset", useOf(o.GroupQueue), o.Next, o.Reset != 0))
	}
	for _, l := range s.Locks.Select(func(l fact.Lock) bool { return !census.Gone(l.GroupQueue) }) {
		lines = append(lines, fmt.Sprintln("lock", useOf(l.GroupQueue), l.Owner))
	}
	for _, p := range m.parks(s.Position()) {
		lines = append(lines, fmt.Sprintln("park", bodyOf(p.Record), p.Waiting, p.Due, p.Checks))
	}
	return slices.Sorted(slices.Values(lines))
}
