// Package decide holds the broker's rules: given a request and the state, which facts follow.
//
// Everything that takes a Draft runs on the sequencer, so it never blocks or reads a body. A function that
// returns an error has added no fact, except that it may have created a topic or a group on the way.
package decide

import (
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
)

// A Draft is the batch that decisions add their facts to.
type Draft = sequencer.Draft

// A Policy is the settings that decisions depend on.
type Policy struct {
	AutoCreateTopics bool
	AutoCreateGroups bool
	DefaultQueues    int32
	TraceTopic       string // If set, it is created at its first send in any case.

	DelayLevels        []time.Duration
	MaxDelay           time.Duration
	TransactionTimeout time.Duration
	MaxParkedBytes     int64
}
