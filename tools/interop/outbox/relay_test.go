package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/outbox"
)

func TestAMessageIsSentIfAndOnlyIfItsTransactionCommits(t *testing.T) {
	on(t, func(r *rig) {
		r.db.SetMaxOpenConns(1) // As is usual with SQLite.
		box := r.box(outbox.Config{})
		tx := r.begin()
		r.addIn(tx, box, message("a", "rolled back"), message("", "rolled back"))
		r.must(tx.Rollback())
		r.add(box, message("a", "committed"), message("", "committed"))
		r.drain(box)
		r.expectStored(map[string][]string{"a": {"committed"}, "": {"committed"}})
	})
}

func TestEveryFieldArrivesInAnyBytesOrScript(t *testing.T) {
	on(t, func(r *rig) {
		large := make([]byte, 4<<20)
		for i := range large {
			large[i] = byte(i)
		}
		var manyKeys []string
		for i := range 600 {
			manyKeys = append(manyKeys, fmt.Sprint(i%500))
		}
		messages := []client.Message{
			{Topic: topic, Body: large, Keys: manyKeys},
			{Topic: topic, Body: large},
			{Topic: topic, Body: []byte{0}, Tag: "已付", Keys: []string{"订单😀", "\xff\x00'"}, OrderKey: "'; DROP TABLE x; -- ? $1 {now}\x00\xfe",
				DedupKey: strings.Repeat("ß", 2000), Properties: map[string]string{"قيمة": "\xc3\x28", "empty": ""}},
		}
		box := r.box(outbox.Config{})
		ids := r.add(box, messages...)
		r.drain(box)
		stored := r.cluster.Messages(r, topic)
		for i, want := range messages {
			want.Keys = append(want.Keys, ids[i])
			if want.DedupKey == "" {
				want.DedupKey = ids[i]
			}
			if !slices.ContainsFunc(stored, func(d *client.Delivery) bool { return reflect.DeepEqual(d.Message, want) }) {
				r.Errorf("message %d did not arrive as it was added", i)
			}
		}
	})
}

func TestAddRefusesWhatNoBrokerWouldTake(t *testing.T) {
	on(t, func(r *rig) {
		box, body := r.box(outbox.Config{}), []byte("x")
		tx := r.begin()
		for name, m := range map[string]client.Message{
			"no body":            {Topic: topic},
			"a bad topic":        {Topic: "订单", Body: body},
			"a large body":       {Topic: topic, Body: make([]byte, 4<<20+1)},
			"a key with a space": {Topic: topic, Body: body, Keys: []string{"a b"}},
			"a system property":  {Topic: topic, Body: body, Properties: map[string]string{"TAGS": "x"}},
		} {
			if _, err := box.Add(r.Context(), tx, m); !errors.Is(err, client.ErrFinal) {
				r.Errorf("with %s, Add returned %v", name, err)
			}
		}
		// The largest that it takes can be sent, and sent again.
		for size := 32 << 10; ; size-- {
			_, err := box.Add(r.Context(), tx, client.Message{Topic: topic, Body: body, DedupKey: "k", Tag: strings.Repeat("t", size)})
			if !errors.Is(err, client.ErrTooLarge) {
				r.must(err)
				break
			}
		}
		r.must(tx.Commit())
		r.drain(box)
		r.resend(box, "again", outbox.Filter{Topic: topic}, 1)
		r.drain(box)
		r.expectStored(map[string][]string{"": {"x", "x"}})
	}, outbox.PostgreSQL)
}

