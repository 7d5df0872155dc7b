package store_test

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

func TestReadKeepsToItsLimitsAndFilters(t *testing.T) {
	o := start(t, tiny(t))
	sent := numbered(orders, 10, 70)
	for i := range sent {
		sent[i].tag = []string{"paid", "sent", "sent"}[i%3]
	}
	o.send(sent...)
	size := len(sent[0].appendTo(nil)) - store.ChecksumSize
	paid := func(hash int64) bool { return hash == record.TagHash("paid") }
	tenth := func(rec record.View) bool { return rec.QueueOffset()%10 == 0 }

	for name, tc := range map[string]struct {
		request store.ReadRequest
		want    []int
		next    int64
	}{
		"a count":             {store.ReadRequest{Offset: 18, MaxCount: 3}, []int{18, 19, 20}, 21},
		"bytes":               {store.ReadRequest{MaxBytes: 2 * size}, []int{0, 1}, 2},
		"a byte too few":      {store.ReadRequest{MaxBytes: 2*size - 1}, []int{0}, 1},
		"less than a record":  {store.ReadRequest{MaxBytes: 1}, []int{0}, 1},
		"the end":             {store.ReadRequest{Offset: 58}, []int{58, 59}, 60},
		"at the end":          {store.ReadRequest{Offset: 60}, nil, 60},
		"past the end":        {store.ReadRequest{Offset: math.MaxInt64}, nil, math.MaxInt64},
		"before the start":    {store.ReadRequest{Offset: -1}, nil, -1},
		"a tag":               {store.ReadRequest{Offset: 1, MatchTag: paid, MaxCount: 2}, []int{3, 6}, 7},
		"a scan":              {store.ReadRequest{Offset: 1, MatchTag: paid, MaxScan: 4}, []int{3}, 5},
		"a scan of no match":  {store.ReadRequest{Offset: 1, MatchTag: paid, MaxScan: 2}, nil, 3},
		"a filter":            {store.ReadRequest{Offset: 31, Match: tenth}, []int{40, 50}, 60},
		"a filter and bytes":  {store.ReadRequest{Match: tenth, MaxBytes: size}, []int{0}, 10},
		"a tag and a filter":  {store.ReadRequest{MatchTag: paid, Match: tenth}, []int{0, 30}, 60},
		"the largest numbers": {store.ReadRequest{Offset: 59, MaxCount: math.MaxInt, MaxScan: math.MaxInt}, []int{59}, 60},
	} {
		t.Run(name, func(t *testing.T) {
			tc.request.Queue = orders
			result, err := o.Read(background, tc.request, []byte("head"))
			must(t, err)
			var want []message
			for _, offset := range tc.want {
				want = append(want, sent[offset])
			}
			wantRecords(t, split(t, result.Records[len("head"):]), want)
			if result.Count != len(want) || result.Next != tc.next || result.First != 0 || result.End != 60 {
				t.Errorf("count %d, next %d, bounds [%d, %d); want %d, %d, [0, 60)",
					result.Count, result.Next, result.First, result.End, len(want), tc.next)
			}
		})
	}
}

func TestReadNamesTheStoreHost(t *testing.T) {
	o := start(t, tiny(t))
	o.send(message{queue: orders, body: "a"}, message{queue: orders, body: "b"})
	for _, host := range []string{"127.0.0.1:10911", "[::1]:10911"} {
		result, err := o.Read(background, store.ReadRequest{Queue: orders, StoreHost: netip.MustParseAddrPort(host)}, nil)
		must(t, err)
		if last := split(t, result.Records)[1]; last.StoreHost().String() != host || string(last.Body()) != "b" {
			t.Errorf("got %q from %v, want b from %s", last.Body(), last.StoreHost(), host)
		}
	}
}

func TestLargeAndSmallMessagesAreReadHotAndCold(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		config.FileSize, config.FS = 32<<20, nil
		o := start(t, config)
		var sent []message
		for i := range 20 {
			sent = append(sent, message{queue: orders, body: strings.Repeat(string(rune('a'+i)), i%4*i%4*(2<<20)+i)})
		}
		o.wantQueue(orders, o.send(sent...))
	})
}

