package remoting

// A Feed appends records to any queues of a topic, and moves a named mark, all or none. It is a compare-and-set on that
// mark, so its sender needs no state of its own, and others may send to the topic meanwhile. Without records it only
// asks for the mark.
//
// The records are stored as a send would store them, deduplication included, but none is a half.
type Feed struct {
	Topic   string
	Name    string
	After   int64 // The Number that the mark must have. It is 0 before the first feed.
	Mark    FeedMark
	Records []byte // One after another. Each names its queue.
	Timers  bool   // Records that ask for a delay wait for it.
}

// A FeedMark says how far a feed has come. Brokers only keep it, for as long as the topic.
type FeedMark struct {
	Number        int64
	Terms, Digest string
}

// A FeedResult answers a [Feed].
type FeedResult struct {
	TopicID    string // It tells the topic from others of its name: earlier ones, and those on other brokers.
	Mark       FeedMark
	Stored     bool // The mark is the request's. Otherwise nothing has changed.
	Duplicates int  // The records that the topic's deduplication dropped.
}

// A ForwardStep is what a [Forward] asks for. Each can be repeated.
type ForwardStep uint8

// The steps.
const (
	ForwardLook    ForwardStep = iota
	ForwardBegin               // Unless one has begun. The group must be paused, and no member may subscribe to the topic.
	ForwardFinish              // Move the group past the backlog.
	ForwardAbandon             // Leave the group where it is.
)

// A Forward sets a group's backlog of a topic aside while it is copied elsewhere. From its beginning to its end the
// group cannot be resumed or reset, and everyone who asks is told the same bounds and terms.
type Forward struct {
	Group, Topic string
	Step         ForwardStep
	To, Terms    string // To begin: where it goes, in words, and how.
	ID           string // To finish or abandon. If that forward is over, nothing happens.
}

// A ForwardResult answers a [Forward]: with the one that has begun, or else with what would be forwarded now.
type ForwardResult struct {
	ID, To, Terms string // Empty if none has begun.
	TopicID       string
	From, End     []int64  // By queue.
	Read          bool     // The group has an offset in the topic.
	Members       []string // Those that subscribe to the topic.
	Handled       int64    // After a finish: the forwarded messages that the group had committed meanwhile.
}

// ForwardNote begins the note of the reset by which a forward moves its group. The target topic follows.
const ForwardNote = "forwarded to "
