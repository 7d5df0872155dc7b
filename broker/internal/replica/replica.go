// Package replica makes a store one member of a Raft group, with the CommitLog as the Raft log.
//
// A Replica has no goroutine, clock or socket. Its owner feeds it ticks, peers' messages and finished
// syncs from one goroutine, and calls [Replica.Advance] after them; so a simulation can own it too.
package replica

import (
	"errors"

	"github.com/rs/zerolog"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/perigeemq/perigeemq/store"
)

const (
	// ElectionTicks is how long a follower waits for its leader, before a random wait of up to as much again.
	ElectionTicks  = 20
	heartbeatTicks = 2
	statusTicks    = 10
	// A vote that is tied, or that came too early for the others, is tried again this many times sooner.
	// That ends after hasteTicks without a leader, in case votes just take so long.
	haste      = 4
	hasteTicks = 4 * ElectionTicks

	maxAppendBytes   = 1 << 20
	maxInflight      = 5 // Raft counts no bytes for a proposal, so only this bounds what waits for a slow follower.
	maxInflightBytes = 4 << 20
	applyBytes       = 4 << 20               // For each Apply, so that a long replay leaves room for ticks.
	termBytes        = store.EntryHeaderSize // The entry that begins a term is empty.
)

var (
	// ErrStalePlace means that the place for which a batch was decided is no longer the next one.
	ErrStalePlace = errors.New("leadership or the log has moved on")
	// ErrDiverged means that the group has lost entries that this replica knows to be committed, and gone on without them.
	ErrDiverged = errors.New("this replica has committed entries that the leader lacks; copy its store if you need them, then empty it and restart")
)

// A Machine is the state that committed entries add up to.
type Machine interface {
	Applied() store.Mark
	Apply(store.Entry) error
	// Restart drops the log and the state, and starts both at a snapshot.
	Restart(store.Mark) error
	// Whole reports whether the state is complete, which after Restart takes a while.
	Whole() bool
	// Level is that of the facts that the group writes.
	Level() int
}

// Config is what a Replica needs of its owner.
type Config struct {
	Self  string   // This replica's name.
	Seeds []Member // The members of a new group. For a group that exists, only their addresses count.

	Store   *store.Store
	Machine Machine
	// SyncFlush makes an entry count only once it is synced. Otherwise the page cache is enough.
	SyncFlush bool
	// Boot identifies this run of the machine, to tell a process crash from a loss of the page cache.
	Boot string
	// Format is the newest level of facts that the machine understands.
	Format int

	// Send queues a message and reports whether it could. It must not keep m's entries.
	Send func(address string, m *Message) bool
	// Fetch reads old entries off this goroutine, and then calls [Replica.Fetched].
	Fetch func(Fetch)

	Logger zerolog.Logger
}

// A Replica is this broker's part in its group.
type Replica struct {
	cfg  Config
	id   uint64
	log  *store.Log
	raft *raft.RawNode

	saved    saved
	fallback saved // What holds again if a save fails.
	storage  storage
	commit   uint64
	stable   store.Mark // How much of the log counts for Raft.
	settled  uint64     // The last index that Raft has handed over as committed and stable, and has no more use for.
	role     raft.StateType
	leader   uint64

	incoming int       // Bytes of the leader's entries that the next Advance may write.
	appends  uint64    // Counts the writes that must be synced.
	unsynced []receipt // What is said once those writes are.
	proposed *proposal // Between Propose and the next Advance.

	ticks        int
	silence      int // Ticks since the leader was heard.
	gossip       gossip
	unfit        string
	unsavedUntil int                  // The tick until which a failed save is told of. While it matters, it fails again and again.
	admittedIn   uint64               // While in doubt: the last term whose leader knew of this life.
	following    map[uint64]*follower // While leading.
	handover     *handover
	changeIndex  uint64    // Of the last change of members that this leader proposed.
	recent       [2]uint64 // The last index one and two election periods ago.
	reads        struct{ asked, confirmed uint64 }
	complaints   struct{ stranger, fullDisk throttle }
}

