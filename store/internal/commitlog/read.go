package commitlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/disk"
)

// verifySize is how much Verify reads before it lets a cut through.
const verifySize = 16 << 20

// cursors remembers where the last reads ended, so that a reader who goes on from there needs no search.
type cursors struct {
	mu    sync.Mutex
	marks [16]base.Mark
	next  int
}

func (c *cursors) add(m base.Mark) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.marks[c.next] = m
	c.next = (c.next + 1) % len(c.marks)
}

func (c *cursors) find(index uint64) (base.Mark, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.marks[:], func(m base.Mark) bool { return m.Index == index }); i >= 0 {
		return c.marks[i], true
	}
	return base.Mark{}, false
}

func (c *cursors) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.marks[:])
}

// MarkAfter returns the mark after an entry from Start().Index to End().Index.
func (l *Log) MarkAfter(index uint64) (base.Mark, error) {
	l.history.RLock()
	defer l.history.RUnlock()
	return l.markAfter(index)
}

func (l *Log) markAfter(index uint64) (base.Mark, error) {
	if m, known, err := l.knownMark(index); known || err != nil {
		return m, err
	}
	if m, known := l.cursors.find(index); known {
		return m, nil
	}
	past := func(m base.Mark) bool { return m.Index > index }
	s, err := l.scanner(past, probeSize)
	if err != nil {
		return base.Mark{}, err
	}
	m, err := s.bisect(past)
	if err != nil || m.Index == index {
		return m, err
	}
	// The entry's own header is damaged, but the next one also tells where it ends.
	h, found, err := s.find(m.Position, s.limit)
	if term, ok := l.Term(index); found && ok && h.index == index+1 {
		return base.Mark{Position: h.position, Index: index, Term: term}, nil
	}
	if err != nil {
		return base.Mark{}, err
	}
	return base.Mark{}, s.segment.damaged(m)
}

func (l *Log) knownMark(index uint64) (m base.Mark, known bool, err error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	switch {
	case l.closed:
		return m, false, base.ErrClosed
	case index < l.start.Index:
		return m, false, fmt.Errorf("entry %d is %w, which starts after entry %d", index, base.ErrTrimmed, l.start.Index)
	case index > l.end.Index:
		return m, false, fmt.Errorf("entry %d is %w: the log ends at entry %d", index, base.ErrNotFound, l.end.Index)
	case index == l.start.Index:
		return l.start, true, nil
	case index == l.end.Index:
		return l.end, true, nil
	}
	m = l.recent[index%recentEntries]
	return m, m.Index == index, nil
}

// scanner returns a scanner over the last segment whose start is not yet past some point.
func (l *Log) scanner(past func(base.Mark) bool, ahead int64) (*scanner, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	after, _ := slices.BinarySearchFunc(l.segments, 0, func(s *segment, _ int) int {
		if past(s.start) {
			return 1
		}
		return -1
	})
	if after == 0 {
		return nil, base.ErrTrimmed
	}
	return &scanner{segment: l.segments[after-1], limit: l.segmentEnd(after - 1).Position, ahead: ahead}, nil
}

// Entries returns verified copies of the entries in [lo, hi): at least one, and no more than have maxBytes of data.
// Entries before a damaged one are returned without an error.
func (l *Log) Entries(lo, hi uint64, maxBytes int) ([]Entry, error) {
	var entries []Entry
	err := l.walk(lo, hi, maxBytes, true, func(e Entry) { entries = append(entries, e) })
	if len(entries) > 0 {
		return entries, nil
	}
	return nil, err
}

