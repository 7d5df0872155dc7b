package broker_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

const parksFile = "parks.db"

func TestPowerCutsInARunThatRollsCheckpointsAndTrims(t *testing.T) { cutPowerThroughAStory(t, 53, 1) }

// cutPowerThroughAStory tells the story once, and notes what a power cut would leave before each change to the disk and
// after each answer: with nothing that was unsynced, with all of it, and so many times with a random part. Then it
// starts a broker on each of those folders. With a stride it takes one folder at every so many points, and where parks.db changes.
func cutPowerThroughAStory(t *testing.T, stride, tears int) {
	t.Parallel()
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		smallCaches := func(c *broker.Config) { c.QueueFileEntries, c.IndexEntries, c.FlushInterval = 64, 32, time.Hour }
		s := newStory(newRig(t, flushing(flush), retaining(time.Minute), smallCaches))
		w := &witness{story: s, stride: stride, tears: tears, seen: map[string]int{}, folders: map[string]*folder{}, files: map[file]*file{}}
		stop := s.disk.Intercept(w.beforeOperation)
		s.tell(func() { must(t, w.cut("after an answer")) })
		s.wantBooks(s.latest())
		if id, start := s.parkedIDs(remoting.ParkedTimer)["far-0"], s.figure("commitLogMinOffset"); id == 0 || id >= start {
			t.Errorf("the first timer has the id %d and the log starts at %d, so it was not carried", id, start)
		}
		s.stop()
		stop()
		w.wantEventful()

		t.Logf("%d points, %d of them cut, which leave %d different folders", w.points, w.cuts, len(w.order))
		for _, f := range w.order {
			t.Run(f.name, func(one *testing.T) {
				if one.Parallel(); t.Failed() {
					one.Skip("an earlier cut has failed")
				}
				r := newRig(one, flushing(flush), retaining(year), smallCaches)
				f.write(r)
				if f.first > f.last {
					one.Fatalf("one folder must hold books %d, and cannot hold more than books %d", f.first, f.last)
				}
				r.audit(s.books[f.first : f.last+1])
			})
		}
	})
}

// A witness watches a story's disk.
type witness struct {
	*story
	stride, tears int

	watching     sync.Mutex // Holds up every further change while a point is noted.
	points, cuts int
	seen         map[string]int // Events, by name.
	parks        []byte         // At the last point.
	parksListed  bool           // Its folder has been synced since it was made.
	files        map[file]*file
	folders      map[string]*folder // By their contents.
	order        []*folder
}

// A folder is what a power cut leaves, and the first and last of the story's books that it may hold.
type folder struct {
	name        string
	files       map[string]*file
	first, last int
}

// A file is shared by all the folders that have those bytes.
type file struct {
	data string // Zeros follow.
	size int64
}

func (w *witness) beforeOperation(op faultfs.Op, path string) error {
	if op == faultfs.Open || op == faultfs.Read || op == faultfs.Map {
		return nil
	}
	name, _ := filepath.Rel(w.config.StoreDir, path)
	err := w.cut(fmt.Sprint("before ", op, " ", strings.ReplaceAll(name, "/", " ")))
	w.watching.Lock()
	defer w.watching.Unlock()
	if kind, _, _ := strings.Cut(name, "/"); err == nil && !strings.Contains(name, ".next") {
		w.seen[fmt.Sprint(op, " ", kind)]++
		w.parksListed = w.parksListed || op == faultfs.SyncDir && name == "." && w.parks != nil
	}
	return err
}

// wantEventful checks that the run has rolled, trimmed and checkpointed. A file of the log is renamed at its first sync.
func (w *witness) wantEventful() {
	for _, event := range []string{
		"rename commitlog", "remove commitlog", "rename checkpoint", "rename replica", "create consumequeue", "create index", "change " + parksFile,
	} {
		if w.t.Logf("%s: %d times", event, w.seen[event]); w.seen[event] < chapters {
			w.t.Errorf("want that %d times or more", chapters)
		}
	}
}

