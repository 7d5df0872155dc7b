package client

import "time"

// A TraceQuery chooses the messages whose lives [Admin.Trace] tells.
type TraceQuery struct {
	// Keys are business keys or ids: a receipt's, a transaction's, or the offset message id of Apache's clients.
	Keys []string
	// Topic is the one that the messages were sent to. The default is any.
	Topic string
	// Groups are the consumer groups to tell of. The default is those that read a message's topic on its broker group.
	Groups []string
	// Max keeps the newest so many messages of each key on each broker group. The default is 64, and the most 1024.
	Max int
	// NoEvents leaves out the timelines, which makes a query for many keys cheaper.
	NoEvents bool
}

// A Trace is what the log tells of some keys.
type Trace struct {
	Messages []Life // In the order of the query's keys, and then oldest first.
	// Gaps say, in sentences, why there may be other messages: retention, a broker group that is down, or Max.
	Gaps []string
}

// A Life is one message's story. A send that was stored twice has two.
type Life struct {
	Key   string // The query's, by which it was found.
	ID    string
	Topic string
	Tag   string
	Keys  []string

	// State is the last thing that happened to it before any group: EventHalf, EventExhausted or EventDelayed while it
	// waits, EventRolledBack, EventDeduplicated or EventRecalled if it is never to be delivered, and else EventStored.
	State EventKind
	// Queue is the one that it is in or is for. Its ID is -1 if only retries or dead letters of it are left.
	Queue  Queue
	Offset int64 // -1 unless it has entered the queue, and the log still says where.

	Events   []TraceEvent   // Oldest first.
	Outcomes []TraceOutcome // By group. There are none until it has entered its queue.
	Gaps     []string       // What the log cannot tell of it, in sentences.
}

// An EventKind is something that can happen to a message. Later releases may add kinds.
type EventKind string

// What happens on the way into a queue.
const (
	EventStored       EventKind = "stored" // It was sent, and entered its queue at once.
	EventHalf         EventKind = "half"
	EventChecked      EventKind = "checked"   // Its producers were asked for their decision.
	EventExhausted    EventKind = "exhausted" // Its check-backs were spent.
	EventResumed      EventKind = "resumed"   // An operator gave it its check-backs again.
	EventCommitted    EventKind = "committed"
	EventRolledBack   EventKind = "rolled back"
	EventDeduplicated EventKind = "deduplicated" // It was committed after another message had taken its DedupKey.
	EventDelayed      EventKind = "delayed"
	EventReleased     EventKind = "released" // Its time came, or with a Group that of a retry.
	EventRecalled     EventKind = "recalled"
)

// What happens in a group.
const (
	EventRetry        EventKind = "retry" // An attempt failed, and the message was stored for another.
	EventDeadLettered EventKind = "dead-lettered"
	EventRedriven     EventKind = "redriven"
	EventPurged       EventKind = "purged"
	EventSkipped      EventKind = "skipped" // A reset moved the group past it.
	EventRewound      EventKind = "rewound" // A reset moved the group back before it.
	EventExpired      EventKind = "expired" // Retention removed it before the group had got past it.
)

// A TraceEvent is one step in a [Life].
type TraceEvent struct {
	Kind  EventKind
	Time  time.Time // By the broker's clock. It is zero where the log does not have it.
	Group string    // The consumer group that it concerns, if any.

	// Queue and Offset say where it happened. Offset is -1 if it concerns nothing that is in the queue.
	Queue  Queue
	Offset int64

	Attempt int       // The number of the attempt that failed, or of the check-back.
	Due     time.Time // When a message or a retry that still waits will be released.
	Detail  string    // The handler's error, a reset's note, or a half's producer group.
}

// An OutcomeKind is how a message stands with a group. Later releases may add kinds.
type OutcomeKind string

// The outcomes.
const (
	// OutcomeHandled means that the group was given the message, and has committed past it without handing it back.
	OutcomeHandled      OutcomeKind = "handled"
	OutcomeFilteredOut  OutcomeKind = "filtered out"
	OutcomeRetrying     OutcomeKind = "retrying"
	OutcomeDeadLettered OutcomeKind = "dead-lettered" // Also if the dead letter was purged.
	OutcomeSkipped      OutcomeKind = "skipped"       // By a reset, or by a group that began after it.
	OutcomeExpired      OutcomeKind = "expired unread"
	OutcomePending      OutcomeKind = "pending" // The group has not committed past it. A handler may have it now.
	OutcomeUnknown      OutcomeKind = "unknown" // The log cannot tell.
)

// A TraceOutcome is how a message stands with one consumer group.
type TraceOutcome struct {
	Group  string
	Kind   OutcomeKind
	Reason string // In words. An unknown outcome always has one.
	Note   string // That of the reset which skipped it.
}
