package clienttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

const pollInterval = 5 * time.Millisecond

// Messages returns what consumers can see in a topic now, oldest first, without consuming it.
// A topic that does not exist has nothing.
func (c *Cluster) Messages(t testing.TB, topic string) (messages []*client.Delivery) {
	t.Helper()
	c.inspect(t, func(ctx context.Context, reader *client.Client) error {
		for d, err := range reader.Read(ctx, client.Range{Topic: topic}) {
			if errors.Is(err, client.ErrTopicNotFound) {
				break
			} else if err != nil {
				return err
			}
			messages = append(messages, d)
		}
		return nil
	})
	slices.SortStableFunc(messages, func(a, b *client.Delivery) int { return a.StoredAt.Compare(b.StoredAt) })
	return messages
}

// WaitIdle waits until a consumer group has handled, or given up on, every message that is stored and due.
// Timers and retries that lie ahead do not count. It fails the test after 30 s, saying what is left.
// Broadcast groups keep no progress, so it cannot wait for them.
func (c *Cluster) WaitIdle(t testing.TB, group string) {
	t.Helper()
	c.inspect(t, func(ctx context.Context, reader *client.Client) error {
		for busy := error(nil); ; time.Sleep(pollInterval) {
			err := c.idle(ctx, reader.Admin(), group)
			switch {
			case err == nil:
				return nil
			case ctx.Err() != nil && busy != nil: // The last look was cut short, and says less.
				return fmt.Errorf("group %q is not idle after %v: %w", group, patience, busy)
			}
			busy = err
		}
	})
}

// idle reads the lag twice, since a message can pass from a timer to a queue, or back, between two looks.
func (c *Cluster) idle(ctx context.Context, admin *client.Admin, group string) error {
	before, err := admin.Lag(ctx, group)
	switch {
	case err != nil:
		return err
	case len(before.Queues) == 0:
		return errors.New("it reads no queue")
	case before.Messages > 0:
		return fmt.Errorf("it has %d messages to go", before.Messages)
	}
	for timer, err := range admin.Timers(ctx, client.TimerFilter{}) {
		if err != nil {
			return err
		}
		if timer.Due.After(c.Now()) {
			break
		}
		return fmt.Errorf("message %s is due, and has not entered %v yet", timer.ID, timer.Queue)
	}
	after, err := admin.Lag(ctx, group)
	if err == nil && !slices.EqualFunc(before.Queues, after.Queues, samePlace) {
		return errors.New("messages keep coming")
	}
	return err
}

func samePlace(a, b client.QueueLag) bool {
	return a.Queue == b.Queue && a.Offset == b.Offset && a.End == b.End
}

// inspect lends look a client of its own, which has no stale routes.
func (c *Cluster) inspect(t testing.TB, look func(context.Context, *client.Client) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	reader, err := client.Dial(ctx, client.Config{NameServers: []string{c.NameServer()}, Credentials: c.admin})
	if err == nil {
		defer reader.Close(ctx)
		err = look(ctx, reader)
	}
	if err != nil {
		t.Fatalf("clienttest: %v", err)
	}
}
