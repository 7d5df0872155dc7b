package fact

import (
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
)

// The msgpack names below are stored. None may be renamed or reused, and a new field, value or kind needs a higher
// [Level], since an older leader would drop it when it carries the row.
// Rows are values: their slices and maps are never changed once the row is proposed.

// Only is the key of a table that has a single row.
type Only struct{}

// A Format is the level of facts that the group may write.
type Format struct {
	Level int `msgpack:"l"`
}

// Key implements the table's row.
func (Format) Key() Only { return Only{} }

// A Trim moves the start of the log. All that was alive before it has been stated again since.
type Trim struct {
	Position int64  `msgpack:"p"`
	Index    uint64 `msgpack:"i"`
	Term     uint64 `msgpack:"t"`
}

// Key implements the table's row.
func (Trim) Key() Only { return Only{} }

// A Queue names one queue of a topic, by the topic's id.
type Queue struct {
	Topic  int64 `msgpack:"t"`
	Number int32 `msgpack:"q"`
}

// ID is the store's name for the queue.
func (q Queue) ID() store.QueueID { return store.QueueID{Topic: q.Topic, Queue: q.Number} }

// A QueueStart is the first offset that a queue keeps from the next Trim on.
type QueueStart struct {
	Queue `msgpack:",inline"`
	First int64 `msgpack:"f"`
}

// Key implements the table's row.
func (s QueueStart) Key() Queue { return s.Queue }

// A Topic is a topic's whole configuration.
type Topic struct {
	ID          int64             `msgpack:"i"` // The position of the fact that created it.
	Name        string            `msgpack:"n"`
	ReadQueues  int32             `msgpack:"r"`
	WriteQueues int32             `msgpack:"w"`
	Perm        int32             `msgpack:"p"`
	SysFlag     int32             `msgpack:"s,omitempty"`
	Ordered     bool              `msgpack:"o,omitempty"`
	DedupWindow int64             `msgpack:"d,omitempty"` // In ms; 0 is off.
	Created     int64             `msgpack:"c"`           // In Unix ms.
	Attributes  map[string]string `msgpack:"a,omitempty"`
}

// Key implements the table's row.
func (t Topic) Key() string { return t.Name }

// Queues is how many queues can be addressed.
func (t Topic) Queues() int32 { return max(t.ReadQueues, t.WriteQueues) }

// HoldsCopies reports whether the topic is a group's retries or dead letters.
func (t Topic) HoldsCopies() bool { return remoting.HoldsCopies([]byte(t.Name)) }

// CountedQueues leaves out the one queue that a group needs for its retries, or for its dead letters.
func (t Topic) CountedQueues() int {
	if t.HoldsCopies() {
		return int(max(t.Queues()-1, 0))
	}
	return int(t.Queues())
}

// Queue names the topic's queue of that number.
func (t Topic) Queue(number int32) Queue { return Queue{Topic: t.ID, Number: number} }

// A Group is a consumer group's whole configuration.
type Group struct {
	ID          int64             `msgpack:"i"` // The position of the fact that created it.
	Name        string            `msgpack:"n"`
	Paused      bool              `msgpack:"p,omitempty"`
	NoBroadcast bool              `msgpack:"b,omitempty"`
	RetryQueues int32             `msgpack:"q"`
	MaxRetries  int32             `msgpack:"m"`
	Backoff     Backoff           `msgpack:"k"`
	Ordered     bool              `msgpack:"o,omitempty"`
	Attributes  map[string]string `msgpack:"a,omitempty"`
	Forwards    []Forward         `msgpack:"f,omitempty"` // While there is one, the group stays paused.
	CopiesGone  int64             `msgpack:"g,omitempty"` // The position at which its retries or dead letters were last deleted.
}

// A Backoff is a group's own waits before retries, in ms: a list, or else a series, or else none.
type Backoff struct {
	Delays     []int64 `msgpack:"d,omitempty"` // The last repeats.
	Initial    int64   `msgpack:"i,omitempty"`
	Max        int64   `msgpack:"x,omitempty"`
	Multiplier int64   `msgpack:"m,omitempty"`
}

// Key implements the table's row.
func (g Group) Key() string { return g.Name }

// ShelfPrefix begins the name of a deleted group whose offsets are kept. No legal name has a colon.
const ShelfPrefix = "deleted:"

// Shelved reports whether the group is deleted, and its row only keeps its offsets for the next of its name.
func (g Group) Shelved() bool { return strings.HasPrefix(g.Name, ShelfPrefix) }

// A GroupQueue is one group's use of one queue.
type GroupQueue struct {
	Group int64 `msgpack:"g"`
	Queue `msgpack:",inline"`
}

// An Offset is the next message that a group needs from a queue.
type Offset struct {
	GroupQueue `msgpack:",inline"`
	Next       int64 `msgpack:"o"`
	Since      int64 `msgpack:"s"`           // The position of the group's first commit in this queue.
	Reset      int64 `msgpack:"r,omitempty"` // The position of a reset that no member has followed yet.
	LastReset  int64 `msgpack:"l,omitempty"` // That of the latest reset, followed or not.
	Import     int64 `msgpack:"i,omitempty"` // One more than the offset that an import set, or 0.
}

// Imported reports whether the group is where an import put it.
func (o Offset) Imported() bool { return o.Import == o.Next+1 }