func TestALowerRowThatCommitsLaterIsSentAndOvertakenOnlyByOtherKeys(t *testing.T) {
	on(t, func(r *rig) {
		box := r.box(outbox.Config{})
		r.run(box.Relay)
		slow, rival := r.begin(), r.begin()
		r.addIn(slow, box, message("a", "first"), message("", "slow"))
		committed := make(chan error, 1)
		go func() {
			_, err := box.Add(r.Context(), rival, message("a", "second"))
			committed <- errors.Join(err, rival.Commit())
		}()
		waiting := map[outbox.Dialect]string{
			outbox.PostgreSQL: "pg_locks l JOIN pg_locks mine USING (pid) WHERE NOT l.granted AND mine.relation = 'perigee_outbox_locks'::regclass",
			outbox.MySQL:      "information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT INTO `perigee_outbox_locks%'",
		}[r.Dialect]
		r.eventually("the rival waits for the key", func() bool { return r.count(waiting) > 0 })

		r.add(box, message("A", "another key"), message("a ", "and another"))
		r.awaitBacklog(box, 0)
		want := map[string][]string{"A": {"another key"}, "a ": {"and another"}}
		r.expectStored(want)

		r.must(slow.Commit())
		r.must(receive(r, committed))
		r.awaitBacklog(box, 0)
		want["a"], want[""] = []string{"first", "second"}, []string{"slow"}
		r.expectStored(want)
	}, outbox.PostgreSQL, outbox.MySQL)
}

func TestSeveralRelaysKeepEachKeyInCommitOrderThroughDatabaseErrors(t *testing.T) {
	on(t, func(r *rig) {
		box := r.box(outbox.Config{})
		var marks atomic.Int64
		for range 3 {
			flaky := r.watched(func(statement string) error {
				if isMark(statement) && slices.Contains([]int64{2, 10, 20, 30}, marks.Add(1)) {
					return errors.New("the connection broke")
				}
				return nil
			})
			r.run(r.boxOn(flaky, r.cluster.Client(r), outbox.Config{}).Relay)
		}

		var mu sync.Mutex
		want := map[string][]string{}
		var writers sync.WaitGroup
		for writer := range 4 {
			writers.Go(func() {
				for i := range 100 {
					key, body := fmt.Sprint("key", i%5), fmt.Sprint(writer, "-", i)
					tx, err := r.db.Begin()
					if err == nil {
						_, err = box.Add(r.Context(), tx, message(key, body))
						mu.Lock()
						want[key] = append(want[key], body) // While the key is locked, so in the order of the commits.
						mu.Unlock()
						err = errors.Join(err, tx.Commit())
					}
					if err != nil {
						r.Error(err)
					}
				}
			})
		}
		writers.Wait()
		r.awaitBacklog(box, 0)
		r.expectStored(want)
	})
}

func TestAFailingMessageHoldsUpItsKeyAloneAndRaisesTheAlarm(t *testing.T) {
	on(t, func(r *rig) {
		alarms := make(chan outbox.Entry, 1000)
		box := r.box(outbox.Config{AlarmAfter: 3, Alarm: func(e outbox.Entry) { alarms <- e }})
		behind, bodies := numbered("a", 300) // More than a page.
		bad := r.add(box, append([]client.Message{message("a", "before"), doomed("a")}, behind...)...)[1]
		r.run(box.Relay)
		for _, failures := range []int{3, 6} {
			if e := receive(r, alarms); e.ID != bad || e.Failures != failures || !strings.Contains(e.LastError, "timerMaxDelaySec") ||
				string(e.Message.Body) != "doomed" {
				r.Fatalf("the alarm says %+v, want failure %d of %s", e, failures, bad)
			}
		}
		r.add(box, message("A", "free"), message("", "free"))
		r.awaitBacklog(box, 301)
		want := map[string][]string{"a": {"before"}, "A": {"free"}, "": {"free"}}
		r.expectStored(want)
		if failing, backlog := r.failing(box), r.backlog(box); len(failing) != 1 || failing[0].ID != bad || backlog.Failing != 1 || backlog.Oldest <= 0 {
			r.Fatalf("failing are %+v, in a backlog of %+v", failing, backlog)
		}

		for _, waited := range []bool{true, false} {
			if got, err := box.Discard(r.Context(), bad); got != waited || err != nil {
				r.Fatalf("Discard returned %v, %v; want %v", got, err, waited)
			}
		}
		r.awaitBacklog(box, 0)
		want["a"] = append(want["a"], bodies...)
		r.expectStored(want)
	})
}

