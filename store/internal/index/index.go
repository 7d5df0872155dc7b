// Package index finds the log positions of messages by topic, key and time, through files of hash chains.
//
// Entries are appended to a mapped file. The slots of that file, which are written at random, stay in memory until it
// is full: in the mapping, every sync would rewrite them all, and a crash would leave them pointing past the
// checkpoint. Start-up recomputes them from the entries.
package index

import (
	"math"
	"runtime"
	"sync"

	"github.com/perigeemq/perigeemq/store/internal/cachefile"
	"github.com/perigeemq/perigeemq/store/internal/disk"
)

const (
	maxStaged   = 1024
	loadEntries = 8192 // Read at a time at start-up.
)

// State is what a checkpoint keeps of an index.
type State = []cachefile.State[Usage]

// An Index is written by one goroutine; [Index.Find] may be called from any.
type Index struct {
	files          *cachefile.Series[Usage]
	slots, entries int     // The shape of new files.
	staged         []entry // Linked together, so that their cache misses overlap and they share one lock.
	room           int     // In the active file, beside staged.

	mu     sync.RWMutex // Also guards each file's Usage.
	linked *file        // The file whose slots are heads.
	heads  []uint32
}

// New returns an index in a folder, which [Index.Load] must follow.
func New(pool *disk.Pool, dir string, slots, entries int) *Index {
	return &Index{files: cachefile.New(pool, dir, Usage.fits), slots: slots, entries: entries}
}

// Load cuts the index back to a state; the zero State empties it. Damaged files are a base.ErrCorrupt.
func (x *Index) Load(state State) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.staged, x.room, x.linked, x.heads = nil, 0, nil, nil
	if err := x.files.Load(state); err != nil || len(state) == 0 {
		return err
	}
	f := x.files.Active()
	usage := f.State.Usage
	x.linked, x.heads, x.room = f, make([]uint32, usage.Slots), int(usage.Capacity-usage.Count)

	buffer := make([]byte, loadEntries*entrySize)
	for number := uint32(1); number <= usage.Count; {
		b := buffer[:min(loadEntries, usage.Count-number+1)*entrySize]
		if err := f.Read(b, entryOffset(number)); err != nil {
			return err
		}
		for ; len(b) > 0; b, number = b[entrySize:], number+1 {
			e, sound := parseEntry(b, number)
			if !sound {
				return f.Damaged(entryOffset(number))
			}
			x.heads[usage.slot(e.hash)] = number
		}
	}
	return nil
}

// Add notes that the record at a position has a key. If it fails, it can be tried again.
func (x *Index) Add(topic int64, key []byte, position, storeTime int64) error {
	if x.room == 0 || len(x.staged) == maxStaged {
		if err := x.Publish(); err != nil {
			return err
		}
	}
	if x.room == 0 {
		if err := x.roll(); err != nil {
			return err
		}
	}
	x.room--
	x.staged = append(x.staged,
		entry{position: position, topic: topic, hash: hashKey(topic, key), second: seconds(storeTime)})
	return nil
}

// Publish shows readers what was added. After a failure the index cannot be trusted.
func (x *Index) Publish() error {
	if len(x.staged) == 0 {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	staged, state := x.staged, &x.linked.State
	x.staged = x.staged[:0]
	usage, heads := state.Usage, x.heads
	first := usage.Count + 1
	var warm uint32
	for i := range staged { // Loads alone, so that the processor waits for all of the slots at once.
		warm |= heads[usage.slot(staged[i].hash)]
	}
	runtime.KeepAlive(warm)
	for i := range staged {
		e := &staged[i]
		head := &heads[usage.slot(e.hash)]
		e.previous, *head = *head, first+uint32(i)
		state.Last = max(state.Last, e.position)
		usage.From, usage.To = min(usage.From, e.second), max(usage.To, e.second)
	}
	usage.Count += uint32(len(staged))
	state.Usage = usage
	return x.files.Write(func(data []byte) {
		for i := range staged {
			number := first + uint32(i)
			staged[i].put(data[entryOffset(number):], number)
		}
	})
}

// roll writes out the full file's slots and starts the next file.
func (x *Index) roll() error {
	if x.linked != nil {
		err := x.files.Write(func(data []byte) {
			slots := data[x.linked.State.Usage.slotOffset(0):]
			for slot, head := range x.heads {
				putSlot(slots[slot*slotSize:], head)
			}
		})
		if err != nil {
			return err
		}
	}
	usage := Usage{Slots: uint32(x.slots), Capacity: uint32(x.entries), From: math.MaxUint32}
	if err := x.files.Roll(FileSize(x.slots, x.entries), usage); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.linked, x.heads, x.room = x.files.Active(), append(x.heads[:0], make([]uint32, x.slots)...), x.entries
	return nil
}

// Trim takes out the files that point only before a log position, and returns them for the caller to remove.
func (x *Index) Trim(position int64) []*disk.File { return x.files.Trim(position) }

// Snapshot returns the published state, and a function for another goroutine that makes that state durable.
func (x *Index) Snapshot() (state State, sync func() error) { return x.files.Snapshot() }

// Close unmaps the active file.
func (x *Index) Close() {
	x.staged = nil
	x.files.Close()
}
