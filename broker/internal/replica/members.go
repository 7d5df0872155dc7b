package replica

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"regexp"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
)

// MaxMembers bounds a group, learners included.
const MaxMembers = 9

// A Member is one replica of the group.
type Member struct {
	Name    string `msgpack:"n"`
	Address string `msgpack:"a"`           // Of its peer port.
	Number  int64  `msgpack:"b"`           // Its broker id in routes while it follows.
	Learner bool   `msgpack:"l,omitempty"` // It copies the log but does not count yet.
}

// Members is a committed membership. Each is stated whole, and a later one may be adopted from
// any peer ahead of the log: it was committed by a majority that overlaps every majority of its own.
type Members struct {
	Group  uint64   `msgpack:"g"` // Random; 0 until the group is formed or joined.
	Index  uint64   `msgpack:"i"` // Orders the memberships of one group.
	Logged bool     `msgpack:"e"` // Entry Index states it. A founding or forced one is not in the log.
	List   []Member `msgpack:"m"`
}

// Find returns the member of that name.
func (m Members) Find(name string) (Member, bool) { return m.byID(idOf(name)) }

func (m Members) byID(id uint64) (Member, bool) {
	for _, member := range m.List {
		if idOf(member.Name) == id {
			return member, true
		}
	}
	return Member{}, false
}

// Voters returns the members that count.
func (m Members) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(m.List), func(member Member) bool { return member.Learner })
}

func (m Members) confState() *pb.ConfState {
	state := pb.EnsureConfState(&pb.ConfState{})
	for _, member := range m.List {
		if member.Learner {
			state.Learners = append(state.Learners, idOf(member.Name))
		} else {
			state.Voters = append(state.Voters, idOf(member.Name))
		}
	}
	return state
}

// idOf derives a Raft id from a name, so that no id needs to be configured or handed out.
func idOf(name string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(name))
	return h.Sum64()>>1 | 1
}

func randomID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:])
	return binary.BigEndian.Uint64(b[:]) | 1
}

// changeOverhead bounds what a change takes in the log beyond its own encoding.
const changeOverhead = store.EntryHeaderSize + 16

// A change is the log entry that moves from one membership to the next.
type change struct {
	Previous Members `msgpack:"p"`
	Next     Members `msgpack:"n"`
}

func decodeChange(data []byte) (c change, err error) {
	var entry pb.ConfChange
	if err = proto.Unmarshal(data, &entry); err == nil {
		err = unpack.Unmarshal(entry.GetContext(), &c)
	}
	if err != nil {
		return c, fmt.Errorf("decode a change of members: %w", err)
	}
	return c, nil
}

// adoptPrevious runs before a change is written. The commit index is not saved, so without it
// a restarted replica could stand for election two memberships behind its own log.
func (r *Replica) adoptPrevious(data []byte) error {
	c, err := decodeChange(data)
	if err != nil {
		return err
	}
	return r.adopt(c.Previous)
}

func (r *Replica) adoptNext(data []byte) error {
	c, err := decodeChange(data)
	if err != nil {
		return err
	}
	return r.adopt(c.Next)
}

// adoptHeard takes a peer's word for the members. That may skip several changes, so votes and acknowledgements
// that Raft has counted before must not be counted again among the new members.
func (r *Replica) adoptHeard(m Members) error {
	if !m.supersedes(r.saved.Members) {
		return nil
	}
	switch r.raft.BasicStatus().RaftState {
	case raft.StateLeader:
		return nil // It finds them in its own log, or is about to lose its majority.
	case raft.StateCandidate, raft.StatePreCandidate:
		if err := r.startRaft(); err != nil {
			return err
		}
	}
	return r.adopt(m)
}

func (m Members) supersedes(other Members) bool {
	return m.Group == other.Group && m.Index > other.Index
}

// adopt switches to a committed membership of this group, unless it knows a later one.
func (r *Replica) adopt(m Members) error {
	if !m.supersedes(r.saved.Members) {
		return nil
	}
	r.saved.Members = m
	if err := r.save(); err != nil {
		return err
	}
	r.configure()
	return nil
}

