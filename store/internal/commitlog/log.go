// Package commitlog keeps the Raft log, and so every message, in one append-only run of files.
//
// Invariant: start <= synced <= end. A crash may lose entries from synced onward, never before, so [Open] cuts off a
// torn tail but reports earlier damage.
//
// Locks are taken in this order: history, syncing, mu.
package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/disk"
)

// Config says where and how a log is kept.
type Config struct {
	Pool      *disk.Pool
	Dir       string
	FileSize  int64
	SyncFlush bool // Append by pwrite: syncing a written mapping rewrites far more than was appended.

	// SetAside, if not nil, is called when Open meets damage, and returns a new folder for all from there on.
	SetAside func(*base.CorruptError) (dir string, err error)
}

// A TermStart is the first known entry of a term.
type TermStart struct{ Index, Term uint64 }

// State is what a checkpoint keeps of a log, so that opening it need not read all of it.
type State struct {
	Start   base.Mark
	Applied base.Mark   // Where the scan at start-up begins.
	File    int64       // The start position of the file that Applied is in.
	Synced  int64       // The log is synced at least this far, and is never cut below it.
	Terms   []TermStart // From Start to Applied.
	Largest int         // The largest entry's data.
}

// Possible reports whether a log can have been in that state.
func (s State) Possible() bool {
	if !possible(s.Start) || !possible(s.Applied) || s.Applied.Position < s.Start.Position || s.Applied.Index < s.Start.Index {
		return false
	}
	byIndex := func(a, b TermStart) int { return cmp.Compare(a.Index, b.Index) }
	return s.Applied == s.Start || len(s.Terms) > 0 && s.Terms[0].Index <= s.Start.Index && slices.IsSortedFunc(s.Terms, byIndex)
}

// possible reports whether a log can reach a mark, so that no sum with it overflows.
func possible(m base.Mark) bool { return uint64(m.Position) < 1<<62 && m.Index < 1<<62 }

// A File is the stretch of the log that one file holds.
type File struct {
	Start, End base.Mark
	Size       int64 // On disk.
}

// recentEntries is how many of the last entries are found without a search.
const recentEntries = 4096

// A Log is appended to, cut and trimmed by one goroutine, the writer. Its other methods may be called from any.
type Log struct {
	config Config

	history sync.RWMutex // Held by readers of entries, against a cut.
	syncing disk.Turn

	// The writer reads what only it changes without the lock.
	mu                 sync.RWMutex
	segments           []*segment // Oldest first; replaced or appended to, never changed.
	tail               *tail      // The last of them.
	start, synced, end base.Mark
	terms              []TermStart
	recent             [recentEntries]base.Mark // By index modulo its length.
	largest            int
	failure            error
	closed             bool

	cursors cursors
	pager   pager

	// The writer's own.
	floor   int64 // No cut goes below it.
	spares  spares
	staging []byte
}

// Start returns the mark before the first entry.
func (l *Log) Start() base.Mark { return l.mark(&l.start) }

// End returns the mark after the last entry.
func (l *Log) End() base.Mark { return l.mark(&l.end) }

// Synced returns the mark after the last entry that is durable.
func (l *Log) Synced() base.Mark { return l.mark(&l.synced) }

func (l *Log) mark(m *base.Mark) base.Mark {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return *m
}

// MaxEntrySize returns the largest data that fits a file.
func (l *Log) MaxEntrySize() int { return int(l.config.FileSize - FileHeaderSize - EntryHeaderSize) }

// Largest returns a size that no entry's data exceeds.
func (l *Log) Largest() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.largest
}

// Term returns the term of an entry from Start().Index to End().Index.
func (l *Log) Term(index uint64) (uint64, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if index < l.start.Index || index > l.end.Index {
		return 0, false
	}
	return l.terms[l.termsThrough(index)-1].Term, true
}

// termsThrough counts the terms that start at or before an index.
func (l *Log) termsThrough(index uint64) int {
	return sort.Search(len(l.terms), func(i int) bool { return l.terms[i].Index > index })
}

// advance moves the end over an entry.
func (l *Log) advance(e *Entry) {
	if e.Term != l.end.Term {
		l.terms = append(l.terms, TermStart{Index: e.Index, Term: e.Term})
	}
	l.end = e.End()
	l.recent[e.Index%recentEntries] = l.end
	l.largest = max(l.largest, len(e.Data))
}

// Files returns the files, oldest first. The first one starts at the log's start.
func (l *Log) Files() []File {
	l.mu.RLock()
	defer l.mu.RUnlock()
	files := make([]File, len(l.segments))
	for i, s := range l.segments {
		files[i] = File{Start: s.start, End: l.segmentEnd(i), Size: s.size}
	}
	if len(files) > 0 {
		files[0].Start = l.start
	}
	return files
}

// segmentAt returns the number of the last segment that starts at or before a position, or -1.
func (l *Log) segmentAt(position int64) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].start.Position > position }) - 1
}

func (l *Log) segmentEnd(i int) base.Mark {
	if i+1 < len(l.segments) {
		return l.segments[i+1].start
	}
	return l.end
}

// Trim moves the start to a later mark. It takes out the files before it, and returns them for the caller to remove.
// It does nothing if the log has failed before it was synced that far.
func (l *Log) Trim(start base.Mark) (retired []*disk.File) {
	if start.Index <= l.start.Index || start.Index > l.end.Index {
		return nil
	}
	// Until the next checkpoint, Open reads the files that are taken out here, and no later sync would cover them.
	if l.Synced().Position < start.Position {
		if _, err := l.Sync(); err != nil {
			return nil
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start, l.floor = start, max(l.floor, start.Position)
	l.terms = append([]TermStart{{Index: start.Index, Term: start.Term}}, l.terms[l.termsThrough(start.Index):]...)
	first := l.segmentAt(start.Position)
	for _, s := range l.segments[:first] {
		retired = append(retired, s.File)
	}
	l.segments = l.segments[first:]
	return retired
}

// Snapshot returns the state for a checkpoint at a mark, below which the log is no longer cut.
// The log must be synced before the state is saved.
func (l *Log) Snapshot(applied base.Mark) (State, error) {
	if term, ok := l.Term(applied.Index); !ok || term != applied.Term ||
		applied.Position < l.start.Position || applied.Position > l.end.Position {
		return State{}, fmt.Errorf("checkpoint at %+v, which is not in the log from %+v to %+v", applied, l.start, l.end)
	}
	l.floor = max(l.floor, applied.Position)
	return State{
		Start:   l.start,
		Applied: applied,
		File:    l.segments[l.segmentAt(applied.Position)].start.Position,
		Synced:  l.floor,
		Terms:   slices.Clone(l.terms[:l.termsThrough(applied.Index)]),
		Largest: l.largest,
	}, nil
}

// usable returns why the log takes no writes, if so.
func (l *Log) usable() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.closed {
		return base.ErrClosed
	}
	return l.failure
}

// Fail stops all writes for good if err is not nil. A failed sync is never retried: the kernel may have dropped the
// pages, and would report success the second time.
func (l *Log) Fail(err error) error {
	if err == nil || errors.Is(err, base.ErrClosed) {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, base.ErrFailed) {
		err = fmt.Errorf("%w: %w", base.ErrFailed, err)
	}
	l.failure = cmp.Or(l.failure, err)
	return l.failure
}

// Close waits for a sync in progress, and starts none.
func (l *Log) Close() {
	l.syncing.Take()
	defer l.syncing.Pass()
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.pager.stop()
	l.spares.await()
	l.setTail(nil)
}
