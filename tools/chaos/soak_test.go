package main

import (
	"io"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/vitals"
)

func TestASoakFailsIfItLeaksOrHasShownNothing(t *testing.T) {
	type tally = map[string]int64
	for name, tc := range map[string]struct {
		damage func(*soakResult, tally)
		want   history.Promise
	}{
		"all is well":          {func(*soakResult, tally) {}, ""},
		"a kind is missing":    {func(_ *soakResult, kinds tally) { kinds["batches"] = 0 }, everyKind},
		"a log is not trimmed": {func(r *soakResult, _ tally) { r.trimmed[1] = 3 }, retentionRuns},
		"a store is too large": {func(r *soakResult, _ tally) { r.watches[0].series[1][vitals.Store] = 2 * largestStore }, retentionRuns},
		"goroutines pile up":   {func(r *soakResult, _ tally) { r.watches[0].series[2][vitals.Goroutines] = 100 }, nothingLeaks},
		"readings are missing": {func(r *soakResult, _ tally) { r.watches[0].series = nil }, nothingLeaks},
	} {
		r, kinds := soakResult{trimmed: []int64{600, 600, 600}}, tally{"batches": 1}
		r.watch("n0", true).series = make(vitals.Series, 3)
		tc.damage(&r, kinds)
		var violations history.Violations
		r.report(io.Discard, 30*time.Minute, maps.All(kinds), &violations)
		var got history.Promise
		for _, v := range violations {
			got += v.Promise
		}
		if got != tc.want {
			t.Errorf("%s: violations = %v, want %q", name, violations, tc.want)
		}
	}
}

func TestBlowsCanBeKeptOffTheLeader(t *testing.T) {
	d, err := newDealer(1, 5, faults, nil)
	if err != nil {
		t.Fatal(err)
	}
	for range 100 {
		b := d.next().offTheLeader()
		if b.leader || b.topples || b.ranks[4] != 0 || !slices.Equal(slices.Sorted(slices.Values(b.ranks)), []int{0, 1, 2, 3, 4}) {
			t.Errorf("%s hits the first %d of %v", b.name, b.victims, b.ranks)
		}
	}
}
