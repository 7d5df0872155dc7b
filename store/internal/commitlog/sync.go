package commitlog

import (
	"github.com/perigeemq/perigeemq/store/internal/base"
)

// Sync makes all that was appended before the call durable, and returns the synced mark.
// Callers that wait together share one sync.
func (l *Log) Sync() (base.Mark, error) {
	wanted := l.End()
	l.syncing.Take()
	defer l.syncing.Pass()
	err := l.usable()
	if err == nil && l.Synced().Position < wanted.Position {
		err = l.Fail(l.sync())
	}
	return l.Synced(), err
}

// sync is called in the syncing turn.
func (l *Log) sync() error {
	l.unmapUnsynced()
	l.mu.RLock()
	end, segments := l.end, l.segments[max(0, l.segmentAt(l.synced.Position)):]
	l.mu.RUnlock()

	for _, s := range segments {
		if err := s.Sync(); err != nil {
			return err
		}
		if s.named {
			continue
		}
		if err := s.Rename(segmentPath(l.config.Dir, s.start.Position)); err != nil {
			return err
		}
		if err := l.config.Pool.SyncDir(l.config.Dir); err != nil {
			return err
		}
		s.named = true
	}

	// The note tells Open that a fault before here is damage. It reaches the disk with the next sync at the latest.
	if err := segments[len(segments)-1].writeNote(note{synced: end.Position}); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced = end
	return nil
}
