package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/logcopy"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs"
)

// TakeConfig describes a [Take]. Dir, Broker and Locate are required.
type TakeConfig struct {
	Dir    string
	Broker string // The broker group's name.
	// Locate returns the address of the group's leader, and those of the replicas to copy from, the preferred first.
	// It is asked again after each failure.
	Locate func(context.Context) (leader string, sources []string, err error)
	Conn   remoting.ConnConfig

	// Leaderless takes what the replica knows to be committed, without asking a leader whether that is all.
	Leaderless bool
	// Patience is how long the backup tries without getting further. It is 30 s by default.
	Patience time.Duration
	Progress Progress

	pieceBytes int64
	fs         vfs.FS
}

const (
	defaultPieceBytes = 256 << 20
	// maxOvertaken is how often retention may pass a backup before it counts as too slow.
	maxOvertaken = 20
)

// Take backs up a running broker group into a folder, and returns how many bytes it added. The backup has all that was
// acknowledged before the call. If the folder has an earlier one of the same log, whole or not, it is continued.
func Take(ctx context.Context, config TakeConfig) (_ Backup, added int64, err error) {
	config.Patience, config.pieceBytes = cmp.Or(config.Patience, 30*time.Second), cmp.Or(config.pieceBytes, defaultPieceBytes)
	config.Conn.Encoding = remoting.Msgpack
	config.fs = cmp.Or(config.fs, vfs.OS())
	if err := makeFolder(config.fs, config.Dir); err != nil {
		return Backup{}, 0, err
	}
	t := &taker{TakeConfig: config}
	if t.manifest, err = openManifest(config.Dir, config.Broker); err != nil {
		return Backup{}, 0, err
	}
	lock, err := config.fs.Lock(filepath.Join(config.Dir, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return Backup{}, 0, fmt.Errorf("%s is %w: another backup is writing to it", config.Dir, vfs.ErrLocked)
	} else if err != nil {
		return Backup{}, 0, err
	}
	defer lock.Close()
	if t.manifest, err = openManifest(config.Dir, config.Broker); err != nil { // Again, now that it cannot change.
		return Backup{}, 0, err
	}
	if err = t.checkSizes(config.Dir); err == nil {
		err = t.take(ctx)
	}
	return t.describe(), t.added, err
}

const lockFile = "lock"

// openManifest returns a new manifest only for a folder that has nothing else in it.
func openManifest(dir, broker string) (*manifest, error) {
	m, err := readManifest(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return m, err
	}
	names, err := vfs.OS().List(dir)
	if slices.ContainsFunc(names, func(name string) bool { return name != lockFile && name != "manifest.partial" }) {
		return nil, fmt.Errorf("%s is not empty, and has no %s: use another folder", dir, manifestFile)
	}
	return &manifest{Format: manifestFormat, Broker: broker}, err
}

// A taker is one run of a backup.
type taker struct {
	TakeConfig
	*manifest
	writer  *pieceWriter // Nil between pieces.
	decoder fact.Decoder

	target      *store.Mark // What the backup must reach; nil until a replica has said.
	period, end store.Mark  // Where the last period begins and ends.
	lastSum     uint32
	time        int64
	whole       bool
	added       int64
	overtaken   int
}

func (t *taker) take(ctx context.Context) error {
	began := time.Now()
	if periods := t.periods(); len(periods) > 0 {
		last := periods[len(periods)-1]
		t.period, t.whole = last[0].Start, last.from() != 0
		t.end, t.lastSum, t.time = last.last().End, last.last().LastSum, last.last().Until
	} else if err := t.save(t.fs, t.Dir); err != nil {
		return err
	}
	if err := t.persist(ctx); err != nil {
		return errors.Join(err, t.finishPiece()) // What has been copied need not be copied again.
	}
	if err := t.finishPiece(); err != nil {
		return err
	}
	t.Complete, t.Taken = true, began.UTC().Truncate(time.Millisecond)
	return t.save(t.fs, t.Dir)
}

func (t *taker) done() bool { return t.target != nil && t.end.Index >= t.target.Index && t.whole }

// startOver begins a new period, because the entries that would continue the last one are gone.
func (t *taker) startOver(start store.Mark) error {
	if start.Position <= t.end.Position || start.Term < t.end.Term {
		return t.diverged()
	}
	if t.overtaken++; t.overtaken > maxOvertaken {
		return errors.New("retention removes the log faster than the backup copies it: raise fileReservedTime or maxCommitLogSize")
	}
	if err := t.finishPiece(); err != nil {
		return err
	}
	// A period that was passed before its first entry has no piece, and the last pieces are then an earlier period's.
	if periods := t.periods(); len(periods) > 0 && periods[len(periods)-1].from() == 0 {
		useless := periods[len(periods)-1]
		t.Pieces = t.Pieces[:len(t.Pieces)-len(useless)]
		err := t.save(t.fs, t.Dir)
		for _, p := range useless {
			if err == nil {
				err = t.fs.Remove(filepath.Join(t.Dir, p.name()))
			}
		}
		if err != nil {
			return err
		}
	}
	t.period, t.end, t.whole = start, start, false
	return nil
}

func (t *taker) diverged() error {
	return fmt.Errorf("the log of %s is not the one in %s: it has lost or replaced entries up to %d since they were copied. "+
		"Keep that backup, and take a new one into another folder", t.manifest.Broker, t.Dir, t.end.Index)
}

// add appends an entry that continues the backup.
func (t *taker) add(e *logcopy.Entry) (err error) {
	if t.writer == nil {
		if t.writer, err = newPieceWriter(t.fs, t.Dir, t.end); err != nil {
			return err
		}
	}
	if err := t.writer.add(e); err != nil {
		err, t.writer = errors.Join(err, t.writer.file.discard()), nil
		return err
	}
	t.added += e.End().Position - t.end.Position
	t.end, t.lastSum, t.FileSize = e.End(), e.Sum, max(t.FileSize, int64(len(e.Data))+fileOverhead)
	decided, timed := fact.Time(e.Stored())
	t.time = max(t.time, decided)
	for f, err := range fact.All(e.Stored()) {
		if err == nil && f.Kind == fact.KindTrim {
			trim, _ := fact.Decode[fact.Trim](&t.decoder, f) // The replica has applied it.
			t.writer.Trim = store.Mark(trim)
		}
	}
	if !t.whole && timed && t.writer.Trim.Index >= t.period.Index {
		t.whole, t.writer.WholeAt = true, t.time
	}
	if t.writer.Until = t.time; t.end.Position-t.writer.Start.Position >= t.pieceBytes {
		return t.finishPiece()
	}
	return nil
}

func (t *taker) finishPiece() error {
	w := t.writer
	if t.writer = nil; w == nil {
		return nil
	}
	if err := w.commit(); err != nil {
		return err
	}
	t.Pieces, t.Complete = append(t.Pieces, w.piece), false
	return t.save(t.fs, t.Dir)
}
