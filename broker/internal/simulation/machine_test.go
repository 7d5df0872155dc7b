package simulation

import (
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

const forever = math.MaxInt

var errKilled = errors.New("the process was killed")

// A machine does for its node what an engine does, but in steps.
type machine struct {
	*world
	name     string
	dir      string
	fs       *faultfs.FS
	boot     int
	fileSize int64
	// A machine that is down has a node too, so that the ledger can see what its disk holds.
	node *engine.Node

	downUntil, pausedUntil, slowUntil int // While it is slow, its disk finishes no sync.

	full bool

	process
}

// A process is what a machine forgets when it is killed.
type process struct {
	fuse   int  // If positive, so many more file operations until it dies in one.
	outage bool // That death is a loss of power.
	dying  bool

	inbox   []packet
	chores  []chore
	appends uint64 // The replica's count, when the last sync began.
	syncing bool
	saving  bool
	seen    uint64 // The last index that the ledger has checked.
}

// A chore is the end of something that an engine does on another goroutine.
type chore struct {
	due int
	run func() error
}

func (m *machine) member() replica.Member { return replica.Member{Name: m.name, Address: m.name} }
func (m *machine) log() *store.Log        { return m.node.Store.Log() }
func (m *machine) dead() bool             { return m.dying || m.now < m.downUntil }
func (m *machine) running() bool          { return !m.dead() && m.now >= m.pausedUntil }
func (m *machine) inDoubt() bool          { return m.node.Replica.Status().Doubt }

// install gives the machine an empty disk.
func (m *machine) install() {
	m.dir, m.fs = m.TempDir(), faultfs.New()
	m.fs.Intercept(func(faultfs.Op, string) error {
		if m.fuse--; m.fuse == 0 {
			if m.dying = true; m.outage {
				m.cutPower()
			}
		}
		if m.dying {
			return errKilled
		}
		return nil
	})
	m.open()
}

func (m *machine) open() {
	seeds := slices.Clone(m.ledger.members.List)
	if _, listed := m.ledger.members.Find(m.name); !listed {
		seeds = append(seeds, m.member())
	}
	logger := zerolog.Nop()
	if *narrate {
		logger = zerolog.New(os.Stdout).With().Str("on", m.name).Logger()
	}
	var err error
	m.process = process{}
	m.freeDisk()
	m.node, err = engine.OpenNode(engine.NodeConfig{
		Store: store.Config{Dir: m.dir, FS: m.fs, FileSize: m.fileSize, SyncFlush: m.syncFlush, SetAsideDamage: true, Logger: logger},
		Now:   func() time.Time { return time.UnixMilli(int64(m.now)) },
		Replica: replica.Config{
			Self: m.name, Seeds: seeds, Boot: strconv.Itoa(m.boot), Logger: logger, Fetch: m.fetch,
			Send: func(address string, message *replica.Message) bool { return m.network.send(m, address, message) },
		},
	})
	m.must(err)
}

func (m *machine) cutPower() {
	m.boot++
	m.fs.PowerLoss(m.rng)
}

// kill ends the process, and leaves the machine down for so many steps.
func (m *machine) kill(steps int) {
	m.dying = true
	_ = m.node.Release() // Its file operations fail.
	m.downUntil = m.now + min(steps, forever-m.now)
	m.open()
}

func (m *machine) wipe() {
	m.dying = true
	_ = m.node.Release()
	m.must(os.RemoveAll(m.dir))
	m.install()
}

func (m *machine) later(run func() error) {
	m.chores = append(m.chores, chore{due: m.now + 1 + m.rng.IntN(3), run: run})
}

func (m *machine) fetch(f replica.Fetch) {
	m.later(func() error {
		entries, _ := f.Read(m.log()) // They may have been trimmed.
		m.node.Replica.Fetched(f, entries)
		return nil
	})
}

func (m *machine) step() {
	if m.running() {
		m.conclude(m.work())
	}
}

// conclude follows all work on the node.
func (m *machine) conclude(err error) {
	switch {
	case m.dying:
		m.note("%s dies in a file operation", m.name)
		m.kill(m.rng.IntN(2 * election))
		m.ledger.reckon()
	case errors.Is(err, replica.ErrDiverged) && m.ledger.excuses(m):
		m.note("%s has diverged", m.name)
		m.wipe()
	case err != nil:
		m.Fatalf("step %d: %s failed: %v", m.now, m.name, err)
	default:
		m.ledger.observe(m)
	}
}

func (m *machine) work() error {
	for _, next := range []func() error{m.receive, m.finishChores, m.tick, m.runNode} {
		if err := next(); err != nil || m.dying {
			return err
		}
	}
	m.beginChores()
	return nil
}

func (m *machine) receive() error {
	for len(m.inbox) > 0 && !m.dying {
		p := m.inbox[0]
		m.inbox = m.inbox[1:]
		err := m.node.Replica.Step(m.network.decode(p))
		if err == nil && m.chance(3) { // Messages come in batches of any size.
			err = m.runNode()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) finishChores() error {
	for len(m.chores) > 0 && m.chores[0].due <= m.now && m.now >= m.slowUntil && !m.dying {
		next := m.chores[0]
		m.chores = m.chores[1:]
		if err := next.run(); err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) tick() error {
	if m.now%stepsPerTick != 0 {
		return nil
	}
	m.node.Obstacle = nil
	return m.node.Replica.Tick()
}

func (m *machine) runNode() (err error) {
	for more := true; more && err == nil && !m.dying; {
		if more, err = m.node.Run(); err == nil && !m.dying {
			m.ledger.observe(m)
		}
	}
	return err
}

func (m *machine) beginChores() {
	if !m.syncing && (m.node.Replica.Appends() != m.appends || m.chance(election)) {
		m.beginSync()
	}
	if !m.saving && !m.node.State.Stalled() && m.chance(5*election) {
		m.beginCheckpoint()
	}
}

func (m *machine) beginSync() {
	m.syncing, m.appends = true, m.node.Replica.Appends()
	m.later(func() error {
		_, err := m.log().Sync()
		m.later(func() error {
			m.syncing = false
			m.node.Replica.Synced(m.appends)
			return nil
		})
		return err
	})
}

func (m *machine) beginCheckpoint() {
	commit := m.node.State.BeginCheckpoint()
	m.saving = true
	m.later(func() error {
		m.saving = false
		if _, err := commit(); errors.Is(err, store.ErrFailed) {
			return err
		}
		return nil // On a full disk it is tried again.
	})
}
