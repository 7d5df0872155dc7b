package replica

import (
	"fmt"
	"slices"

	"github.com/bytedance/gopkg/lang/mcache"
	"github.com/vmihailenco/msgpack/v5"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
)

const (
	tailBytes  = 8 << 20
	fetchBytes = 2 << 20
	maxFetches = 4
	maxStubs   = 1024
)

// storage is the CommitLog as Raft sees it, with the newest entries kept in memory.
type storage struct {
	replica *Replica

	tail     []*pb.Entry // Consecutive, and ending where the log does. Their data is recycled.
	tailSize int
	scratch  []store.Entry

	fetches     []*fetched // Read ahead for followers that are behind the tail.
	missed      bool       // Entries has just failed only because a fetch is under way.
	handingOver bool       // Raft is collecting committed entries.
	offer       offer
}

// An offer is the snapshot that a leader was last asked for.
type offer struct {
	start store.Mark
	end   uint64 // The log's last index then, which is past all that was carried over start.
}

// EntryBuffer returns memory for an entry's data. The replica recycles it once the entry leaves
// its tail, which keeps the log's bytes from ever becoming garbage.
func EntryBuffer(size int) []byte {
	if size == 0 {
		return nil
	}
	return mcache.Malloc(size)
}

func (s *storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	r := s.replica
	return &pb.HardState{Term: new(r.saved.Term), Vote: new(r.saved.Vote), Commit: new(r.commit)}, r.saved.Members.confState(), nil
}

func (s *storage) FirstIndex() (uint64, error) { return s.replica.log.Start().Index + 1, nil }

func (s *storage) LastIndex() (uint64, error) { return s.replica.log.End().Index, nil }

func (s *storage) Term(index uint64) (uint64, error) {
	if term, ok := s.replica.log.Term(index); ok {
		return term, nil
	}
	if index < s.replica.log.Start().Index {
		return 0, raft.ErrCompacted
	}
	return 0, raft.ErrUnavailable
}

// Entries never touches the disk. Raft needs the data only to send it; otherwise indexes are enough.
func (s *storage) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	if entries := within(s.tail, lo, hi, maxSize); len(entries) > 0 {
		return entries, nil
	}
	if s.handingOver || s.replica.raft.BasicStatus().RaftState != raft.StateLeader {
		stubs := make([]*pb.Entry, min(hi-lo, maxStubs))
		for i := range stubs {
			stubs[i] = &pb.Entry{Index: new(lo + uint64(i))}
		}
		return stubs, nil
	}
	for i, f := range s.fetches {
		if entries := within(f.entries, lo, hi, maxSize); len(entries) > 0 {
			if entries[len(entries)-1] == f.entries[len(f.entries)-1] {
				s.fetches = slices.Delete(s.fetches, i, i+1)
			}
			return entries, nil
		}
	}
	s.fetch(lo, hi)
	s.missed = true
	return nil, raft.ErrCompacted // The one error that Raft survives; it then asks for a snapshot.
}

// within returns a copy of the part of consecutive entries that starts at lo: at least one entry, or none.
func within(entries []*pb.Entry, lo, hi, maxSize uint64) []*pb.Entry {
	if len(entries) == 0 || lo < entries[0].GetIndex() || lo > entries[len(entries)-1].GetIndex() {
		return nil
	}
	entries = entries[lo-entries[0].GetIndex():]
	count, size := 1, uint64(len(entries[0].GetData()))
	for ; count < len(entries) && uint64(count) < hi-lo; count++ {
		if size += uint64(len(entries[count].GetData())); size > maxSize {
			break
		}
	}
	return slices.Clone(entries[:count])
}

func (s *storage) append(entries []*pb.Entry) error {
	s.scratch = s.scratch[:0]
	for _, e := range entries {
		s.scratch = append(s.scratch, toStore(e))
		s.tailSize += cap(e.GetData())
	}
	s.tail = append(s.tail, entries...)
	return s.replica.log.Append(s.scratch)
}

func toStore(e *pb.Entry) store.Entry {
	return store.Entry{Term: e.GetTerm(), Index: e.GetIndex(), Kind: uint8(e.GetType()), Data: e.GetData()}
}

// truncate forgets the entries after keep. Raft may still refer to them, so they are not recycled.
func (s *storage) truncate(keep uint64) {
	for len(s.tail) > 0 && s.tail[len(s.tail)-1].GetIndex() > keep {
		s.tailSize -= cap(s.tail[len(s.tail)-1].GetData())
		s.tail = s.tail[:len(s.tail)-1]
	}
}

// evict recycles the entries before needed, and more while the tail is too large.
// Raft must have nothing ready, and holds on to unstable entries, so those stay.
func (s *storage) evict(needed uint64) {
	count := 0
	for _, e := range s.tail {
		if e.GetIndex() > s.replica.settled || (e.GetIndex() >= needed && s.tailSize <= tailBytes) {
			break
		}
		s.tailSize -= cap(e.GetData())
		if cap(e.GetData()) > 0 {
			mcache.Free(e.GetData())
		}
		count++
	}
	s.tail = slices.Delete(s.tail, 0, count)
}

