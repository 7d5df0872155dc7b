package producer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestAMessageArrivesAsItWasSentAndCreatesItsTopic(t *testing.T) {
	r := newRig(t, 0)
	m := client.Message{
		Topic: topic, Body: []byte("\x00\xff订单"), Tag: "已付", Keys: []string{"a", "b"}, OrderKey: "c d", DedupKey: "e",
		Properties: map[string]string{"region": "eu", "note": "line\nbreak"},
	}
	receipt := send(t, r.c, m)
	got := r.Messages(t, topic) // At once: a send that created a topic must be readable.
	if len(got) != 1 || !reflect.DeepEqual(got[0].Message, m) || receipt != (client.Receipt{ID: got[0].ID, Queue: got[0].Queue}) {
		t.Fatalf("sent %+v with %+v, and read %+v", m, receipt, got)
	}
	if queues, err := r.c.Admin().Queues(r.ctx, topic); err != nil || len(queues) != 4 {
		t.Errorf("Queues() = %v, %v; want 4", queues, err)
	}
}

func TestASendCopiesItsMessage(t *testing.T) {
	r := newRig(t, 1)
	m := message("a")
	for _, b := range []byte("abc") {
		m.Body[0] = b
		r.c.SendAsync(r.ctx, m, nil)
	}
	m.Body[0] = 'x'
	must(t, r.c.Flush(r.ctx))
	r.expect("a", "b", "c")
}

func TestMessagesWithoutAKeyTakeTurnsOverTheQueues(t *testing.T) {
	r := newRig(t, 4)
	counts := map[int]int{}
	for range 12 {
		counts[send(t, r.c, message("m")).Queue.ID]++
	}
	if want := map[int]int{0: 3, 1: 3, 2: 3, 3: 3}; !reflect.DeepEqual(counts, want) {
		t.Errorf("the queues got %v", counts)
	}
}

func TestAKeyGoesWhereApachesJavaClientSendsIt(t *testing.T) {
	r := newRig(t, 7)
	// The absolute value of String.hashCode() % 7. The hash of the last is the least int.
	for key, want := range map[string]int{"a": 97 % 7, "hello": 99162322 % 7, "polygenelubricants": (1 << 31) % 7} {
		if got := send(t, r.c, keyed(key, "m")).Queue.ID; got != want {
			t.Errorf("key %q went to queue %d, want %d", key, got, want)
		}
	}
}

func TestABadMessageIsRefusedAtOnceWithItsCause(t *testing.T) {
	r := newRig(t, 1)
	for mention, tc := range map[string]struct {
		spoil func(*client.Message)
		want  error
	}{
		"topic name is empty": {func(m *client.Message) { m.Topic = "" }, client.ErrInvalid},
		`contains '/'`:        {func(m *client.Message) { m.Topic = "a/b" }, client.ErrInvalid},
		"Body is empty":       {func(m *client.Message) { m.Body = nil }, client.ErrInvalid},
		"MaxMessageBytes":     {func(m *client.Message) { m.Body = make([]byte, 4<<20+1) }, client.ErrTooLarge},
		"Keys":                {func(m *client.Message) { m.Keys = []string{"two words"} }, client.ErrInvalid},
		"tag":                 {func(m *client.Message) { m.Tag = "a || b" }, client.ErrInvalid},
		"OrderKey":            {func(m *client.Message) { m.OrderKey = "a\x02TAGS\x01b" }, client.ErrInvalid},
		"TRAN_MSG":            {func(m *client.Message) { m.Properties = map[string]string{"TRAN_MSG": "true"} }, client.ErrInvalid},
		"note":                {func(m *client.Message) { m.Properties = map[string]string{"note": "a\x02b"} }, client.ErrInvalid},
		"move data":           {func(m *client.Message) { m.Properties = map[string]string{"p": strings.Repeat("x", 1<<15)} }, client.ErrTooLarge},
		"choose one":          {func(m *client.Message) { m.Delay, m.DeliverAt = time.Hour, time.Now() }, client.ErrInvalid},
	} {
		m := message("bad")
		tc.spoil(&m)
		_, err := r.c.Send(r.ctx, m)
		var asyncErr error
		r.c.SendAsync(r.ctx, m, func(_ client.Receipt, err error) { asyncErr = err })
		_, batchErr := r.c.SendBatch(r.ctx, []client.Message{m, m})
		for _, err := range []error{err, asyncErr, batchErr, r.c.SendOneWay(r.ctx, m)} {
			if expectError(t, err, tc.want, client.ErrFinal); err != nil && !strings.Contains(err.Error(), mention) {
				t.Errorf("error %q does not mention %q", err, mention)
			}
		}
	}
	send(t, r.c, message("good"))
	r.expect("good")
}