// Open loads the replica's saved state, or starts a new one in doubt.
func Open(cfg Config) (*Replica, error) {
	r := &Replica{cfg: cfg, id: idOf(cfg.Self), log: cfg.Store.Log(), gossip: newGossip()}
	r.storage.replica = r
	r.commit = cfg.Machine.Applied().Index
	if err := r.load(); err != nil {
		return nil, err
	}
	if err := r.startRaft(); err != nil {
		return nil, err
	}
	return r, r.reconsider()
}

// startRaft starts Raft afresh, as a follower, from what is saved.
func (r *Replica) startRaft() (err error) {
	if _, err := r.log.Sync(); err != nil { // Raft takes all that it finds in the log for stable.
		return err
	}
	r.stable, r.settled, r.unsynced = r.log.End(), r.commit, nil
	r.setRole(raft.StateFollower, raft.None)
	r.raft, err = raft.NewRawNode(&raft.Config{
		ID:                        r.id,
		ElectionTick:              ElectionTicks,
		HeartbeatTick:             heartbeatTicks,
		Storage:                   &r.storage,
		Applied:                   r.commit,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             maxAppendBytes,
		MaxCommittedSizePerReady:  1 << 40, // Entries are applied from the log, not from Ready.
		MaxInflightMsgs:           maxInflight,
		MaxInflightBytes:          maxInflightBytes,
		CheckQuorum:               true,
		PreVote:                   true,
		DisableProposalForwarding: true,
		// Raft's own check goes by entries handed over; proposeMembers goes by entries applied.
		DisableConfChangeValidation: true,
		StepDownOnRemoval:           true,
		Logger:                      raftLogger{r.cfg.Logger},
	})
	return err
}

func (r *Replica) setRole(role raft.StateType, leader uint64) {
	if role == raft.StateLeader && r.role != raft.StateLeader {
		r.following, r.recent, r.changeIndex = map[uint64]*follower{}, [2]uint64{}, 0
	}
	if role != raft.StateLeader {
		r.following, r.handover, r.storage.fetches, r.storage.offer = nil, nil, nil, offer{}
	}
	r.role, r.leader = role, leader
}

// Term is the current Raft term.
func (r *Replica) Term() uint64 { return r.saved.Term }

// Stable is the last index that this replica holds under its flush mode.
func (r *Replica) Stable() uint64 { return r.stable.Index }

// Tick advances the replica's time.
func (r *Replica) Tick() error {
	r.ticks++
	if r.ticks%statusTicks == 0 || (r.saved.Doubt && r.ticks%heartbeatTicks == 0) {
		r.broadcastStatus()
	}
	switch r.silence++; {
	case r.role == raft.StateLeader:
		r.silence = 0
		r.raft.Tick()
		r.tickLeader()
	case r.mayStand():
		r.raft.Tick()
		for i := 1; i < haste && r.role != raft.StateFollower && r.silence < hasteTicks; i++ {
			r.raft.Tick()
		}
	case r.silence > ElectionTicks && r.leader != raft.None:
		// Raft is not ticked, so it would refuse every vote for the sake of a leader long gone.
		return r.raft.ForgetLeader()
	}
	return nil
}

// Step takes in a peer's message.
func (r *Replica) Step(m *Message) error {
	if m.Status != nil {
		return r.outlast(r.hear(m.Status))
	}
	if m.Group == 0 || m.Group != r.saved.Members.Group || m.Raft.GetTo() != r.id || !r.admits(m) {
		return nil
	}
	if fromLeader(m.Raft) {
		return r.outlast(r.stepLeaders(m.Raft))
	}
	r.step(m.Raft)
	return nil
}

// stepLeaders keeps from Raft what it cannot cope with: it would panic, or vouch for entries that it does not have.
func (r *Replica) stepLeaders(m *pb.Message) error {
	if m.GetTerm() >= r.saved.Term {
		r.silence = 0
		if m.GetType() == pb.MsgHeartbeat && m.GetCommit() > r.log.End().Index {
			return r.relapse()
		}
		if r.contradicts(m) {
			return ErrDiverged
		}
	}
	bytes := entryBytes(m.GetEntries())
	if bytes > 0 && !r.hasRoom(bytes) {
		return nil // The leader sends it again.
	}
	r.incoming += bytes
	r.step(m)
	return nil
}

