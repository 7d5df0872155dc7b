package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs"
)

const restoreTask = "restore"

// RestoreConfig describes a [Restore].
type RestoreConfig struct {
	Backup string // The folder of one broker group's.
	Dir    string // The new store's. It must be missing or empty.
	// Until leaves out what was decided later. The zero time is the end of the backup, which must then be complete.
	Until    time.Time
	Progress Progress

	fs vfs.FS
}

// Restore makes a store from a backup, and returns what it holds. A broker of any name starts on it, alone or with
// peers whose stores are empty, as a new group that has nothing to do with the old one.
//
// If it fails, it leaves the folder empty. If it is killed, no broker starts on the store until it has been run again.
func Restore(ctx context.Context, config RestoreConfig) (Report, error) {
	m, err := readManifest(config.Backup)
	if err != nil {
		return Report{}, err
	}
	r := restorer{RestoreConfig: config, manifest: m, until: math.MaxInt64}
	if !config.Until.IsZero() {
		r.until = config.Until.UnixMilli()
	}
	if err := r.choose(); err != nil {
		return Report{}, err
	}
	files := cmp.Or(config.fs, vfs.OS())
	if err := errors.Join(vacate(config.Dir), makeFolder(files, config.Dir)); err != nil {
		return Report{}, err
	}
	r.store, err = store.Open(store.Config{Dir: config.Dir, FileSize: m.FileSize, SyncFlush: true, Task: restoreTask, FS: files})
	if errors.Is(err, vfs.ErrLocked) {
		return Report{}, err
	} else if err != nil {
		return Report{}, errors.Join(err, empty(config.Dir))
	}
	if err = r.restore(ctx); err != nil {
		err = errors.Join(err, empty(config.Dir))
	}
	return *r.audit.Report, errors.Join(err, r.store.Close())
}

type restorer struct {
	RestoreConfig
	*manifest
	until  int64
	pieces []piece
	audit  *audit
	store  *store.Store
	batch  []store.Entry
}

// choose finds the pieces to restore, and the latest trim among them, from which on the log is enough.
func (r *restorer) choose() error {
	periods := r.periods()
	chosen := slices.IndexFunc(periods, func(e period) bool { return e.from() != 0 && e.from() <= r.until && r.until <= e.last().Until })
	if last := len(periods) - 1; chosen < 0 && last >= 0 && r.Complete && r.until > periods[last].last().Until {
		chosen = last
	}
	if chosen < 0 {
		return r.unreachable()
	}
	r.pieces = periods[chosen]
	start := r.pieces[0].Start
	for _, p := range r.pieces {
		if p.Until <= r.until && p.Trim.Index > start.Index {
			start = p.Trim
		}
	}
	r.pieces = slices.DeleteFunc(r.pieces, func(p piece) bool { return p.End.Index <= start.Index })
	r.audit = newAudit(&Report{Findings: []Finding{}}, start)
	return nil
}

func (r *restorer) unreachable() error {
	const layout = "2006-01-02T15:04:05.000Z07:00"
	var periods []string
	for _, p := range r.describe().Periods {
		periods = append(periods, "from "+p.From.Format(layout)+" to "+p.Until.Format(layout))
	}
	cause := "does not reach that time"
	if !r.Complete {
		cause = "is incomplete, and taking it again finishes it"
	}
	if len(periods) == 0 {
		return fmt.Errorf("the backup in %s %s", r.Backup, cause)
	}
	return fmt.Errorf("the backup in %s %s; --until can be %s", r.Backup, cause, strings.Join(periods, ", or "))
}

// vacate makes sure that a folder has nothing to lose, and clears away a restore that was killed.
func vacate(dir string) error {
	names, err := contents(dir)
	if err != nil || len(names) == 0 {
		return err
	}
	taken := fmt.Errorf("%s is not empty, and a restore never writes over anything: name a new folder", dir)
	in, err := store.Inspect(dir, nil)
	if err != nil {
		return taken
	}
	defer in.Close()
	if in.Unfinished() != restoreTask || slices.ContainsFunc(names, foreign) {
		return taken
	}
	return empty(dir)
}

// contents leaves out what a new volume comes with, the store's lock, and the draft of the first thing that is written.
func contents(dir string) ([]string, error) {
	names, err := vfs.ReadOnly().List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || name == lockFile || name == "unfinished.new" }), err
}

// foreign reports whether a name in a store's folder is not one that a restore writes.
func foreign(name string) bool {
	own := []string{"checkpoint", "commitlog", "consumequeue", "index", "parks.db", "replica", "reserve", "unfinished"}
	return !slices.Contains(own, strings.TrimSuffix(name, ".new"))
}

// empty removes what a restore has written. The mark of an unfinished store sorts last.
func empty(dir string) error {
	names, err := contents(dir)
	for _, name := range slices.DeleteFunc(names, foreign) {
		if err == nil {
			err = os.RemoveAll(filepath.Join(dir, name))
		}
	}
	return err
}