// walk visits the entries that Entries returns. Unless it is to be kept, their data is valid only during the visit.
func (l *Log) walk(lo, hi uint64, maxBytes int, keep bool, visit func(Entry)) error {
	l.history.RLock()
	defer l.history.RUnlock()
	if lo <= l.Start().Index {
		return fmt.Errorf("entry %d is %w", lo, base.ErrTrimmed)
	}
	if hi = min(hi, l.End().Index+1); lo >= hi {
		return fmt.Errorf("entry %d is %w", lo, base.ErrNotFound)
	}
	at, err := l.markAfter(lo - 1)
	if err != nil {
		return err
	}
	defer func() { l.cursors.add(at) }()

	ahead := int64(min(max(maxBytes, 0), scanSize)) + probeSize // With room for the headers.
	if last, known, _ := l.knownMark(hi - 1); known {
		ahead = min(ahead, last.Position-at.Position)
	}
	var s *scanner
	for at.Index+1 < hi {
		if s == nil || at.Position == s.limit {
			if s, err = l.scanner(func(m base.Mark) bool { return m.Index > at.Index }, ahead); err != nil {
				return err
			}
			s.keep = keep
		}
		if at.Index >= lo && s.exceeds(at.Position, maxBytes) {
			break
		}
		e, sound, err := s.next(at)
		if err != nil {
			return err
		}
		if !sound {
			return s.segment.damaged(at)
		}
		maxBytes -= len(e.Data)
		visit(e)
		at = e.End()
	}
	return nil
}

// Verify checks every entry from a mark to the present end, except those trimmed or cut meanwhile.
func (l *Log) Verify(ctx context.Context, from base.Mark) error {
	for done, last := from.Index, l.End().Index; ; {
		if done = max(done, l.Start().Index); done >= min(last, l.End().Index) {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		err := l.walk(done+1, last+1, verifySize, false, func(e Entry) { done = e.Index })
		overtaken := errors.Is(err, base.ErrNotFound) || errors.Is(err, base.ErrTrimmed) && done < l.Start().Index
		if err != nil && !overtaken {
			return err
		}
	}
}

// VerifyAt checks the entry that a position is in.
func (l *Log) VerifyAt(position int64) error {
	l.history.RLock()
	defer l.history.RUnlock()
	past := func(m base.Mark) bool { return m.Position > position }
	s, err := l.scanner(past, probeSize)
	if err != nil || position >= s.limit {
		return err
	}
	at, err := s.bisect(past)
	if err != nil {
		return err
	}
	if _, sound, err := s.next(at); sound || err != nil {
		return err
	}
	return s.segment.damaged(at)
}

// Damaged returns the error for a record that fails its checksum.
func (l *Log) Damaged(position int64) error {
	s, err := l.scanner(func(m base.Mark) bool { return m.Position > position }, 0)
	if err != nil {
		return err
	}
	return &base.CorruptError{File: s.segment.Path(), Position: position}
}

// View calls fn with the log's bytes from a position on: size of them, or fewer if their file ends before. They are
// unverified, and valid only during the call. Near the end of the log they are the mapping itself. Older ones are read
// into *scratch, since a fault on a cold page would hold up more than this goroutine.
func (l *Log) View(position, size int64, scratch *[]byte, fn func(b []byte)) error {
	s, size, mapping, err := l.locate(position, size)
	if err != nil {
		return err
	}
	offset := s.offset(position)
	if mapping != nil {
		defer mapping.Release()
		return mapping.Access(func(data []byte) { fn(data[offset : offset+size]) })
	}
	*scratch = slices.Grow((*scratch)[:0], int(size))[:size]
	if err := s.Read(*scratch, offset); err != nil {
		return err
	}
	fn(*scratch)
	return nil
}

// locate returns a position's segment, how much of size lies in it, and its retained mapping if the position is hot.
func (l *Log) locate(position, size int64) (*segment, int64, *disk.Mapping, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	switch {
	case l.closed:
		return nil, 0, nil, base.ErrClosed
	case position < l.start.Position:
		return nil, 0, nil, base.ErrTrimmed
	case position >= l.end.Position:
		return nil, 0, nil, base.ErrNotFound
	}
	i := l.segmentAt(position)
	s, size := l.segments[i], min(size, l.segmentEnd(i).Position-position)
	if l.tail != nil && s == l.tail.segment && l.end.Position-position <= hotSize && l.tail.mapping.Retain() {
		return s, size, l.tail.mapping, nil
	}
	return s, size, nil, nil
}
