package fact

import (
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
)

// The facts here decide nothing. They are kept so that a trace can tell a message's life.

// A Mover is what moved a group other than its reading.
type Mover uint8

// The movers.
const (
	ByReset   Mover = iota // An operator.
	ByStart                // The group's first offset in the queue.
	ByImport               // An offset from another broker.
	ByMember               // A commit that went back: a seek, or one that was merely late.
	Forgotten              // Older moves, somewhere between From and To, for which the row had no room.
)

// A Move took a group from one offset to another.
type Move struct {
	By       Mover  `msgpack:"b,omitempty"`
	From     int64  `msgpack:"f"`
	To       int64  `msgpack:"o"`
	Time     int64  `msgpack:"w"`
	Position int64  `msgpack:"p"`
	Note     string `msgpack:"n,omitempty"`
}

// Covers reports whether the move passed over an offset, in either direction.
func (m Move) Covers(offset int64) bool { return min(m.From, m.To) <= offset && offset < m.End() }

// End is past the last offset that the move covers.
func (m Move) End() int64 { return max(m.From, m.To) }

// Moves are a group's in one queue, oldest first.
type Moves struct {
	GroupQueue `msgpack:",inline"`
	List       []Move `msgpack:"l"`
}

// Key implements the table's row.
func (m Moves) Key() GroupQueue { return m.GroupQueue }

// A Manner is how a group pulled.
type Manner uint8

// The manners.
const (
	ByTag        Manner = iota // Its filter is a list of tags, or *.
	BySQL                      // Its filter is an SQL92 condition.
	ByBroadcast                // Each member for itself.
	ByLongFilter               // With a filter that is too long to keep.
	ByTurns                    // With filters that changed too often to keep.
	WithoutRoom                // With filters for which the disk had no room.
)

// A Reading is a manner, and the filter if it has one.
type Reading struct {
	Manner Manner `msgpack:"m,omitempty"`
	Filter string `msgpack:"x,omitempty"`
}

// An Era is the offsets that a group may have pulled in one way. Eras overlap, since members fetch ahead.
type Era struct {
	Reading `msgpack:",inline"`
	From    int64 `msgpack:"f"`
	Until   int64 `msgpack:"u,omitempty"` // The queue's end when the next era began; 0 in the last.
	Time    int64 `msgpack:"w"`
	Behind  bool  `msgpack:"b,omitempty"` // The group had committed past From already.
}

// Covers reports whether the era may have pulled an offset.
func (e Era) Covers(offset int64) bool { return e.From <= offset && (e.Until == 0 || offset < e.Until) }

// Eras are a group's in one queue, oldest first.
type Eras struct {
	GroupQueue `msgpack:",inline"`
	List       []Era `msgpack:"l"`
}

// Key implements the table's row.
func (e Eras) Key() GroupQueue { return e.GroupQueue }

// A MarkKind is what a [Mark] tells.
type MarkKind uint8

// The kinds of mark.
const (
	MarkChecked MarkKind = 1 + iota
	MarkExhausted
	MarkResumed
	MarkRecalled
	MarkPurged
	MarkExpired
)

// MarkOffset is the queue offset of a record that holds a [Mark].
const MarkOffset = -1

// A Mark tells of something that happened to a message and left no copy of it. It is the body of a parked record that
// has the message's keys and no park. So the key index finds it, it takes no memory, and it ends with its file.
type Mark struct {
	Kind    MarkKind `msgpack:"k"`
	Subject int64    `msgpack:"s"`           // The position at which the message was first parked, or else lies.
	Check   int32    `msgpack:"c,omitempty"` // The number of a check-back.
	Offset  int64    `msgpack:"o,omitempty"` // Of a message that was purged or has expired.
	Stored  int64    `msgpack:"w,omitempty"` // When one that has expired entered its queue.
	Groups  []int64  `msgpack:"g,omitempty"` // Those that had not got past it.
}

// On returns the record that holds the mark of a message.
func (m Mark) On(rec record.View) record.View {
	marked := record.Message{Topic: rec.Topic(), QueueID: rec.QueueID()}
	for _, name := range []string{
		record.PropertyUniqueKey, record.PropertyKeys, record.PropertyTags, record.PropertyRetryTopic, record.PropertyOriginMessageID,
	} {
		if value := rec.Properties().Get(name); value != nil {
			marked.Properties = record.Properties(marked.Properties).AppendBytes(name, value)
		}
	}
	var row Batch
	row.Reset(store.Mark{}, 0)
	AddRow(&row, 0, m, false)
	marked.Body = row.data[EmptySize+headerSize:]
	return record.Append(nil, &marked)
}

// MarkIn returns the mark that a record holds, if it holds one.
func MarkIn(rec record.View) (m Mark, holds bool) {
	holds = rec.QueueOffset() == MarkOffset && unpack.Unmarshal(rec.Body(), &m) == nil
	return m, holds
}
