package engine

import (
	"errors"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/store"
)

// NodeConfig describes a [Node].
type NodeConfig struct {
	Store     store.Config
	Replica   replica.Config // Its Store, Machine, SyncFlush and Format are filled in.
	MinInSync int
	Now       func() time.Time
}

// A Node is a store, its state, its replica and its sequencer, wired together. It has no goroutine,
// timer or socket: an [Engine] gives it real ones, and a simulation its own.
type Node struct {
	Store     *store.Store
	State     *state.State
	Replica   *replica.Replica
	Sequencer *sequencer.Sequencer

	// Obstacle is the damage or the full disk that keeps the next committed entry from being applied.
	// Run tries again once it is cleared.
	Obstacle error
}

// OpenNode recovers the node in a folder.
func OpenNode(cfg NodeConfig) (*Node, error) {
	st, err := store.Open(cfg.Store)
	if err != nil {
		return nil, err
	}
	n := &Node{Store: st}
	if n.State, err = state.Open(st, cfg.Store.Dir, cfg.Store.Logger); err != nil {
		return nil, errors.Join(err, st.Close())
	}
	cfg.Replica.Store, cfg.Replica.Machine, cfg.Replica.SyncFlush, cfg.Replica.Format = st, n.State, cfg.Store.SyncFlush, fact.Level
	if n.Replica, err = replica.Open(cfg.Replica); err != nil {
		return nil, errors.Join(err, n.Release())
	}
	n.Sequencer = sequencer.New(n.Replica, n.State, cfg.Now, cfg.MinInSync)
	return n, nil
}

// Run does a bounded amount of the work that is ready, and reports whether there may be more.
// After an error the node is of no further use.
func (n *Node) Run() (more bool, err error) {
	if err := n.settle(); err != nil {
		return false, err
	}
	if n.Sequencer.Decide() {
		return true, n.settle()
	}
	return n.Obstacle == nil && n.Replica.Unapplied(), nil
}

func (n *Node) settle() error {
	if err := n.Replica.Advance(); err != nil {
		return err
	}
	if n.Obstacle == nil && n.Replica.Unapplied() {
		err := n.Replica.Apply()
		if passes(err) {
			n.Obstacle, err = err, nil
		}
		if err == nil {
			err = n.Replica.Advance() // A change of members, or a hand-over, may have waited for those entries.
		}
		if err != nil {
			return err
		}
	}
	n.Sequencer.Settle()
	return nil
}

// passes reports whether a repair or some free space cures err.
func passes(err error) bool {
	damage, damaged := errors.AsType[*store.CorruptError](err)
	return !errors.Is(err, store.ErrFailed) && (errors.Is(err, store.ErrDiskFull) || damaged && !damage.Cache)
}

// Release closes the node's files, as a crash would.
func (n *Node) Release() error { return errors.Join(n.State.Close(), n.Store.Close()) }
