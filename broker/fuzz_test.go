package broker_test

import (
	"context"
	"crypto/sha256"
	"encoding"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/broker/internal/logcopy"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/fuzztest"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// FuzzValues checks that a value which is accepted is shown in a form that means the same. None is ever dialled.
func FuzzValues(f *testing.F) {
	for _, text := range []string{"500ms 10s 5m 2h 1d", "n0-a:1; n1-[::1]:2;", "outside:10921@a:30911;vpn:10931@[::1]"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		wantShownAsRead[broker.DelayLevels](t, text)
		wantShownAsRead[broker.Peers](t, text)
		wantShownAsRead[broker.Networks](t, text)
	})
}

func wantShownAsRead[T encoding.TextMarshaler, P interface {
	*T
	encoding.TextUnmarshaler
}](t *testing.T, text []byte) {
	var first, second T
	if P(&first).UnmarshalText(text) != nil {
		return
	}
	shown, _ := first.MarshalText()
	if err := P(&second).UnmarshalText(shown); err != nil || !reflect.DeepEqual(first, second) {
		t.Errorf("%#v is shown as %q, which is read as %#v, %v", first, shown, second, err)
	}
}

// FuzzRequests sends a broker sound requests in which a few fields are spoilt. The input chooses them, and is itself one
// of the values. The broker must not panic, must go on serving, and must leave a log that rebuilds its state.
func FuzzRequests(f *testing.F) {
	f.Add("")
	f.Add("a > 1 AND b IN ('c')")
	f.Fuzz(func(t *testing.T, text string) {
		r := start(t)
		s := spoiler{rand.New(rand.NewChaCha8(sha256.Sum256([]byte(text)))), text}
		sample := r.stateEveryKindOfFact()
		handle := r.recallHandle()
		for range 300 {
			requests := soundRequests(sample, handle)
			request := requests[s.IntN(len(requests))]
			if step, is := request.Body.(*remoting.Step); is {
				r.prepare(step)
			}
			s.spoil(&request)
			r.advance(time.Duration(s.IntN(3)) * time.Second)
			fuzztest.Bounded(t, 64<<20, func() { r.offer(request) })
		}

		r.conn = r.dial(remoting.Msgpack)
		r.createTopic("afterwards", 1, "")
		r.send(order("served").to("afterwards", 0))
		r.wantQueue("afterwards", 0, "served")
		var live, fromLog portrait
		must(t, r.broker.Engine().Call(func(*replica.Replica) (err error) {
			if live, err = portray(r.broker.Engine().State); err == nil {
				fromLog, err = rebuilt(r.broker.Engine().State, t.TempDir())
			}
			return err
		}))
		if !reflect.DeepEqual(live, fromLog) {
			t.Errorf("the state is\n%.300q\nand is rebuilt as\n%.300q", live, fromLog)
		}
		r.restart()
		if r.log.has(`"level":"error"`) {
			t.Error("the broker logged an error")
		}
	})
}

func (c *conn) recallHandle() string {
	reply, err := c.call(order("recallable").with(record.PropertyUniqueKey, "recallable").after(time.Hour).request())
	must(c.t, err)
	var h remoting.SendResultHeader
	must(c.t, reply.DecodeHeader(&h))
	return string(h.RecallHandle)
}

// prepare makes a step one that the broker would take now, unless earlier requests have spoilt its topic or its group.
func (r *rig) prepare(step *remoting.Step) {
	input, _ := r.trySend(order("input"))
	if step.Failed != nil {
		step.Failed.Position = input.position
	}
	_ = r.tell(remoting.CodeLock, remoting.LockRequest{Group: step.Group, ClientID: step.Member, Queues: []remoting.Queue{{Topic: orders}}})
	at := remoting.OffsetHeader{Offset: remoting.NoOffset}
	_ = r.try(remoting.CodeGetOffset, &remoting.GetOffsetHeader{Group: step.Group, Topic: orders, OnlyStored: true}, &at)
	step.From, step.To, step.Generation = at.Offset, input.offset+1, at.Generation
}

