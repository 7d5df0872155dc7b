package remoting

// A Checkup is what only a broker group's leader knows of the group's health.
type Checkup struct {
	// Why a send would be refused now, or empty.
	DiskFull, TooFewReplicas string

	Holders []LogHolder // Those that still need the oldest file of the log, if it is not the one being written.

	Halves     []WaitingHalves
	MoreHalves bool // There were too many to look at them all.
}

// A LogHolder has messages to read in a file of the log.
type LogHolder struct {
	Group    string // Empty for a topic that no group reads.
	Topic    string
	Messages int64
}

// WaitingHalves counts the transactions of a producer group and a topic that will not end by themselves.
type WaitingHalves struct {
	Group, Topic string
	Exhausted    int64 // Their check-backs are spent.
	Unasked      int64 // Their check-back is overdue, and no producer that could answer it is connected.
}

// A Disk is a replica's use of its volume, and its limits. All are in bytes.
type Disk struct {
	Used, Total int64
	CleanAt     int64 // From this use on, consumed files are deleted early.
	FullAt      int64 // From this use on, sends are refused.
	Log, MaxLog int64 // MaxLog is 0 for no limit.
}
