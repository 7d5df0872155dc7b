package index

import (
	"encoding/binary"
	"math"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/cachefile"
)

// A file holds its entries, numbered from 1, and then its slots, in little-endian:
//
//	entry: position 8, topic 8, hash 4, store time in Unix seconds 4, previous entry in its slot 4, CRC-32C 4
//	slot:  its newest entry plus one, times slotFactor 4
const (
	entrySize = 32
	slotSize  = 4
)

// A slot has no room for a checksum. With these, a zero or a flipped bit reads as an entry far past the file's last,
// and not as an empty slot or an older entry, which would hide keys.
const slotFactor, slotInverse = 0x9E3779B1, 0x0E8B2F51 // Their product is 1 in 32 bits.

func putSlot(b []byte, head uint32)    { le.PutUint32(b, (head+1)*slotFactor) }
func parseSlot(b []byte) (head uint32) { return le.Uint32(b)*slotInverse - 1 }

var le = binary.LittleEndian

type entry struct {
	position, topic        int64
	hash, second, previous uint32
}

func (e *entry) put(b []byte, number uint32) {
	le.PutUint64(b, uint64(e.position))
	le.PutUint64(b[8:], uint64(e.topic))
	le.PutUint32(b[16:], e.hash)
	le.PutUint32(b[20:], e.second)
	le.PutUint32(b[24:], e.previous)
	le.PutUint32(b[28:], base.Checksum(number, b[:28]))
}

func parseEntry(b []byte, number uint32) (e entry, sound bool) {
	return entry{
		position: int64(le.Uint64(b)),
		topic:    int64(le.Uint64(b[8:])),
		hash:     le.Uint32(b[16:]),
		second:   le.Uint32(b[20:]),
		previous: le.Uint32(b[24:]),
	}, le.Uint32(b[28:]) == base.Checksum(number, b[:28])
}

// Usage is a file's shape and what it holds.
type Usage struct {
	Slots, Capacity uint32
	Count           uint32
	From, To        uint32 // The range of its entries' store times, in Unix seconds.
}

func (u Usage) fits(size int64) bool {
	return u.Slots > 0 && u.Count <= u.Capacity && FileSize(int(u.Slots), int(u.Capacity)) == size
}

type file = cachefile.File[Usage]

// FileSize returns the size of a file of that shape.
func FileSize(slots, entries int) int64 {
	return entryOffset(uint32(entries)+1) + int64(slots)*slotSize
}

func entryOffset(number uint32) int64 { return cachefile.HeaderSize + int64(number-1)*entrySize }

func (u Usage) slotOffset(slot uint32) int64 { return entryOffset(u.Capacity+1) + int64(slot)*slotSize }

// slot spreads hashes by a multiplication, since the CRCs of similar keys are far from random.
func (u Usage) slot(hash uint32) uint32 {
	return uint32(uint64(base.Fold(int64(hash))) * uint64(u.Slots) >> 32)
}

func hashKey(topic int64, key []byte) uint32 { return base.Checksum(base.Fold(topic), key) }

func seconds(unixMilli int64) uint32 { return uint32(min(max(unixMilli/1000, 0), math.MaxUint32)) }