// A typedRequest has a pointer for a body, unless that is bytes or nothing.
type typedRequest struct {
	Code   remoting.Code
	Header remoting.Header
	Body   any
}

// offer sends a request. Any answer will do, and none too, since the broker rightly holds some.
func (r *rig) offer(typed typedRequest) {
	request := remoting.Request{Code: typed.Code, Header: typed.Header}
	if raw, is := typed.Body.(*[]byte); is {
		request.Body = *raw
	} else if typed.Body != nil {
		var err error
		request.Body, err = remoting.EncodeBody(remoting.Msgpack, typed.Body)
		must(r.t, err)
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, _ = r.Call(ctx, request); r.Err() != nil {
		r.t.Fatalf("request %d, %+v with %.500q, ended the connection: %v", typed.Code, typed.Header, request.Body, r.Err())
	}
}

// soundRequests leaves out those that change replicas or settings, so that no input can name an address to dial.
func soundRequests(s sample, handle string) []typedRequest {
	const member = "owner"
	raw := func(request remoting.Request) typedRequest {
		return typedRequest{request.Code, request.Header, &request.Body}
	}
	m := order("body").with(record.PropertyKeys, "key-dead").with(record.PropertyTags, "paid").with(record.PropertyUniqueKey, "id")
	sent := func(code remoting.Code, m message, body []byte) typedRequest {
		return typedRequest{code, m.request().Header, &body}
	}
	pair, stream := batch(sampleStream, m, m.after(time.Second)), sampleStream
	stream.ProducerID++
	position, copied := s.produced.Position, foreign("copied", 1)
	queue := &remoting.QueueHeader{Topic: orders}
	topic, group := &remoting.TopicHeader{Topic: orders}, &remoting.GroupHeader{Group: billing, Topic: orders}
	subscription := remoting.Subscription{Topic: orders, Expression: "a > 1", ExpressionType: "SQL92", Version: 1}
	lock := &remoting.LockRequest{Group: billing, ClientID: member, Queues: []remoting.Queue{{Topic: orders}}, LeaseMillis: 1000}
	pull := pullOf(orders, 0, 0)
	pull.Group, pull.Flags, pull.Expression = []byte(billing), remoting.PullSubscription, []byte("paid")
	exponential := billingConfig()
	exponential.RetryPolicy = remoting.RetryPolicy{Type: "EXPONENTIAL", Exponential: &remoting.ExponentialRetry{InitialMillis: 1, MaxMillis: 9, Multiplier: 2}}
	return []typedRequest{
		raw(m.request()), raw(m.after(time.Second).request()), raw(m.half(checkout, "half").request()), raw(payment("paid", "key").request()),
		raw(m.with(record.PropertyDelayLevel, "1").request()), raw(m.to(remoting.RetryTopic(billing), 0).request()),
		raw(m.half(checkout, "immune").with(record.PropertyCheckImmunity, "1").request()),
		raw(batch(stream, m, payment("paid", "key"), m.after(time.Second))), raw(pair), raw(s.half.decision(remoting.OutcomeCommit)),
		sent(remoting.CodeSendBatch, order(""), batch(stream, m, m).Body), sent(remoting.CodeReplyV2, m, []byte("reply")),
		{remoting.CodeStep, nil, &remoting.Step{
			Group: "steppers", Member: member, Topic: orders, Outputs: []remoting.Output{{Topic: payments, Batch: slices.Clone(pair.Body)}},
		}},
		{remoting.CodeStep, nil, &remoting.Step{Group: "steppers", Member: member, Topic: orders, Failed: &remoting.SendBackHeader{}}},
		{remoting.CodeEndTransactions, nil, &remoting.Decisions{
			Group: checkout, Positions: []int64{s.half.position}, UniqueKeys: []string{s.half.id}, Outcomes: []remoting.Outcome{remoting.OutcomeRollback},
		}},

		{remoting.CodePull, pull, nil},
		{remoting.CodeGetOffset, &remoting.GetOffsetHeader{Group: billing, Topic: orders}, nil},
		{remoting.CodeCommitOffset, &remoting.CommitOffsetHeader{Group: billing, Topic: orders, Offset: 2}, nil},
		{remoting.CodeResetOffset, &remoting.ResetOffsetHeader{Group: billing, Topic: orders, Force: true}, nil},
		{remoting.CodeResetOffset, &remoting.ResetOffsetHeader{Group: billing, Topic: orders, QueueID: remoting.Some[int32](0), Offset: remoting.Some[int64](1)}, nil},
		{remoting.CodeSendBack, &remoting.SendBackHeader{Group: billing, Position: position}, nil},
		{remoting.CodeHeartbeat, nil, &remoting.Heartbeat{
			ClientID: member, Producers: []remoting.ProducerData{{Group: checkout}},
			Consumers: []remoting.ConsumerData{{Group: billing, MessageModel: "CLUSTERING", Subscriptions: []remoting.Subscription{subscription}}},
		}},
		{remoting.CodeUnregister, &remoting.UnregisterHeader{ClientID: member, ConsumerGroup: billing}, nil},
		{remoting.CodeCheckFilter, nil, &remoting.FilterCheck{Group: billing, Subscription: subscription}},
		{remoting.CodeLock, nil, lock}, {remoting.CodeUnlock, nil, lock},

		{remoting.CodeQuery, byKey("key-dead"), nil},
		{remoting.CodeViewMessage, &remoting.ViewHeader{Position: position}, nil},
		{remoting.CodeOffsetByTime, &remoting.OffsetByTimeHeader{Topic: orders}, nil},
		{remoting.CodeMaxOffset, queue, nil}, {remoting.CodeEarliestTime, queue, nil},
		{remoting.CodeRecall, &remoting.RecallHeader{Topic: orders, Handle: handle}, nil},
		{remoting.CodeRecallByKey, nil, &remoting.RecallRequest{Topic: orders, Key: "key-dead"}},
		{remoting.CodeListParked, nil, &remoting.ParkedQuery{Kind: remoting.ParkedTimer}},
		{remoting.CodeClearDeadLetters, nil, &remoting.DeadLetterRequest{Group: billing, Offsets: []int64{0}, Redrive: true}},
		{remoting.CodeFindTransactions, nil, &remoting.TransactionQuery{Topic: orders, Key: s.half.id}},
		{remoting.CodeDecideTransaction, nil, &remoting.TransactionDecision{Topic: orders, ID: s.half.position, UniqueKey: s.half.id}},
		{remoting.CodeTrace, nil, &remoting.TraceQuery{Topic: orders, Keys: []string{"key-dead"}, Positions: []int64{position}, Groups: []string{billing}, Max: 4}},

		{remoting.CodeUpsertTopic, &remoting.UpsertTopicHeader{
			Topic: orders, ReadQueues: 4, WriteQueues: 4, Perm: remoting.PermRead | remoting.PermWrite, Attributes: "+" + remoting.AttributeDedupWindow + "=1000",
		}, nil},
		{remoting.CodeUpsertGroup, nil, new(billingConfig())}, {remoting.CodeUpsertGroup, nil, &exponential},
		{remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: payments}, nil},
		{remoting.CodeDeleteGroup, &remoting.DeleteGroupHeader{Group: "auditors"}, nil},
		{remoting.CodeTopicConfig, topic, nil}, {remoting.CodeTopicStats, topic, nil}, {remoting.CodeTopicConsumers, topic, nil},
		{remoting.CodeGroupMembers, group, nil}, {remoting.CodeConsumerConnections, group, nil}, {remoting.CodeGroupReport, group, nil},
		{remoting.CodeConsumeStats, &remoting.ConsumeStatsHeader{Group: billing}, nil},
		{remoting.CodeListGroups, nil, nil}, {remoting.CodeCheckup, nil, nil}, {remoting.CodeRuntimeInfo, nil, nil},

		{remoting.CodeImport, nil, &remoting.Import{Topic: payments, QueueID: 1, Mixed: true, Records: copied}},
		{remoting.CodeImportTimers, nil, &remoting.TimerImport{
			Topic: payments, QueueID: 1, Cut: remoting.ImportCut{Time: 1, Position: 1}, Timers: []remoting.ImportedTimer{{Mark: 1, Due: 1, Record: copied}},
		}},
		{remoting.CodeImportOffsets, nil, &remoting.OffsetImport{Topic: payments, Offsets: []remoting.ImportedOffset{{Group: "auditors"}}}},
		{remoting.CodeImportReport, topic, nil},
		{remoting.CodeFeed, nil, &remoting.Feed{Topic: orders, Name: "file", Mark: remoting.FeedMark{Number: 1}, Records: copied, Timers: true}},
		{remoting.CodeForward, nil, &remoting.Forward{Group: billing, Topic: orders, Step: remoting.ForwardBegin, To: "elsewhere"}},
		{remoting.CodeReadLog, nil, &logcopy.Request{From: 2}},
	}
}

