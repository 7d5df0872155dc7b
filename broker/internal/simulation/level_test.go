package simulation

import (
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
)

func TestAReplicaCopiesNothingFromAGroupThatWritesLaterFacts(t *testing.T) {
	w := started(t, threeAsync)
	leader, followers := w.roles()
	leader.commit(1)
	status := leader.node.Replica.Status()
	if status.Level != fact.Level || status.Format != fact.Level {
		t.Fatalf("the leader writes level %d and understands %d, want %d", status.Level, status.Format, fact.Level)
	}
	status.Level++
	followers[0].wipe()
	for _, m := range followers {
		if err := m.node.Replica.Step(&replica.Message{Status: &status}); err == nil || !strings.Contains(err.Error(), "upgrade this broker") {
			t.Errorf("%s took it with %v", m.name, err)
		}
	}
}
