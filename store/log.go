package store

import (
	"context"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/commitlog"
)

// EntryHeaderSize is the positions that an entry takes beside its data, on every replica.
const EntryHeaderSize = commitlog.EntryHeaderSize

type (
	// A Mark is the Position just after the entry with that Index and Term, where the next entry begins.
	// The zero Mark starts a new log.
	Mark = base.Mark
	// An Entry is a Term, an Index, a Kind and Data, at a Position. Data[0] is at Position+[EntryHeaderSize].
	Entry = commitlog.Entry
	// A File is the stretch of the log, from Start to End, in one file of Size bytes.
	File = commitlog.File
)

// Log is the Raft log. Its entries hold the messages, so nothing is written twice.
type Log struct{ log *commitlog.Log }

// Start returns the mark before the first entry.
func (l *Log) Start() Mark { return l.log.Start() }

// End returns the mark after the last entry.
func (l *Log) End() Mark { return l.log.End() }

// Synced returns the mark after the last entry that survives a power loss.
func (l *Log) Synced() Mark { return l.log.Synced() }

// MaxEntrySize returns the largest Data that fits a file.
func (l *Log) MaxEntrySize() int { return l.log.MaxEntrySize() }

// Room returns nil if entries of that many bytes in all, headers included, can be appended now, else [ErrDiskFull].
// It allocates the next file if need be. Only the writer calls it.
func (l *Log) Room(bytes int) error { return l.log.Room(bytes) }

// Append adds entries whose indexes continue the log, and fills in their positions. It never waits for a sync.
// After any error but [ErrFailed] the log is as it was. Only the writer calls it.
func (l *Log) Append(entries []Entry) error { return l.log.Append(entries) }

// Sync makes all that was appended before the call durable, and returns the synced mark. Concurrent callers share one
// sync. After a failure, Append and Sync return [ErrFailed] for good.
func (l *Log) Sync() (Mark, error) { return l.log.Sync() }

// Truncate drops the entries after an index, so that they stay gone after any crash. It refuses to drop what a
// checkpoint covers. Only the writer calls it.
func (l *Log) Truncate(after uint64) error { return l.log.Truncate(after) }

// Term returns the term of an entry from Start().Index to End().Index, without reading the disk.
func (l *Log) Term(index uint64) (uint64, bool) { return l.log.Term(index) }

// MarkAfter returns the mark after an entry from Start().Index to End().Index, else [ErrTrimmed] or [ErrNotFound].
func (l *Log) MarkAfter(index uint64) (Mark, error) { return l.log.MarkAfter(index) }

// Entries returns verified copies of the entries in [lo, hi): at least one, and no more than have maxBytes of Data.
// If lo is not in the log, the error is [ErrTrimmed] or [ErrNotFound]. Damage ends the result early, and is the error
// of the call that starts at it. The copies are the caller's, and may share one allocation.
func (l *Log) Entries(lo, hi uint64, maxBytes int) ([]Entry, error) {
	return l.log.Entries(lo, hi, maxBytes)
}

// Files returns the log's files, oldest first. The first one's Start is the log's.
func (l *Log) Files() []File { return l.log.Files() }

// Verify reads and checks every entry from a mark to the present end. It returns the first damage as a
// [*CorruptError].
func (l *Log) Verify(ctx context.Context, from Mark) error { return l.log.Verify(ctx, from) }

// Repair rewrites a damaged, committed entry in place from a peer's copy, and syncs it. Of several damaged entries in
// a row, the first goes first. The copy's Position is ignored.
func (l *Log) Repair(e Entry) error { return l.log.Repair(e) }
