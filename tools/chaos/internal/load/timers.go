package load

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
)

// farDelay is about twice as long as a soak's log reaches back.
const farDelay = 80 * time.Second

// A timer is one that a broker has acknowledged.
type timer struct {
	id         history.ID
	acked, due time.Time
}

func (l *Load) sendTimer(ctx context.Context, c *client.Client, delay time.Duration) (_ timer, acked bool) {
	id, message := l.begin(history.Message{Topic: jobsTopic, Due: time.Now().Add(delay)})
	message.Keys = []string{keyOf(id)}
	receipt, err := c.Send(ctx, message)
	l.record(id, receipt, err)
	return timer{id, time.Now(), message.DeliverAt}, err == nil
}

// sendAndRecall leaves so little time that during a fault the recall races the delivery.
func (l *Load) sendAndRecall(ctx context.Context, c *client.Client) {
	if t, acked := l.sendTimer(ctx, c, time.Second); acked {
		l.Tally.addIf(l.recall(ctx, c, t), recalled)
	}
}

// recall reports whether the timer is withdrawn for certain.
func (l *Load) recall(ctx context.Context, c *client.Client, t timer) bool {
	count, err := c.Recall(ctx, jobsTopic, keyOf(t.id))
	switch {
	case err != nil:
		l.History.End(t.id, history.Unknown, history.Place{})
	case count > 0:
		l.History.End(t.id, history.Refused, history.Place{})
	case time.Now().UnixMilli() < t.due.UnixMilli():
		l.config.Failed(fmt.Errorf("a recall did not find message %d, which was not due for %v", t.id, time.Until(t.due)))
	}
	return err == nil && count > 0
}

// sendFarTimers sends timers that retention must carry, as long as they are due within the run. It recalls some once they were carried.
func (l *Load) sendFarTimers(ctx context.Context, c *client.Client) {
	var inFirstFile []timer
	l.writers.every(kindInterval, func() {
		if time.Since(l.began)+farDelay < l.config.Soak {
			if t, acked := l.sendTimer(ctx, c, farDelay); acked {
				inFirstFile = append(inFirstFile, t)
			}
		}
		for oldest := l.oldestKept(); len(inFirstFile) > 0 && inFirstFile[0].acked.Before(oldest); inFirstFile = inFirstFile[1:] {
			switch t := inFirstFile[0]; {
			case time.Now().After(t.due):
			case t.id%3 == 0:
				l.Tally.addIf(l.recall(ctx, c, t), recalledLate)
			default:
				l.Tally.add(carried)
			}
		}
	})
}

// oldestKept returns when the log's first entry was written, or a time long past if the leader does not say.
func (l *Load) oldestKept() time.Time {
	stats, _ := l.observer.Admin().BrokerStats(l.writers.ctx, servers.BrokerName)
	millis, _ := strconv.ParseInt(stats["earliestMessageTimeStamp"], 10, 64)
	return time.UnixMilli(millis)
}
