package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/peer"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/store"
)

const (
	// verifyPatience is how long the check of the log at a start keeps a replica from leading. It then goes on behind.
	verifyPatience = 2 * time.Second
	repairPause    = 250 * time.Millisecond
)

// A reasonToBeUnfit keeps a replica from leading while another can.
type reasonToBeUnfit int

const (
	stopping reasonToBeUnfit = iota
	damaged
	unverified
	reasonsToBeUnfit
)

// setUnfit runs on the loop. An empty text ends that reason.
func (e *Engine) setUnfit(reason reasonToBeUnfit, text string) {
	e.unfit[reason] = text
	e.node.Replica.SetUnfit(cmp.Or(e.unfit[:]...))
}

func (e *Engine) postUnfit(reason reasonToBeUnfit, text string) {
	e.post(func() error {
		e.setUnfit(reason, text)
		return nil
	})
}

// Retire keeps this replica from leading again, and reports whether it has begun to pass the leadership on.
func (e *Engine) Retire() bool {
	return e.Call(func(r *replica.Replica) error {
		e.setUnfit(stopping, "it is stopping")
		return r.HandOver("")
	}) == nil
}

// Damaged starts a repair if err tells of damage to the log. Any other error is ignored.
func (e *Engine) Damaged(err error) {
	if damage, ok := errors.AsType[*store.CorruptError](err); ok && !damage.Cache {
		select {
		case e.damage <- damage:
		default: // The next read that meets it reports it again.
		}
	}
}

func (e *Engine) repairLoop(verifyFirst bool) {
	log := e.State.Store.Log()
	if verifyFirst {
		impatient := time.AfterFunc(verifyPatience, func() { e.postUnfit(unverified, "") })
		e.verify(log.Start())
		impatient.Stop()
		e.postUnfit(unverified, "")
	}
	for {
		select {
		case damage := <-e.damage:
			from := log.Start()
			for _, file := range log.Files() {
				if file.Start.Position <= damage.Position {
					from = file.Start
				}
			}
			e.verify(from)
		case <-e.ctx.Done():
			return
		}
	}
}

// verify reads the log from a mark on, and replaces each damaged entry with a peer's copy. It returns
// once the log is sound, which for a lone broker may be only when retention has removed the damage.
func (e *Engine) verify(from store.Mark) {
	log := e.State.Store.Log()
	var told store.CorruptError
	for {
		if start := log.Start(); from.Index < start.Index || from.Index > log.End().Index {
			from = start
		}
		err := log.Verify(e.ctx, from)
		damage, found := errors.AsType[*store.CorruptError](err)
		if err == nil || e.ctx.Err() != nil {
			break
		}
		if found { // Otherwise the log was cut or trimmed meanwhile.
			e.postUnfit(damaged, "its log is damaged")
			from, err = damage.After, e.repair(damage.After.Index+1)
			if err == nil {
				e.config.Logger.Warn().Str("file", damage.File).Int64("position", damage.Position).Msg("repaired a damaged entry from a peer")
				continue
			}
			if told != *damage {
				told = *damage
				e.config.Logger.Error().Err(damage).AnErr("repair", err).Msg("the log is damaged; the messages there are not served")
			}
		}
		await.Sleep(e.ctx, repairPause)
	}
	e.postUnfit(damaged, "")
}

func (e *Engine) repair(index uint64) error {
	log := e.State.Store.Log()
	term, _ := log.Term(index)
	var peers []replica.Peer
	err := e.Call(func(r *replica.Replica) error {
		if peers = r.Peers(); len(peers) == 0 {
			return errors.New("there is no other replica; stop the broker and see `mqadmin store repair --dry-run`, or restore a backup")
		}
		return nil
	})
	for _, p := range peers {
		var entry store.Entry
		if entry, err = e.Peers.FetchEntry(e.ctx, p.Address, peer.Wanted{Group: e.View().Group, Index: index, Term: term}); err == nil {
			return log.Repair(entry)
		}
	}
	return err
}

// entry serves a peer's repair.
func (e *Engine) entry(wanted peer.Wanted) (store.Entry, error) {
	entries, err := e.State.Store.Log().Entries(wanted.Index, wanted.Index+1, 0)
	if err != nil {
		e.Damaged(err)
		return store.Entry{}, err
	}
	if wanted.Group != e.View().Group || entries[0].Term != wanted.Term {
		return store.Entry{}, fmt.Errorf("this replica has another entry %d", wanted.Index)
	}
	return entries[0], nil
}
