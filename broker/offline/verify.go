package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

// Verify checks every file of a store that no broker holds, and changes none. Damage is in the report, not the error.
func Verify(ctx context.Context, dir string, progress Progress) (Report, error) {
	in, err := store.Inspect(dir, nil)
	if err != nil {
		return Report{}, err
	}
	defer in.Close()
	x := newExamination(in, dir)
	err = x.run(ctx, progress)
	return *x.Report, err
}

// An examination is one pass over a store.
type examination struct {
	*audit
	in  *store.Inspection
	dir string

	identity   replica.Identity
	identified bool        // The replica file is sound.
	saved      state.Saved // The checkpoint's, as of covered.
	covered    store.Mark
	parksSound bool
	misplaced  bool                      // The checkpoint was taken at no place in this log.
	headless   bool                      // The log has lost its beginning.
	onPark     func(fact.Park)           // Is given each of the checkpoint's.
	onFault    func(store.Stretch) error // May be nil.
}

func newExamination(in *store.Inspection, dir string) *examination {
	x := &examination{audit: newAudit(&Report{Findings: []Finding{}}, in.Start()), in: in, dir: dir, onPark: func(fact.Park) {}}
	x.onRecord = x.checkCaches
	return x
}

func (x *examination) checkCaches(f fact.Fact, topic int64, rec record.View) error {
	return x.in.CheckCaches(topic, rec, f.Kind == fact.KindMessage)
}

func (x *examination) note(severity Severity, name, format string, args ...any) {
	x.add(Finding{Severity: severity, File: filepath.Join(x.dir, name)}, format, args...)
}

func (x *examination) run(ctx context.Context, progress Progress) error {
	if task := x.in.Unfinished(); task != "" {
		x.note(Incomplete, "unfinished", "a %s was cut short, and no broker starts on this store until it is run again", task)
	}
	if err := x.readCheckpoint(); err != nil {
		return err
	}
	met := x.covered == x.start
	for s, err := range x.in.Walk(0) {
		if err == nil {
			err = errors.Join(ctx.Err(), x.stretch(s))
		}
		if err != nil {
			return err
		}
		met = met || s.To == x.covered || s.Fault != store.Sound && s.From.Position < x.covered.Position && x.covered.Position <= s.To.Position
		progress.tell(x.End-x.Start, x.in.Synced()-x.Start)
	}
	if x.misplaced = !met; x.misplaced {
		x.note(DamagedCaches, "checkpoint", "it was taken after entry %d at position %d, which is no place in this log", x.covered.Index, x.covered.Position)
	}
	if err := x.readReplica(); err != nil {
		return err
	}
	damage, err := x.in.CacheDamage()
	// A replica writes a checkpoint of where it begins to copy. Without one, the log begins at whichever file is left.
	checkpoint := filepath.Join(x.dir, "checkpoint")
	_, absent := os.Stat(checkpoint)
	startKnown := absent == nil && !slices.ContainsFunc(damage, func(d *store.CorruptError) bool { return d.File == checkpoint })
	if !x.whole() && x.Replicas > 1 && x.damagedTo == 0 && startKnown {
		x.note(Harmless, "commitlog", "this replica has not finished copying the leader's log")
	} else if x.headless = !x.whole(); x.headless {
		x.add(Finding{Severity: DamagedLog, File: filepath.Join(x.dir, "commitlog"), Position: x.Start},
			"the log begins here, but no trim says so: the trim is lost, or the files before it")
	}
	for _, d := range damage {
		x.add(Finding{Severity: DamagedCaches, File: d.File, Position: d.Position}, "it is missing, fails a checksum or disagrees with the log")
	}
	return err
}

func (x *examination) readCheckpoint() error {
	x.covered = x.start
	checkpoint := x.in.Checkpoint()
	if checkpoint.State == nil {
		return nil
	}
	saved, err := state.ReadSaved(checkpoint.State, x.dir)
	if errors.Is(err, state.ErrNewerFormat) {
		return err
	}
	for _, row := range saved.Rows {
		if err == nil {
			_, _, err = row.Row(&x.decoder)
		}
	}
	if err != nil {
		x.note(DamagedCaches, "checkpoint", "its tables cannot be read: %v", err)
		return nil
	}
	x.saved, x.covered = saved, checkpoint.Applied
	if err := saved.Parks(x.onPark); err != nil {
		x.add(Finding{Severity: DamagedCaches, File: saved.ParksFile}, "%v", err)
		return nil
	}
	x.parksSound = true
	return nil
}

func (x *examination) readReplica() error {
	data, err := x.in.LoadReplica()
	if err == nil {
		if x.identity, err = replica.ReadIdentity(data); err != nil {
			err = fmt.Errorf("%w: %w", store.ErrCorrupt, err)
		}
	}
	switch {
	case err == nil:
		x.identified, x.Replicas = true, max(len(x.identity.Members.List), 1)
		return nil
	case errors.Is(err, fs.ErrNotExist):
		x.note(Harmless, "replica", "it is missing: in a group, this replica hears from every voter before it takes part")
	case errors.Is(err, store.ErrCorrupt):
		x.note(DamagedCaches, "replica", "it is damaged: in a group, this replica hears from every voter before it takes part")
	default:
		return err
	}
	if x.identity.Members = x.members; len(x.members.List) > 1 {
		x.Replicas = len(x.members.List)
	}
	return nil
}

func (x *examination) stretch(s store.Stretch) error {
	if s.Fault == store.Sound {
		return x.entry(s.File, s.Entry)
	}
	finding := findingOf(s)
	x.add(finding, "%s", finding.What)
	switch s.Fault {
	case store.BadEntryHeader:
		if err := x.entry(s.File, s.Entry); err != nil {
			return err
		}
	case store.OutOfPlace:
		x.illogical = true
		fallthrough
	case store.BadData, store.BadEntries:
		x.damagedTo = s.To.Position
		x.reach(s.To)
	}
	if x.onFault == nil {
		return nil
	}
	return x.onFault(s)
}

func findingOf(s store.Stretch) Finding {
	f := Finding{Severity: DamagedLog, File: s.File, Position: s.From.Position, Bytes: max(s.To.Position-s.From.Position, 0)}
	switch s.Fault {
	case store.TornTail:
		f.Severity, f.What = Harmless, "a torn tail, which was never synced"
	case store.BadFileHeader:
		f.What = "the file's header is damaged"
	case store.BadEntryHeader:
		f.What = fmt.Sprintf("the header of entry %d is damaged, but not its data", s.To.Index)
	case store.BadData:
		f.What = fmt.Sprintf("entry %d fails its checksum", s.To.Index)
	case store.BadEntries:
		f.What = fmt.Sprintf("the entries from %d on are damaged, or their file is missing", s.From.Index+1)
	default:
		f.What = fmt.Sprintf("what comes after entry %d of term %d does not continue it, as if it were of another log", s.From.Index, s.From.Term)
	}
	return f
}
