package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

// A result is what a run has measured and found.
type result struct {
	resumes   []time.Duration // From each heal to an acknowledged send.
	failovers []time.Duration // From each kill of a healthy group's leader to an acknowledged send.

	checked                                 bool // The rest is set.
	accepted, deadLetters, commits, lookUps int
	dropped                                 int64
	violations                              history.Violations
}

// judge prints the result, and returns an error if a promise was broken.
func (r *result) judge(out io.Writer, o options) error {
	if !r.checked {
		return nil
	}
	fmt.Fprintf(out, "%d messages acknowledged, %d dead letters, %d offset commits, %d look-ups, %d answers dropped\n",
		r.accepted, r.deadLetters, r.commits, r.lookUps, r.dropped)
	slow := 0
	for _, measure := range []struct {
		after string
		times []time.Duration
		limit time.Duration
	}{{"heals", r.resumes, o.resumeWithin}, {"leader kills", r.failovers, o.failOverWithin}} {
		if len(measure.times) == 0 {
			continue
		}
		times := slices.Sorted(slices.Values(measure.times))
		slowest := times[len(times)-1]
		fmt.Fprintf(out, "after %d %s sends resumed in %v at the median and %v at most\n", len(times), measure.after, times[len(times)/2], slowest)
		if slowest > measure.limit {
			fmt.Fprintf(out, "VIOLATION sends resume within %v after %s\n", measure.limit, measure.after)
			slow++
		}
	}
	return conclusion(out, r.violations, slow)
}

// conclusion prints the violations, and fails if there are any, or others that have been printed.
func conclusion(out io.Writer, violations history.Violations, others int) error {
	for _, v := range violations {
		fmt.Fprintln(out, "VIOLATION", v)
	}
	if broken := len(violations) + others; broken > 0 {
		return fmt.Errorf("%d of the promises did not hold", broken)
	}
	return nil
}
