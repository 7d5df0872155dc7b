package vitals

import (
	"fmt"
	"slices"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	warmUpShare = 5 // The first fifth of a series does not count.
	// FewestReadings is what a series needs to have a trend.
	FewestReadings = 3
)

// margins say how far the last third may lie above the first: by a share of the first, and a fixed amount.
// Those of memory allow for the bounded buffers that stay after a burst or a follower's catching up.
var margins = [Figures]struct {
	name, unit         string
	scale, share, plus float64
}{
	Private:     {"RssAnon", " MiB", mib, 0.25, 4 * mib},
	Heap:        {"live heap", " MiB", mib, 0, 4 * mib},
	Objects:     {"objects", "", 1, 0.1, 1500},
	Goroutines:  {"goroutines", "", 1, 0, 8},
	Descriptors: {"descriptors", "", 1, 0, 6},
	Tables:      {"checkpoint", " KiB", kib, 0.5, 32 * kib},
	Store:       {"store", " MiB", mib, 0.15, 2 * mib},
}

func (f Figure) String() string { return margins[f].name }

// A Series is readings of one server at comparable moments, oldest first.
type Series []Reading

// A Trend is a figure's median in each third of a series, after its warm-up. A median is not moved by a few odd moments.
type Trend struct {
	Figure Figure
	Thirds [3]float64
}

// Trend needs [FewestReadings].
func (s Series) Trend(f Figure) Trend {
	trend, warm := Trend{Figure: f}, s[len(s)/warmUpShare:]
	for i := range trend.Thirds {
		var values []float64
		for _, r := range warm[i*len(warm)/3 : (i+1)*len(warm)/3] {
			values = append(values, r[f])
		}
		slices.Sort(values)
		trend.Thirds[i] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return trend
}

func (t Trend) limit() float64 {
	return t.Thirds[0]*(1+margins[t.Figure].share) + margins[t.Figure].plus
}

// Flat reports whether the last third is within the figure's margin of the first.
func (t Trend) Flat() bool { return t.Thirds[2] <= t.limit() }

func (t Trend) String() string {
	m := margins[t.Figure]
	return fmt.Sprintf("%-11s %7.1f %7.1f %7.1f, limit %.1f%s", m.name, t.Thirds[0]/m.scale, t.Thirds[1]/m.scale, t.Thirds[2]/m.scale, t.limit()/m.scale, m.unit)
}