func (r *rig) failing(box *outbox.Outbox) (entries []outbox.Entry) {
	r.Helper()
	for e, err := range box.Failing(r.Context()) {
		r.must(err)
		entries = append(entries, e)
	}
	return entries
}

func (r *rig) awaitFailure(box *outbox.Outbox, cause string) {
	r.Helper()
	r.eventually("a message fails with "+cause, func() bool {
		return slices.ContainsFunc(r.failing(box), func(e outbox.Entry) bool { return strings.Contains(e.LastError, cause) })
	})
}

func TestATopicTakesNothingUntilItHasALongEnoughWindow(t *testing.T) {
	on(t, func(r *rig) {
		box, admin := r.box(outbox.Config{}), r.client.Admin()
		r.add(box, client.Message{Topic: "points", Body: []byte("x")})
		r.run(box.Relay)
		r.awaitFailure(box, "does not exist")
		r.must(admin.CreateTopic(r.Context(), client.Topic{Name: "points"}))
		r.awaitFailure(box, "window of 0s on broker-a, and the outbox needs 2m30s")
		r.must(admin.UpdateTopic(r.Context(), "points", client.TopicChange{DedupWindow: new(149 * time.Second)}))
		r.awaitFailure(box, "window of 2m29s")
		if stored := r.cluster.Messages(r, "points"); len(stored) > 0 {
			r.Fatalf("%d messages were sent", len(stored))
		}
		r.must(admin.UpdateTopic(r.Context(), "points", client.TopicChange{DedupWindow: new(150 * time.Second)}))
		r.awaitBacklog(box, 0)
	}, outbox.SQLite)
}

func TestARelayThatMayOnlySendSaysSoBeforeAnyCrash(t *testing.T) {
	on(t, func(r *rig) {
		account := client.Credentials{AccessKey: "relay-account", SecretKey: "a secret for this test"}
		rules := func(rights string) string {
			return fmt.Sprintf("accounts: [{accessKey: %s, secretKey: %s, topicPerms: [%s=%s]}]", account.AccessKey, account.SecretKey, topic, rights)
		}
		r.cluster = clienttest.StartWithRules(r, rules("PUB"))
		r.must(r.cluster.Client(r).Admin().CreateTopic(r.Context(), client.Topic{Name: topic, DedupWindow: window}))
		box := r.boxOn(r.db, r.cluster.ClientWith(r, client.Config{Credentials: account}), outbox.Config{})
		r.add(box, message("a", "x"))
		r.exec("UPDATE perigee_outbox SET unsure = 1")
		r.add(box, message("b", "x"))
		r.run(box.Relay)
		r.awaitFailure(box, "must be allowed to read")
		r.expectStored(nil)
		r.cluster.SetRules(rules("PUB|SUB"))
		r.awaitBacklog(box, 0)
	}, outbox.SQLite)
}

func TestAnOutageDelaysMessagesAndLosesNone(t *testing.T) {
	on(t, func(r *rig) {
		box := r.box(outbox.Config{Lease: shortLease})
		r.run(box.Relay)
		messages, bodies := numbered("a", 20)
		r.add(box, messages[:10]...)
		r.awaitBacklog(box, 0)
		r.cluster.StopBroker()
		r.add(box, messages[10:]...)
		r.awaitFailure(box, "")
		r.cluster.StartBroker()
		r.awaitBacklog(box, 0)
		r.expectStored(map[string][]string{"a": bodies})
	}, outbox.PostgreSQL)
}