func TestNothingIsVisibleBeforeItIsPublished(t *testing.T) {
	o := start(t, tiny(t))
	sent := numbered(orders, 0, 3)
	must(t, o.append(sent...))
	must(t, o.applyEntry(o.entries(1, 2)[0]))
	if _, end := o.Bounds(orders); end != 0 || o.Holds(orders, 0, sent[0].placed) {
		t.Error("a record is visible")
	}
	o.Publish()
	o.wantAll(orders, sent)
}

func TestOffsetsAreFoundByTimeAndPosition(t *testing.T) {
	o := start(t, tiny(t))
	sent := numbered(orders, 0, 80)
	for i := range sent {
		sent[i].time = int64(100 + i/4*10)
	}
	o.send(sent...)
	for at, want := range map[int64]int64{0: 0, 100: 0, 101: 4, 250: 60, 290: 76, 291: 80} {
		if got, err := o.OffsetAtTime(orders, at); got != want || err != nil {
			t.Errorf("OffsetAtTime(%d) = %d, %v, want %d", at, got, err, want)
		}
	}
	for at, want := range map[int64]int64{0: 0, sent[40].placed: 40, sent[40].placed + 1: 41, math.MaxInt64: 80} {
		if got, err := o.OffsetAtPosition(orders, at); got != want || err != nil {
			t.Errorf("OffsetAtPosition(%d) = %d, %v, want %d", at, got, err, want)
		}
	}
	if got, err := o.StoreTime(orders, 79); got != 290 || err != nil {
		t.Errorf("StoreTime(79) = %d, %v, want 290", got, err)
	}
	_, err := o.StoreTime(orders, 80)
	wantError(t, err, store.ErrNotFound)
}

func TestAPositionFromAClientIsHarmless(t *testing.T) {
	o := start(t, tiny(t))
	o.send(message{queue: orders})
	forged := message{queue: orders, body: "forged"}
	sent := o.send(message{queue: orders, body: string(forged.appendTo(nil))})[0]
	imitation := sent.placed + 88 + store.ChecksumSize

	var found []int64
	for position := int64(-10); position < o.Log().End().Position+10; position++ {
		if _, err := o.ReadRecord(position, nil); err == nil {
			found = append(found, position)
		} else {
			wantError(t, err, store.ErrNotFound)
		}
	}
	if want := []int64{store.EntryHeaderSize + store.ChecksumSize, sent.placed, imitation}; !slices.Equal(found, want) {
		t.Errorf("records are at %v, want %v", found, want)
	}
	if !o.Holds(orders, 1, sent.placed) || o.Holds(orders, 0, imitation) {
		t.Error("Holds does not tell the record from its imitation")
	}
}

func TestAQueuesOffsetsAreConsecutive(t *testing.T) {
	o := start(t, tiny(t))
	dispatch := func(offset int64) error {
		m := message{queue: orders, offset: offset}
		return o.Dispatch(orders.Topic, m.appendTo(nil)[store.ChecksumSize:])
	}
	if dispatch(-1) == nil {
		t.Error("a negative offset was taken")
	}
	must(t, dispatch(500))
	if dispatch(500) == nil || dispatch(502) == nil {
		t.Error("a repeat or a gap was taken")
	}
	must(t, dispatch(501))
	o.Publish()
	if first, end := o.Bounds(orders); first != 500 || end != 502 {
		t.Errorf("Bounds() = %d, %d, want 500, 502", first, end)
	}
}

func TestAnEmptiedQueueRemembersItsEnd(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(refunds, 0, 3)...)
	o.send(numbered(orders, 0, 100)...)
	must(t, o.trim(100))
	must(t, o.checkpoint())
	o.restart()
	if first, end := o.Bounds(refunds); first != 3 || end != 3 {
		t.Errorf("Bounds() = %d, %d, want 3, 3", first, end)
	}
	o.wantAll(refunds, o.send(numbered(refunds, 3, 5)...))
}

func TestADroppedTopicStaysGone(t *testing.T) {
	o := start(t, tiny(t))
	o.send(numbered(orders, 0, 3)...)
	kept := o.send(numbered(refunds, 0, 3)...)
	o.DropTopic(orders.Topic)
	must(t, o.checkpoint())
	if o.restart(); !slices.Equal(o.Queues(), []store.QueueID{refunds}) {
		t.Errorf("Queues() = %v, want only %v", o.Queues(), refunds)
	}
	o.wantAll(refunds, kept)
}
