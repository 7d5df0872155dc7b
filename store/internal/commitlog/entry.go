package commitlog

import (
	"encoding/binary"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

// EntryHeaderSize is the positions that an entry takes beside its data. The header is, in little-endian:
//
//	marker 4, header CRC-32C 4, data CRC-32C 4, data length 4, term 8, index 8, synced position 8, kind 1
//
// It is the replica's own. The marker is half of the file's random salt, and the other half seeds the header's CRC
// together with the position. So headers can be searched for, and no message body can imitate one.
const EntryHeaderSize = 41

const markerSize = 4

var le = binary.LittleEndian

// An Entry is one entry of the Raft log. Data[0] is at Position+EntryHeaderSize.
type Entry struct {
	Term, Index uint64
	Kind        uint8
	Position    int64
	Data        []byte
}

func (e *Entry) size() int64 { return EntryHeaderSize + int64(len(e.Data)) }

// End returns the mark after the entry.
func (e *Entry) End() base.Mark {
	return base.Mark{Position: e.Position + e.size(), Index: e.Index, Term: e.Term}
}

type header struct {
	position    int64
	length      int64
	term, index uint64
	synced      int64 // How far the log was synced when the entry was written.
	checksum    uint32
	kind        uint8
}

func (h *header) end() base.Mark {
	return base.Mark{Position: h.position + EntryHeaderSize + h.length, Index: h.index, Term: h.term}
}

type salt uint64

func (s salt) marker() uint32 { return uint32(s) }

func (s salt) checksum(b []byte, position int64) uint32 {
	return base.Checksum(uint32(s>>32)+base.Fold(position), b[8:EntryHeaderSize])
}

// put encodes an entry at the front of b.
func (s salt) put(b []byte, e *Entry, synced int64) {
	s.putHeader(b, e, synced)
	copy(b[EntryHeaderSize:], e.Data)
}

func (s salt) putHeader(b []byte, e *Entry, synced int64) {
	le.PutUint32(b, s.marker())
	le.PutUint32(b[8:], base.Checksum(0, e.Data))
	le.PutUint32(b[12:], uint32(len(e.Data)))
	le.PutUint64(b[16:], e.Term)
	le.PutUint64(b[24:], e.Index)
	le.PutUint64(b[32:], uint64(synced))
	b[40] = e.Kind
	le.PutUint32(b[4:], s.checksum(b, e.Position))
}

// parse decodes the header at the front of b, if there is a sound one for that position.
func (s salt) parse(b []byte, position int64) (h header, sound bool) {
	if len(b) < EntryHeaderSize || le.Uint32(b) != s.marker() || le.Uint32(b[4:]) != s.checksum(b, position) {
		return header{}, false
	}
	return header{
		position: position,
		checksum: le.Uint32(b[8:]),
		length:   int64(le.Uint32(b[12:])),
		term:     le.Uint64(b[16:]),
		index:    le.Uint64(b[24:]),
		synced:   int64(le.Uint64(b[32:])),
		kind:     b[40],
	}, true
}
