package doctor

import (
	"cmp"
	"fmt"
	"slices"
)

// maxEvidence bounds the lines of a finding.
const maxEvidence = 8

// A Report is the outcome of an examination.
type Report struct {
	Verdict   Severity    `json:"verdict"`  // The worst finding's. A check that was not made counts as a warning.
	Findings  []Finding   `json:"findings"` // Problems first, and causes before their effects.
	Unchecked []Unchecked `json:"unchecked"`
	Seen      Census      `json:"seen"`
}

// A Severity is how bad a finding, or a cluster's state, is.
type Severity string

// The severities.
const (
	Healthy Severity = "healthy"
	Warning Severity = "warning" // It may be meant, or does no harm yet.
	Problem Severity = "problem" // Messages cannot be sent, or are not consumed.
)

// A Finding is one thing that is amiss. Its texts may hold whatever clients call themselves.
type Finding struct {
	Cause    Cause    `json:"cause"`
	Severity Severity `json:"severity"`

	// What it is about, as far as they apply.
	Server string `json:"server,omitempty"` // An address, or a replica's name.
	Broker string `json:"broker,omitempty"`
	Topic  string `json:"topic,omitempty"`
	Group  string `json:"group,omitempty"`

	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	Cure     string   `json:"cure"`
	Command  string   `json:"command,omitempty"` // The cure, or its first step, for a shell.
}

// An Unchecked is a check that could not be made.
type Unchecked struct {
	Check  string `json:"check"`
	Reason string `json:"reason"`
}

// A Census counts what answered, or was looked at.
type Census struct {
	NameServers int `json:"nameServers"`
	Brokers     int `json:"brokers"`
	Replicas    int `json:"replicas"`
	Topics      int `json:"topics"`
	Groups      int `json:"groups"`
}

// A Cause is a kind of finding. Scripts may rely on its text.
type Cause string

// The causes. docs/operations.md says when each is found.
const (
	NameServerDown      Cause = "nameserver-down"
	NameServersDisagree Cause = "nameservers-disagree"
	NoBroker            Cause = "no-broker"
	BrokerUnregistered  Cause = "broker-unregistered"
	BrokerDown          Cause = "broker-down"
	AddressUnreachable  Cause = "address-unreachable"

	NoLeader           Cause = "no-leader"
	TooFewReplicas     Cause = "too-few-replicas"
	ReplicaFailed      Cause = "replica-failed"
	ReplicaUnreachable Cause = "replica-unreachable"
	ReplicaCannotSave  Cause = "replica-cannot-save"
	ReplicaInDoubt     Cause = "replica-in-doubt"
	ReplicaUnfit       Cause = "replica-unfit"
	ReplicaLagging     Cause = "replica-lagging"
	DiskFull           Cause = "disk-full"
	DiskFilling        Cause = "disk-filling"

	UnknownTopic     Cause = "unknown-topic"
	TopicNotWritable Cause = "topic-not-writable"
	TopicNotReadable Cause = "topic-not-readable"
	QueuesNotRead    Cause = "queues-not-read"

	UnknownGroup         Cause = "unknown-group"
	SubscribedToNothing  Cause = "subscribed-to-nothing"
	DuplicateClientID    Cause = "duplicate-client-id"
	SubscriptionMismatch Cause = "subscription-mismatch"
	GroupPaused          Cause = "group-paused"
	NoMember             Cause = "no-member"
	LockOfGoneMember     Cause = "lock-of-gone-member"
	OrderedQueueStuck    Cause = "ordered-queue-stuck"
	OffsetStuck          Cause = "offset-stuck"
	FallingBehind        Cause = "falling-behind"
	ExpiredUnread        Cause = "expired-unread"
	DeadLetters          Cause = "dead-letters"

	TransactionsExhausted Cause = "transactions-exhausted"
	TransactionsUnasked   Cause = "transactions-unasked"
)

// causes is in the order in which one may explain another.
var causes = []Cause{
	NameServerDown, NameServersDisagree, NoBroker, BrokerUnregistered, BrokerDown, AddressUnreachable,
	NoLeader, TooFewReplicas, ReplicaFailed, ReplicaUnreachable, ReplicaCannotSave, ReplicaInDoubt, ReplicaUnfit, ReplicaLagging,
	DiskFull, DiskFilling, UnknownTopic, TopicNotWritable, TopicNotReadable, QueuesNotRead,
	UnknownGroup, SubscribedToNothing, DuplicateClientID, SubscriptionMismatch, GroupPaused, NoMember,
	LockOfGoneMember, OrderedQueueStuck, OffsetStuck, FallingBehind, ExpiredUnread, DeadLetters,
	TransactionsExhausted, TransactionsUnasked,
}

func problemIf(grave bool) Severity {
	if grave {
		return Problem
	}
	return Warning
}

// compareFindings returns 0 for two that are about the same thing.
func compareFindings(a, b Finding) int {
	return cmp.Or(
		cmp.Compare(a.Severity, b.Severity), // "problem" comes before "warning".
		cmp.Compare(slices.Index(causes, a.Cause), slices.Index(causes, b.Cause)),
		cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.Server, b.Server), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic))
}

// conclude puts the report in order, and makes one finding of those about the same thing, such as a topic's queues.
func (r *Report) conclude() {
	slices.SortStableFunc(r.Findings, compareFindings)
	merged := []Finding{}
	for _, f := range r.Findings {
		if last := len(merged) - 1; last >= 0 && compareFindings(merged[last], f) == 0 {
			merged[last].Evidence = append(merged[last].Evidence, f.Evidence...)
		} else {
			merged = append(merged, f)
		}
	}
	for i, f := range merged {
		if extra := len(f.Evidence) - maxEvidence; extra > 1 {
			merged[i].Evidence = append(f.Evidence[:maxEvidence], fmt.Sprintf("and %d more", extra))
		}
	}
	r.Findings = merged
	slices.SortStableFunc(r.Unchecked, func(a, b Unchecked) int { return cmp.Compare(a.Check, b.Check) })
	r.Unchecked = append([]Unchecked{}, slices.CompactFunc(r.Unchecked, func(a, b Unchecked) bool { return a.Check == b.Check })...)
	switch {
	case len(r.Findings) > 0:
		r.Verdict = r.Findings[0].Severity
	case len(r.Unchecked) > 0:
		r.Verdict = Warning
	default:
		r.Verdict = Healthy
	}
}
