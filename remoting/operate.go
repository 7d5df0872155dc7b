package remoting

// AttributeDedupWindow is the topic attribute that holds, in milliseconds, how long a message's
// deduplication key is remembered. Without it keys are ignored.
const AttributeDedupWindow = "dedup.window.ms"

// AttributeLayout is the topic attribute in which the SDK notes how many queues each broker group has, as in
// "broker-a:4;broker-b:4". NameServers leave out a group that is down, so without it a producer that starts during an
// outage would move order keys.
const AttributeLayout = "layout"

// A ParkedKind is a class of messages that are stored but in no queue yet.
type ParkedKind string

// The kinds of parked message.
const (
	ParkedTimer     ParkedKind = "timer" // Delayed messages, and retries under their group's retry topic.
	ParkedHalf      ParkedKind = "half"
	ParkedExhausted ParkedKind = "exhausted" // A half whose check-backs are spent.
)

// A ParkedQuery asks for a page of parked messages, in the order that they are due.
type ParkedQuery struct {
	Kind  ParkedKind
	Topic string       // Empty: every topic.
	Group string       // Of a half's producers. Empty: any.
	After ParkedCursor // From the previous page.
	Max   int32        // Zero: 256.
}

// A ParkedCursor is a place among parked messages. The zero value is before the first.
type ParkedCursor struct{ Due, ID int64 }

// A ParkedPage answers a [ParkedQuery]. It may be empty although More is set.
type ParkedPage struct {
	Messages []ParkedMessage
	Next     ParkedCursor
	More     bool
}

// A ParkedMessage is one message that waits, or a half that did.
type ParkedMessage struct {
	ID     int64 // The position that its send was answered with.
	Due    int64 // Of a timer's delivery or a half's next check-back, in Unix ms.
	Checks int32
	Record []byte

	// Only a half has these.
	State     TransactionState
	AgeMillis int64 // While it waits.
	Settled   int64 // When it got its outcome, in Unix ms; 0 if that is not known.
}

// A RecallRequest withdraws a topic's timers that have a key, or that unique key.
type RecallRequest struct{ Topic, Key string }

// A DeadLetterRequest clears dead letters, so that no read of the dead-letter topic shows them again.
type DeadLetterRequest struct {
	Group   string
	QueueID int32   // Brokers put dead letters in queue 0, but a client may send to any that the topic has.
	Offsets []int64 // In that queue; at most MaxDeadLetters. Those cleared before are passed over.
	Redrive bool    // Also hand each to the group again, with its attempts reset, in the same step.
}

// MaxDeadLetters bounds a [DeadLetterRequest].
const MaxDeadLetters = 4096

// A Count answers a request with how many messages it changed.
type Count struct{ Count int64 }

// A GroupReport describes the members and the backlog that a consumer group has on one broker now.
type GroupReport struct {
	Members     []GroupMember
	Locks       []QueueLock
	Conflicts   []GroupConflict
	Backlog     Backlog
	DeadLetters int64 // Those that are neither redriven nor purged.
}

// A GroupConflict is members that subscribe differently, or else share a client id.
type GroupConflict struct {
	SharedID bool
	Text     string // A sentence that names them.
}

// A GroupMember is one connection of a consumer group.
type GroupMember struct {
	Connection    Connection
	MessageModel  string
	Subscriptions []Subscription
}

// A QueueLock names the member that has a queue to itself.
type QueueLock struct {
	Queue    Queue
	ClientID string
	Ordered  bool // It outlasts its owner's connection, as an ordered consumer's must.
}
