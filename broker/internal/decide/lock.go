package decide

import (
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// Leases says how long locks last. Who owns a queue is a fact, but renewals are not, so a new
// leader starts every lease afresh. Only the sequencer uses it.
type Leases struct {
	began   time.Time
	renewed map[fact.GroupQueue]renewal
}

type renewal struct {
	at         time.Time
	connection uint64
}

// NewLeases returns the leases of a leadership that begins now.
func NewLeases() *Leases { return &Leases{began: time.Now(), renewed: map[fact.GroupQueue]renewal{}} }

// Expired reports whether the lock's owner has let its lease run out.
func (l *Leases) Expired(lock fact.Lock) bool {
	since := l.began
	if r, ok := l.renewed[lock.GroupQueue]; ok {
		since = r.at
	}
	return time.Since(since).Milliseconds() > lock.Lease
}

// Lock grants or renews a lock, unless another client holds it.
func (l *Leases) Lock(d *Draft, want fact.Lock, connection uint64) (granted bool, _ error) {
	held, exists := d.State.Locks.Latest(want.GroupQueue)
	if exists && held.Owner != want.Owner && !l.Expired(held) {
		return false, nil
	}
	if !exists && d.State.Locks.AtMost() >= MaxLocks {
		return false, errTooManyLocks
	}
	if held != want {
		if err := d.Need(offsetRowSize + len(want.Owner)); err != nil {
			return false, err
		}
		d.State.Locks.Put(d.Batch, want)
	}
	l.renewed[want.GroupQueue] = renewal{time.Now(), connection}
	return true, nil
}

// Unlock ends the lock on a queue if there is one and may allows it, and reports whether it did.
func (l *Leases) Unlock(d *Draft, key fact.GroupQueue, may func(fact.Lock) bool) (bool, error) {
	held, exists := d.State.Locks.Latest(key)
	if !exists || !may(held) {
		return false, nil
	}
	if err := d.Need(offsetRowSize); err != nil {
		return false, err
	}
	d.State.Locks.Delete(d.Batch, fact.Lock{GroupQueue: key})
	delete(l.renewed, key)
	return true, nil
}

// EndsWith reports whether the lock was last renewed over that connection, and is to end with it.
func (l *Leases) EndsWith(lock fact.Lock, connection uint64) bool {
	return lock.UntilClose && l.renewed[lock.GroupQueue].connection == connection
}
