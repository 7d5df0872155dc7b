package fact

import "fmt"

// A kind is what the tools know of a [Kind], which must work on any fact.
type kind struct {
	name   string
	decode func(*Decoder, Fact) (row, key any, _ error) // Nil for a record.
}

var kinds = map[Kind]kind{
	KindMessage:      {name: "message"},
	KindParkedRecord: {name: "parked-record"},
	KindPark:         {"park", decodeAs[Park, int64]},
	KindFormat:       {"format", decodeAs[Format, Only]},
	KindTopic:        {"topic", decodeAs[Topic, string]},
	KindGroup:        {"group", decodeAs[Group, string]},
	KindOffset:       {"offset", decodeAs[Offset, GroupQueue]},
	KindQueueStart:   {"queue-start", decodeAs[QueueStart, Queue]},
	KindTrim:         {"trim", decodeAs[Trim, Only]},
	KindProducer:     {"producer", decodeAs[Producer, Stream]},
	KindDedup:        {"dedup", decodeAs[Dedup, DedupKey]},
	KindLock:         {"lock", decodeAs[Lock, GroupQueue]},
	KindCleared:      {"cleared", decodeAs[Cleared, Span]},
	KindExpired:      {"expired", decodeAs[Expired, GroupQueue]},
	KindImport:       {"import", decodeAs[Import, ImportKey]},
	KindLoss:         {"loss", decodeAs[Loss, int64]},
	KindMoves:        {"moves", decodeAs[Moves, GroupQueue]},
	KindEras:         {"eras", decodeAs[Eras, GroupQueue]},
}

func decodeAs[V interface{ Key() K }, K comparable](d *Decoder, f Fact) (_, _ any, _ error) {
	row, err := Decode[V](d, f)
	return row, row.Key(), err
}

// Name returns what operators call the kind, or "" if this build does not know it.
func (k Kind) Name() string { return kinds[k].name }

// HoldsRecord reports whether facts of the kind hold a record, and not a row.
func (k Kind) HoldsRecord() bool { return k == KindMessage || k == KindParkedRecord }

// Row returns the row that a fact of any kind states, and its key.
func (f Fact) Row(d *Decoder) (row, key any, _ error) {
	if decode := kinds[f.Kind].decode; decode != nil {
		return decode(d, f)
	}
	return nil, nil, fmt.Errorf("its kind, %d, is unknown to this release", f.Kind)
}

// Saved returns the fact of a row in msgpack, as a checkpoint keeps it.
func Saved(kind Kind, position int64, row []byte) Fact {
	return Fact{Kind: kind, Position: position, payload: row}
}
