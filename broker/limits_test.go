package broker_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

func withLeastParkedBytes(c *broker.Config) {
	c.MaxMessageSize = 40_000
	c.MaxParkedBytes = int64(c.MaxMessageSize) + record.BatchAllowance
}

// fillParkedBytes sends timers until none of a kilobyte is taken.
func (c *conn) fillParkedBytes() {
	c.t.Helper()
	for _, size := range []int{40_000, 1000} {
		var err error
		for sent := 0; err == nil && sent < 200; sent++ {
			_, err = c.trySend(order(strings.Repeat("x", size)).after(time.Hour))
		}
		wantRefusal(c.t, err, remoting.QuotaExceeded, "raise maxParkedBytes")
	}
}

func TestTimersThatFillTheQuotaHoldUpNoRetry(t *testing.T) {
	t.Parallel()
	r := start(t, withLeastParkedBytes)
	failed := r.send(order(strings.Repeat("x", 30_000)))
	r.fillParkedBytes()
	must(t, r.sendBack(failed.position, 1))
	must(t, r.sendBack(failed.position, 1))
	wantRefusal(t, r.sendBack(failed.position, 1), remoting.QuotaExceeded, "raise maxParkedBytes")
}

func TestABatchOfTimersThatCanNeverFitIsRefusedForGood(t *testing.T) {
	t.Parallel()
	r := start(t, withLeastParkedBytes, withFilesOf(2<<20))
	_, err := r.call(batch(remoting.ProduceHeader{}, slices.Repeat([]message{order("x").after(time.Hour)}, 3000)...))
	wantRefusal(t, err, remoting.TooLarge, "send less at once", "maxParkedBytes")
	r.wantFigure("parkedBytes", 0)
}
