// Package logcopy is the request by which a backup reads a replica's committed log. The replica keeps nothing between
// two requests, and holds one page at a time for a connection.
package logcopy

import (
	"hash/crc32"

	"github.com/perigeemq/perigeemq/store"
)

// A Request asks for entries, or only where the log stands.
type Request struct {
	From uint64 // An index, or 0 for no entry.
	Skip int    // The bytes of that entry's data that earlier pages have brought.
	// Confirm is for the leader, whose Applied is then past all that was acknowledged before the request.
	Confirm bool
}

// A Page has no entry if the first one is trimmed, or not applied yet.
type Page struct {
	BrokerName     string
	Group          uint64
	FileSize       int64
	Start, Applied store.Mark
	Entries        []Entry
}

// An Entry is an entry of the log, or for a large one a part of it.
type Entry struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // Read by the encoder.
	Term     uint64
	Index    uint64
	Kind     uint8
	Position int64
	Sum      uint32 // Of all its data.
	Data     []byte
	More     bool // Data goes on in the next page.
}

// Stored returns the entry as the store takes it.
func (e *Entry) Stored() store.Entry {
	return store.Entry{Term: e.Term, Index: e.Index, Kind: e.Kind, Position: e.Position, Data: e.Data}
}

// End returns the mark after the entry.
func (e *Entry) End() store.Mark {
	stored := e.Stored()
	return stored.End()
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Sum returns the checksum of an entry's data.
func Sum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }
