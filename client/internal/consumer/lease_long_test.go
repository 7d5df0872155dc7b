//go:build long

package consumer_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

// Leases follow the real clock, so this takes half a minute.
func TestLongAnOrderedMemberKeepsItsLockAndStopsBeforeItLapses(t *testing.T) {
	r := newRig(t, 1)
	r.sendNumbers(0, 5000)
	var cutOff, rivalOwns, hurry atomic.Bool
	c := r.proxied(remoting.CodeLock, func(*remoting.Frame) error {
		if cutOff.Load() {
			return remoting.NoMajority
		}
		return nil
	})
	m := r.joinOn(c, client.Subscription{Ordered: true}, func(context.Context, *client.Delivery) error {
		if !hurry.Load() {
			time.Sleep(10 * time.Millisecond)
		}
		if rivalOwns.Load() {
			t.Error("a handler ran while a rival had the lock")
		}
		return nil
	})
	m.await(1)
	other := r.rival(r.Broker(), "broker-a")
	for began := time.Now(); time.Since(began) < 12*time.Second; time.Sleep(50 * time.Millisecond) {
		if other.lock() {
			t.Fatalf("the lock was lost after %v", time.Since(began))
		}
	}

	cutOff.Store(true)
	testkit.Eventually(t, "the lease has ended", other.lock)
	rivalOwns.Store(true)
	cutOff.Store(false)
	time.Sleep(2 * time.Second)
	rivalOwns.Store(false)
	hurry.Store(true)
	other.unlock(rivalID)
	r.awaitOffset(5000)
}