// A spoiler puts values at the edges of their ranges, and its text, into requests.
type spoiler struct {
	*rand.Rand
	text string
}

func (s spoiler) spoil(request *typedRequest) {
	fields := slices.Concat(fieldsOf(reflect.ValueOf(request.Header)), fieldsOf(reflect.ValueOf(request.Body)))
	for range min(len(fields), s.IntN(4)) {
		switch v := fields[s.IntN(len(fields))]; {
		case v.CanInt():
			v.SetInt(s.number(v.Int()))
		case v.CanUint():
			v.SetUint(uint64(s.number(int64(v.Uint()))))
		case v.Kind() == reflect.Bool:
			v.SetBool(!v.Bool())
		case v.Kind() == reflect.String:
			v.SetString(s.words(v.String()))
		case v.Type() == reflect.TypeFor[[]byte]():
			v.SetBytes([]byte(s.words(string(v.Bytes()))))
		case v.Kind() == reflect.Slice && s.IntN(2) == 0:
			v.Set(reflect.AppendSlice(v, v))
		default:
			v.SetZero()
		}
	}
}

func fieldsOf(v reflect.Value) (fields []reflect.Value) {
	if v.CanSet() && v.Kind() != reflect.Struct {
		fields = append(fields, v)
	}
	switch {
	case v.Kind() == reflect.Pointer:
		fields = append(fields, fieldsOf(v.Elem())...)
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fields = append(fields, fieldsOf(field)...)
		}
	case v.Kind() == reflect.Slice && v.Type() != reflect.TypeFor[[]byte]():
		for _, item := range v.Seq2() {
			fields = append(fields, fieldsOf(item)...)
		}
	}
	return fields
}

func (s spoiler) number(sound int64) int64 {
	edges := []int64{sound, 0, math.MaxInt32, math.MaxInt64, s.Int64N(16), s.Int64N(8 << 10), 1 << s.IntN(64), -1 << s.IntN(64)}
	return edges[s.IntN(len(edges))] + s.Int64N(3) - 1
}

func (s spoiler) words(sound string) string {
	at := s.IntN(len(sound) + 1)
	number := strconv.FormatInt(s.number(0), 10)
	choices := []string{
		"", s.text, sound[:at], sound[:at] + s.text + sound[at:], sound + sound, strings.Repeat("x", 1<<s.IntN(17)),
		sound[:at] + string([]byte{byte(s.number(0))}) + sound[min(at+1, len(sound)):],
		strings.TrimRight(sound, "0123456789\x02") + number, // The value of the last property or attribute.
		payments, remoting.RetryTopic(billing), remoting.DeadLetterTopic(billing),
	}
	return choices[s.IntN(len(choices))]
}