// configure brings Raft's view of the members in line with the saved one.
func (r *Replica) configure() {
	members, current := r.saved.Members, r.raft.Status().Config
	apply := func(kind pb.ConfChangeType, id uint64) {
		r.raft.ApplyConfChange(&pb.ConfChange{Type: kind.Enum(), NodeId: new(id)})
		r.storage.missed = false
	}
	// Voters first, since Raft refuses to be left without one.
	for _, member := range members.Voters() {
		if _, has := current.Voters[0][idOf(member.Name)]; !has {
			apply(pb.ConfChangeAddNode, idOf(member.Name))
		}
	}
	for _, member := range members.List {
		if _, has := current.Learners[idOf(member.Name)]; member.Learner && !has {
			apply(pb.ConfChangeAddLearnerNode, idOf(member.Name))
		}
	}
	for _, ids := range []map[uint64]struct{}{current.Voters[0], current.Learners} {
		for _, id := range slices.Sorted(maps.Keys(ids)) {
			if _, stays := members.byID(id); !stays {
				apply(pb.ConfChangeRemoveNode, id)
				delete(r.following, id)
			}
		}
	}
	if r.role == raft.StateLeader && r.reads.confirmed < r.reads.asked {
		r.Confirm() // Those who were asked may have left.
	}
}

// Members returns the current membership.
func (r *Replica) Members() Members { return r.saved.Members }

// ChangingMembers reports whether a change that this leader proposed is still to be applied.
func (r *Replica) ChangingMembers() bool { return r.cfg.Machine.Applied().Index < r.changeIndex }

// proposeMembers proposes a list that differs from the current one in at most one member.
func (r *Replica) proposeMembers(list []Member) error {
	if _, ok := r.Next(); !ok {
		return ErrStalePlace
	}
	if r.ChangingMembers() {
		return refusal("another change of members is under way; try again when it is done")
	}
	next := Members{Group: r.saved.Members.Group, Index: r.log.End().Index + 1, Logged: true, List: list}
	context, err := msgpack.Marshal(change{Previous: r.saved.Members, Next: next})
	if err != nil {
		return err
	}
	if !r.hasRoom(len(context) + changeOverhead + termBytes) {
		return refusal("the leader's disk is full; free some space first")
	}
	if r.raft.ProposeConfChange(&pb.ConfChange{Type: pb.ConfChangeUpdateNode.Enum(), Context: context}) != nil {
		return ErrStalePlace
	}
	r.changeIndex, r.proposed = next.Index, &proposal{}
	return nil
}

// RestateMembers writes the membership to the log again, so that the entry that stated it can be trimmed.
func (r *Replica) RestateMembers() error { return r.proposeMembers(r.saved.Members.List) }

// A Refusal says why an operator's request cannot be carried out.
type Refusal struct{ reason string }

func (e *Refusal) Error() string { return e.reason }

func refusal(format string, args ...any) error { return &Refusal{fmt.Sprintf(format, args...)} }

// AddMember proposes a new member. It learns first, and the leader makes it a voter once it has caught up.
func (r *Replica) AddMember(name, address string) error {
	members := r.saved.Members
	if member, has := members.Find(name); has {
		if member.Address != address {
			return refusal("%s is a member already, at %s; to move it, change raftPeers on every replica", name, member.Address)
		}
		return nil
	}
	if len(members.List) == MaxMembers {
		return refusal("the group has %d members, which is the most; remove one first", MaxMembers)
	}
	if address, _ := r.addressOf(r.id); address == "" {
		return refusal("this broker has no peer port: restart it with raftSelfId=%s and a raftPeers that lists it", r.cfg.Self)
	}
	list, number := slices.Clone(members.List), int64(0)
	for i, member := range list {
		list[i].Address, _ = r.addressOf(idOf(member.Name))
		number = max(number, member.Number)
	}
	return r.proposeMembers(append(list, Member{Name: name, Address: address, Number: number + 1, Learner: true}))
}

