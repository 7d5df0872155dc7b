package main

import (
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/vitals"
)

// What a soak adds to the promises.
const (
	everyKind     history.Promise = "a soak meets every kind of work"
	retentionRuns history.Promise = "retention trims the log and bounds the store"
	nothingLeaks  history.Promise = "a server that runs on holds no more than it did"
)

const (
	fewestTrimsAMinute = 5
	// largestStore leaves room for the caches, the reserve, and trimmed files that wait for a checkpoint.
	largestStore = 4 * soakLogSize
)

// A soakResult is what a soak has measured besides its history.
type soakResult struct {
	watches []*watch
	reign   reign
	trimmed []int64 // By replica: the files that have gone, at least.
}

// A watch is one server's readings at comparable moments.
type watch struct {
	name string
	// judged is false for a server that faults end, whose figures go by how lately it was started.
	judged bool
	series vitals.Series
}

// A reign finds the longest that the survivor was seen to lead in one term.
type reign struct {
	term    uint64
	since   time.Time
	longest time.Duration
}

func (r *reign) note(term uint64, now time.Time) {
	if term != r.term || r.since.IsZero() {
		r.term, r.since = term, now
	}
	r.longest = max(r.longest, now.Sub(r.since))
}

func (r *soakResult) watch(name string, judged bool) *watch {
	i := slices.IndexFunc(r.watches, func(w *watch) bool { return w.name == name })
	if i < 0 {
		i, r.watches = len(r.watches), append(r.watches, &watch{name: name, judged: judged})
	}
	return r.watches[i]
}

// report prints the result, and adds what is wrong with it to the violations.
func (r *soakResult) report(out io.Writer, duration time.Duration, tally iter.Seq2[string, int64], violations *history.Violations) {
	for kind, count := range tally {
		fmt.Fprintf(out, "%8d %s\n", count, kind)
		if count == 0 {
			violations.Report(everyKind, "there were no %s", kind)
		}
	}
	slices.SortFunc(r.watches, func(a, b *watch) int { return strings.Compare(a.name, b.name) })
	var peak float64
	for _, w := range r.watches {
		w.report(out, violations)
		for _, reading := range w.series {
			peak = max(peak, reading[vitals.Store])
		}
	}
	fmt.Fprintf(out, "the longest leadership lasted %v or more\n", r.reign.longest.Round(time.Second))

	trimmed := slices.Min(r.trimmed)
	fmt.Fprintf(out, "each log has lost %d files or more, and the largest store took %.1f MiB\n", trimmed, peak/(1<<20))
	if want := int64(fewestTrimsAMinute * duration.Minutes()); trimmed < want {
		violations.Report(retentionRuns, "a replica had lost %d files, and not %d", trimmed, want)
	}
	if peak > largestStore {
		violations.Report(retentionRuns, "a store took more than %d MiB", largestStore>>20)
	}
}

func (w *watch) report(out io.Writer, violations *history.Violations) {
	if len(w.series) < vitals.FewestReadings {
		if w.judged {
			violations.Report(nothingLeaks, "%s was measured only %d times, which shows nothing", w.name, len(w.series))
		}
		return
	}
	caveat := ""
	if !w.judged {
		caveat = " (not judged)"
	}
	fmt.Fprintf(out, "%s%s, by thirds of %d readings less the warm-up:\n", w.name, caveat, len(w.series))
	for figure := range vitals.Figures {
		trend := w.series.Trend(figure)
		switch {
		case trend.Thirds[2] == 0: // A NameServer has no store.
		case !w.judged || trend.Flat():
			fmt.Fprintln(out, " ", trend)
		default:
			fmt.Fprintln(out, " ", trend, "EXCEEDED")
			violations.Report(nothingLeaks, "%s grew in its %v", w.name, figure)
		}
	}
}
