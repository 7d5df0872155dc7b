package simulation

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// A ledger records what the group has committed and acknowledged, and fails the test if it goes back on that.
type ledger struct {
	*world
	history  []entry // By index, from the log's origin at 0.
	promises []promise
	leaders  map[uint64]*machine // By term.
	members  replica.Members     // The latest that any replica knows.
	// strays are the machines that may have applied entries that every voter has lost since.
	strays map[*faultfs.FS]bool
	losses int // How often that has happened.
}

type entry struct {
	end store.Mark
	crc uint32
}

// A promise is an acknowledged command, whose fact is at a position.
type promise struct {
	position int64
	queue    fact.Queue
	offset   int64
	body     string // Of the message at that offset.
	count    int64  // Or else, the value that the counter was set to.
}

func newLedger(w *world) ledger {
	return ledger{world: w, history: []entry{{}}, leaders: map[uint64]*machine{}, strays: map[*faultfs.FS]bool{}}
}

func (l *ledger) last() uint64 { return uint64(len(l.history) - 1) }

func (l *ledger) excuses(m *machine) bool { return l.strays[m.fs] }

// observe checks a machine after each piece of its work.
func (l *ledger) observe(m *machine) {
	r := m.node.Replica
	if members := r.Members(); members.Group != 0 && (l.members.Group == 0 || members.Index > l.members.Index) {
		l.note("members %v", members.List)
		l.members = members
	}
	if r.Leading() {
		l.observeLeader(m)
	}
	if l.excuses(m) {
		return
	}
	applied := m.node.State.Applied().Index
	for m.seen = max(m.seen, m.log().Start().Index); m.seen < applied; {
		entries, err := m.log().Entries(m.seen+1, applied+1, 1<<20)
		if m.dying {
			return
		}
		l.must(err)
		for _, e := range entries {
			l.record(m, e)
		}
	}
}

func (l *ledger) observeLeader(m *machine) {
	term := m.node.Replica.Term()
	if first, known := l.leaders[term]; known && first != m {
		l.Fatalf("step %d: %s and %s both lead in term %d", l.now, first.name, m.name, term)
	} else if !known {
		l.note("%s leads in term %d", m.name, term)
	}
	l.leaders[term] = m
	if !m.node.State.Whole() {
		l.Fatalf("step %d: %s leads with only a part of the state", l.now, m.name)
	}
	if last := l.history[l.last()].end; last.Term <= term && l.held(m, m.log().End()) < last.Index {
		l.Fatalf("step %d: %s leads in term %d without the committed entry %+v", l.now, m.name, term, last)
	}
	delete(l.strays, m.fs)
}

func (l *ledger) record(m *machine, e store.Entry) {
	end := store.Mark{Position: e.Position + store.EntryHeaderSize + int64(len(e.Data)), Index: e.Index, Term: e.Term}
	applied := entry{end, crc32.ChecksumIEEE(e.Data)}
	if m.seen = e.Index; e.Index == l.last()+1 {
		l.history = append(l.history, applied)
	}
	if e.Index > l.last() || l.history[e.Index] != applied {
		l.Fatalf("step %d: %s has applied %+v, and another replica %+v", l.now, m.name, applied, l.history[min(e.Index, l.last())])
	}
}

// held returns the last committed index that a machine's log has, up to a mark.
func (l *ledger) held(m *machine, upTo store.Mark) uint64 {
	for index := min(upTo.Index, l.last()); index >= m.log().Start().Index && index > 0; index-- {
		if term, _ := m.log().Term(index); term == l.history[index].end.Term {
			return index
		}
	}
	return 0
}

// reckon follows every fault that may have taken entries from a disk. An entry stays promised for as long as one
// voter has it, and only under ASYNC_FLUSH, with half of the voters or more in doubt, may there be none.
func (l *ledger) reckon() {
	var kept uint64
	voters, doubters := l.voters(), 0
	for _, m := range voters {
		if kept = max(kept, l.held(m, m.log().End())); m.inDoubt() {
			doubters++
		}
	}
	if kept == l.last() {
		return
	}
	if l.syncFlush || 2*doubters < len(voters) {
		l.Fatalf("step %d: no voter has the committed entries from %d to %d", l.now, kept+1, l.last())
	}
	l.note("entries %d to %d were never flushed, and are lost", kept+1, l.last())
	l.losses++
	l.history = l.history[:kept+1]
	l.promises = slices.DeleteFunc(l.promises, func(p promise) bool { return p.position >= l.history[kept].end.Position })
	l.network.forget() // Or some of them would come back, on a replica that the next leader does not expect them on.
	for _, m := range l.machines {
		if !slices.Contains(voters, m) && m.log().End().Index > kept {
			l.strays[m.fs] = true
		}
	}
}

// counted is the highest value that the counter was acknowledged to have.
func (l *ledger) counted() int64 {
	var count int64
	for _, p := range l.promises {
		count = max(count, p.count)
	}
	return count
}

// audit checks a group that has converged: its members have the same state, and that keeps every promise.
func (l *ledger) audit() {
	l.Helper()
	leader := l.leader()
	want := l.describe(leader)
	for _, m := range l.machinesOf(l.members.List) {
		delete(l.strays, m.fs)
		l.observe(m)
		if got := l.describe(m); got != want {
			l.Fatalf("%s has the state\n%s\nand the leader has\n%s", m.name, got, want)
		}
	}
	s := leader.node.State
	if count, _ := s.Offsets.Get(counter); count.Next < l.counted() {
		l.Fatalf("the counter is %d, after %d was acknowledged", count.Next, l.counted())
	}
	for _, p := range l.promises {
		if first, _ := s.Store.Bounds(p.queue.ID()); p.body == "" || (p.offset < first && p.position < leader.log().Start().Position) {
			continue
		}
		if bodies := l.read(leader, p.queue.ID(), p.offset, 1); len(bodies) == 0 || bodies[0] != p.body {
			l.Fatalf("queue %v has %q at offset %d, where %q was acknowledged", p.queue, bodies, p.offset, p.body)
		}
	}
}

// describe returns all that a client could learn from a machine.
func (l *ledger) describe(m *machine) string {
	s := m.node.State
	parks, err := s.Parks.Between(0, s.Position(), 1000)
	l.must(err)
	var text strings.Builder
	fmt.Fprintln(&text, s.Applied(), m.log().Start(), s.Topics.Select(nil), s.Offsets.Select(nil), s.QueueStarts.Select(nil), parks)
	for _, q := range s.Store.Queues() {
		first, end := s.Store.Bounds(q)
		fmt.Fprintln(&text, q, first, end, crc32.ChecksumIEEE(fmt.Append(nil, l.read(m, q, first, 0))))
	}
	return text.String()
}

func (l *ledger) read(m *machine, q store.QueueID, offset int64, count int) (bodies []string) {
	result, err := m.node.Store.Read(context.Background(), store.ReadRequest{Queue: q, Offset: offset, MaxCount: count}, nil)
	l.must(err)
	for rest := result.Records; len(rest) > 0; {
		var rec record.View
		rec, rest, err = record.Parse(rest)
		l.must(err)
		bodies = append(bodies, string(rec.Body()))
	}
	return bodies
}
