package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

func TestMetricsCountWhatWasSentReadAndGivenUp(t *testing.T) {
	t.Parallel()
	r := start(t, monitored, flushing(broker.SyncFlush))
	e := r.endpoint()
	first := r.send(order("first"))
	r.advance(time.Minute)
	r.sendAll(numbered(0, 31))
	r.send(order("elsewhere").to(orders, 1))
	var bytes float64
	for _, record := range append(r.records(orders, 0), r.records(orders, 1)...) {
		bytes += float64(len(record))
	}
	must(t, r.commit(0, 0))
	r.advance(30 * time.Second)
	scrape := e.Shows(map[string]float64{
		"accepted_messages_total": 33, "delivered_messages_total": 33, "accepted_bytes_total": bytes, "delivered_bytes_total": bytes,
		"topic_messages_total,topic=orders": 33, "send_duration_seconds": 3, "connections": 1, "topics": 1, "consumer_groups": 1,
		"consumer_lag_messages,group=billing,topic=orders": 33, "consumer_lag_seconds,group=billing,topic=orders": 90,
	})
	if commits, syncs, size := scrape.Sum("commit_duration_seconds"), scrape.Sum("sync_duration_seconds"), scrape.Sum("log_size_bytes"); !(commits >= 4 && syncs >= 4 && size > bytes) {
		t.Errorf("there are %v commits and %v syncs, of a log of %v bytes", commits, syncs, size)
	}

	must(t, r.commit(0, 30))
	for _, level := range []int32{-1, -1, -1, 1} {
		must(t, r.sendBack(first.position, level))
	}
	r.ask(remoting.CodeClearDeadLetters, nil, remoting.DeadLetterRequest{Group: billing, Offsets: []int64{1}}, nil)
	e.Shows(map[string]float64{
		"consumer_lag_messages,topic=orders": 3, "consumer_lag_seconds,topic=orders": 30, "timers": 1, "consumer_retries_total,group=billing": 0,
		"consumer_dead_lettered_total,group=billing": 3, "consumer_dead_letters,group=billing": 2,
	})
	r.advance(time.Second + tick)
	e.Shows(map[string]float64{"timers": 0, "consumer_retries_total,group=billing": 1, "consumer_lag_messages,topic=%RETRY%billing": 1})

	r.expireAll()
	e.Shows(map[string]float64{
		"consumer_expired_messages,topic=orders": 3, "consumer_lag_messages,topic=orders": 0, "consumer_expired_dead_letters": 2, "consumer_dead_letters": 0,
	})
}

func TestMetricsCountRefusalsEvenWhereNobodyIsAnswered(t *testing.T) {
	t.Parallel()
	r := start(t, monitored, func(c *broker.Config) { c.MaxMessageSize = 10 })
	large := order("more than ten bytes")
	_, err := r.trySend(large)
	wantRefusal(t, err, remoting.TooLarge)
	must(t, r.OneWay(t.Context(), large.request()))
	for code := range remoting.Code(70) {
		wantRefusal(t, r.try(30_000+code, nil, nil), remoting.NotSupported)
	}
	r.endpoint().Shows(map[string]float64{
		"refusals_total,cause=too large": 2, "refusals_total": 72, "accepted_messages_total": 0,
		"unserved_requests_total,code=30000": 1, "unserved_requests_total,code=(other)": 6,
	})
}

func TestMetricsShowWhatIsParkedAndHowLong(t *testing.T) {
	t.Parallel()
	r := start(t, monitored, fewChecks)
	e := r.endpoint()
	old := r.sendHalf(order("old"), "A")
	r.joinProducers(checkout)
	began := r.now()
	for checks := 1; checks <= int(r.config.TransactionCheckMax); checks++ {
		r.advance(time.Hour)
		r.awaitChecks(old, checks)
	}
	r.advance(time.Hour)
	r.send(order("young").half("unattended", "B"))
	r.send(order(strings.Repeat("timer", 2000)).after(time.Minute)) // It will not fit where a smaller message is refused.
	r.advance(time.Second)
	e.Shows(map[string]float64{
		"halves,state=exhausted": 1, "oldest_half_age_seconds,state=exhausted": float64(r.now()-began) / 1000,
		"halves,state=pending": 1, "oldest_half_age_seconds,state=pending": 1, "timers": 1, "timer_overdue_seconds": 0,
		"parked_bytes": float64(r.figure("parkedBytes")),
	})

	r.disk.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
	r.sendUntilRefused(0, "disk is full")
	r.advance(2*time.Minute + tick)
	e.Shows(map[string]float64{"timers": 1, "timer_overdue_seconds": 61})
}

