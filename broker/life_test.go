package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// named returns an order whose id and key are made of a name.
func named(name string) message {
	return order(name).keyed(name).with(record.PropertyUniqueKey, "id-"+name)
}

func (c *conn) traced(query remoting.TraceQuery) (page remoting.TracePage) {
	c.t.Helper()
	query.Max = 64
	c.ask(remoting.CodeTrace, nil, query, &page)
	return page
}

func (c *conn) lifeOf(key string) remoting.TracedMessage {
	c.t.Helper()
	page := c.traced(remoting.TraceQuery{Keys: []string{key}})
	if len(page.Messages) != 1 {
		c.t.Fatalf("key %s has the lives %+v, want one", key, page.Messages)
	}
	return page.Messages[0]
}

// summary writes lives as "event, event | group: outcome; ...", one after another.
func summary(lives []remoting.TracedMessage) string {
	var told []string
	for _, m := range lives {
		var events, outcomes []string
		for _, e := range m.Events {
			events = append(events, e.Kind)
		}
		for _, o := range m.Outcomes {
			outcomes = append(outcomes, o.Group+": "+o.Kind)
		}
		told = append(told, strings.TrimSuffix(strings.Join(events, ", ")+" | "+strings.Join(outcomes, "; "), " | "))
	}
	return strings.Join(told, " + ")
}

// stories holds what each key's trace was found to be, to check it again after a restart.
type stories struct {
	*rig
	told map[string]string
}

func (r *rig) stories() stories { return stories{r, map[string]string{}} }

// want checks a key's summary, and that the words stand somewhere in its trace.
func (s stories) want(key, want string, words ...string) {
	s.t.Helper()
	lives := s.traced(remoting.TraceQuery{Keys: []string{key}}).Messages
	if s.told[key] = fmt.Sprintf("%+v", lives); summary(lives) != want {
		s.t.Errorf("the trace of %s is\n%s, want\n%s\nin %s", key, summary(lives), want, s.told[key])
	}
	for _, word := range words {
		if !strings.Contains(s.told[key], word) {
			s.t.Errorf("the trace of %s lacks %q: %s", key, word, s.told[key])
		}
	}
}

func (s stories) wantTheSame() {
	s.t.Helper()
	for key, want := range s.told {
		if got := fmt.Sprintf("%+v", s.traced(remoting.TraceQuery{Keys: []string{key}}).Messages); got != want {
			s.t.Errorf("the trace of %s has become\n%s, from\n%s", key, got, want)
		}
	}
}

// A reader pulls queue 0 of a topic in a group, as a stock client does.
type reader struct {
	*conn
	group, topic string
	kind, filter string
}

func (r *rig) reader(group, filter string) reader {
	return reader{r.dial(remoting.JSON), group, orders, remoting.ExpressionTag, filter}
}

func (r reader) retries() reader {
	r.topic, r.filter = remoting.RetryTopic(r.group), "*"
	return r
}

func (r reader) fetch(offset int64, most int32) page {
	r.t.Helper()
	h := pullOf(r.topic, 0, offset)
	h.Group, h.MaxMessages, h.Flags = []byte(r.group), most, remoting.PullSubscription
	h.ExpressionType, h.Expression = []byte(r.kind), []byte(r.filter)
	p, err := r.pull(h)
	must(r.t, err)
	return p
}

func (r reader) save(offset int64) {
	r.t.Helper()
	must(r.t, r.try(remoting.CodeCommitOffset, &remoting.CommitOffsetHeader{Group: r.group, Topic: r.topic, Offset: offset}, nil))
}

// drain reads from an offset to the end, and commits.
func (r reader) drain(offset int64) {
	r.t.Helper()
	for p := r.fetch(offset, 1024); p.status != remoting.StatusPullNotFound; p = r.fetch(offset, 1024) {
		offset = p.NextOffset
	}
	r.save(offset)
}

func (r reader) reset(offset int64, note string) {
	r.t.Helper()
	r.ask(remoting.CodeResetOffset, &remoting.ResetOffsetHeader{
		Group: r.group, Topic: r.topic, QueueID: remoting.Some[int32](0), Offset: remoting.Some(offset), Note: note,
	}, nil, nil)
}

func (r reader) fail(position int64, level int32, cause string) {
	r.t.Helper()
	must(r.t, r.try(remoting.CodeSendBack, &remoting.SendBackHeader{Group: r.group, Position: position, DelayLevel: level, LastError: cause}, nil))
}