func TestADamagedRowFailsAloneAndSaysSo(t *testing.T) {
	on(t, func(r *rig) {
		box := r.box(outbox.Config{})
		r.add(box, message("a", "damaged"))
		r.exec("UPDATE perigee_outbox SET header = 'junk'")
		r.add(box, message("b", "sound"))
		r.run(box.Relay)
		r.awaitFailure(box, "damaged")
		r.awaitBacklog(box, 1)
		r.expectStored(map[string][]string{"b": {"sound"}})
	})
}

func TestAStoppedRelayGivesBackWhatItHasNotSent(t *testing.T) {
	on(t, func(r *rig) {
		ctx, stop := context.WithCancel(r.Context())
		defer stop()
		stopping := r.cluster.ClientWith(r, client.Config{Hooks: client.Hooks{Extract: func(ctx context.Context, _ map[string]string) context.Context {
			stop()
			return ctx
		}}})
		box := r.boxOn(r.db, stopping, outbox.Config{Lease: 30 * time.Minute})
		messages, bodies := numbered("a", 5)
		r.add(box, messages...)
		r.must(box.Relay(ctx))
		if left := r.backlog(box).Messages; left < 4 {
			r.Fatalf("only %d messages are left", left)
		}
		r.drain(box)
		r.expectStored(map[string][]string{"a": bodies})

		r.add(box, message("a", "late"))
		r.must(stopping.Close(r.Context()))
		if err := box.Relay(r.Context()); !errors.Is(err, client.ErrClosed) {
			r.Errorf("with a closed client, Relay returned %v", err)
		}
	}, outbox.MySQL)
}

func TestAMessageKeepsTheTraceOfItsTransaction(t *testing.T) {
	type traceKey struct{}
	on(t, func(r *rig) {
		traced := r.cluster.ClientWith(r, client.Config{Hooks: client.Hooks{Inject: func(ctx context.Context, set func(name, value string)) {
			if trace, ok := ctx.Value(traceKey{}).(string); ok {
				set("traceparent", trace)
			}
		}}})
		box, tx := r.boxOn(r.db, traced, outbox.Config{}), r.begin()
		_, err := box.Add(context.WithValue(r.Context(), traceKey{}, "checkout"), tx, message("", "x"))
		r.must(errors.Join(err, tx.Commit()))
		r.drain(box)
		if got := r.cluster.Messages(r, topic)[0].Properties["traceparent"]; got != "checkout" {
			r.Errorf("the trace is %q", got)
		}
	}, outbox.SQLite)
}

// MariaDB lets a session choose its time, which then stands still.
func TestOnlyTheDatabasesClockCounts(t *testing.T) {
	on(t, func(r *rig) {
		dsn := r.DSN
		at := func(t time.Time) *outbox.Outbox {
			r.DSN = fmt.Sprintf("%s?timestamp=%d", dsn, t.Unix())
			r.db = r.watched(nil)
			return r.box(outbox.Config{})
		}
		longAgo := time.Now().AddDate(-1, 0, 0)
		delayed := message("", "delayed")
		delayed.Delay = 3 * time.Hour
		r.add(at(longAgo), message("a", "x"), delayed)

		box := at(longAgo.Add(time.Hour))
		if oldest := r.backlog(box).Oldest; oldest != time.Hour {
			r.Errorf("the oldest message is %v old", oldest)
		}
		before := time.Now()
		r.drain(box)
		timers := r.timers()
		if len(timers) != 1 || timers[0].Due.Before(before.Add(2*time.Hour)) || timers[0].Due.After(time.Now().Add(2*time.Hour+time.Second)) {
			r.Errorf("the timers are %+v, want one in the 2 hours that were left", timers)
		}
		r.purge(box, 0)
		r.purge(at(longAgo.Add(8*24*time.Hour)), 2)
	}, outbox.MySQL)
}

func (r *rig) timers() (timers []client.Timer) {
	r.Helper()
	for timer, err := range r.client.Admin().Timers(r.Context(), client.TimerFilter{Topic: topic}) {
		r.must(err)
		timers = append(timers, timer)
	}
	return timers
}
