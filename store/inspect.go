package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/internal/commitlog"
	"github.com/perigeemq/perigeemq/store/internal/consumequeue"
	"github.com/perigeemq/perigeemq/store/internal/disk"
	"github.com/perigeemq/perigeemq/store/internal/index"
	"github.com/perigeemq/perigeemq/store/vfs"
)

type (
	// A Stretch is the log From one mark To another, in one File: a sound Entry, or else what a Fault spoils.
	Stretch = commitlog.Stretch
	// A Fault is a way in which a [Stretch] is not as it was written.
	Fault = commitlog.Fault
)

// The faults.
const (
	Sound          = commitlog.Sound          // None.
	BadFileHeader  = commitlog.BadFileHeader  // It spoils no entry.
	BadEntryHeader = commitlog.BadEntryHeader // The Entry behind it is sound.
	BadData        = commitlog.BadData        // One entry fails its checksum, though its header is sound.
	BadEntries     = commitlog.BadEntries     // Entries cannot be found: their headers are damaged, or their file is gone.
	OutOfPlace     = commitlog.OutOfPlace     // What follows is sound, but does not continue what came before.
	TornTail       = commitlog.TornTail       // Bytes past the end, which were never synced.
)

// An Inspection reads a store that no broker holds. It recovers nothing and changes no byte, unless it is told to
// [Inspection.Mend]. It is for one goroutine.
type Inspection struct {
	store  *Store // Read-only, and without a log.
	lock   io.Closer
	writer *disk.Pool // Nil unless it may mend.
	saved  *savedCheckpoint
	survey *commitlog.Survey

	checker *index.Checker // Nil unless the caches are loaded.
	damage  map[string]*CorruptError
}

// Inspect opens the store in a folder. With a file system to mend it through, it keeps other readers out too.
func Inspect(dir string, mend vfs.FS) (*Inspection, error) {
	s := &Store{config: Config{Dir: dir}, pool: disk.NewPool(vfs.ReadOnly())}
	names, err := s.pool.List(dir)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(names, logDir) && !slices.Contains(names, checkpointFile) && !slices.Contains(names, unfinishedFlag) {
		return nil, fmt.Errorf("%s holds no store, which would have a folder %s: %w", dir, logDir, fs.ErrNotExist)
	}
	i := &Inspection{store: s, damage: map[string]*CorruptError{}}
	locker := s.pool.FS
	if mend != nil {
		locker, i.writer = mend, disk.NewPool(mend)
	}
	if i.lock, err = locker.Lock(s.path(lockFile)); errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("%s is %w: stop its broker first", dir, vfs.ErrLocked)
	} else if err != nil {
		return nil, err
	}
	s.queues, s.index = consumequeue.New(s.pool, s.path(queueDir), 0), index.New(s.pool, s.path(indexDir), 0, 0)
	if err := i.load(names); err != nil {
		return nil, errors.Join(err, i.Close())
	}
	return i, nil
}

func (i *Inspection) load(names []string) (err error) {
	s := i.store
	if err := s.refuseLater(); err != nil {
		return err
	}
	if i.saved, err = s.readCheckpoint(); err != nil {
		return err
	}
	var state *commitlog.State
	if i.saved != nil {
		state = &i.saved.Log
	} else if slices.Contains(names, checkpointFile) {
		i.note(&CorruptError{File: s.path(checkpointFile), Cache: true})
	}
	config := commitlog.Config{Pool: s.pool, Dir: s.path(logDir)}
	if i.saved != nil && i.saved.Restarting {
		config.Dir = s.path(filepath.Join(logDir, "dropped")) // Its files count as gone.
	}
	if i.survey, err = commitlog.OpenSurvey(config, state); err != nil {
		return err
	}
	if slices.Contains(names, rebuildFlag) {
		i.note(&CorruptError{File: s.path(rebuildFlag), Cache: true})
	}
	if i.saved == nil || i.saved.Caches == nil {
		return nil
	}
	queuesErr, indexErr := s.queues.Load(i.saved.Caches.Queues), s.index.Load(i.saved.Caches.Index)
	if queuesErr == nil && indexErr == nil {
		i.checker = s.index.Check(s.path(indexDir))
	}
	return errors.Join(i.noteDamage(queuesErr), i.noteDamage(indexErr))
}

// noteDamage keeps the first damage to each file of the caches, and passes on any other error.
func (i *Inspection) noteDamage(err error) error {
	damage, ok := errors.AsType[*CorruptError](err)
	if !ok {
		return err
	}
	i.note(damage)
	return nil
}

