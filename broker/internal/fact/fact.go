// Package fact defines what the log holds. One entry is one [Batch] of facts:
//
//	entry   = time:8 fact...                 time is when the leader decided, in Unix ms
//	fact    = kind:1 length:4 payload        the kind's top bit marks a deletion
//	payload = topic:8 checksum:4 record      for KindMessage and KindParkedRecord
//	        | a row in msgpack               for every other kind
//
// A row states the whole value of its key, so applying one needs nothing that came before it.
package fact

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
)

// Level is the newest format of facts that this build understands.
const Level = 1

// A Kind says what a fact is about. The numbers are stored, so they never change.
type Kind uint8

// The kinds of fact.
const (
	KindMessage      Kind = 1
	KindParkedRecord Kind = 2
	KindPark         Kind = 3
	KindFormat       Kind = 4
	KindTopic        Kind = 5
	KindGroup        Kind = 6
	KindOffset       Kind = 7
	KindQueueStart   Kind = 8
	KindTrim         Kind = 9
	KindProducer     Kind = 10
	KindDedup        Kind = 11
	KindLock         Kind = 12
	KindCleared      Kind = 13
	KindExpired      Kind = 14
	KindImport       Kind = 15
	KindLoss         Kind = 16
	KindMoves        Kind = 17
	KindEras         Kind = 18

	// Kinds is past the last of them.
	Kinds = KindEras + 1

	deletion = 0x80
)

const (
	timeSize   = 8
	headerSize = 1 + 4
	topicSize  = 8

	// EmptySize is what a batch takes before its first fact.
	EmptySize = timeSize
	// RecordOverhead is what a record's fact takes beyond the record.
	RecordOverhead = headerSize + topicSize + store.ChecksumSize
	// RowSize bounds the fact of a row that holds no list or free text.
	RowSize = 512
)

var errCutShort = errors.New("a fact is cut short")

// A Fact is a view into an entry.
type Fact struct {
	Kind     Kind
	Deleted  bool
	Position int64
	payload  []byte
}

// Time returns when an entry was decided. Raft's own entries have no time.
func Time(e store.Entry) (unixMilli int64, ok bool) {
	if e.Kind != 0 || len(e.Data) < timeSize {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64(e.Data)), true
}

// All walks the facts of an entry. An error is the last item.
func All(e store.Entry) iter.Seq2[Fact, error] {
	return func(yield func(Fact, error) bool) {
		if _, ok := Time(e); !ok {
			return
		}
		for at := timeSize; at < len(e.Data); {
			rest := e.Data[at:]
			f := Fact{Position: e.Position + store.EntryHeaderSize + int64(at)}
			if len(rest) < headerSize || int(binary.BigEndian.Uint32(rest[1:])) > len(rest)-headerSize {
				yield(f, errCutShort)
				return
			}
			size := headerSize + int(binary.BigEndian.Uint32(rest[1:]))
			f.Kind, f.Deleted, f.payload = Kind(rest[0]&^deletion), rest[0]&deletion != 0, rest[headerSize:size]
			if !yield(f, nil) {
				return
			}
			at += size
		}
	}
}

// Record returns the topic id and the record of a KindMessage or KindParkedRecord.
func (f Fact) Record() (topic int64, rec record.View, err error) {
	if len(f.payload) < topicSize+store.ChecksumSize {
		return 0, nil, errCutShort
	}
	rec, _, err = record.Parse(f.payload[topicSize+store.ChecksumSize:])
	return int64(binary.BigEndian.Uint64(f.payload)), rec, err
}

// A Decoder reads rows. Reusing one saves its buffers.
type Decoder struct {
	source  bytes.Reader
	msgpack *msgpack.Decoder
}

// Decode returns the row that f states.
func Decode[V any](d *Decoder, f Fact) (V, error) {
	d.source.Reset(f.payload)
	if d.msgpack == nil {
		d.msgpack = msgpack.NewDecoder(&d.source)
	}
	var row V
	_, err := unpack.Measure(f.payload)
	if err == nil {
		err = d.msgpack.Decode(&row)
	}
	if err != nil {
		return row, fmt.Errorf("decode %T: %w", row, err)
	}
	return row, nil
}