func (r *rig) awaitEnd(topic string, end int64) {
	r.t.Helper()
	eventually(r.t, "the message is released", func() bool { return r.end(topic, 0) == end })
}

func TestATraceTellsATransactionsChecksAndItsEnd(t *testing.T) {
	eachComeback(t, func(t *testing.T, r *rig, comeBack func()) {
		s := r.stories()
		r.joinProducers(checkout)
		h := r.sendHalf(order("slow").keyed("slow"), "S")
		s.want("slow", "half", checkout)
		r.advance(checkTimeout + tick)
		for n := 1; n <= checkMax; n++ {
			r.wantCheck(h, n)
			r.awaitChecks(h, n)
			r.advance(checkInterval + tick)
		}
		eventually(t, "it is exhausted", func() bool { return r.lifeOf("slow").State == "exhausted" })
		r.wantOverruled(h, remoting.OutcomeUndecided, remoting.StatePending)
		r.wantCheck(h, 1)
		must(t, r.decide(h, remoting.OutcomeCommit)) // It may overtake the record of the question.
		eventually(t, "the check is recorded", func() bool { return len(r.lifeOf("S").Events) == 8 })
		s.want("slow", "half, checked, checked, checked, exhausted, resumed, checked, committed", "Attempt:3")

		must(t, r.decide(r.sendHalf(order("no").keyed("no"), "N"), remoting.OutcomeRollback))
		s.want("no", "half, rolled back", "State:rolled back")
		r.createPayments(time.Hour)
		first, second := r.sendHalf(payment("1", "once"), "P1"), r.sendHalf(payment("2", "once"), "P2")
		must(t, r.decide(first, remoting.OutcomeCommit))
		must(t, r.decide(second, remoting.OutcomeCommit))
		s.want("P1", "half, committed")
		s.want("P2", "half, deduplicated")

		must(t, r.decide(r.sendHalf(order("later").after(time.Minute), "L"), remoting.OutcomeCommit))
		s.want("L", "half, committed, delayed", "State:delayed")
		r.advance(time.Minute + tick)
		r.awaitEnd(orders, 2)
		s.want("L", "half, committed, delayed, released")
		comeBack()
		s.wantTheSame()
	}, fewChecks)
}

func TestATraceTellsEachTimerOfOneIDApart(t *testing.T) {
	eachComeback(t, func(t *testing.T, r *rig, comeBack func()) {
		s, sent := r.stories(), r.now()
		r.send(named("twice").after(time.Hour))
		soon := r.send(named("twice").after(time.Minute))
		r.advance(time.Minute + tick)
		r.awaitEnd(orders, 1)
		s.want("twice", "delayed + delayed, released", fmt.Sprint("Due:", (sent+time.Hour.Milliseconds())/1000))
		r.ask(remoting.CodeRecallByKey, nil, remoting.RecallRequest{Topic: orders, Key: "twice"}, nil)
		s.want("id-twice", "delayed, recalled + delayed, released")
		s.want("twice", "delayed, recalled + delayed, released")

		for _, position := range []int64{soon.position, r.records(orders, 0)[0].Position()} { // The sender's offset id, and a consumer's.
			lives := r.traced(remoting.TraceQuery{Keys: []string{"an offset id"}, Positions: []int64{position}}).Messages
			if summary(lives) != "delayed, released" || lives[0].Events[0].Time != sent || lives[0].Events[1].Time != r.now() {
				t.Errorf("the trace at position %d is %+v", position, lives)
			}
		}
		comeBack()
		s.wantTheSame()
	})
}