// cut notes one point.
func (w *witness) cut(when string) error {
	w.watching.Lock()
	defer w.watching.Unlock()
	if w.points++; w.points%w.stride != 0 && !strings.Contains(when, "checkpoint") { // parks.db changes just before that.
		return nil
	}
	for {
		parks, err := w.readParks()
		changed := !bytes.Equal(parks, w.parks)
		if err != nil || !changed && w.points%w.stride != 0 {
			return err
		}
		first, _ := w.bounds()
		disks, err := w.disks()
		if err != nil {
			return err
		}
		_, last := w.bounds()
		if again, err := w.readParks(); err != nil || !bytes.Equal(again, parks) { // bbolt is at work.
			continue
		}
		for _, disk := range disks {
			for _, version := range w.parksVersions(parks) {
				w.note(&folder{name: fmt.Sprintf("%d %s, %s%s", w.points, when, disk.name, version.name), first: first, last: last}, disk.files, version.data)
			}
		}
		if w.cuts++; changed {
			w.seen["change "+parksFile]++
		}
		w.parks = parks
		return nil
	}
}

type disk struct {
	name  string
	files map[string][]byte
}

func (w *witness) disks() (disks []disk, err error) {
	add := func(name string, rng *rand.Rand) {
		files, failure := w.disk.Survivors(rng)
		disks, err = append(disks, disk{name, files}), errors.Join(err, failure)
	}
	add("dropped", nil)
	add("kept", rand.New(new(lucky)))
	for tear := range w.tears {
		add(fmt.Sprint("torn ", tear), rand.New(rand.NewPCG(uint64(w.points), uint64(tear))))
	}
	if w.stride > 1 {
		return disks[w.cuts%len(disks):][:1], err
	}
	return disks, err
}

func (w *witness) readParks() ([]byte, error) {
	data, err := os.ReadFile(w.path(parksFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

type parksVersion struct {
	name string
	data []byte // Nil if there is no such file.
}

// parksVersions makes up for bbolt, which writes past the faulty disk. It syncs a transaction's pages, which overwrite
// nothing in use, and then one of the two root pages at the start of the file. It does not sync the folder.
func (w *witness) parksVersions(now []byte) []parksVersion {
	versions := []parksVersion{{"", now}}
	if now != nil && !w.parksListed {
		versions = append(versions, parksVersion{", no parks", nil})
	}
	page := os.Getpagesize()
	switch {
	case bytes.Equal(now, w.parks):
	case len(w.parks) < 2*page:
		versions = append(versions, parksVersion{", parks begun", now[:min(len(now), page+page/2)]})
	default:
		const transactionID = 64 // Where a root page has it.
		root := 0
		if binary.NativeEndian.Uint64(now[page+transactionID:]) > binary.NativeEndian.Uint64(now[transactionID:]) {
			root = page
		}
		uncommitted, torn := slices.Clone(now), slices.Clone(now)
		copy(uncommitted[root:root+page], w.parks[root:])
		copy(torn[root+transactionID:root+page], w.parks[root+transactionID:])
		versions = append(versions, parksVersion{", old parks", w.parks}, parksVersion{", parks without root", uncommitted}, parksVersion{", parks with torn root", torn})
	}
	return versions
}

// note keeps a folder. If another point has left the same, it must do for both.
func (w *witness) note(f *folder, survivors map[string][]byte, parks []byte) {
	f.files = map[string]*file{}
	for path, data := range survivors {
		name, _ := filepath.Rel(w.config.StoreDir, path)
		f.files[name] = w.share(data)
	}
	if parks != nil {
		f.files[parksFile] = w.share(parks)
	}
	var contents string
	for _, name := range slices.Sorted(maps.Keys(f.files)) {
		contents += fmt.Sprintf("%s %p ", name, f.files[name])
	}
	if same := w.folders[contents]; same != nil {
		same.first, same.last = max(same.first, f.first), min(same.last, f.last)
		return
	}
	w.folders[contents], w.order = f, append(w.order, f)
}

func (w *witness) share(data []byte) *file {
	var blank [512]byte
	written := data
	for bytes.HasSuffix(written, blank[:]) {
		written = written[:len(written)-len(blank)]
	}
	f := file{string(written), int64(len(data))}
	if w.files[f] == nil {
		w.files[f] = &f
	}
	return w.files[f]
}

func (f *folder) write(r *rig) {
	for name, file := range f.files {
		path := r.path(name)
		must(r.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(file.data), 0o600), os.Truncate(path, file.size)))
	}
}
