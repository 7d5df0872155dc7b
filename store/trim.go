package store

import (
	"slices"

	"github.com/perigeemq/perigeemq/store/internal/commitlog"
	"github.com/perigeemq/perigeemq/store/internal/consumequeue"
)

// Trim makes the log start at a later mark, perhaps inside a file. The files of the log and the caches that lie wholly
// before it are unlinked by the next checkpoint. Only the writer calls it.
func (s *Store) Trim(start Mark) {
	s.Publish()
	retired := s.log.log.Trim(start)
	position := s.log.Start().Position
	retired = slices.Concat(retired, s.queues.Trim(position), s.index.Trim(position))

	s.checkpoints.mu.Lock()
	defer s.checkpoints.mu.Unlock()
	s.checkpoints.retired = append(s.checkpoints.retired, retired...)
}

// DiscardCaches empties the caches, as Open does when it cannot use them: Recovery then has no State, and its Applied
// is the log's start. Only the writer calls it.
func (s *Store) DiscardCaches() error {
	return s.startOver(func() error {
		s.recovery.Applied, s.recovery.State, s.recovery.Rebuilt = s.log.Start(), nil, true
		// The checkpoint may vouch only for what is synced.
		if _, err := s.log.Sync(); err != nil {
			return err
		}
		if err := s.disownCaches(); err != nil {
			return err
		}
		return s.emptyCaches()
	})
}

// Restart drops the whole log and the caches, and starts an empty log at a mark, as a Raft snapshot asks. After a
// crash the store is as it was before, or as it is after. Only the writer calls it.
func (s *Store) Restart(at Mark) error {
	return s.startOver(func() error {
		intent := savedCheckpoint{Log: commitlog.State{Start: at, Applied: at}, Restarting: true}
		if err := s.writeCheckpoint(&intent); err != nil {
			return err
		}
		s.checkpoints.mu.Lock()
		retired := s.checkpoints.retired
		s.checkpoints.retired = nil
		s.checkpoints.mu.Unlock()
		for _, f := range retired {
			f.Forget()
		}
		if err := s.emptyCaches(); err != nil {
			return err
		}
		if err := s.log.log.Restart(at); err != nil {
			return err
		}
		return s.disownCaches()
	})
}

// startOver runs a change that outdates every checkpoint begun so far, and that the store cannot go on from if it fails.
func (s *Store) startOver(change func() error) error {
	s.checkpoints.saving.Take()
	defer s.checkpoints.saving.Pass()
	if err := s.writable(); err != nil {
		return err
	}
	s.checkpoints.passed.Store(s.checkpoints.begun)
	s.failure = s.log.log.Fail(change())
	return s.failure
}

// disownCaches writes a checkpoint that knows only the log.
func (s *Store) disownCaches() error {
	state, err := s.log.log.Snapshot(s.log.Start())
	if err != nil {
		return err
	}
	return s.writeCheckpoint(&savedCheckpoint{Log: state})
}

// emptyCaches is called when no checkpoint on disk lists them.
func (s *Store) emptyCaches() error {
	if err := s.queues.Load(consumequeue.State{}); err != nil {
		return err
	}
	if err := s.index.Load(nil); err != nil {
		return err
	}
	s.cacheDamaged.Store(false)
	return s.pool.Discard(s.path(rebuildFlag))
}