func TestATraceFollowsRetriesAndDeadLettersInEachGroup(t *testing.T) {
	eachComeback(t, func(_ *testing.T, r *rig, comeBack func()) {
		s, m := r.stories(), r.send(named("flaky"))
		own, other := r.reader(billing, "*"), r.reader("shipping", "*")
		other.drain(0)
		own.fetch(0, 1)
		s.want("flaky", "stored | billing: pending; shipping: handled")
		own.fail(m.position, 1, "no funds")
		s.want("flaky", "stored, retry | billing: retrying; shipping: handled", "no funds", "attempt 2 waits")
		own.save(1)
		r.advance(time.Second + tick)
		r.awaitEnd(own.retries().topic, 1)
		s.want("flaky", "stored, retry, released | billing: retrying; shipping: handled", "in the retry queue")
		own.fail(own.retries().fetch(0, 1).records[0].Position(), -1, "still none")
		own.retries().save(1)
		s.want("flaky", "stored, retry, released, dead-lettered | billing: dead-lettered; shipping: handled", "Attempt:2 Detail:still none")
		r.ask(remoting.CodeClearDeadLetters, nil, remoting.DeadLetterRequest{Group: billing, Offsets: []int64{0}, Redrive: true}, nil)
		s.want("flaky", "stored, retry, released, dead-lettered, redriven | billing: retrying; shipping: handled")
		own.retries().drain(1)
		s.want("flaky", "stored, retry, released, dead-lettered, redriven | billing: handled; shipping: handled", "after a redrive")

		own.fail(r.send(named("junk")).position, -1, "")
		r.send(named("junk")) // Its twin is handled.
		own.drain(1)
		r.ask(remoting.CodeClearDeadLetters, nil, remoting.DeadLetterRequest{Group: billing, Offsets: []int64{1}}, nil)
		const twin = " + stored%s | billing: %s; shipping: pending"
		s.want("junk", "stored, dead-lettered, purged | billing: dead-lettered; shipping: pending"+fmt.Sprintf(twin, "", "handled"), "was purged")
		own.reset(1, "")
		own.drain(1)
		s.want("junk", "stored, dead-lettered, purged, rewound | billing: handled; shipping: pending"+fmt.Sprintf(twin, ", rewound", "handled"))
		comeBack()
		s.wantTheSame()
	})
}

func TestATraceFindsWhatAStockClientSendsBackAsAnOrdinaryMessage(t *testing.T) {
	t.Parallel()
	r := start(t)
	s, own := r.stories(), r.reader(billing, "*")
	for _, name := range []string{"ordered", "twins", "twins"} {
		r.send(named(name))
	}
	bare := r.send(order("no key, no id"))
	for _, name := range []string{"ordered", "twins"} {
		request := named(name).with(record.PropertyRetryTopic, orders).to(own.retries().topic, 0).request()
		request.Header.(*remoting.SendHeader).ReconsumeTimes = 17
		_, err := own.call(request)
		must(t, err)
	}
	own.drain(0)
	s.want("ordered", "stored, dead-lettered | billing: dead-lettered")
	s.want("twins", "stored | billing: unknown + stored, dead-lettered | billing: unknown", "share its id")

	lives := r.traced(remoting.TraceQuery{Keys: []string{"an offset id"}, Positions: []int64{bare.position}}).Messages
	if summary(lives) != "stored | billing: unknown" || !strings.Contains(lives[0].Outcomes[0].Reason, "neither a key nor an id") {
		t.Errorf("the trace of a message without keys is %+v", lives)
	}
}

func TestATraceTellsWhatAGroupWasMovedPast(t *testing.T) {
	eachComeback(t, func(_ *testing.T, r *rig, comeBack func()) {
		s, own := r.stories(), r.reader(billing, "*")
		for n := range 8 {
			r.send(named(fmt.Sprint(n)))
		}
		own.fetch(1, 1) // A stock client commits only after it has handled something.
		own.save(2)
		own.reset(3, "forwarded to wide")
		own.reset(4, "forwarded to wide")
		own.reset(5, "")
		own.drain(5)
		s.want("0", "stored | billing: skipped", "began after it")
		s.want("1", "stored | billing: handled")
		s.want("2", "stored, skipped | billing: skipped", "Note:forwarded to wide")
		s.want("4", "stored, skipped | billing: skipped", "Note:}")
		s.want("5", "stored | billing: handled")

		own.reset(0, "")
		s.want("1", "stored, rewound | billing: pending", "was moved back")
		own.fetch(0, 1)
		own.fetch(0, 1)
		own.save(1)
		own.reset(8, "undone")
		s.want("0", "stored, rewound | billing: handled")
		s.want("1", "stored, rewound, skipped | billing: handled")
		s.want("2", "stored, skipped, rewound, skipped | billing: skipped", "Note:undone")
		own.drain(8)
		own.drain(8)
		own.drain(4) // A seek.
		own.save(4)
		own.save(8)
		s.want("4", "stored, skipped, rewound, skipped | billing: unknown", "may have read it")
		s.want("5", "stored, rewound, skipped | billing: handled")
		comeBack()
		s.wantTheSame()
	})
}

