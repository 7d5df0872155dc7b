package broker_test

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/offline"
	"github.com/perigeemq/perigeemq/remoting"
)

// Each testdata/release-*.zip has what that release left after leaveEveryKindOfFact. Users hold such folders, so none
// is ever written again. A release that stores anything new adds its own:
//
//	go test ./broker -run TestWhatAReleaseStored -record-release 2
var recordRelease = flag.String("record-release", "", "write testdata/release-NAME.zip, which must not exist")

const (
	traced = "traced" // A topic whose messages a group has passed over.

	// What such a file holds.
	releaseStore   = "store"
	releaseBackup  = "backup"
	releaseAnswers = "answers.json"
)

// answers is a sample in a file.
type answers struct {
	Half, Produced int64
	Exceptions     remoting.ProduceResult
}

// leaveEveryKindOfFact fills a folder. The store in it has been trimmed, repaired, checkpointed, written to and killed.
func leaveEveryKindOfFact(t *testing.T, dir string) {
	r := start(t, retaining(time.Minute))
	s := r.stateEveryKindOfFact()
	r.createTopic(copies, 1, "")
	must(t, r.tell(remoting.CodeImport, remoting.Import{Topic: copies, Start: 700, Records: foreign("copied", 1)}))
	_, err := r.feed("file", 0, 5, fedTo(3, "fed"))
	must(t, err)
	r.expireAll()

	r.createTopic(traced, 1, "")
	r.send(named("skipped").to(traced, 0))
	r.send(named("unwanted").to(traced, 0))
	member := r.reader(billing, "paid")
	member.topic = traced
	member.save(0)
	member.reset(1, "a note")
	member.drain(1)
	for _, body := range []string{"before the damage", "spoiled", "after the damage"} {
		r.send(order(body).to(orders, 3))
	}
	r.stop()
	r.meddle(func() {
		r.rewrite("spoiled", flipBit)
		_, err := offline.Repair(t.Context(), offline.RepairConfig{Dir: r.config.StoreDir})
		must(t, err)
	})
	r.start()
	r.restart()
	r.send(order("after the checkpoint").to(orders, 3).keyed("last"))

	_, _, err = offline.Take(t.Context(), offline.TakeConfig{
		Dir: filepath.Join(dir, releaseBackup), Broker: r.config.BrokerName, Conn: remoting.ConnConfig{Encoding: remoting.Msgpack},
		Locate: func(context.Context) (string, []string, error) {
			return r.broker.Addr(), []string{r.broker.Addr()}, nil
		},
	})
	must(t, err)
	r.crash()
	must(t, os.RemoveAll(r.path("damaged")))
	must(t, os.CopyFS(filepath.Join(dir, releaseStore), os.DirFS(r.config.StoreDir)))
	text, err := json.Marshal(answers{s.half.position, s.produced.Position, s.produced.exceptions})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, releaseAnswers), text, 0o600))
}

func (r *rig) wantEveryKindOfFact(dir string) {
	t := r.t
	wantBodies(t, "the index", r.find(byKey("last")), "after the checkpoint")
	r.wantQueue(orders, 3, "before the damage", "after the damage", "after the checkpoint")
	if first, end := r.first(3), r.end(orders, 3); first != 2 || end != 6 {
		t.Errorf("the queue runs from %d to %d, want 2 to 6", first, end)
	}
	if got, want := r.expired(), map[string]int64{"billing orders": 1 + 1 + 2, "billing %DLQ%billing": 1}; !maps.Equal(got, want) {
		t.Errorf("what expired unread is %v, want %v", got, want)
	}
	lives := r.stories()
	lives.want("skipped", "stored, skipped | billing: skipped", "a note")
	lives.want("unwanted", "stored | billing: filtered out")
	must(t, r.tell(remoting.CodeImport, remoting.Import{Topic: copies, End: 701, Records: foreign("next", 2)}))
	if again, err := r.feed("file", 0, 5, fedTo(3, "fed")); err != nil || again.Stored || again.Mark.Number != 5 {
		t.Errorf("feeding again gave %+v, %v; want mark 5, and nothing stored", again, err)
	}

	var then answers
	text, err := os.ReadFile(filepath.Join(dir, releaseAnswers))
	must(t, err)
	must(t, json.Unmarshal(text, &then))
	sample{
		half:     half{position: then.Half, id: "undecided", group: checkout},
		produced: produced{remoting.ProduceResultHeader{Position: then.Produced}, then.Exceptions},
	}.checkRowsAndParks(r)
}

func writeRelease(t *testing.T, path string) {
	dir := t.TempDir()
	leaveEveryKindOfFact(t, dir)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()))
}

func unzip(t *testing.T, path string) (dir string) {
	archive, err := zip.OpenReader(path)
	must(t, err)
	defer archive.Close()
	dir = t.TempDir()
	must(t, os.CopyFS(dir, archive))
	return dir
}

func TestWhatAReleaseStoredStillServes(t *testing.T) {
	t.Parallel()
	if *recordRelease != "" {
		writeRelease(t, "testdata/release-"+*recordRelease+".zip")
	}
	paths, err := filepath.Glob("testdata/release-*.zip")
	must(t, err)
	held := map[string]bool{}
	for _, path := range paths {
		for item, err := range offline.Dump(t.Context(), filepath.Join(unzip(t, path), releaseStore), offline.Selection{}) {
			must(t, err)
			held[item.Kind] = true
		}
		for _, way := range []string{"with its caches", "from its log alone", "from its backup"} {
			t.Run(filepath.Base(path)+" "+way, func(t *testing.T) {
				t.Parallel()
				dir, r := unzip(t, path), newRig(t)
				r.advance(2 * time.Minute)
				switch r.config.StoreDir = filepath.Join(dir, releaseStore); way {
				case "from its log alone":
					must(t, os.Remove(r.path("checkpoint")))
				case "from its backup":
					r.config.StoreDir = filepath.Join(dir, "restored")
					_, err := offline.Restore(t.Context(), offline.RestoreConfig{Backup: filepath.Join(dir, releaseBackup), Dir: r.config.StoreDir})
					must(t, err)
				}
				r.start()
				if way == "with its caches" && r.log.has("rebuil") {
					t.Error("its caches were rebuilt")
				}
				r.wantEveryKindOfFact(dir)
			})
		}
	}
	for kind := fact.KindMessage; kind < fact.Kinds; kind++ {
		if !held[kind.Name()] {
			t.Errorf("no recorded store has a fact of kind %s", kind.Name())
		}
	}
}
