package replica

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
)

// saved is the only state outside the log that is not a cache.
type saved struct {
	Self    string  `msgpack:"s"`
	Term    uint64  `msgpack:"t"`
	Vote    uint64  `msgpack:"v"`
	Members Members `msgpack:"m"`

	Life    uint64 `msgpack:"l"` // Random, and new whenever acknowledged entries may have been lost.
	Doubt   bool   `msgpack:"d"`
	Amnesia bool   `msgpack:"a"`
	// Boot is the run of the machine whose page cache may hold acknowledged entries, if any.
	Boot string `msgpack:"b"`
	// Former is the group that a restored or repaired log came from. The log is no longer that group's.
	Former uint64 `msgpack:"f,omitempty"`
}

func (r *Replica) save() error {
	data, err := msgpack.Marshal(&r.saved)
	if err == nil {
		err = r.cfg.Store.SaveReplica(data)
	}
	if err != nil {
		r.saved, r.unsavedUntil = r.fallback, r.ticks+10*ElectionTicks
		return fmt.Errorf("save the replica's term and vote: %w", err)
	}
	r.fallback, r.unsavedUntil = r.saved, 0
	return nil
}

// outlast passes on any error but a full disk. For that it does what a crash and a restart would: it forgets all
// that it could not write, none of which it has vouched for. Its peers repeat themselves until there is room.
func (r *Replica) outlast(err error) error {
	if !errors.Is(err, store.ErrDiskFull) || errors.Is(err, store.ErrFailed) {
		return err
	}
	if r.complaints.fullDisk.allows(r.ticks, 60*ElectionTicks) {
		r.cfg.Logger.Warn().Err(err).Msg("this replica falls behind until its disk has room: free some space")
	}
	r.storage.truncate(0)
	r.commit, r.incoming, r.proposed, r.admittedIn = r.cfg.Machine.Applied().Index, 0, nil, 0
	return r.startRaft()
}

func (r *Replica) load() error {
	data, err := r.cfg.Store.LoadReplica()
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, store.ErrCorrupt):
		r.saved = saved{Self: r.cfg.Self, Amnesia: true}
		if r.saved.Members, err = r.membersFromLog(); err != nil {
			return err
		}
	case err != nil:
		return err
	default:
		if err := unpack.Unmarshal(data, &r.saved); err != nil {
			return fmt.Errorf("read the replica's term and vote: %w", err)
		}
	}
	if r.saved.Self != r.cfg.Self && r.saved.Members.Group != 0 {
		return fmt.Errorf("this store belongs to replica %q, not %q: set raftSelfId=%s", r.saved.Self, r.cfg.Self, r.saved.Self)
	}
	r.saved.Self = r.cfg.Self
	if cause := r.causeForDoubt(); cause != "" {
		r.doubt(cause)
	}
	if r.saved.Boot = r.cfg.Boot; r.cfg.SyncFlush {
		if _, err := r.log.Sync(); err != nil { // The last run may have been under ASYNC_FLUSH.
			return err
		}
		r.saved.Boot = ""
	}
	return r.save()
}

func (r *Replica) causeForDoubt() string {
	switch {
	case r.log.End().Index == 0:
		return "its log is empty"
	case r.saved.Amnesia:
		return "its term and vote are lost"
	case r.cfg.Store.Recovery().SetAside:
		return "its log was damaged"
	case r.saved.Boot != "" && r.saved.Boot != r.cfg.Boot:
		return "the machine restarted before the log was flushed"
	}
	return ""
}

// Close records a clean stop, after which nothing acknowledged depends on the page cache.
func (r *Replica) Close() error {
	if _, err := r.log.Sync(); err != nil {
		return err
	}
	r.saved.Boot = ""
	return r.save()
}

// Abandon records, if the disk still allows, that the log may lack entries that were acknowledged.
func (r *Replica) Abandon() error {
	r.doubt("a write or a sync failed")
	return r.save()
}
