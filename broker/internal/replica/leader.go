package replica

import (
	"cmp"
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/perigeemq/perigeemq/store"
)

// A follower is what a leader knows of one other member in this term.
type follower struct {
	life     uint64 // The life that Raft's progress is about.
	heard    int    // The tick of its last answer.
	declined int    // The tick at which a hand-over to it last ran out, or 0.
}

// Leading reports whether this replica leads and has applied every entry of earlier terms.
func (r *Replica) Leading() bool {
	return r.role == raft.StateLeader && r.cfg.Machine.Applied().Term == r.saved.Term
}

// Next returns the place for which a batch can be decided now.
func (r *Replica) Next() (at store.Mark, ok bool) {
	return r.log.End(), r.Leading() && r.handover == nil && r.proposed == nil
}

// A proposal's data is put into its entry after Raft has taken that, since Raft would copy it onto the heap.
type proposal struct {
	index uint64
	data  []byte
}

func (p *proposal) fill(entries []*pb.Entry) {
	for _, e := range entries {
		if p != nil && e.GetIndex() == p.index {
			e.Data = p.data
		}
	}
}

// Propose appends data as the entry after at, if that is still the next place in this term. It takes data over, and
// recycles it like an [EntryBuffer]. Call Advance next.
func (r *Replica) Propose(at store.Mark, data []byte) error {
	if next, ok := r.Next(); !ok || next != at || r.raft.HasReady() || r.raft.Propose(nil) != nil {
		return ErrStalePlace
	}
	r.storage.missed = false
	r.proposed = &proposal{index: at.Index + 1, data: data}
	return nil
}

// Confirm asks a majority whether this replica still leads. It does once Confirmed reaches the result.
func (r *Replica) Confirm() uint64 {
	r.reads.asked++
	r.raft.ReadIndex(binary.BigEndian.AppendUint64(nil, r.reads.asked))
	return r.reads.asked
}

// Confirmed is the last call of Confirm that a majority has answered.
func (r *Replica) Confirmed() uint64 { return r.reads.confirmed }

func (r *Replica) confirmReads(states []raft.ReadState) {
	for _, state := range states {
		r.reads.confirmed = max(r.reads.confirmed, binary.BigEndian.Uint64(state.RequestCtx))
	}
}

func (r *Replica) match(id uint64) (match uint64) {
	r.raft.WithProgress(func(member uint64, _ raft.ProgressType, progress tracker.Progress) {
		if member == id {
			match = progress.Match
		}
	})
	return match
}

// HeldBy returns the last index that at least so many voters hold.
func (r *Replica) HeldBy(voters int) uint64 {
	var matches []uint64
	r.raft.WithProgress(func(_ uint64, kind raft.ProgressType, progress tracker.Progress) {
		if kind == raft.ProgressTypePeer {
			matches = append(matches, progress.Match)
		}
	})
	if len(matches) < voters {
		return 0
	}
	slices.Sort(matches)
	return matches[len(matches)-voters]
}

// needed is the first index that is worth keeping in memory.
func (r *Replica) needed() uint64 {
	needed := r.cfg.Machine.Applied().Index + 1
	if len(r.following) > 0 {
		r.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
			if r.answers(id) {
				needed = min(needed, progress.Match+1)
			}
		})
	}
	return needed
}

func (r *Replica) answers(id uint64) bool {
	f := r.following[id]
	return f != nil && r.ticks-f.heard <= ElectionTicks
}

// keepsUp reports whether a member answers and holds what the leader held an election period or two ago.
func (r *Replica) keepsUp(id uint64) bool {
	if id == r.id {
		return true
	}
	match := r.match(id)
	return r.answers(id) && match > 0 && match >= r.recent[1]
}

// InSync counts the voters that keep up, the leader included.
func (r *Replica) InSync() int { return r.inSync(r.saved.Members.List) }

func (r *Replica) inSync(members []Member) (count int) {
	for _, member := range members {
		if !member.Learner && r.keepsUp(idOf(member.Name)) {
			count++
		}
	}
	return count
}

// resend makes Raft try again the followers that wait for the entry at index.
func (r *Replica) resend(index uint64) {
	var waiting []uint64
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if progress.Next == index && r.answers(id) {
			waiting = append(waiting, id)
		}
	})
	for _, id := range waiting {
		r.step(&pb.Message{Type: pb.MsgHeartbeatResp.Enum(), From: new(id), To: new(r.id), Term: new(r.saved.Term)})
	}
}

