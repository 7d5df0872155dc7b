package replica

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/perigeemq/perigeemq/store"
)

// A receipt holds Raft's answers that depend on a write.
type receipt struct {
	appends   uint64
	end       store.Mark
	responses []*pb.Message
}

// write puts Raft's entries into the log at once; only the sync is left to another goroutine.
func (r *Replica) write(m *pb.Message) error {
	if snapshot := m.GetSnapshot(); !raft.IsEmptySnap(snapshot) {
		if err := r.restore(snapshot); err != nil {
			return fmt.Errorf("start from the leader's snapshot: %w", err)
		}
	}
	entries := m.GetEntries()
	if len(entries) > 0 {
		if err := r.append(entries); err != nil {
			return err
		}
	}
	// The members are saved apart from the log, so no power loss may undo a change of them.
	mustSync := len(entries) > 0 && (r.cfg.SyncFlush || slices.ContainsFunc(entries, changesMembers))
	if mustSync {
		r.appends++
	}
	rec := receipt{appends: r.appends, end: r.log.End(), responses: m.GetResponses()}
	if mustSync || len(r.unsynced) > 0 {
		r.unsynced = append(r.unsynced, rec)
	} else {
		r.deliver(rec)
	}
	return nil
}

func changesMembers(e *pb.Entry) bool { return e.GetType() == pb.EntryConfChange }

func (r *Replica) append(entries []*pb.Entry) error {
	if keep := entries[0].GetIndex() - 1; keep < r.log.End().Index {
		if err := r.log.Truncate(keep); err != nil {
			return err
		}
		r.storage.truncate(keep)
		r.lowerStable(r.log.End())
	}
	for _, e := range entries {
		if changesMembers(e) {
			if err := r.adoptPrevious(e.GetData()); err != nil {
				return err
			}
		}
	}
	return r.storage.append(entries)
}

// lowerStable keeps syncs that are under way from vouching for entries written after a cut at end.
func (r *Replica) lowerStable(end store.Mark) {
	if r.stable.Index > end.Index {
		r.stable = end
	}
	for i := range r.unsynced {
		if r.unsynced[i].end.Index > end.Index {
			r.unsynced[i].end = end
		}
	}
}

// Appends counts the writes so far that must be synced. Read it, sync the log, then pass it to Synced.
func (r *Replica) Appends() uint64 { return r.appends }

// Synced reports that the first so many appends are on the disk.
func (r *Replica) Synced(appends uint64) {
	done := 0
	for ; done < len(r.unsynced) && r.unsynced[done].appends <= appends; done++ {
		r.deliver(r.unsynced[done])
	}
	r.unsynced = slices.Delete(r.unsynced, 0, done)
}

func (r *Replica) deliver(rec receipt) {
	r.stable = rec.end
	for _, m := range rec.responses {
		if m.GetTo() == r.id {
			r.step(m)
		} else {
			r.send(m)
		}
	}
}
