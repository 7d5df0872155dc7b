package consumequeue

import (
	"encoding/binary"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/cachefile"
)

// A file holds entries from its front and a directory of extents from its back, in little-endian:
//
//	entry:  position 8, store time 8, size 4, tag hash 4, CRC-32C 4 (seeded by queue and offset)
//	extent: topic 8, first offset 8, queue 4, first slot 4, capacity 4, CRC-32C 4
const (
	// EntrySize is the bytes that one message takes.
	EntrySize  = 28
	extentSize = 32
)

var le = binary.LittleEndian

// An ID names a queue.
type ID struct {
	Topic int64 // The topic's id.
	Queue int32
}

func (id ID) seed() uint32 { return base.Fold(id.Topic) + base.Fold(int64(id.Queue)<<20) }

// An Entry points to one message.
type Entry struct {
	Position  int64
	StoreTime int64
	Size      int32
	TagHash   int32
}

func (e *Entry) put(b []byte, seed uint32, offset int64) {
	le.PutUint64(b, uint64(e.Position))
	le.PutUint64(b[8:], uint64(e.StoreTime))
	le.PutUint32(b[16:], uint32(e.Size))
	le.PutUint32(b[20:], uint32(e.TagHash))
	le.PutUint32(b[24:], base.Checksum(seed+uint32(offset), b[:24]))
}

func parseEntry(b []byte, seed uint32, offset int64) (e Entry, sound bool) {
	return Entry{
		Position:  int64(le.Uint64(b)),
		StoreTime: int64(le.Uint64(b[8:])),
		Size:      int32(le.Uint32(b[16:])),
		TagHash:   int32(le.Uint32(b[20:])),
	}, le.Uint32(b[24:]) == base.Checksum(seed+uint32(offset), b[:24])
}

// Usage is how much of a file is given out.
type Usage struct{ Slots, Extents int64 }

func (u Usage) fits(size int64) bool {
	return min(u.Slots, u.Extents) >= 0 && max(u.Slots, u.Extents) <= size && slotOffset(u.Slots)+u.Extents*extentSize <= size
}

type file = cachefile.File[Usage]

// FileSize returns the size of a file with room for that many entries.
func FileSize(entries int) int64 { return slotOffset(int64(entries)) + extentSize }

func slotOffset(slot int64) int64 { return cachefile.HeaderSize + slot*EntrySize }

// directoryOffset returns where the file's newest extent is described.
func directoryOffset(f *file) int64 { return f.State.Size - f.State.Usage.Extents*extentSize }

// freeSlots returns the largest extent that the file has room for.
func freeSlots(f *file) int64 {
	return (directoryOffset(f) - extentSize - slotOffset(f.State.Usage.Slots)) / EntrySize
}

// An extent is a run of slots that holds consecutive offsets of one queue.
type extent struct {
	file           *file
	first          int64 // The offset in its first slot.
	slot, capacity uint32
}

func (x extent) end() int64 { return x.first + int64(x.capacity) }

func (x extent) fileOffset(offset int64) int64 { return slotOffset(int64(x.slot) + offset - x.first) }

func (x extent) put(b []byte, id ID) {
	le.PutUint64(b, uint64(id.Topic))
	le.PutUint64(b[8:], uint64(x.first))
	le.PutUint32(b[16:], uint32(id.Queue))
	le.PutUint32(b[20:], x.slot)
	le.PutUint32(b[24:], x.capacity)
	le.PutUint32(b[28:], base.Checksum(0, b[:28]))
}

func parseExtent(b []byte, f *file) (id ID, x extent, sound bool) {
	id = ID{Topic: int64(le.Uint64(b)), Queue: int32(le.Uint32(b[16:]))}
	x = extent{file: f, first: int64(le.Uint64(b[8:])), slot: le.Uint32(b[20:]), capacity: le.Uint32(b[24:])}
	return id, x, le.Uint32(b[28:]) == base.Checksum(0, b[:28])
}
