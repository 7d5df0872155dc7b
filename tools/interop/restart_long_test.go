//go:build long

package interop

import (
	"testing"

	"github.com/perigeemq/perigeemq/client"
)

// The worst order for a stock client: its route is stale again as soon as it has reread it.
func TestLongNoSendFailsWhenEveryRestartHitsTheLeader(t *testing.T) {
	sendThroughRestarts(t, client.RoleLeader, client.RoleLeader, client.RoleLeader)
}