func TestATraceJudgesByTheFilterThatHeldThen(t *testing.T) {
	eachComeback(t, func(_ *testing.T, r *rig, comeBack func()) {
		s, old, next := r.stories(), r.reader(billing, "paid"), r.reader(billing, "TAGS = 'refunded'")
		next.kind = remoting.ExpressionSQL
		send := func(when string) {
			for _, tag := range []string{"paid", "refunded", "viewed"} {
				r.send(named(tag+"-"+when).with(record.PropertyTags, tag))
			}
		}
		send("before")
		old.drain(0)
		send("during")
		next.drain(3)
		send("after")
		next.drain(6)
		for key, want := range map[string]string{
			"paid-before": "handled", "refunded-before": "filtered out", "viewed-before": "filtered out",
			"paid-during": "unknown", "refunded-during": "handled", "viewed-during": "filtered out",
			"paid-after": "filtered out", "refunded-after": "handled",
		} {
			s.want(key, "stored | billing: "+want)
		}
		comeBack()
		s.wantTheSame()
	})
}

func TestATraceSaysWhereTheLogCannotTell(t *testing.T) {
	t.Parallel()
	for why, provoke := range map[string]func(*rig, reader){
		"broadcasts": func(r *rig, own reader) {
			own.ask(remoting.CodeHeartbeat, nil, remoting.Heartbeat{ClientID: "screen", Consumers: []remoting.ConsumerData{
				{Group: billing, MessageModel: remoting.ModelBroadcasting, Subscriptions: []remoting.Subscription{{Topic: orders, Expression: "*"}}},
			}}, nil)
			own.fetch(0, 1)
			r.restart() // It is known without its members.
		},
		"too long": func(r *rig, _ reader) { r.reader(billing, strings.Repeat("x", 2000)).drain(0) },
		"changed too often": func(r *rig, own reader) {
			rival, written := r.reader(billing, "other"), int64(0)
			for round := range 20 {
				if round == 3 {
					written = r.figure("commitLogMaxOffset")
				}
				own.fetch(0, 1)
				rival.fetch(0, 1)
			}
			if grown := r.figure("commitLogMaxOffset") - written; grown != 0 {
				r.t.Errorf("members that take turns went on adding to the log: %d bytes", grown)
			}
			own.save(1)
		},
		"its members may disagree": func(r *rig, own reader) { // So many deploys that the first are forgotten.
			own.drain(0)
			for n := range 10 {
				r.advance(time.Hour)
				r.reader(billing, fmt.Sprint("tag", n)).drain(r.send(order("next")).offset)
			}
		},
		"too many retries": func(r *rig, own reader) {
			own.drain(0)
			r.createTopic(own.retries().topic, 1, "")
			namesake := order("x").keyed("it").to(own.retries().topic, 0).with(record.PropertyRetryTopic, orders).with(record.PropertyUniqueKey, "id-it")
			for range 42 {
				_, err := r.call(batch(remoting.ProduceHeader{}, slices.Repeat([]message{namesake}, 100)...))
				must(r.t, err)
			}
		},
		"withdrawn": func(r *rig, own reader) {
			own.fail(own.fetch(0, 1).records[0].Position(), 5, "")
			r.ask(remoting.CodeRecallByKey, nil, remoting.RecallRequest{Topic: own.retries().topic, Key: "it"}, nil)
		},
		"moved too often": func(r *rig, own reader) {
			for n := range int64(40) {
				own.reset(n+1, "")
			}
			if rows := r.broker.Engine().State.Moves.Select(nil); len(rows) != 1 || len(rows[0].List) > 16 {
				r.t.Errorf("the moves are %+v", rows)
			}
		},
		"imported": func(r *rig, _ reader) { must(r.t, r.importOffset(1)) },
		"without having pulled": func(_ *rig, own reader) {
			own.save(0)
			own.save(1)
		},
	} {
		t.Run(why, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			r.send(named("it"))
			r.sendAll(slices.Repeat([]string{"other"}, 40))
			provoke(r, r.reader(billing, "*"))
			outcomes := r.lifeOf("it").Outcomes
			if len(outcomes) != 1 || outcomes[0].Kind != "unknown" || !strings.Contains(outcomes[0].Reason, why) {
				t.Errorf("the outcomes are %+v", outcomes)
			}
		})
	}
}

