package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/perigeemq/perigeemq/store/internal/commitlog"
	"github.com/perigeemq/perigeemq/store/internal/consumequeue"
	"github.com/perigeemq/perigeemq/store/internal/disk"
	"github.com/perigeemq/perigeemq/store/internal/index"
	"github.com/perigeemq/perigeemq/store/vfs"
)

// Recovery is what [Open] found. The owner restores State and applies the log from Applied on.
type Recovery struct {
	Applied Mark   // The checkpoint's, or the log's start if the caches are empty.
	State   []byte // The checkpoint's, or nil if the caches are empty.

	TornBytes int64 // Cut from the end of the log. They were never synced.

	// SetAside means that synced entries were moved to damaged/. Lest a crash hide that, every Open reports it until
	// SaveReplica or a checkpoint has succeeded.
	SetAside bool

	Rebuilt bool // The store is not new, but its caches were emptied.
}

// Open locks a folder, making it if need be, and recovers the store in it. It cuts the caches back to the checkpoint,
// reads the log only from there on, and cuts off a torn tail. Damage to synced entries is a [*CorruptError], unless
// the configuration sets it aside.
func Open(config Config) (*Store, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := config.FS.MkdirAll(config.Dir); err != nil {
		return nil, err
	}
	lock, err := config.FS.Lock(filepath.Join(config.Dir, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("%s is %w: stop that one, or use another folder", config.Dir, vfs.ErrLocked)
	}
	if err != nil {
		return nil, err
	}

	s := &Store{config: config, pool: disk.NewPool(config.FS), unlock: lock.Close, savingReplica: disk.NewTurn()}
	s.checkpoints.saving = disk.NewTurn()
	s.reserve.pool, s.reserve.path, s.reserve.size = s.pool, s.path(reserveFile), reserveSize(config)
	s.queues = consumequeue.New(s.pool, s.path(queueDir), config.QueueFileEntries)
	s.index = index.New(s.pool, s.path(indexDir), config.IndexSlots, config.IndexEntries)
	if err := s.recover(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Recovery returns what Open found, as [Store.DiscardCaches] left it.
func (s *Store) Recovery() Recovery { return s.recovery }

func (s *Store) recover() error {
	if err := s.refuseLater(); err != nil {
		return err
	}
	if err := s.beginTask(); err != nil {
		return err
	}
	names, err := s.prepareFolder()
	if err != nil {
		return err
	}
	s.setAside.Store(slices.Contains(names, setAsideFlag))
	saved, err := s.readCheckpoint()
	if err != nil {
		return err
	}
	usable, err := s.loadCaches(saved, slices.Contains(names, rebuildFlag))
	if err != nil {
		return err
	}
	found, err := s.openLog(saved, usable)
	if err != nil {
		return err
	}
	s.recovery = Recovery{TornBytes: found.TornBytes, SetAside: s.setAside.Load()}
	if found.TornBytes > 0 {
		s.config.Logger.Warn().Int64("position", s.log.End().Position).Int64("bytes", found.TornBytes).
			Msg("Cut a torn tail off the CommitLog")
	}

	switch {
	case usable && saved.Log.Applied.Position <= s.log.End().Position:
		s.recovery.Applied, s.recovery.State = saved.Log.Applied, saved.Caches.State
	case saved == nil && found.Created:
		err = s.emptyCaches()
	default:
		s.config.Logger.Info().Msg("The ConsumeQueue and the Index will be rebuilt from the CommitLog")
		err = s.DiscardCaches()
	}
	s.reserve.refill()
	return err
}

// prepareFolder makes the folders that are missing, and returns the names that were there.
func (s *Store) prepareFolder() ([]string, error) {
	names, err := s.pool.List(s.config.Dir)
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{logDir, queueDir, indexDir} {
		if err := s.pool.MkdirAll(s.path(dir)); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(names, logDir) {
		// The folder itself may be new. If its parent is closed to us, someone else made it.
		if err := s.pool.SyncDir(s.path("..")); err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
	}
	return names, s.pool.SyncDir(s.config.Dir)
}

// loadCaches cuts the caches back to a checkpoint, and reports whether they can be used.
func (s *Store) loadCaches(saved *savedCheckpoint, flagged bool) (usable bool, err error) {
	if saved == nil || saved.Caches == nil || flagged {
		return false, nil
	}
	if err = s.queues.Load(saved.Caches.Queues); err == nil {
		err = s.index.Load(saved.Caches.Index)
	}
	if damage, ok := errors.AsType[*CorruptError](err); ok {
		s.config.Logger.Warn().Str("file", damage.File).Msg("A cache file is missing or damaged")
		return false, nil
	}
	return err == nil, err
}

func (s *Store) openLog(saved *savedCheckpoint, cachesUsable bool) (found commitlog.Recovery, err error) {
	config := commitlog.Config{Pool: s.pool, Dir: s.path(logDir), FileSize: s.config.FileSize, SyncFlush: s.config.SyncFlush}
	if s.config.SetAsideDamage {
		config.SetAside = s.prepareSetAside
	}
	var state *commitlog.State
	if saved != nil {
		state = new(saved.Log)
		if !cachesUsable {
			state.Applied = state.Start // All of the log is about to be applied, so all of it must be sound.
		}
		if saved.Restarting {
			if err := commitlog.Remove(s.pool, config.Dir); err != nil {
				return found, err
			}
		}
	}
	s.log.log, found, err = commitlog.Open(config, state)
	return found, err
}

// prepareSetAside makes a new folder for the damaged part of the log.
func (s *Store) prepareSetAside(damage *CorruptError) (string, error) {
	dir, err := s.newAsideFolder(fmt.Sprintf("%020d", damage.Position))
	if err != nil {
		return "", err
	}
	s.config.Logger.Error().Str("file", damage.File).Int64("position", damage.Position).Str("folder", dir).
		Msg("The CommitLog is damaged; setting aside everything from there on")
	s.setAside.Store(true)
	return dir, s.writeSealed(setAsideFlag, nil)
}

// newAsideFolder makes a folder in damaged/, with a number after its name if that is taken.
func (s *Store) newAsideFolder(stem string) (string, error) {
	parent := s.path(damagedDir)
	if err := s.pool.MkdirAll(parent); err != nil {
		return "", err
	}
	taken, err := s.pool.List(parent)
	if err != nil {
		return "", err
	}
	name := stem
	for n := 2; slices.Contains(taken, name); n++ {
		name = fmt.Sprintf("%s-%d", stem, n)
	}
	dir := filepath.Join(parent, name)
	if err := s.pool.MkdirAll(dir); err != nil {
		return "", err
	}
	return dir, s.pool.SyncDir(parent)
}

func (s *Store) clearSetAside() error {
	if !s.setAside.Swap(false) {
		return nil
	}
	if err := s.pool.Discard(s.path(setAsideFlag)); err != nil {
		return err
	}
	return s.pool.SyncDir(s.config.Dir)
}

// refuseLater keeps this release from changing a folder that it cannot read.
func (s *Store) refuseLater() error {
	names, err := s.pool.List(s.config.Dir)
	if slices.Contains(names, formatFile) {
		return fmt.Errorf("%s says that a later release has changed this store's format: use that release, or a later one", s.path(formatFile))
	}
	return err
}