// committed returns entries that follow applied, up to last, valid until the next call of the storage.
func (s *storage) committed(applied store.Mark, last uint64) ([]store.Entry, error) {
	if len(s.tail) == 0 || applied.Index+1 < s.tail[0].GetIndex() {
		return s.replica.log.Entries(applied.Index+1, last+1, applyBytes)
	}
	s.scratch = s.scratch[:0]
	position := applied.Position
	for _, e := range s.tail[applied.Index+1-s.tail[0].GetIndex():] {
		if e.GetIndex() > last || position-applied.Position > applyBytes {
			break
		}
		entry := toStore(e)
		entry.Position = position
		position += store.EntryHeaderSize + int64(len(entry.Data))
		s.scratch = append(s.scratch, entry)
	}
	return s.scratch, nil
}

// A Fetch asks for entries that have left memory.
type Fetch struct{ Term, Lo, Hi uint64 }

// Read reads them. It is safe on any goroutine.
func (f Fetch) Read(log *store.Log) ([]store.Entry, error) {
	return log.Entries(f.Lo, f.Hi, fetchBytes)
}

type fetched struct {
	Fetch
	entries []*pb.Entry // Nil while it is under way.
	tick    int         // When they came.
}

// dropUnclaimed frees what was read for a follower that has since gone, or taken another way.
func (s *storage) dropUnclaimed() {
	s.fetches = slices.DeleteFunc(s.fetches, func(f *fetched) bool { return f.entries != nil && s.replica.ticks-f.tick > 4*ElectionTicks })
}

func (s *storage) fetch(lo, hi uint64) {
	if slices.ContainsFunc(s.fetches, func(f *fetched) bool { return f.Lo == lo }) {
		return
	}
	if len(s.fetches) == maxFetches {
		finished := slices.IndexFunc(s.fetches, func(f *fetched) bool { return f.entries != nil })
		if finished < 0 {
			return
		}
		s.fetches = slices.Delete(s.fetches, finished, finished+1)
	}
	f := Fetch{Term: s.replica.Term(), Lo: lo, Hi: hi}
	s.fetches = append(s.fetches, &fetched{Fetch: f})
	s.replica.cfg.Fetch(f)
}

// Fetched delivers what [Fetch.Read] found: nothing, if it failed.
func (r *Replica) Fetched(f Fetch, entries []store.Entry) {
	s := &r.storage
	i := slices.IndexFunc(s.fetches, func(waiting *fetched) bool { return waiting.Fetch == f && waiting.entries == nil })
	if i < 0 {
		return
	}
	if len(entries) == 0 {
		s.fetches = slices.Delete(s.fetches, i, i+1)
		return
	}
	for _, e := range entries {
		entry := &pb.Entry{Term: new(e.Term), Index: new(e.Index), Type: pb.EntryType(e.Kind).Enum(), Data: e.Data}
		s.fetches[i].entries = append(s.fetches[i].entries, entry)
	}
	s.fetches[i].tick = r.ticks
	r.resend(f.Lo)
}

// A snapshot is only where the log starts, and who the members are now. The follower copies the log from there.
type snapshot struct {
	Position int64   `msgpack:"p"`
	Members  Members `msgpack:"m"`
}

func (s *storage) Snapshot() (*pb.Snapshot, error) {
	r := s.replica
	start, members := r.log.Start(), r.saved.Members
	if s.missed || start.Index == 0 {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	// The follower drops all before start for good, so what was carried past it must survive a power loss first.
	if s.offer.start != start {
		s.offer = offer{start: start, end: r.log.End().Index}
		r.appends++
	}
	if r.log.Synced().Index < s.offer.end {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	data, err := msgpack.Marshal(snapshot{Position: start.Position, Members: members})
	return &pb.Snapshot{
		Data:     data,
		Metadata: &pb.SnapshotMetadata{Index: new(start.Index), Term: new(start.Term), ConfState: members.confState()},
	}, err
}

func (r *Replica) restore(snap *pb.Snapshot) error {
	var data snapshot
	if err := unpack.Unmarshal(snap.GetData(), &data); err != nil {
		return err
	}
	at := store.Mark{Position: data.Position, Index: snap.GetMetadata().GetIndex(), Term: snap.GetMetadata().GetTerm()}
	r.cfg.Logger.Warn().Int64("position", at.Position).Msg("the leader's log starts after the end of this one; copying it afresh")
	// Raft has switched to the snapshot's members, which may be older than those heard of since.
	if err := r.adopt(data.Members); err != nil {
		return err
	}
	r.configure()
	r.storage.truncate(0)
	r.lowerStable(store.Mark{})
	if err := r.cfg.Machine.Restart(at); err != nil {
		return fmt.Errorf("%w: %w", store.ErrFailed, err) // Even for a full disk: the state is gone by now.
	}
	return nil
}
