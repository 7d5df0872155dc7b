package park

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting/fuzztest"
)

// FuzzFile damages the table's file. No park may come out of it changed, and a file that [Read] passes must serve all.
func FuzzFile(f *testing.F) {
	path := filepath.Join(f.TempDir(), "parks.db")
	table, err := Open(path, Version{})
	must(f, err)
	var parks []fact.Park
	for id := range int64(30) {
		p := fact.Park{ID: 100 + id, Position: 100 + id + id/29, Size: 90, Topic: 7, Waiting: fact.ForTime, Due: 1000 + id, Group: "g"}
		parks = append(parks, p)
		must(f, table.Apply(p, false, p.Position))
	}
	version, err := table.Freeze(1000)()
	must(f, err)
	must(f, table.Close())
	sound, err := os.ReadFile(path)
	must(f, err)
	sound = sound[:16*os.Getpagesize()] // The rest is blank.

	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, edits []byte) {
		path, content := filepath.Join(t.TempDir(), "parks.db"), slices.Clone(sound)
		fuzztest.Damage(content, edits)
		must(t, os.WriteFile(path, content, 0o600))
		must(t, os.Truncate(path, version.Size))
		wantKnown := func(p fact.Park) {
			if !slices.Contains(parks, p) {
				t.Errorf("%+v was never parked", p)
			}
		}
		passed := Read(path, version, wantKnown) == nil
		table, err := Open(path, version)
		if err != nil {
			if len(edits) == 0 {
				t.Errorf("the sound file is refused: %v", err)
			}
			return
		}
		defer table.Close()
		due, _, err := table.Scan(First(fact.ForTime), math.MaxInt64, 2*len(parks))
		for _, p := range due {
			wantKnown(p)
		}
		if passed && !slices.Equal(due, parks) {
			t.Errorf("the file passes, but %d of its %d parks fall due, %v", len(due), len(parks), err)
		}
	})
}