func (r *Replica) tickLeader() {
	if r.ticks%ElectionTicks == 0 {
		r.recent = [2]uint64{r.log.End().Index, r.recent[0]}
		r.storage.dropUnclaimed()
	}
	if r.handover != nil {
		r.tickHandover()
	}
	if r.unfit != "" {
		_ = r.HandOver("") // With nobody better, a damaged leader goes on: it serves nothing wrong.
	}
	if _, ok := r.Next(); ok && !r.ChangingMembers() && !r.raft.HasReady() {
		_ = r.tendMembers() // A later tick tries again.
	}
}

// tendMembers logs a membership that is not in the log yet, and makes voters of learners that have caught up.
func (r *Replica) tendMembers() error {
	if !r.saved.Members.Logged {
		return r.RestateMembers()
	}
	for i, member := range r.saved.Members.List {
		if id := idOf(member.Name); member.Learner && r.keepsUp(id) && r.match(id) >= r.saved.Members.Index && r.sure(id) {
			list := slices.Clone(r.saved.Members.List)
			list[i].Learner = false
			return r.proposeMembers(list)
		}
	}
	return nil
}

// A handover stops proposals, lets those under way finish, and then passes on the leadership.
type handover struct {
	to       uint64 // The leader itself, if it only needs a new term.
	deadline int
	begun    bool
}

// HandOver starts passing the leadership to the member of that name, or to the best one if it is empty.
// If that takes more than three election periods, this replica goes on leading.
func (r *Replica) HandOver(name string) error {
	if r.role != raft.StateLeader {
		return ErrStalePlace
	}
	if r.handover != nil && name != "" && r.handover.to != idOf(name) {
		return refusal("the leadership is being handed to another replica; try again in a moment")
	}
	if name == r.cfg.Self || r.handover != nil {
		return nil
	}
	if name == "" {
		var ok bool
		if name, ok = r.successor(); !ok {
			return refusal("no other voter is fit to lead")
		}
	} else if err := r.checkSuccessor(name); err != nil {
		return err
	}
	r.beginHandover(idOf(name))
	return nil
}

func (r *Replica) beginHandover(to uint64) {
	r.handover = &handover{to: to, deadline: r.ticks + 3*ElectionTicks}
}

func (r *Replica) tickHandover() {
	switch h := r.handover; {
	case r.ticks > h.deadline:
		if f := r.following[h.to]; f != nil {
			f.declined = r.ticks
		}
		r.handover = nil
	case h.begun && r.match(h.to) == r.log.End().Index && r.raft.BasicStatus().RaftState == raft.StateLeader:
		// Raft cues a successor only once, and that one may miss it or have a change of members still to apply.
		r.send(&pb.Message{Type: pb.MsgTimeoutNow.Enum(), From: new(r.id), To: new(h.to), Term: new(r.saved.Term)})
	}
}

func (r *Replica) checkSuccessor(name string) error {
	member, ok := r.saved.Members.Find(name)
	switch id := idOf(name); {
	case !ok:
		return refusal("%s is not a member", name)
	case member.Learner || !r.keepsUp(id) || !r.sure(id):
		return refusal("%s is down or still catching up", name)
	case r.gossip.heard[id].Unfit != "":
		return refusal("%s cannot lead now: %s", name, r.gossip.heard[id].Unfit)
	}
	return nil
}

func (r *Replica) successor() (name string, ok bool) {
	fit := slices.DeleteFunc(r.saved.Members.Voters(), func(m Member) bool {
		return m.Name == r.cfg.Self || r.checkSuccessor(m.Name) != nil
	})
	if len(fit) == 0 {
		return "", false
	}
	return slices.MaxFunc(fit, func(a, b Member) int {
		i, j := idOf(a.Name), idOf(b.Name)
		f, g := r.following[i], r.following[j]
		return cmp.Or(cmp.Compare(g.declined, f.declined), cmp.Compare(r.match(i), r.match(j)), cmp.Compare(f.heard, g.heard))
	}).Name, true
}

// renewTerm ends this term, which is the only way to make Raft forget what a follower has acknowledged.
func (r *Replica) renewTerm() {
	if r.handover == nil && r.HandOver("") != nil {
		r.beginHandover(r.id)
	}
}

func (r *Replica) continueHandover() error {
	h := r.handover
	if h == nil || h.begun || r.raft.HasReady() {
		return nil
	}
	if drained := r.cfg.Machine.Applied().Index == r.log.End().Index; !drained && r.ticks < h.deadline-2*ElectionTicks {
		return nil
	}
	h.begun = true
	if h.to != r.id {
		r.raft.TransferLeader(h.to)
		r.storage.missed = false
		return nil
	}
	if err := r.startRaft(); err != nil {
		return err
	}
	return r.raft.Campaign()
}
