package load

import (
	"maps"
	"slices"
)

// A Report is the result of a run.
type Report struct {
	Seconds   float64     `json:"seconds"`
	Messages  int64       `json:"messages"`
	Rate      float64     `json:"messagesPerSecond"`
	BodyRate  float64     `json:"bodyMiBPerSecond"`
	Latency   Percentiles `json:"latencyMillis"`
	Failures  []Failure   `json:"failures"`
	Servers   []Cost      `json:"servers,omitempty"`
	Generator *Cost       `json:"generator,omitempty"`
	// These two also count the warm-up, and what was in flight at the end.
	Total  int64 `json:"totalMessages"`
	Failed int64 `json:"totalFailed"`
}

// Percentiles are within 1%.
type Percentiles struct {
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// A Cost is what one process spent on the load.
type Cost struct {
	PID           int     `json:"pid"`
	Name          string  `json:"name"`
	Cores         float64 `json:"cores"`
	CPUPerMessage float64 `json:"cpuMicrosPerMessage"`
	RssAnon       float64 `json:"peakRssAnonMiB"`
}

// Report sums up a run that has ended.
func (r *Measurement) Report() Report {
	total, seconds := merge(r.meters), r.options.Duration.Seconds()
	millis := func(percentile float64) float64 { return float64(total.latency.ValueAtPercentile(percentile)) / 1000 }
	result := Report{
		Seconds: seconds, Total: total.total, Failed: total.failed,
		Messages: total.messages, Rate: float64(total.messages) / seconds, BodyRate: float64(total.bytes) / seconds / (1 << 20),
		Latency:  Percentiles{millis(50), millis(99), millis(99.9), millis(100)},
		Failures: []Failure{},
	}
	for _, cause := range slices.Sorted(maps.Keys(total.failures)) {
		result.Failures = append(result.Failures, total.failures[cause])
	}
	for i, u := range r.costs {
		c := Cost{PID: r.pids[i], Name: u.name, Cores: u.CPU.Seconds() / seconds, RssAnon: float64(u.RssAnon) / (1 << 20)}
		if total.messages > 0 {
			c.CPUPerMessage = float64(u.CPU.Microseconds()) / float64(total.messages)
		}
		if i < len(r.options.PIDs) {
			result.Servers = append(result.Servers, c)
		} else {
			result.Generator = &c
		}
	}
	return result
}