func TestSeriesAreBoundedAndTheWorstLaggardsKeepTheirNames(t *testing.T) {
	t.Parallel()
	const (
		count, queues = 600, 7
		named         = 500
	)
	r := start(t, monitored, func(c *broker.Config) { c.CommitLogFileSize = 4 << 20 })
	name := func(n int) string { return fmt.Sprintf("n%03d", n) }
	each := func(request func(name string) remoting.Request) {
		var answers []<-chan error
		for n := range count {
			answers = append(answers, r.begin(request(name(n))))
		}
		for _, answer := range answers {
			must(t, <-answer)
		}
	}
	oldest, longest := name(count-1), name(count-2) // Neither would have a name for its place.
	each(func(topic string) remoting.Request {
		return remoting.Request{Code: remoting.CodeUpsertTopic, Header: &remoting.UpsertTopicHeader{Topic: topic, ReadQueues: queues, WriteQueues: queues, Perm: remoting.PermRead | remoting.PermWrite}}
	})
	each(func(both string) remoting.Request {
		return remoting.Request{Code: remoting.CodeCommitOffset, Header: &remoting.CommitOffsetHeader{Group: both, Topic: both}}
	})
	r.send(order("old").to(oldest, 0))
	r.advance(time.Hour)
	each(func(topic string) remoting.Request { return order("in each").to(topic, 1).request() })
	r.advance(time.Second)
	r.produce(remoting.ProduceHeader{}, slices.Repeat([]message{order("many").to(longest, 0)}, 9)...)

	const sent = 1 + count + 9
	scrape := r.endpoint().Shows(map[string]float64{
		"queues": count*queues + 4, "consumer_groups": count, "consumer_lag_messages": sent, "topic_messages_total": sent,
		"consumer_lag_seconds,group=" + oldest: 3601, "consumer_lag_messages,group=" + longest: 10,
		"consumer_lag_messages,group=(other)": count - named, "topic_messages_total,topic=orders": 0,
	})
	for metric, family := range scrape {
		if series := len(family.GetMetric()); series > named+1 {
			t.Errorf("%s has %d series", metric, series)
		}
	}
}

func TestUnderAccessControlNamesAreOnlyForTheToken(t *testing.T) {
	r := startGuarded(t)
	r.send(order("paid"))
	must(t, r.commit(0, 0))
	r.stop()
	monitored(&r.config)
	r.start()
	_, err := r.trySend(order("unsigned"))
	wantRefusal(t, err, remoting.Denied)
	e := r.endpoint()
	e.Shows(map[string]float64{"access_denials_total": 1, "consumer_lag_messages,group=(other),topic=(other)": 1})
	if _, body := e.Get("/metrics"); strings.Contains(body, orders) || strings.Contains(body, billing) {
		t.Errorf("anyone can read:\n%s", body)
	}

	r.config.MetricsTokenFile = filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(r.config.MetricsTokenFile, []byte("a-token-for-prometheus\n"), 0o600))
	r.restart()
	e = r.endpoint()
	e.Token = "a-token-for-prometheus"
	e.Shows(map[string]float64{"consumer_lag_messages,group=billing,topic=orders": 1})
}

func TestMetricsShowMembersWhoDisagreeAndAreStuck(t *testing.T) {
	t.Parallel()
	r := start(t, monitored)
	r.send(order("never committed"))
	for _, tag := range []string{"paid", "refunded"} {
		reads := []remoting.ConsumerData{{Group: billing, Subscriptions: []remoting.Subscription{{Topic: orders, Expression: tag}}}}
		r.dial(remoting.Msgpack).ask(remoting.CodeHeartbeat, nil, remoting.Heartbeat{ClientID: tag, Consumers: reads}, nil)
	}
	e := r.endpoint()
	e.Shows(map[string]float64{"consumer_members,group=billing": 2, "consumer_conflicts,group=billing": 1, "connections": 3})
	r.advance(time.Minute)
	e.Shows(map[string]float64{"consumer_stuck_seconds,group=billing,topic=orders": 60})
}
