package commitlog

import (
	"fmt"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

// Repair rewrites a damaged entry in place and syncs it. Of several damaged entries in a row, the first goes first.
// It refuses a copy that contradicts what is left of the entry and its neighbours.
func (l *Log) Repair(e Entry) error {
	l.history.RLock()
	defer l.history.RUnlock()
	before, err := l.markAfter(e.Index - 1)
	if err != nil {
		return err
	}
	e.Position = before.Position
	s, err := l.scanner(func(m base.Mark) bool { return m.Index >= e.Index }, probeSize)
	if err != nil {
		return err
	}
	fits, err := l.fits(s, &e)
	if err != nil {
		return err
	}
	if !fits {
		return fmt.Errorf("the copy of entry %d of term %d is not the entry at position %d", e.Index, e.Term, e.Position)
	}
	b := make([]byte, e.size())
	s.segment.salt.put(b, &e, 0)

	l.syncing.Take()
	defer l.syncing.Pass()
	if err := l.usable(); err != nil {
		return err
	}
	handle, err := s.segment.Acquire()
	if err != nil {
		return err
	}
	defer s.segment.Release()
	if _, err := handle.WriteAt(b, s.segment.offset(e.Position)); err != nil {
		return err
	}
	return l.Fail(handle.Sync())
}

func (l *Log) fits(s *scanner, e *Entry) (bool, error) {
	end := e.End().Position
	if term, ok := l.Term(e.Index); !ok || term != e.Term || end > s.limit {
		return false, nil
	}
	h, found, err := s.find(e.Position, s.limit)
	switch {
	case !found:
		return true, err
	case h.index == e.Index:
		return h.end().Position == end && h.kind == e.Kind && h.checksum == base.Checksum(0, e.Data), nil
	case h.index == e.Index+1:
		return h.position == end, nil
	default:
		return h.position > end, nil
	}
}
