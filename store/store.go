// Package store keeps a broker's data in one folder: the CommitLog, which is the Raft log and holds every fact, and
// the caches that a scan of it rebuilds, the ConsumeQueue and the Index.
//
// One goroutine, the writer, appends and applies; the methods that only it may call say so. All others may be called
// from any goroutine meanwhile. The store runs no timers: its owner decides when to sync, checkpoint and trim.
package store

import (
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/consumequeue"
	"github.com/perigeemq/perigeemq/store/internal/disk"
	"github.com/perigeemq/perigeemq/store/internal/index"
)

var (
	// ErrClosed means that the store was closed.
	ErrClosed = base.ErrClosed
	// ErrCorrupt means that synced data failed its checksum. It is usually a [*CorruptError].
	ErrCorrupt = base.ErrCorrupt
	// ErrDiskFull means that the volume has no room now. The call changed nothing and can be tried again.
	ErrDiskFull = base.ErrDiskFull
	// ErrFailed means that a write or a sync failed. The store takes no more writes until it is opened again.
	ErrFailed = base.ErrFailed
	// ErrNotFound means that there is no such entry, offset or record.
	ErrNotFound = base.ErrNotFound
	// ErrTrimmed means that an entry is before the log's start.
	ErrTrimmed = base.ErrTrimmed
)

// A CorruptError is an [ErrCorrupt] that names a File and a Position. From Open, Verify and Entries, After is the mark
// before the damaged entry. Cache is set if the damage is not in the log; the next Open then rebuilds the caches.
type CorruptError = base.CorruptError

// What is in a store's folder.
const (
	logDir         = "commitlog"
	queueDir       = "consumequeue"
	indexDir       = "index"
	damagedDir     = "damaged"
	formatFile     = "format" // Only a later release writes one: before anything that this one would take for damage.
	lockFile       = "lock"
	checkpointFile = "checkpoint"
	replicaFile    = "replica"
	reserveFile    = "reserve"
	rebuildFlag    = "rebuild"    // A reader found a cache damaged.
	unfinishedFlag = "unfinished" // A repair or a restore is under way, or was cut short.
	setAsideFlag   = "set-aside"  // The owner may not know yet that part of the log was set aside.
)

// A Store is an open folder.
type Store struct {
	config   Config
	pool     *disk.Pool
	unlock   func() error
	log      Log
	queues   *consumequeue.Table
	index    *index.Index
	reserve  reserve
	recovery Recovery

	closed       atomic.Bool
	closeOnce    sync.Once
	closeErr     error
	cacheDamaged atomic.Bool
	setAside     atomic.Bool // Its flag file is there.

	savingReplica disk.Turn
	checkpoints   checkpoints

	failure error // The writer's own: why the caches take no more.
}

// Log returns the CommitLog.
func (s *Store) Log() *Log { return &s.log }

// SaveReplica durably and atomically replaces the one file beside the log that is not a cache: Raft's term, vote and
// the like. It is tried even after [ErrFailed], so that the owner can record its doubt.
func (s *Store) SaveReplica(data []byte) error {
	s.savingReplica.Take()
	defer s.savingReplica.Pass()
	if s.closed.Load() {
		return ErrClosed
	}
	if err := s.writeSealed(replicaFile, data); err != nil {
		return err
	}
	return s.clearSetAside()
}

// LoadReplica returns what [Store.SaveReplica] saved, or fs.ErrNotExist or [ErrCorrupt].
func (s *Store) LoadReplica() ([]byte, error) { return s.pool.ReadSealed(s.path(replicaFile)) }

// Space is the size of the store's volume, in bytes.
type Space struct{ Free, Total int64 }

// Space measures the store's volume. A file that is allocated ahead counts as free, or it could tip the volume over a
// limit at which no send fills the file before it, and so none can be deleted.
func (s *Store) Space() (Space, error) {
	free, total, err := s.pool.Space(s.config.Dir)
	return Space{Free: min(free+s.log.log.Ahead(), total), Total: total}, err
}

// Close releases the folder, without a sync or a checkpoint. The writer has stopped; everyone else gets [ErrClosed].
// It may be called twice.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.closed.Store(true)
		// Nothing may write to the folder once another process can have it.
		for _, turn := range []disk.Turn{s.checkpoints.saving, s.savingReplica} {
			turn.Take()
			defer turn.Pass()
		}
		if s.log.log != nil {
			s.log.log.Close()
		}
		s.queues.Close()
		s.index.Close()
		s.pool.Close()
		s.closeErr = s.unlock()
	})
	return s.closeErr
}

func (s *Store) path(name string) string { return filepath.Join(s.config.Dir, name) }

func (s *Store) writeSealed(name string, data []byte) error {
	err := s.pool.WriteSealed(s.path(name), data)
	if s.reserve.spend(err) {
		err = s.pool.WriteSealed(s.path(name), data)
	}
	if errors.Is(err, ErrFailed) && s.log.log != nil {
		return s.log.log.Fail(err)
	}
	return err
}

// noticed passes on a reader's error, and has the next Open rebuild the caches if it tells of damage to them.
func (s *Store) noticed(err error) error {
	damage, ok := errors.AsType[*CorruptError](err)
	if !ok || !damage.Cache || s.cacheDamaged.Swap(true) {
		return err
	}
	s.config.Logger.Error().Err(err).Msg("A cache is damaged")
	s.checkpoints.saving.Take()
	defer s.checkpoints.saving.Pass()
	if !s.closed.Load() && s.writeSealed(rebuildFlag, nil) != nil {
		s.cacheDamaged.Store(false) // The next reader to meet the damage tries again.
	}
	return err
}
