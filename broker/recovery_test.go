package broker_test

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

func TestATornTailIsCutReportedAndStaysGone(t *testing.T) {
	t.Parallel()
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		r := start(t, flushing(flush), func(c *broker.Config) { c.FlushInterval = time.Hour })
		sent := r.sendAll(numbered(0, 100))
		_, release := r.disk.Hold(faultfs.Sync, "commitlog")
		defer release()
		r.begin(order(numbered(100, 101)[0]).with("note", "the last property").request())
		if flush == broker.SyncFlush {
			r.awaitAppended()
		} else {
			eventually(t, "the message is stored", func() bool { return r.end(orders, 0) > 100 })
		}
		r.disk.PowerLoss(rand.New(new(lucky)))
		release()
		r.crash()
		r.meddle(func() { r.rewrite("property", func(file []byte, at int) { clear(file[at : at+len("property")+1]) }) })

		r.start()
		if !r.log.has("torn tail") {
			t.Error("the cut was not logged")
		}
		r.wantOrders(sent...)
		r.losePower(nil)
		r.start()
		r.send(order("next"))
		r.wantOrders(append(sent, "next")...)
	})
}

func TestEveryFileBesideTheLogMayBeLost(t *testing.T) {
	t.Parallel()
	original := start(t)
	facts := original.stateEveryKindOfFact()
	original.restart()
	facts.orders = append(facts.orders, original.sendAll(numbered(1000, 1600))...)
	original.crash()

	var names []string
	must(t, fs.WalkDir(os.DirFS(original.config.StoreDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(name, "commitlog/") {
			names = append(names, name)
		}
		return err
	}))
	for _, kind := range []string{"checkpoint", "consumequeue/", "index/", "parks.db", "replica"} {
		if !strings.Contains(strings.Join(names, " "), kind) {
			t.Fatalf("the folder has %v, and no %s", names, kind)
		}
	}
	for _, name := range names {
		for how, damage := range map[string]func(path string, size int64) error{
			"missing": func(path string, _ int64) error { return os.Remove(path) },
			"empty":   func(path string, _ int64) error { return os.Truncate(path, 0) },
			"zeroed":  func(path string, size int64) error { return os.WriteFile(path, make([]byte, size), 0o600) },
			"halved":  func(path string, size int64) error { return os.Truncate(path, size/2) },
		} {
			t.Run(filepath.Join(name, how), func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				must(t, os.CopyFS(r.config.StoreDir, os.DirFS(original.config.StoreDir)))
				info, err := os.Stat(r.path(name))
				must(t, err)
				must(t, damage(r.path(name), info.Size()))
				r.start()
				facts.check(r)
			})
		}
	}
}

func TestEveryKindOfFactComesBack(t *testing.T) {
	t.Parallel()
	eachComeback(t, func(_ *testing.T, r *rig, comeBack func()) {
		facts := r.stateEveryKindOfFact()
		comeBack()
		facts.check(r)
	})
}

func TestDamageInTheLogIsNamedAndNeverServed(t *testing.T) {
	t.Parallel()
	r := start(t)
	var receipts []receipt
	bodies := numbered(0, 200)
	for _, body := range bodies {
		receipts = append(receipts, r.send(order(body)))
	}
	r.stop()
	var file string
	r.meddle(func() { file = filepath.Base(r.rewrite("#100#", flipBit)) })

	r.start()
	before, err := r.pull(pullOf(orders, 0, 90))
	must(t, err)
	wantBodies(t, "the pull before the damage", bodiesOf(before.records), bodies[90:100]...)
	_, err = r.pull(pullOf(orders, 0, 100))
	wantRefusal(t, err, remoting.Corrupt, file)
	_, err = r.view(receipts[100].position)
	wantRefusal(t, err, remoting.Corrupt, file)
	after, err := r.pull(pullOf(orders, 0, 101))
	must(t, err)
	wantBodies(t, "the pull after the damage", bodiesOf(after.records), bodies[101:]...)
	r.send(order("the broker goes on"))

	// A rebuild has to pass the damage, and must not take it for the end of the log.
	r.stop()
	r.meddle(func() { must(t, os.RemoveAll(r.path("consumequeue"))) })
	if err := r.tryStart(); !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), file) {
		t.Fatalf("Start() = %v, want damage in %s", err, file)
	}
	r.config.DiscardDamage = true
	r.start()
	r.send(order("next"))
	r.wantOrders(append(bodies[:100], "next")...)
	if aside, _ := filepath.Glob(r.path("damaged/*/*")); len(aside) == 0 {
		t.Error("the damaged part of the log was not kept")
	}
}

func TestADamagedTimerHoldsUpNeitherOtherTimersNorRetention(t *testing.T) {
	t.Parallel()
	r := start(t, retaining(time.Hour))
	r.send(order("damaged").after(time.Second))
	r.send(order("sound").after(2 * time.Second))
	r.stop()
	r.meddle(func() { r.rewrite("damaged", flipBit) })
	r.start()

	r.advance(time.Minute)
	r.awaitFigure("pendingTimers", 1)
	r.wantOrders("sound")

	r.expireAll()
	r.wantFigure("pendingTimers", 0)
	if !r.log.has("is lost") {
		t.Error("the loss was not logged")
	}
}

func TestASecondBrokerCannotHaveTheFolder(t *testing.T) {
	t.Parallel()
	r := start(t)
	if second, err := broker.Start(r.config); err == nil {
		t.Errorf("Start() succeeded, and Close() = %v", second.Close())
	} else if !strings.Contains(err.Error(), r.config.StoreDir) {
		t.Errorf("Start() = %v, want it to name the folder", err)
	}
	r.send(order("unharmed").with(record.PropertyKeys, "key"))
	r.wantOrders("unharmed")
}