// Generation tells apart two times at which the group stood at one offset.
func (o Offset) Generation() int64 { return max(o.Since, o.LastReset) }

// Key implements the table's row.
func (o Offset) Key() GroupQueue { return o.GroupQueue }

// ClearedSpan is how many offsets one [Cleared] covers.
const ClearedSpan = 512

// A Span is the ClearedSpan offsets of a queue from First on.
type Span struct {
	Queue `msgpack:",inline"`
	First int64 `msgpack:"f"`
}

// SpanOf returns the span that covers an offset.
func SpanOf(q Queue, offset int64) Span { return Span{q, offset - offset%ClearedSpan} }

// A Cleared marks the dead letters that were purged or redriven.
type Cleared struct {
	Span `msgpack:",inline"`
	Bits [ClearedSpan / 8]byte `msgpack:"b"`
}

// Key implements the table's row.
func (c Cleared) Key() Span { return c.Span }

// Has reports whether an offset of the span is marked.
func (c Cleared) Has(offset int64) bool { return c.Bits[offset%ClearedSpan/8]&(1<<(offset%8)) != 0 }

// With returns c with one more offset marked.
func (c Cleared) With(offset int64) Cleared {
	c.Bits[offset%ClearedSpan/8] |= 1 << (offset % 8)
	return c
}

// A Lock gives one member of a group a queue to itself.
type Lock struct {
	GroupQueue `msgpack:",inline"`
	Owner      string `msgpack:"o"`
	Lease      int64  `msgpack:"l"`           // In ms.
	UntilClose bool   `msgpack:"c,omitempty"` // It also ends with its owner's connection.
}

// Key implements the table's row.
func (l Lock) Key() GroupQueue { return l.GroupQueue }

// A Stream is what one producer sends to one queue.
type Stream struct {
	Producer uint64 `msgpack:"p"`
	Queue    `msgpack:",inline"`
}

// A Producer is how far a stream has come, with the answers that its sender may still ask for.
type Producer struct {
	Stream  `msgpack:",inline"`
	Epoch   uint32   `msgpack:"e"`
	Expires int64    `msgpack:"x"`
	Window  Receipts `msgpack:"w"` // By rising sequence; never empty.
}

// Key implements the table's row.
func (p Producer) Key() Stream { return p.Stream }

// A Receipt says where the messages of one send went.
type Receipt struct {
	Sequence uint64 `msgpack:"s"`
	Offset   int64  `msgpack:"o"` // Of the first message that entered the queue; the others follow.
	Position int64  `msgpack:"p"` // Of the first record.
	Asides   Asides `msgpack:"a,omitempty"`
}

// An Aside is a message of a send that did not enter the queue: it was parked, or repeats an earlier one.
type Aside struct {
	Index     int32 `msgpack:"i"`
	Duplicate bool  `msgpack:"d,omitempty"`
	Landing   `msgpack:",inline"`
}

// A Landing is where one message was stored.
type Landing struct {
	Parked   bool  `msgpack:"k,omitempty"`
	Number   int32 `msgpack:"q"`
	Offset   int64 `msgpack:"o"`
	Position int64 `msgpack:"p"`
}

// A DedupKey is an application's key within a topic, as the first half of its SHA-256.
type DedupKey struct {
	Topic int64    `msgpack:"t"`
	Hash  [16]byte `msgpack:"h"`
}

// A Dedup remembers the first message that had a key.
type Dedup struct {
	DedupKey `msgpack:",inline"`
	Expires  int64 `msgpack:"x"`
	Landing  `msgpack:",inline"`
}

// Key implements the table's row.
func (d Dedup) Key() DedupKey { return d.DedupKey }

// A Waiting says what a parked message waits for.
type Waiting uint8

// What a parked message can wait for.
const (
	ForDecision Waiting = iota // A half; Due is its next check-back.
	ForOperator                // A half whose checks are spent.
	ForTime                    // A timed message or a retry; Due is its delivery.
	Waitings                   // How many there are.
)

// An Outcome is how a parked message was released.
type Outcome uint8

// The outcomes of a park.
const (
	Delivered  Outcome = 1 + iota // Committed, or due.
	RolledBack                    // A half that its producer or an operator withdrew.
	Recalled                      // A timed message withdrawn before its time.
	Orphaned                      // Its topic was deleted.
	Repeated                      // A half whose deduplication key another message took first.
	Lost                          // Its only copy was damaged.
)

// A Park is a message that lies in the log but in no queue. Its deletion is its release.
type Park struct {
	ID       int64   `msgpack:"i"`           // Its first position, for life.
	Position int64   `msgpack:"p,omitempty"` // Where its record lies now.
	Size     int32   `msgpack:"s,omitempty"`
	Topic    int64   `msgpack:"t,omitempty"`
	Waiting  Waiting `msgpack:"w,omitempty"`
	Due      int64   `msgpack:"d,omitempty"`
	Group    string  `msgpack:"g,omitempty"` // The producer group of a half.
	Checks   int32   `msgpack:"c,omitempty"`
	Stored   int64   `msgpack:"b,omitempty"` // When a park that has been carried was first stored.
	Outcome  Outcome `msgpack:"o,omitempty"` // Only in the release.
}

// Key is the park's id.
func (p Park) Key() int64 { return p.ID }
