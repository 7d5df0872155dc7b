package producer_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/producer"
)

func TestIDsDifferWhileTheClockStandsStillAndTellTheirTime(t *testing.T) {
	now := time.Date(2026, time.March, 2, 0, 0, 1, 0, time.UTC)
	seen := map[producer.ID]bool{}
	for _, ids := range []*producer.IDs{producer.NewIDs(), producer.NewIDs()} {
		for range 1<<16 + 100 { // Past the counter's last two bytes.
			id := ids.Next(now)
			if millis, _ := strconv.ParseInt(string(id[20:28]), 16, 64); seen[id] || millis != (24*time.Hour+time.Second).Milliseconds() {
				t.Fatalf("%s is repeated, or has the wrong time", id)
			}
			seen[id] = true
		}
	}
}
