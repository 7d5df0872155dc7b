package replica

import (
	"cmp"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/perigeemq/perigeemq/store"
)

// Raft assumes that a replica keeps what it has acknowledged. One that may not have is in doubt, and starts a
// new life:
//
//   - It votes or stands only after hearing from every voter, and only for the best log among them.
//   - It follows only a leader whose progress for it began in this life.
//   - If it has lost its term and vote too (amnesia), it follows nobody before it has heard every voter's term.
//
// The doubt ends when it leads, or holds an entry of the term of a leader that it follows.

// later reports whether log a is more up to date than log b.
func later(a, b store.Mark) bool {
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Index, b.Index)) > 0
}

// doubt begins a new life. The caller saves it.
func (r *Replica) doubt(cause string) {
	if len(r.cfg.Seeds) > 1 || len(r.saved.Members.List) > 1 {
		r.cfg.Logger.Info().Str("cause", cause).Msg("this replica is in doubt: it catches up, or hears from every voter, before it votes")
	}
	r.saved.Doubt, r.saved.Life, r.admittedIn, r.gossip.round = true, randomID(), 0, randomID()
}

// relapse is for a loss that only the leader's word reveals, as when the store was put back from a copy.
func (r *Replica) relapse() error {
	r.doubt("its log lacks entries that it had acknowledged")
	r.saved.Amnesia = true
	r.fallback = r.saved // Even if it cannot be saved, this must not be forgotten.
	return r.save()
}

// poll returns what the others among some members have said in this round, and how many have not.
func (r *Replica) poll(members []Member) (statuses []*Status, silent int) {
	for _, member := range members {
		if status := r.gossip.fresh(idOf(member.Name)); status != nil {
			statuses = append(statuses, status)
		} else if member.Name != r.cfg.Self {
			silent++
		}
	}
	return statuses, silent
}

// mayBack reports whether this replica may help a log that ends there to lead.
func (r *Replica) mayBack(end store.Mark) bool {
	if !r.saved.Doubt {
		return true
	}
	statuses, silent := r.poll(r.saved.Members.Voters())
	return silent == 0 && !r.saved.Amnesia && !slices.ContainsFunc(statuses, func(s *Status) bool { return later(s.End, end) })
}

func (r *Replica) alone() bool {
	voters := r.saved.Members.Voters()
	return len(voters) == 1 && voters[0].Name == r.cfg.Self
}

func (r *Replica) mayStand() bool {
	self, member := r.saved.Members.byID(r.id)
	return member && !self.Learner && (r.alone() || (r.unfit == "" && r.hasRoom(termBytes))) && r.mayBack(r.log.End())
}

// SetUnfit keeps this replica from leading, for a reason that operators see, or ends that if it is empty.
func (r *Replica) SetUnfit(reason string) {
	if r.unfit != reason {
		r.unfit = reason
		r.broadcastStatus()
	}
}

// admits decides whether Raft may see a message of this group.
func (r *Replica) admits(m *Message) bool {
	if _, member := r.saved.Members.byID(m.Raft.GetFrom()); !member || raft.IsLocalMsg(m.Raft.GetType()) {
		return false
	}
	switch m.Raft.GetType() {
	case pb.MsgVote, pb.MsgPreVote:
		return r.mayBack(store.Mark{Index: m.Raft.GetIndex(), Term: m.Raft.GetLogTerm()})
	case pb.MsgTimeoutNow:
		return !r.saved.Doubt && r.mayStand()
	case pb.MsgApp, pb.MsgHeartbeat, pb.MsgSnap:
		if !r.saved.Doubt {
			return true
		}
		if r.saved.Amnesia || m.Admits != r.saved.Life {
			return false
		}
		r.admittedIn = max(r.admittedIn, m.Raft.GetTerm())
		return true
	case pb.MsgAppResp, pb.MsgHeartbeatResp:
		f, ok := r.follow(m.Raft.GetFrom(), m.Life)
		if f != nil && ok {
			f.heard = r.ticks
		}
		return ok
	case pb.MsgVoteResp, pb.MsgPreVoteResp:
		return true
	default:
		return false
	}
}

// follow ties a leader's progress for a member to that member's life. It fails if the progress is about
// another life, and then arranges a new term.
func (r *Replica) follow(id, life uint64) (_ *follower, ok bool) {
	// Raft may have been elected since the last Advance, and its progress must never be left untied.
	if status := r.raft.BasicStatus(); status.RaftState != r.role {
		r.setRole(status.RaftState, status.Lead)
	}
	if r.role != raft.StateLeader {
		return nil, true
	}
	f := r.following[id]
	if f == nil {
		f = &follower{life: life, heard: r.ticks - ElectionTicks - 1}
		r.following[id] = f
	}
	if f.life != life {
		f.heard = r.ticks - ElectionTicks - 1
		r.renewTerm()
		return f, false
	}
	return f, true
}

// sure reports whether a member has said that it is not in doubt.
func (r *Replica) sure(id uint64) bool {
	status := r.gossip.fresh(id)
	return status != nil && !status.Doubt
}

// reconsider takes the steps that what was heard now allows.
func (r *Replica) reconsider() error {
	if r.saved.Members.Group == 0 {
		return r.found()
	}
	if r.saved.Amnesia {
		witnesses := r.saved.Members.Voters()
		if r.alone() { // The log's last change, which these members may not show, can have given a learner a vote.
			witnesses = r.saved.Members.List
		}
		statuses, silent := r.poll(witnesses)
		// A learner has promised nothing, and must be able to replace a dead voter.
		if self, _ := r.saved.Members.Find(r.cfg.Self); silent > 0 && (!self.Learner || silent >= len(statuses)) {
			return nil
		}
		// It may have voted in any term that exists, so it counts as having voted in the last of them.
		r.saved.Amnesia, r.saved.Vote, r.saved.Term = false, r.id, max(r.saved.Term, r.log.End().Term)
		for _, status := range statuses {
			r.saved.Term = max(r.saved.Term, status.Term)
		}
		if err := r.save(); err != nil {
			return err
		}
		if err := r.startRaft(); err != nil {
			return err
		}
	}
	if r.alone() && r.role == raft.StateFollower {
		return r.raft.Campaign()
	}
	return nil
}

// found forms a new group. Only the first of the seeds by name does, once all of them have said that they
// belong to none and have the same seeds; the others join when they hear of it.
func (r *Replica) found() error {
	names := seedNames(r.cfg.Seeds)
	if names[0] != r.cfg.Self {
		return nil
	}
	for _, name := range names[1:] {
		status := r.gossip.fresh(idOf(name))
		if status == nil || status.Members.Group != 0 || !slices.Equal(status.Seeds, names) {
			return nil
		}
	}
	members := Members{Group: randomID(), List: slices.Clone(r.cfg.Seeds)}
	for i := range members.List {
		members.List[i].Number = int64(i + 1)
	}
	return r.join(members)
}

func seedNames(seeds []Member) []string {
	names := make([]string, len(seeds))
	for i, seed := range seeds {
		names[i] = seed.Name
	}
	slices.Sort(names)
	return names
}

func (r *Replica) leaveDoubt() error {
	caughtUp := r.admittedIn != 0 && r.admittedIn == r.saved.Term && r.stable.Term == r.saved.Term
	if !r.saved.Doubt || (!caughtUp && r.role != raft.StateLeader) {
		return nil
	}
	r.saved.Doubt = false
	if err := r.save(); err != nil {
		return err
	}
	r.broadcastStatus()
	return nil
}
