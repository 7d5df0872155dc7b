package vitals

import (
	"math/rand/v2"
	"testing"
)

// A leader's figures, and how far they swing upwards from one reading to the next.
var (
	usual = Reading{Private: 14 * mib, Heap: 4 * mib, Objects: 9000, Goroutines: 100, Descriptors: 50, Tables: 30 * kib, Store: 7 * mib}
	swing = Reading{Private: 4 * mib, Heap: 2 * mib, Objects: 1500, Goroutines: 6, Descriptors: 5, Tables: 20 * kib, Store: 1 * mib}
)

const readings = 30 // Of each series, in half an hour.

// simulate adds the swings to a course.
func simulate(seed uint64, f Figure, course func(reading int) float64) Trend {
	random, series := rand.New(rand.NewPCG(seed, 0)), make(Series, readings)
	for i := range series {
		series[i][f] = course(i) + swing[f]*random.Float64()
	}
	return series.Trend(f)
}

func TestASlowLeakIsNotFlat(t *testing.T) {
	// No leak is as large as the swings, so none shows from one reading to the next.
	perReading := Reading{Private: 900 * kib, Heap: 400 * kib, Objects: 260, Goroutines: 1, Descriptors: 0.7, Tables: 6 * kib, Store: 300 * kib}
	for f := range Figures {
		for seed := range uint64(100) {
			if trend := simulate(seed, f, func(i int) float64 { return usual[f] + perReading[f]*float64(i) }); trend.Flat() {
				t.Errorf("seed %d: a leak passed: %v", seed, trend)
			}
		}
	}
}

func TestSwingsAWarmUpAndASpikeAreFlat(t *testing.T) {
	for f := range Figures {
		for seed := range uint64(100) {
			trend := simulate(seed, f, func(i int) float64 {
				if i == readings-1 {
					return 10 * usual[f]
				}
				return usual[f] * min(1, float64(i)/(readings/warmUpShare))
			})
			if !trend.Flat() {
				t.Errorf("seed %d: a level course failed: %v", seed, trend)
			}
		}
	}
}

func TestTheShortestSeriesHasATrend(t *testing.T) {
	if trend := (Series{{Heap: 1}, {Heap: 2}, {Heap: 3}})[:FewestReadings].Trend(Heap); trend.Thirds != [3]float64{1, 2, 3} {
		t.Errorf("Thirds = %v, want the readings", trend.Thirds)
	}
}