func TestTheLargestMessageIsTaken(t *testing.T) {
	r := newRig(t, 1)
	m := client.Message{Topic: topic, Body: make([]byte, 4<<20), Properties: map[string]string{"p": strings.Repeat("x", 32000)}}
	send(t, r.ClientWith(t, client.Config{BufferBytes: 1 << 10}), m)
	if got := stored(t, r.c); len(got) != 1 || !reflect.DeepEqual(got[0].Message, m) {
		t.Error("it did not come back whole")
	}
}

func TestABatchIsStoredSideBySideOrNotAtAll(t *testing.T) {
	r := newRig(t, 3)
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() {
			for range 20 {
				got, err := r.c.SendBatch(r.ctx, []client.Message{message("1"), message("2"), message("3")})
				if err != nil || len(got) != 3 || got[2].Queue != got[0].Queue || got[2].Offset != got[0].Offset+2 {
					t.Errorf("SendBatch() = %+v, %v", got, err)
				}
			}
		})
	}
	senders.Wait()

	tooLate := message("3")
	tooLate.Delay = 10 * 365 * 24 * time.Hour // Only the broker knows its limit.
	_, err := r.c.SendBatch(r.ctx, []client.Message{message("1"), tooLate})
	expectError(t, err, client.ErrFinal)
	_, err = r.c.SendBatch(r.ctx, []client.Message{keyed("a", "1"), keyed("b", "2")})
	expectError(t, err, client.ErrInvalid)
	large := client.Message{Topic: topic, Body: make([]byte, 3<<20)}
	_, err = r.c.SendBatch(r.ctx, []client.Message{large, large})
	expectError(t, err, client.ErrTooLarge)

	all := stored(t, r.c)
	for _, d := range all {
		if int64(d.Body[0]-'1') != d.Offset%3 {
			t.Fatalf("offset %d of %v holds %q", d.Offset, d.Queue, d.Body)
		}
	}
	if len(all) != 8*20*3 {
		t.Errorf("%d messages are stored", len(all))
	}
}

func TestADelayedMessageInABatchTakesNoOffset(t *testing.T) {
	r := newRig(t, 1)
	later := message("later")
	later.Delay = time.Hour
	got, err := r.c.SendBatch(r.ctx, []client.Message{later, message("a"), later, message("b")})
	must(t, err)
	for i, want := range []int64{client.NoOffset, 0, client.NoOffset, 1} {
		if got[i].Offset != want || got[i].ID == "" {
			t.Errorf("receipt %d is %+v, want offset %d", i, got[i], want)
		}
	}
	r.expect("a", "b")
	r.Advance(time.Hour)
	r.await("a", "b", "later", "later")
}

func TestCompressionShrinksWhatItCanAndIsUndone(t *testing.T) {
	r := newRig(t, 1)
	text, noise := bytes.Repeat([]byte("order "), 1<<20), make([]byte, 8<<10) // The text fits only when compressed.
	rand.Read(noise)
	var want []string
	for _, format := range []client.Compression{client.CompressZlib, client.CompressLZ4, client.CompressZstd} {
		var size atomic.Int64
		c := r.tapped(client.Config{Compression: format}, testkit.Tap{Requests: func(f *remoting.Frame) error {
			size.Store(int64(len(f.Body)))
			return nil
		}})
		for _, tc := range []struct {
			body    []byte
			shrinks bool
		}{{text, true}, {text[:4<<10], true}, {text[:4<<10-1], false}, {noise, false}} {
			send(t, c, client.Message{Topic: topic, Body: tc.body})
			if sent := int(size.Load()); tc.shrinks != (sent < len(tc.body)) || sent > len(tc.body)+100 {
				t.Errorf("format %d sent %d bytes for %d", format, sent, len(tc.body))
			}
			want = append(want, string(tc.body))
		}
	}
	r.expect(want...)
}

func TestEachLevelOfAcksWaitsForWhatItSays(t *testing.T) {
	for name, tc := range map[string]struct {
		config     client.Config
		acks       remoting.Acks
		idempotent bool
		offset     int64
	}{
		"default": {client.Config{}, remoting.AcksAll, true, 0},
		"all":     {client.Config{DisableIdempotence: true}, remoting.AcksAll, false, 0},
		"leader":  {client.Config{Acks: client.AcksLeader, DisableIdempotence: true}, remoting.AcksLeader, false, 0},
		"none":    {client.Config{Acks: client.AcksNone, DisableIdempotence: true}, remoting.AcksNone, false, client.NoOffset},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			c := r.tapped(tc.config, testkit.Tap{Requests: func(f *remoting.Frame) error {
				var h remoting.ProduceHeader
				err := f.DecodeHeader(&h)
				if h.Acks != tc.acks || (h.ProducerID != 0) != tc.idempotent || f.IsOneWay() != (tc.acks == remoting.AcksNone) {
					t.Errorf("the request was %+v with flags %d", h, f.Flags)
				}
				return err
			}})
			if receipt := send(t, c, message("m")); receipt.Offset != tc.offset {
				t.Errorf("the receipt is %+v", receipt)
			}
			r.await("m")
		})
	}
}