func (i *Inspection) note(damage *CorruptError) {
	i.damage[damage.File] = cmp.Or(i.damage[damage.File], damage)
}

// Start returns the mark before the first entry.
func (i *Inspection) Start() Mark { return i.survey.Start() }

// FileSize returns what [Config.FileSize] was, as far as the files tell.
func (i *Inspection) FileSize() int64 { return i.survey.FileSize() }

// Synced returns a position that the log reached, or should have.
func (i *Inspection) Synced() int64 { return i.survey.Synced() }

// Checkpoint returns what [Open] would recover if the caches are sound. Its State is nil if they are to be rebuilt.
func (i *Inspection) Checkpoint() Recovery {
	if i.saved == nil || i.saved.Caches == nil {
		return Recovery{Applied: i.Start()}
	}
	return Recovery{Applied: i.saved.Log.Applied, State: i.saved.Caches.State}
}

// Queues yields the checkpoint's queues, and the end of each.
func (i *Inspection) Queues(yield func(QueueID, int64) bool) {
	for _, q := range i.store.Queues() {
		if _, end := i.store.Bounds(q); !yield(q, end) {
			return
		}
	}
}

// LoadReplica is [Store.LoadReplica].
func (i *Inspection) LoadReplica() ([]byte, error) { return i.store.LoadReplica() }

// Unfinished returns the [Config.Task] or the repair that was cut short, or "".
func (i *Inspection) Unfinished() string { return i.store.unfinished() }

// Walk yields the log in order, from the start of the file that holds a position. It goes on past damage.
// An error is the last item.
func (i *Inspection) Walk(from int64) iter.Seq2[Stretch, error] { return i.survey.Walk(from) }

// ReadAt fills b with the log's bytes from a position on, unverified. Where a file is gone they are zeros.
func (i *Inspection) ReadAt(b []byte, position int64) error { return i.survey.Read(b, position) }

// CheckCaches compares the caches with a record of the log, which is in a queue or else parked.
// It is given the records in order, and notes what it finds for [Inspection.CacheDamage].
func (i *Inspection) CheckCaches(topic int64, rec record.View, enqueued bool) error {
	if i.checker == nil || rec.Position() >= i.saved.Log.Applied.Position {
		return nil
	}
	properties := rec.Properties()
	keys := slices.Collect(properties.Keys())
	if uniqueKey := properties.Get(record.PropertyUniqueKey); len(uniqueKey) > 0 {
		keys = append(keys, uniqueKey)
	}
	for _, key := range keys {
		if err := i.noteDamage(i.checker.Has(topic, key, rec.Position())); err != nil {
			return err
		}
	}
	q, offset := QueueID{Topic: topic, Queue: rec.QueueID()}, rec.QueueOffset()
	if first, end := i.store.Bounds(q); !enqueued || offset < first || end == 0 { // Its topic may be deleted.
		return nil
	}
	found, err := i.store.queues.At(q, offset)
	switch {
	case errors.Is(err, ErrNotFound):
		err = &CorruptError{File: i.store.path(queueDir), Cache: true}
	case err == nil && found != queueEntry(rec, properties.Get(record.PropertyTags)):
		err = i.store.queues.Damaged(q, offset)
	}
	return i.noteDamage(err)
}

// CacheDamage returns the first damage in each file of the caches, once every record has been checked. Its File is a
// folder if an entry is missing.
func (i *Inspection) CacheDamage() ([]*CorruptError, error) {
	if i.checker != nil {
		for err := range i.checker.Rest {
			if err := i.noteDamage(err); err != nil {
				return nil, err
			}
		}
	}
	found := slices.SortedFunc(maps.Values(i.damage), func(a, b *CorruptError) int { return cmp.Compare(a.File, b.File) })
	return slices.DeleteFunc(found, func(folder *CorruptError) bool { // A damaged entry is a missing one too.
		return slices.ContainsFunc(found, func(e *CorruptError) bool { return strings.HasPrefix(e.File, folder.File+string(os.PathSeparator)) })
	}), nil
}

// Close releases the folder.
func (i *Inspection) Close() error {
	if i.checker != nil {
		i.checker.Finish()
	}
	i.store.queues.Close()
	i.store.index.Close()
	i.store.pool.Close()
	if i.writer != nil {
		i.writer.Close()
	}
	return i.lock.Close()
}