// RemoveMember proposes to remove a member other than the leader.
func (r *Replica) RemoveMember(name string) error {
	if _, has := r.saved.Members.Find(name); !has {
		return nil
	}
	if name == r.cfg.Self {
		return refusal("%s leads the group; move the leadership first", name)
	}
	rest := Members{List: slices.DeleteFunc(slices.Clone(r.saved.Members.List), func(m Member) bool { return m.Name == name })}
	if voters := rest.Voters(); r.inSync(voters) <= len(voters)/2 {
		return refusal("without %s only %d of %d voters would be in sync, which is no majority", name, r.inSync(voters), len(voters))
	}
	return r.proposeMembers(rest.List)
}

// CheckForce says why Force would be refused, or nil.
func (r *Replica) CheckForce() error {
	if leader, ok := r.Leader(); ok {
		return refusal("the group has a leader, %s; remove lost members in the ordinary way", leader.Name)
	}
	if r.log.End().Index == 0 || !r.cfg.Machine.Whole() {
		return refusal("%s has not copied a whole log yet; force a replica that has", r.cfg.Self)
	}
	for _, peer := range r.Peers() {
		if peer.Heard && later(peer.Status.End, r.log.End()) {
			return refusal("%s is alive and has a later log; force that one", peer.Name)
		}
	}
	return nil
}

// Force makes this replica a group of its own, under a new id, so that the old members can never
// lead it again. What only they held is lost.
func (r *Replica) Force() error {
	if err := r.CheckForce(); err != nil {
		return err
	}
	self, _ := r.saved.Members.Find(r.cfg.Self)
	self.Name, self.Number, self.Learner = r.cfg.Self, max(self.Number, 1), false
	self.Address, _ = r.addressOf(r.id)
	r.cfg.Logger.Warn().Uint64("lastIndex", r.log.End().Index).Msg("forced into a group of one")
	r.saved.Doubt, r.saved.Amnesia = false, false
	return r.join(Members{Group: randomID(), Index: r.log.End().Index, List: []Member{self}})
}

// join starts over in a group.
func (r *Replica) join(m Members) error {
	r.saved.Members, r.gossip.heard = m, map[uint64]*heard{}
	if err := r.save(); err != nil {
		return err
	}
	if err := r.startRaft(); err != nil {
		return err
	}
	r.broadcastStatus()
	return r.reconsider()
}

// membersFromLog finds the last membership that the log proves committed, when the saved one is lost.
func (r *Replica) membersFromLog() (found Members, err error) {
	applied := r.cfg.Machine.Applied().Index
	for next, end := r.log.Start().Index+1, r.log.End().Index; next <= end; {
		entries, err := r.log.Entries(next, end+1, applyBytes)
		if err != nil {
			return found, err
		}
		for _, e := range entries {
			if e.Kind != uint8(pb.EntryConfChange) {
				continue
			}
			c, err := decodeChange(e.Data)
			if err != nil {
				return found, err
			}
			if found = c.Previous; e.Index <= applied {
				found = c.Next
			}
		}
		next += uint64(len(entries))
	}
	return found, nil
}

// addressOf prefers the settings to the log, so that an operator can move a member.
func (r *Replica) addressOf(id uint64) (string, bool) {
	for _, list := range [][]Member{r.cfg.Seeds, r.saved.Members.List} {
		if member, ok := (Members{List: list}).byID(id); ok && (member.Address != "" || id == r.id) {
			return member.Address, true
		}
	}
	return "", false
}

// Leader returns the member that this replica takes for the leader, with the address to reach it by.
func (r *Replica) Leader() (Member, bool) {
	if r.leader == raft.None {
		return Member{}, false
	}
	leader, ok := r.saved.Members.byID(r.leader)
	leader.Address, _ = r.addressOf(r.leader)
	return leader, ok
}

var legalName = regexp.MustCompile(`^[A-Za-z0-9_.]{1,64}$`)

// ValidateName says why a replica cannot have that name, or nil.
func ValidateName(name string) error {
	if !legalName.MatchString(name) {
		return fmt.Errorf("replica name %.64q must be 1 to 64 letters, digits, dots and underscores", name)
	}
	return nil
}
