package producer_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
)

func TestCloseDrainsAndThenRefuses(t *testing.T) {
	r := newRig(t, 2)
	c := r.Client(t)
	l := &ledger{t: t, keys: 5}
	l.send(c, 5000)
	must(t, c.Close(r.ctx))
	l.expectAllStored(c, r.c)

	_, err := c.Send(r.ctx, message("m"))
	expectError(t, err, client.ErrClosed, client.ErrFinal)
	_, err = c.Request(r.ctx, message("m"))
	expectError(t, err, client.ErrClosed)
	must(t, c.Close(r.ctx))
}

func TestFlushAndCloseEndWithTheirContextAndEveryCallbackRunsOnce(t *testing.T) {
	r := newRig(t, 1)
	answers := newGate(t)
	c := r.tapped(client.Config{}, testkit.Tap{Answers: answers.hold})
	l := &ledger{t: t, keys: 1, size: 1000}
	l.send(c, 2000)
	answers.awaitArrival(t)
	expectError(t, c.Flush(within(t, time.Millisecond)), client.ErrOutcomeUnknown, context.DeadlineExceeded)
	if n := l.finished.Load(); n > 0 {
		t.Errorf("a Flush that gave up ended %d sends", n)
	}
	expectError(t, c.Close(within(t, time.Millisecond)), client.ErrOutcomeUnknown)

	if failed := l.audit(r.c); failed != 2000 {
		t.Errorf("%d sends failed", failed)
	}
	expectError(t, l.outcomes[0].err, client.ErrClosed, client.ErrOutcomeUnknown)
	expectError(t, l.outcomes[1999].err, client.ErrClosed, client.ErrFinal) // It never left.
}

func TestCloseAmidSendersAccountsForEveryMessage(t *testing.T) {
	r := newRig(t, 2)
	c := r.ClientWith(t, client.Config{BufferBytes: 16 << 10})
	l := &ledger{t: t, size: 100}
	var senders sync.WaitGroup
	for range 4 {
		senders.Go(func() { l.send(c, 3000) })
	}
	eventually(t, "sends flow", func() bool { return l.finished.Load() > 100 })
	must(t, c.Close(r.ctx))
	senders.Wait()
	l.audit(r.c)
	for _, o := range l.outcomes {
		if o.err != nil && !errors.Is(o.err, client.ErrFinal) {
			t.Fatalf("a send failed with %v", o.err)
		}
	}
}

func TestClientsLeaveNoGoroutineAndShareNothing(t *testing.T) {
	r := newSerialRig(t, 1)
	send(t, r.c, message("first"))
	before := goleak.IgnoreCurrent()
	config := client.Config{NameServers: []string{r.NameServer()}, TxGroup: txGroup, TxCheck: verdict(nil)}
	for range 100 {
		c, err := client.Dial(r.ctx, config)
		must(t, err)
		send(t, c, keyed("k", "m"))
		must(t, c.Close(r.ctx))
	}
	config.Dial = testkit.NoNetwork
	for range 100 {
		_, err := client.Dial(r.ctx, config)
		expectError(t, err, client.ErrUnreachable, client.ErrRetriable)
	}
	if got := send(t, r.c, message("last")); got.Offset != 101 {
		t.Errorf("the client beside them got %+v", got)
	}
	goleak.VerifyNone(t, before, testkit.Pollers)
}

func TestAClientCanStartDuringAnOutage(t *testing.T) {
	r := newRig(t, 1)
	r.StopBroker()
	r.StopNameServer()
	c := r.ClientWith(t, client.Config{StartOffline: true})
	_, err := c.Send(within(t, 20*time.Millisecond), message("never"))
	expectError(t, err, client.ErrRetriable)
	l := &ledger{t: t, keys: 2}
	l.send(c, 10)
	r.StartNameServer()
	r.StartBroker()
	l.expectAllStored(c, c)
}

func TestABadSettingIsNamed(t *testing.T) {
	for mention, config := range map[string]client.Config{
		"NameServers is empty": {NameServers: []string{}},
		"host:port":            {NameServers: []string{"a:1;b:2"}},
		"DisableIdempotence":   {Acks: client.AcksLeader},
		"Config.Acks":          {Acks: 9},
		"Compression":          {Compression: 9},
		"BufferBytes":          {BufferBytes: -1},
		"MaxAttempts":          {MaxAttempts: -1},
		"DeliveryTimeout":      {DeliveryTimeout: 2 * time.Hour},
		"MaxMessageBytes":      {MaxMessageBytes: 1 << 30},
		"TxCheck":              {TxGroup: txGroup},
		"group name":           {TxGroup: "check out", TxCheck: verdict(nil)},
	} {
		if config.NameServers == nil {
			config.NameServers = []string{"nameserver:9876"}
		}
		config.Dial = testkit.NoNetwork
		_, err := client.Dial(t.Context(), config)
		if expectError(t, err, client.ErrInvalid); err != nil && !strings.Contains(err.Error(), mention) {
			t.Errorf("error %q does not mention %q", err, mention)
		}
	}
}