func TestSteadyReadingAddsNoHistory(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.sendAll(numbered(0, 20))
	own := r.reader(billing, "*")
	own.fetch(0, 1)
	written := r.figure("commitLogMaxOffset")
	for offset := range int64(20) {
		r.advance(time.Minute)
		own.fetch(offset, 1)
	}
	r.wantFigure("commitLogMaxOffset", written)
}

func TestATraceTellsWhatRetentionHasLeft(t *testing.T) {
	eachComeback(t, func(t *testing.T, r *rig, comeBack func()) {
		s, sent, own, prompt := r.stories(), r.now(), r.reader(billing, "*"), r.reader("prompt", "*")
		r.send(named("done"))
		own.fail(r.send(named("failed")).position, 18, "")
		own.fail(r.send(named("dead")).position, -1, "")
		own.drain(0)
		r.send(named("unread"))
		prompt.drain(0)
		prompt.reset(0, "")
		prompt.drain(0)
		r.send(named("timer").after(24 * time.Hour))
		r.expireAll()

		s.want("done", "")
		s.want("unread", "stored, expired | billing: expired unread; prompt: unknown", fmt.Sprint("Offset:3 Time:", sent))
		s.want("failed", "retry | billing: retrying", "only retries or dead letters of it are left")
		s.want("dead", "expired | billing: dead-lettered", "removed the dead letter")
		s.want("timer", "delayed", fmt.Sprint("Time:", sent), "removed its first record")
		if page := r.traced(remoting.TraceQuery{Keys: []string{"done"}}); !page.Trimmed || page.KeptFrom != sent {
			t.Errorf("the page of a message that is gone is %+v", page)
		}
		comeBack()
		s.wantTheSame()
		r.advance(time.Minute)
		eventually(t, "the moves end with their messages", func() bool {
			r.advance(time.Second)
			return r.broker.Engine().State.Moves.Len() == 0
		})
	}, retaining(time.Hour))
}

func TestAGroupThatIsMadeAnewIsNotJudgedByTheOldOnesDeadLetters(t *testing.T) {
	t.Parallel()
	r := start(t)
	own := r.reader(billing, "*")
	own.fail(r.send(named("it")).position, -1, "")
	own.drain(0)
	must(t, r.try(remoting.CodeDeleteGroup, &remoting.DeleteGroupHeader{Group: billing, CleanOffsets: true}, nil))
	own.drain(0)
	r.stories().want("it", "stored, dead-lettered | billing: handled")
}

func TestAFullDiskHoldsUpNoRecallPurgeOrPullForTheSakeOfHistory(t *testing.T) {
	t.Parallel()
	r := start(t)
	s, own := r.stories(), r.reader(billing, "*")
	own.fail(r.send(named("letter")).position, -1, "")
	r.send(named("timer").after(time.Hour))
	r.disk.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
	r.sendUntilRefused(0)
	for err := error(nil); err == nil; { // What is left is too little for a mark.
		_, err = r.trySend(order("x"))
	}
	r.ask(remoting.CodeRecallByKey, nil, remoting.RecallRequest{Topic: orders, Key: "timer"}, nil)
	r.ask(remoting.CodeClearDeadLetters, nil, remoting.DeadLetterRequest{Group: billing, Offsets: []int64{0}}, nil)
	r.commitUntilRefused()
	if p := own.fetch(0, 1); len(p.records) != 1 {
		t.Errorf("a first pull gets %d messages, want one", len(p.records))
	}
	s.want("timer", "delayed, recalled", "no record of when it was recalled")
	s.want("letter", "stored, dead-lettered, purged | billing: dead-lettered", "Offset:0 Time:0")
}

func TestAKeyWithManyMessagesIsTracedForItsNewest(t *testing.T) {
	t.Parallel()
	r := start(t)
	for range 70 {
		r.send(order("x").keyed("busy"))
	}
	page := r.traced(remoting.TraceQuery{Keys: []string{"none", "busy"}})
	if len(page.Messages) != 64 || page.Messages[0].Offset != 6 || page.Messages[0].Key != 1 || !slices.Equal(page.Crowded, []int{1}) {
		t.Errorf("got %d messages, from %+v, and the crowded keys %v", len(page.Messages), page.Messages[0], page.Crowded)
	}
	wantRefusal(t, r.tell(remoting.CodeTrace, remoting.TraceQuery{Keys: make([]string, remoting.MaxTraceKeys+1), Max: 1}), remoting.Invalid, "4096 keys")
}
