package history

import (
	"time"

	"github.com/anishathalye/porcupine"
)

// NoOffset is what a group has before its first commit.
const NoOffset = -1

const searchLimit = 2 * time.Minute

// An OffsetCall commits or looks up one group's offset in one queue. No two commit the same offset.
// Calls that failed for certain are not recorded.
type OffsetCall struct {
	Commit     bool
	Offset     int64
	Unknown    bool          // A commit that may have taken effect, or may yet.
	Begin, End time.Duration // Since any one moment.
}

// AddOffsetCall records a call that has returned.
func (h *History) AddOffsetCall(call OffsetCall) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.offsets = append(h.offsets, call)
}

// OffsetCalls counts the commits that were acknowledged and the look-ups that were answered.
func (h *History) OffsetCalls() (commits, lookUps int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, call := range h.offsets {
		if !call.Commit {
			lookUps++
		} else if !call.Unknown {
			commits++
		}
	}
	return commits, lookUps
}

var register = porcupine.Model{
	Init: func() any { return int64(NoOffset) },
	Step: func(state, input, _ any) (bool, any) {
		call := input.(OffsetCall)
		return call.Commit || call.Offset == state.(int64), call.Offset
	},
}

func (c *checker) checkOffsets(calls []OffsetCall) {
	firstSeen := map[int64]time.Duration{}
	for _, call := range calls {
		if at, seen := firstSeen[call.Offset]; !call.Commit && (!seen || call.End < at) {
			firstSeen[call.Offset] = call.End
		}
	}
	var operations []porcupine.Operation
	for _, call := range calls {
		// Left open to the end, each unknown commit would double the search. One that nobody saw
		// may as well not have happened, and one that was seen had happened by then.
		if at, seen := firstSeen[call.Offset]; call.Unknown && !seen {
			continue
		} else if call.Unknown {
			call.End = max(call.Begin, at)
		}
		operations = append(operations, porcupine.Operation{Input: call, Call: int64(call.Begin), Return: int64(call.End)})
	}
	switch porcupine.CheckOperationsTimeout(register, operations, searchLimit) {
	case porcupine.Illegal:
		c.report(CommitsKept, "no order of %d commits and look-ups explained their answers", len(operations))
	case porcupine.Unknown:
		c.report(CommitsKept, "no order of %d commits and look-ups was found within %v", len(operations), searchLimit)
	}
}
