package offline

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/perigeemq/perigeemq/broker/internal/logcopy"
	"github.com/perigeemq/perigeemq/remoting/fuzztest"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs"
)

// FuzzRepair damages one file of a broker's store. A repair that succeeds must leave a sound one.
func FuzzRepair(f *testing.F) {
	for which := range uint8(4) {
		f.Add(which, fuzztest.Flip(1100, 0x80))
	}
	f.Fuzz(func(t *testing.T, which uint8, edits []byte) {
		damaged := copyOriginal(t)
		log := damaged.files("commitlog")
		paths := append([]string{log[0], log[len(log)-1]}, filepath.Join(damaged.dir, "parks.db"), filepath.Join(damaged.dir, "checkpoint"))
		damaged.edit(paths[int(which)%len(paths)], func(content []byte) { fuzztest.Damage(content[:min(len(content), 64<<10)], edits) })
		fuzztest.Bounded(t, 256<<20, func() {
			for _, err := range Dump(t.Context(), damaged.dir, Selection{}) {
				if err != nil {
					break
				}
			}
			if _, err := Repair(t.Context(), RepairConfig{Dir: damaged.dir}); err != nil {
				return
			}
			if report := damaged.verify(); report.Verdict > Harmless {
				t.Errorf("the repaired store has %+v", report.Findings)
			}
		})
	})
}

// smallBackup returns the manifest and the one piece of a backup of the original store's first entries.
func smallBackup(t *testing.T) (listing, content []byte) {
	dir := t.TempDir()
	st, err := copyOriginal(t).open()
	must(t, err)
	entries, err := st.Log().Entries(1, 10, fileSize)
	must(t, err)
	must(t, st.Close())
	w, err := newPieceWriter(vfs.OS(), dir, store.Mark{})
	must(t, err)
	for _, e := range entries {
		must(t, w.add(&logcopy.Entry{Term: e.Term, Index: e.Index, Kind: e.Kind, Position: e.Position, Sum: logcopy.Sum(e.Data), Data: e.Data}))
	}
	must(t, w.commit())
	w.WholeAt, w.Until = 1, 2
	listing, err = json.Marshal(manifest{Format: manifestFormat, Broker: "a", Group: 1, FileSize: fileSize, Complete: true, Pieces: []piece{w.piece}})
	must(t, err)
	content, err = os.ReadFile(filepath.Join(dir, w.name()))
	must(t, err)
	return listing, content
}

// FuzzBackup changes a backup and gives it sound checksums. What can be restored from it must be a sound store.
func FuzzBackup(f *testing.F) {
	f.Add([]byte{}, []byte{})
	f.Add(fuzztest.Flip(10, 1), []byte{})
	f.Add([]byte{}, fuzztest.Flip(1, 2))
	var soundListing, soundContent string
	f.Fuzz(func(t *testing.T, listingEdits, contentEdits []byte) {
		if soundListing == "" {
			listing, content := smallBackup(t)
			soundListing, soundContent = string(listing), string(content)
		}
		listing, content := []byte(soundListing), []byte(soundContent)
		fuzztest.Damage(listing, listingEdits)
		fuzztest.Damage(content[:1024], contentEdits) // The rest is mostly bodies.
		var m manifest
		if json.Unmarshal(listing, &m) != nil || m.FileSize == 0 || m.FileSize > 16*fileSize {
			t.Skip("the manifest is no JSON, or asks for large files")
		}
		dir := t.TempDir()
		for i := range m.Pieces {
			m.Pieces[i].SHA256 = fmt.Sprintf("%x", sha256.Sum256(content))
			must(t, os.WriteFile(filepath.Join(dir, m.Pieces[i].name()), content, 0o600))
		}
		must(t, m.save(vfs.OS(), dir))

		fuzztest.Bounded(t, 64<<20, func() {
			_, _, _ = VerifyBackup(t.Context(), dir, nil)
			restored := &folder{T: t, dir: filepath.Join(t.TempDir(), "store")}
			_, err := Restore(t.Context(), RestoreConfig{Backup: dir, Dir: restored.dir})
			switch {
			case err == nil && restored.verify().Verdict != Sound:
				t.Errorf("the restored store has %+v", restored.verify().Findings)
			case err != nil && len(listingEdits)+len(contentEdits) == 0:
				t.Errorf("the sound backup is refused: %v", err)
			}
		})
	})
}
