package main

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/tools/interop/bench/internal/product"
	"github.com/perigeemq/perigeemq/tools/interop/bench/internal/report"
)

func TestEveryGoalComparesCellsOfItsRowUnderTheSameLoad(t *testing.T) {
	for _, r := range plan() {
		cells := map[report.Key]cell{}
		for _, c := range r.cells {
			cells[c.Key] = c
		}
		if len(cells) < len(r.cells) {
			t.Errorf("%s has two cells of one name", r.name)
		}
		for _, g := range r.goals {
			of, over := cells[g.Of], cells[g.Over]
			if of.Product != product.Perigee || over.Key != g.Over || g.Over != (report.Key{}) && of.size != over.size {
				t.Errorf("%s: %+v", r.name, g)
			}
			if over.Product == product.RocketMQ && (of.Variant != over.Variant || of.batch != over.batch) {
				t.Errorf("%s gives RocketMQ another load", r.name)
			}
		}
	}
}

func TestARowWithReplicasSaysSo(t *testing.T) {
	for _, r := range plan() {
		replicated := r.replicas > 1 || slices.ContainsFunc(r.cells, func(c cell) bool { return c.replicas > 1 })
		if text := r.durability(); strings.Contains(text, "three") != replicated {
			t.Errorf("%s says: %s", r.name, text)
		}
	}
}

func TestOnlyAWholeRunIsPublished(t *testing.T) {
	whole := options{Method: report.Method{Rounds: fullRounds, Seconds: fullSeconds}}
	if !whole.whole() {
		t.Error("the defaults are not published")
	}
	for i, edit := range []func(*options){
		func(o *options) { o.rows = []string{"single"} },
		func(o *options) { o.products = []string{"nats"} },
		func(o *options) { o.Settings = []string{"a=b"} },
		func(o *options) { o.Rounds-- },
		func(o *options) { o.Seconds-- },
		func(o *options) { o.JVMWarmUp = 1 },
		func(o *options) { o.Profiled = true },
		func(o *options) { o.Smoke = true },
	} {
		o := whole
		if edit(&o); o.whole() {
			t.Errorf("edit %d is published: %+v", i, o)
		}
	}
}

func TestFlagsChooseRowsAndProducts(t *testing.T) {
	rows, err := choose(plan(), []string{"batched", "replicated"}, []string{"kafka"})
	if err != nil || len(rows) != 1 || len(rows[0].cells) != 2 || rows[0].cells[0].Product != product.Kafka || rows[0].cells[1].Product != product.Kafka {
		t.Errorf("choose() = %+v, %v", rows, err)
	}
	for flags, want := range map[string]string{
		"--rows=singel":                  "choose from single, batched",
		"--products=pulsar":              `--products has "pulsar"`,
		"--rows=single --products=kafka": "none of those rows",
		"--rounds=0":                     "--rounds must be",
		"--set=fast":                     "KEY=VALUE",
	} {
		err := newApp(io.Discard, io.Discard).RunContext(t.Context(), strings.Fields("bench "+flags))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", flags, err, want)
		}
	}
}

func TestAResumedRunKeepsOnlyRowsThatAreComplete(t *testing.T) {
	r := plan()[0]
	for name, tc := range map[string]struct {
		edit func(*report.Row)
		kept bool
	}{
		"complete":        {func(*report.Row) {}, true},
		"a cell failed":   {func(r *report.Row) { r.Cells[1].Error = "lost" }, false},
		"a round missing": {func(r *report.Row) { r.Cells[1].Runs = nil }, false},
		"a peer left out": {func(r *report.Row) { r.Cells = slices.Delete(r.Cells, 1, 2) }, false},
	} {
		old := r.blank()
		for i := range old.Cells {
			old.Cells[i].Runs = make([]report.Run, 1)
		}
		tc.edit(&old)
		if _, kept := r.keptFrom(report.Results{Method: report.Method{Rounds: 1}, Rows: []report.Row{old}}); kept != tc.kept {
			t.Errorf("%s: kept = %v", name, kept)
		}
	}
}

func TestARunIsShortenedToFitTheDisk(t *testing.T) {
	for rate, want := range map[float64]time.Duration{0: 5 * time.Second, 0.5e9: 5 * time.Second, 1.5e9: 4*time.Second - leadIn, 9e9: time.Second} {
		if got := fit(5*time.Second, 6e9, rate); got != want {
			t.Errorf("at %g bytes a second a run takes %v, want %v", rate, got, want)
		}
	}
}