var errReached = errors.New("the point in time is reached")

func (r *restorer) restore(ctx context.Context) error {
	err := r.store.Restart(r.audit.start)
	total := r.pieces[len(r.pieces)-1].End.Position - r.audit.Start
	for _, p := range r.pieces {
		if err == nil {
			err = p.read(r.Backup, func(e store.Entry) error {
				r.Progress.tell(r.audit.End-r.audit.Start, 2*total)
				return cmp.Or(ctx.Err(), r.add(p.name(), e))
			})
		}
	}
	if err != nil && !errors.Is(err, errReached) {
		return err
	}
	if r.audit.Verdict != Sound {
		return fmt.Errorf("the backup makes no sense at position %d: %s", r.audit.Findings[0].Position, r.audit.Findings[0].What)
	}
	identity, err := replica.Estranged(r.Group)
	if err = errors.Join(err, r.store.Log().Append(r.batch)); err != nil {
		return err
	}
	if err := buildCaches(ctx, r.store, r.Dir, func(done, total int64) { r.Progress.tell(total+done, 2*total) }); err != nil {
		return err
	}
	if err := r.store.SaveReplica(identity); err != nil {
		return err
	}
	return r.store.FinishTask()
}

func (r *restorer) add(file string, e store.Entry) error {
	if e.Index <= r.audit.start.Index {
		return nil
	}
	if decided, _ := fact.Time(e); decided > r.until {
		return errReached
	}
	// Left in, a change of members would give the store its old group back if its replica file were lost.
	if _, is, err := replica.MembersIn(e); is && err == nil && len(e.Data) >= fact.EmptySize+fact.MinPadding {
		e.Kind = 0
		fact.SetTime(e.Data, r.audit.time)
		fact.Pad(e.Data[fact.EmptySize:], fact.Loss{})
	}
	if err := r.audit.entry(file, e); err != nil {
		return err
	}
	if r.batch = append(r.batch, e); r.audit.End-r.batch[0].Position < min(pieceBuffer, r.FileSize/4) {
		return nil
	}
	err := r.store.Log().Append(r.batch)
	r.batch = r.batch[:0]
	return err
}

// VerifyBackup checks the backup of one broker group as [Verify] does a store's log, and changes nothing.
func VerifyBackup(ctx context.Context, dir string, progress Progress) (Backup, Report, error) {
	report := Report{Findings: []Finding{}}
	m, err := readManifest(dir)
	if errors.Is(err, errManifest) || errors.Is(err, fs.ErrNotExist) && hasPieces(dir) {
		report.add(Finding{Severity: DamagedLog, File: filepath.Join(dir, manifestFile)}, "it is missing, is damaged, or was edited")
		return Backup{Broker: filepath.Base(dir)}, report, nil
	}
	if err != nil {
		return Backup{}, report, err
	}
	backup, done := m.describe(), int64(0)
	for _, period := range m.periods() {
		a := newAudit(&report, period[0].Start)
		for _, p := range period {
			path := filepath.Join(dir, p.name())
			err := p.read(dir, func(e store.Entry) error {
				progress.tell(done+e.Position-p.Start.Position, backup.Bytes)
				return cmp.Or(ctx.Err(), a.entry(path, e))
			})
			if done += p.Size; errors.Is(err, errPiece) {
				report.add(Finding{Severity: DamagedLog, File: path, Position: p.Start.Position, Bytes: p.End.Position - p.Start.Position}, "%v", errPiece)
				a.damagedTo = p.End.Position
			} else if err != nil {
				return backup, report, err
			}
		}
	}
	if !m.Complete {
		report.add(Finding{Severity: Incomplete, File: filepath.Join(dir, manifestFile)}, "the backup was cut short, and taking it again finishes it")
	}
	return backup, report, nil
}

func hasPieces(dir string) bool {
	pieces, _ := fs.Glob(os.DirFS(dir), "????????????????????.log")
	return len(pieces) > 0
}

// Backups returns the folders of the broker groups' backups in a folder, which may be one itself. It fails on a folder
// that it cannot look into, lest a part pass for the whole.
func Backups(dir string) (found []string, _ error) {
	if is, err := isBackup(dir); is || err != nil {
		return []string{dir}, err
	}
	names, err := contents(dir)
	for _, name := range names {
		is, err := isBackup(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		if is {
			found = append(found, filepath.Join(dir, name))
		}
	}
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%s holds no backup, which would have a %s: %w", dir, manifestFile, fs.ErrNotExist)
	}
	return found, err
}

func isBackup(path string) (bool, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return false, err
	}
	names, err := contents(path)
	return slices.Contains(names, manifestFile) || hasPieces(path), err
}
