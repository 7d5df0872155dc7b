package sequencer_test

import (
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/store"
)

// Otherwise a timer could get a store time before it was due, and a delay could start before its send.
func TestNoCommandIsDecidedAtATimeBeforeItCame(t *testing.T) {
	clock, afterReading := time.UnixMilli(1000), func() {}
	node, err := engine.OpenNode(engine.NodeConfig{
		Store:   store.Config{Dir: t.TempDir(), FileSize: 1 << 20},
		Replica: replica.Config{Self: "n0", Seeds: []replica.Member{{Name: "n0"}}},
		Now: func() time.Time {
			defer afterReading()
			return clock
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = node.Release() }()
	runUntil := func(done func() bool) {
		for range 100 {
			if _, err := node.Run(); err != nil || done() {
				break
			}
		}
		if !done() {
			t.Fatal("the node is stuck")
		}
	}
	runUntil(node.Replica.Leading)

	decided := 0
	submit := func() {
		came := clock.UnixMilli()
		node.Sequencer.Inbox.Submit(t.Context(), &sequencer.Func{Decider: func(d *sequencer.Draft) error {
			if decided++; d.Time() < came {
				t.Errorf("a command that came at %d was decided at %d", came, d.Time())
			}
			return nil
		}}, nil)
	}
	afterReading = func() {
		clock, afterReading = clock.Add(time.Second), func() {}
		submit()
	}
	submit()
	runUntil(func() bool { return decided == 2 })
}
