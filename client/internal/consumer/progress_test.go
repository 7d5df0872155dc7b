package consumer

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/perigeemq/perigeemq/remoting/record"
)

func TestOffsetIsAlwaysTheFirstUnfinishedMessage(t *testing.T) {
	type message struct {
		span  *span
		index int
	}
	rapid.Check(t, func(t *rapid.T) {
		next := int64(100)
		p := newProgress(next)
		var open []message
		t.Repeat(map[string]func(*rapid.T){
			"pull": func(t *rapid.T) {
				var records []record.View
				for _, matches := range rapid.SliceOfN(rapid.Bool(), 0, 5).Draw(t, "matches") {
					if matches {
						records = append(records, record.Append(nil, &record.Message{QueueOffset: next}))
					}
					next++
				}
				s := p.add(records, 10, next)
				for i := range records {
					open = append(open, message{s, i})
				}
			},
			"finish": func(t *rapid.T) {
				if len(open) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(open)-1).Draw(t, "which")
				p.finish(open[i].span, open[i].index, open[i].index+1)
				open = slices.Delete(open, i, i+1)
			},
			"": func(t *rapid.T) {
				want, spans := next, map[*span]bool{}
				for _, m := range open {
					want, spans[m.span] = min(want, m.span.records[m.index].QueueOffset()), true
				}
				if got := p.offset(); got != want {
					t.Fatalf("offset() = %d, want %d", got, want)
				}
				if messages, bytes := p.held(); messages != len(open) || bytes != 10*len(spans) {
					t.Fatalf("held() = %d, %d; want %d, %d", messages, bytes, len(open), 10*len(spans))
				}
			},
		})
	})
}