func TestOneWaySendsAreWrittenByClose(t *testing.T) {
	r := newRig(t, 1)
	c := r.Client(t)
	var want []string
	for range 500 {
		want = append(want, rand.Text())
		must(t, c.SendOneWay(r.ctx, message(want[len(want)-1])))
	}
	must(t, c.Close(r.ctx))
	r.await(want...)
}

func TestAnIdleClientSendsAtOnceAndABusyOneBatches(t *testing.T) {
	r := newRig(t, 1)
	answers := newGate(t)
	var batches atomic.Int64
	c := r.tapped(client.Config{Hooks: client.Hooks{Sent: func(client.SendEvent) { batches.Add(1) }}}, testkit.Tap{Answers: answers.hold})
	l := &ledger{t: t}
	l.send(c, 1)
	answers.awaitArrival(t) // With no Flush, and no company.
	l.send(c, 5000)
	answers.open()
	l.expectAllStored(c, r.c)
	if n := batches.Load(); n > 50 {
		t.Errorf("5001 small messages took %d batches", n)
	}
}

func TestAFullBufferBlocksInsteadOfGrowing(t *testing.T) {
	const buffer, size = 256 << 10, 8 << 10
	r := newRig(t, 1)
	requests := newGate(t)
	c := r.tapped(client.Config{BufferBytes: buffer}, testkit.Tap{Requests: requests.hold})
	accepted, refusal := 0, make(chan error, 1)
	for ; len(refusal) == 0 && accepted <= buffer/size+1; accepted++ {
		c.SendAsync(within(t, 200*time.Millisecond), client.Message{Topic: topic, Body: make([]byte, size)}, func(_ client.Receipt, err error) {
			if err != nil {
				refusal <- err
			}
		})
	}
	expectError(t, testkit.Receive(t, refusal), client.ErrBusy, client.ErrRetriable, context.DeadlineExceeded)

	var sender sync.WaitGroup
	sender.Go(func() { c.SendAsync(r.ctx, message("patient"), nil) })
	requests.open()
	sender.Wait()
	must(t, c.Flush(r.ctx))
	if got := r.bodies(); len(got) != accepted || got[len(got)-1] != "patient" || accepted < buffer/size/4 {
		t.Errorf("%d messages are stored, of %d", len(got), accepted)
	}
}

func TestCallbacksComeInTheQueuesOrder(t *testing.T) {
	r := newRig(t, 2)
	next := map[client.Queue]int64{}
	for range 20000 {
		r.c.SendAsync(r.ctx, message("m"), func(receipt client.Receipt, err error) {
			if err != nil || receipt.Offset != next[receipt.Queue] {
				t.Errorf("got %+v, %v; want offset %d", receipt, err, next[receipt.Queue])
			}
			next[receipt.Queue] = receipt.Offset + 1
		})
	}
	must(t, r.c.Flush(r.ctx))
	var total int64
	for _, count := range next {
		total += count
	}
	if total != 20000 {
		t.Errorf("Flush returned after %d callbacks", total)
	}
}

func TestHooksSeeEveryBatchAndRetryAndCarryTheTrace(t *testing.T) {
	type traceKey struct{}
	r := newRig(t, 1)
	sent, retried := make(chan client.SendEvent, 8), make(chan client.SendEvent, 8)
	c := r.tapped(client.Config{Hooks: client.Hooks{
		Inject: func(ctx context.Context, set func(name, value string)) {
			set("traceparent", ctx.Value(traceKey{}).(string))
		},
		Sent:    func(e client.SendEvent) { sent <- e },
		Retried: func(e client.SendEvent) { retried <- e },
	}}, testkit.Tap{Requests: testkit.Times(2, remoting.DiskFull)})
	m := message("m")
	m.Properties = map[string]string{"region": "eu"}
	receipt, err := c.Send(context.WithValue(r.ctx, traceKey{}, "00-abc"), m)
	must(t, err)

	if e := testkit.Receive(t, sent); e.Queue != receipt.Queue || e.Messages != 1 || e.Attempts != 3 || e.Err != nil || e.Bytes == 0 || e.Age <= 0 {
		t.Errorf("Sent got %+v", e)
	}
	for range 2 {
		expectError(t, testkit.Receive(t, retried).Err, client.ErrDiskFull, client.ErrRetriable)
	}
	if got := stored(t, r.c)[0].Properties; got["traceparent"] != "00-abc" || got["region"] != "eu" || len(m.Properties) != 1 {
		t.Errorf("the stored properties are %v, and the caller's %v", got, m.Properties)
	}
}
