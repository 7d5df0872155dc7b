package index

import (
	"iter"
	"slices"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

// A Checker compares a loaded index with the keys of the log, in one pass over both.
type Checker struct {
	dir     string
	next    func() (entry, error, bool)
	stop    func()
	ahead   *entry  // Read, but of a later record.
	current []entry // Of the record at position.
	at      int64
}

// Check returns a checker, which must be finished.
func (x *Index) Check(dir string) *Checker {
	c := &Checker{dir: dir}
	c.next, c.stop = iter.Pull2(x.all)
	return c
}

// Has returns the damage that it meets, or that a record's key is missing. Positions must not fall between calls.
func (c *Checker) Has(topic int64, key []byte, position int64) error {
	if c.at != position {
		c.at, c.current = position, c.current[:0]
	}
	for c.ahead == nil || c.ahead.position <= position {
		if c.ahead != nil && c.ahead.position == position {
			c.current = append(c.current, *c.ahead)
		}
		e, err, more := c.next()
		if c.ahead = nil; err != nil {
			return err
		}
		if !more {
			break
		}
		c.ahead = &e
	}
	hash := hashKey(topic, key)
	if !slices.ContainsFunc(c.current, func(e entry) bool { return e.hash == hash && e.topic == topic }) {
		return &base.CorruptError{File: c.dir, Cache: true}
	}
	return nil
}

// Rest yields the damage in what has not been read yet.
func (c *Checker) Rest(yield func(error) bool) {
	for {
		if _, err, more := c.next(); !more || err != nil && !yield(err) {
			return
		}
	}
}

// Finish releases the checker.
func (c *Checker) Finish() { c.stop() }

// all yields every entry, oldest first, and an error for each one or each slot that is not as it was written.
func (x *Index) all(yield func(entry, error) bool) {
	buffer := make([]byte, loadEntries*entrySize)
	for _, f := range x.files.Files() {
		usage, whole := f.State.Usage, true
		heads := make([]uint32, usage.Slots)
		for number := uint32(1); number <= usage.Count; {
			b := buffer[:min(loadEntries, usage.Count-number+1)*entrySize]
			if err := f.Read(b, entryOffset(number)); err != nil {
				yield(entry{}, err)
				return
			}
			for ; len(b) > 0; b, number = b[entrySize:], number+1 {
				var err error
				e, sound := parseEntry(b, number)
				if heads[usage.slot(e.hash)] = number; !sound {
					whole, err = false, f.Damaged(entryOffset(number))
				}
				if !yield(e, err) {
					return
				}
			}
		}
		if whole && f != x.linked {
			if err := checkSlots(f, heads); err != nil && !yield(entry{}, err) {
				return
			}
		}
	}
}

func checkSlots(f *file, heads []uint32) error {
	usage := f.State.Usage
	slots := make([]byte, len(heads)*slotSize)
	if err := f.Read(slots, usage.slotOffset(0)); err != nil {
		return err
	}
	for slot, head := range heads {
		if parseSlot(slots[slot*slotSize:]) != head {
			return f.Damaged(usage.slotOffset(uint32(slot)))
		}
	}
	return nil
}