// contradicts reports whether a leader has another entry where this replica has a committed one.
func (r *Replica) contradicts(m *pb.Message) bool {
	index, term := m.GetIndex(), m.GetLogTerm()
	if m.GetType() == pb.MsgSnap {
		index, term = m.GetSnapshot().GetMetadata().GetIndex(), m.GetSnapshot().GetMetadata().GetTerm()
	}
	for _, e := range m.GetEntries() {
		if e.GetIndex() <= r.commit {
			index, term = e.GetIndex(), e.GetTerm()
		}
	}
	own, kept := r.log.Term(index)
	return index <= r.commit && kept && own != term
}

func (r *Replica) hasRoom(bytes int) bool {
	return !errors.Is(r.log.Room(r.incoming+bytes), store.ErrDiskFull)
}

// step ignores Raft's errors, which only say that a message came from a stranger or is of no use.
func (r *Replica) step(m *pb.Message) {
	_ = r.raft.Step(m)
	r.storage.missed = false
}

func fromLeader(m *pb.Message) bool {
	return m.GetType() == pb.MsgApp || m.GetType() == pb.MsgHeartbeat || m.GetType() == pb.MsgSnap
}

func entryBytes(entries []*pb.Entry) (bytes int) {
	for _, e := range entries {
		bytes += store.EntryHeaderSize + len(e.GetData())
	}
	return bytes
}

// Advance writes and sends all that Raft has ready. After an error the replica is of no further use.
func (r *Replica) Advance() error {
	for {
		if err := r.continueHandover(); err != nil {
			return err
		}
		if !r.raft.HasReady() {
			break
		}
		if err := r.handleReady(); err != nil {
			return r.outlast(err)
		}
	}
	r.incoming = 0
	r.storage.evict(r.needed())
	return r.outlast(r.leaveDoubt())
}

func (r *Replica) handleReady() error {
	r.storage.handingOver = true
	ready := r.raft.Ready()
	r.storage.handingOver = false
	if ready.SoftState != nil {
		r.setRole(ready.RaftState, ready.Lead)
	}
	if hard := ready.HardState; !raft.IsEmptyHardState(hard) {
		r.commit = hard.GetCommit()
		// Saved before anything is sent, so that no peer hears of a term that its starter could forget.
		if hard.GetTerm() != r.saved.Term || hard.GetVote() != r.saved.Vote {
			r.saved.Term, r.saved.Vote = hard.GetTerm(), hard.GetVote()
			if err := r.save(); err != nil {
				return err
			}
		}
	}
	r.proposed.fill(ready.Entries)
	r.proposed = nil
	r.confirmReads(ready.ReadStates)
	for _, m := range ready.Messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			if err := r.write(m); err != nil {
				return err
			}
		case raft.LocalApplyThread:
			r.settled = m.GetEntries()[len(m.GetEntries())-1].GetIndex()
			for _, response := range m.GetResponses() {
				r.step(response)
			}
		default:
			r.send(m)
		}
	}
	return nil
}

func (r *Replica) send(m *pb.Message) {
	out := Message{Group: r.saved.Members.Group, Life: r.saved.Life, Raft: m}
	if f := r.following[m.GetTo()]; f != nil {
		out.Admits = f.life
	}
	address, known := r.addressOf(m.GetTo())
	sent := known && r.cfg.Send(address, &out)
	switch {
	case m.GetType() == pb.MsgSnap && sent:
		r.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
	case m.GetType() == pb.MsgSnap:
		r.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFailure)
	case !sent:
		r.raft.ReportUnreachable(m.GetTo())
	}
}

// Unapplied reports whether Apply has work.
func (r *Replica) Unapplied() bool {
	return r.cfg.Machine.Applied().Index < r.settled
}

// Apply hands the machine a bounded run of committed entries. It fails with a [store.CorruptError]
// while the next one is damaged, and may be called again once that is repaired.
func (r *Replica) Apply() error {
	if !r.Unapplied() {
		return nil
	}
	entries, err := r.storage.committed(r.cfg.Machine.Applied(), r.settled)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Kind == uint8(pb.EntryConfChange) { // First, or a change that cannot be saved would be passed over.
			if err := r.adoptNext(e.Data); err != nil {
				return r.outlast(err)
			}
		}
		if err := r.cfg.Machine.Apply(e); err != nil {
			return err
		}
	}
	return nil
}
