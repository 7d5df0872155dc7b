package store

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store/internal/commitlog"
	"github.com/perigeemq/perigeemq/store/internal/consumequeue"
	"github.com/perigeemq/perigeemq/store/internal/disk"
	"github.com/perigeemq/perigeemq/store/internal/index"
)

// savedCheckpoint is the checkpoint file, in msgpack.
type savedCheckpoint struct {
	Log        commitlog.State
	Caches     *savedCaches // Nil if they must be rebuilt.
	Restarting bool         // The log's files are to go, and an empty log to begin at Log.Start.
}

type savedCaches struct {
	Queues consumequeue.State
	Index  index.State
	State  []byte // The owner's.
}

type checkpoints struct {
	saving disk.Turn     // Held while the file is replaced and the unlinking that follows is done.
	begun  uint64        // The number of the last one begun. The writer's own.
	passed atomic.Uint64 // Those up to this number are out of date.

	mu      sync.Mutex
	retired []*disk.File // Trimmed, but perhaps still listed by the checkpoint on disk.
}

// A Checkpoint is the caches as they were at one mark, not yet durable. One that is never committed does no harm.
type Checkpoint struct {
	store      *Store
	number     uint64
	saved      savedCheckpoint
	syncCaches [2]func() error
	retired    []*disk.File
	err        error
}

// BeginCheckpoint captures the caches, which hold exactly the entries up to applied. It publishes them.
// Only the writer calls it.
func (s *Store) BeginCheckpoint(applied Mark) *Checkpoint {
	s.Publish()
	s.checkpoints.begun++
	c := &Checkpoint{store: s, number: s.checkpoints.begun, err: s.writable()}
	if c.err != nil {
		return c
	}
	c.saved.Log, c.err = s.log.log.Snapshot(applied)
	c.saved.Caches = new(savedCaches)
	c.saved.Caches.Queues, c.syncCaches[0] = s.queues.Snapshot()
	c.saved.Caches.Index, c.syncCaches[1] = s.index.Snapshot()

	s.checkpoints.mu.Lock()
	defer s.checkpoints.mu.Unlock()
	c.retired = slices.Clone(s.checkpoints.retired)
	return c
}

// Commit syncs the log, then the caches, then calls saveState, writes the checkpoint, and only then unlinks what was
// trimmed. saveState syncs the owner's own caches, and returns what the next Open reports as the State. If it finds
// the volume full, it is called again with the reserve given up.
//
// Commit runs beside the writer, one call at a time. It does nothing for a checkpoint that a later one, a Restart or
// DiscardCaches has overtaken.
func (c *Checkpoint) Commit(saveState func() ([]byte, error)) error {
	if c.err != nil || c.overtaken() {
		return c.err
	}
	s := c.store
	if _, err := s.log.Sync(); err != nil {
		return err
	}
	for _, syncCache := range c.syncCaches {
		if err := syncCache(); c.overtaken() || errors.Is(err, ErrTrimmed) {
			return nil
		} else if err != nil {
			return s.log.log.Fail(err)
		}
	}
	state, err := saveState()
	if s.reserve.spend(disk.Classify(err)) {
		state, err = saveState()
	}
	if err != nil {
		return err
	}
	c.saved.Caches.State = state
	return c.save()
}

func (c *Checkpoint) overtaken() bool { return c.number <= c.store.checkpoints.passed.Load() }

func (c *Checkpoint) save() error {
	s := c.store
	s.checkpoints.saving.Take()
	defer s.checkpoints.saving.Pass()
	if s.closed.Load() {
		return ErrClosed
	}
	if c.overtaken() {
		return nil
	}
	if err := s.writeCheckpoint(&c.saved); err != nil {
		return err
	}
	s.checkpoints.passed.Store(c.number)
	if err := s.unlink(c.retired); err != nil {
		return err
	}
	s.reserve.refill()
	return s.clearSetAside()
}

func (s *Store) unlink(retired []*disk.File) error {
	if len(retired) == 0 {
		return nil
	}
	gone := make(map[*disk.File]bool, len(retired))
	for _, f := range retired {
		if err := f.Remove(); err != nil {
			return err
		}
		gone[f] = true
	}
	s.checkpoints.mu.Lock()
	s.checkpoints.retired = slices.DeleteFunc(s.checkpoints.retired, func(f *disk.File) bool { return gone[f] })
	s.checkpoints.mu.Unlock()
	// Should the checkpoint be lost, old files that came back with gaps between them would look like damage.
	return s.log.log.Fail(s.pool.SyncDir(s.path(logDir)))
}

func (s *Store) writeCheckpoint(saved *savedCheckpoint) error {
	data, err := msgpack.Marshal(saved)
	if err != nil {
		return fmt.Errorf("encode the checkpoint: %w", err)
	}
	return s.writeSealed(checkpointFile, data)
}

// readCheckpoint returns nil if there is no usable checkpoint.
func (s *Store) readCheckpoint() (*savedCheckpoint, error) {
	data, err := s.pool.ReadSealed(s.path(checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return nil, err
	}
	var saved savedCheckpoint
	if err == nil {
		err = unpack.Unmarshal(data, &saved)
	}
	if err == nil && !saved.Log.Possible() {
		err = errors.New("it describes a log that cannot be")
	}
	if err != nil {
		s.config.Logger.Warn().Err(err).Msg("The checkpoint is unusable")
		return nil, nil
	}
	return &saved, nil
}
