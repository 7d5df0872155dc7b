package store

import (
	"errors"
	"sync"

	"github.com/perigeemq/perigeemq/store/internal/consumequeue"
	"github.com/perigeemq/perigeemq/store/internal/disk"
	"github.com/perigeemq/perigeemq/store/internal/index"
)

// A reserve is a blank file that is given up when the volume is full. Without it a full store could not apply what
// its log already holds, nor write the checkpoint that lets a trim free space.
type reserve struct {
	pool *disk.Pool
	path string
	size int64

	mu   sync.Mutex
	held bool
}

// reserveSize is room for the next file of each cache, and for checkpoints.
func reserveSize(c Config) int64 {
	return consumequeue.FileSize(c.QueueFileEntries) + index.FileSize(c.IndexSlots, c.IndexEntries) +
		max(c.FileSize/64, 64<<10)
}

// refill takes the space if the volume has it.
func (r *reserve) refill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.held && r.pool.Discard(r.path) == nil {
		_, err := r.pool.Allocate(r.path, r.size)
		r.held = err == nil
	}
}

// spend gives the space up if err tells of a full volume, and reports whether the call is worth trying again.
func (r *reserve) spend(err error) bool {
	if !errors.Is(err, ErrDiskFull) || errors.Is(err, ErrFailed) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = false
	return r.pool.Remove(r.path) == nil
}
