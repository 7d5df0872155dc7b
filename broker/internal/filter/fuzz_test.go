package filter

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
	"github.com/perigeemq/perigeemq/remoting/record"
)

func FuzzFilter(f *testing.F) {
	for _, conditions := range outcomes {
		for _, condition := range conditions {
			f.Add(condition, "5")
		}
	}
	for _, n := range []string{"", "-", "+7", "007", "1_0", "9223372036854775807", "9223372036854775808", "-9223372036854775808"} {
		f.Add("n > 0", n)
	}
	f.Add("paid || 订单||", "paid")
	f.Fuzz(func(t *testing.T, expression, value string) {
		want, err := strconv.ParseInt(value, 10, 64)
		if got := readInteger([]byte(value)); (got.kind == integer) != (err == nil) || err == nil && got.integer != want {
			t.Errorf("readInteger(%q) = %+v, want %d, %v", value, got, want, err)
		}

		value = value[:min(len(value), 100)]
		m := message("n="+value, "region=eu", "TAGS="+value)
		holds := func(kind, expression string) (matches bool) {
			fuzztest.Proportionate(t, len(expression), func() {
				parsed, err := Parse(kind, expression)
				if err != nil && !errors.Is(err, ErrInvalid) {
					t.Fatalf("Parse(%s, %q) = %v", kind, expression, err)
				}
				matches = err == nil && parsed.Match(m)
			})
			return matches
		}
		if holds(KindSQL, expression) && holds(KindSQL, "NOT ("+expression+"\n)") {
			t.Error("the condition and its negation both hold")
		}
		if tags, err := Parse(KindTag, expression); err == nil && tags != nil && holds(KindTag, expression) {
			if tag := m.Properties().Get("TAGS"); !slices.Contains(tags.hashes, record.TagHash(tag)) {
				t.Errorf("the tag %q matches, but its hash would hide it", tag)
			}
		}
	})
}
