package consumer

import (
	"context"
	"math/rand/v2"
	"time"
)

// signal wakes the reader of a channel of capacity 1. Signals that come together count as one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep waits for d, or until wake, which may be nil, is ready. It reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// retryPause returns how long to wait after so many failures in a row: from about 50 ms to about a second.
func retryPause(failures int) time.Duration {
	pause := 25 * time.Millisecond << min(failures, 5)
	return pause + rand.N(pause/2)
}
