package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
)

// A report is the result of a run.
type report struct {
	Load      string    `json:"load"`
	Header    string    `json:"header"`
	Size      int       `json:"size"`
	Batch     int       `json:"batch"`
	Queues    int       `json:"queues"`
	Seconds   float64   `json:"seconds"`
	Messages  int64     `json:"messages"`
	Rate      float64   `json:"messagesPerSecond"`
	BodyRate  float64   `json:"bodyMiBPerSecond"`
	Latency   latency   `json:"latencyMillis"`
	Failures  []failure `json:"failures"`
	Servers   []cost    `json:"servers,omitempty"`
	Generator *cost     `json:"generator,omitempty"`
}

// The latency's percentiles are within 1%.
type latency struct {
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// A cost is what one process spent on the load.
type cost struct {
	PID           int     `json:"pid"`
	Name          string  `json:"name"`
	Cores         float64 `json:"cores"`
	CPUPerMessage float64 `json:"cpuMicrosPerMessage"`
	RssAnon       float64 `json:"peakRssAnonMiB"`
}

func (r *measurement) report(load string, o options) report {
	total, seconds := merge(r.meters), o.duration.Seconds()
	millis := func(percentile float64) float64 { return float64(total.latency.ValueAtPercentile(percentile)) / 1000 }
	result := report{
		Load: load, Header: o.header, Size: o.size, Batch: o.batch, Queues: o.queues, Seconds: seconds,
		Messages: total.messages, Rate: float64(total.messages) / seconds, BodyRate: float64(total.bytes) / seconds / (1 << 20),
		Latency:  latency{millis(50), millis(99), millis(99.9), millis(100)},
		Failures: []failure{},
	}
	for _, cause := range slices.Sorted(maps.Keys(total.failures)) {
		result.Failures = append(result.Failures, total.failures[cause])
	}
	for i, u := range r.costs {
		c := cost{PID: r.pids[i], Name: u.name, Cores: u.cpu.Seconds() / seconds, RssAnon: float64(u.rssAnon) / (1 << 20)}
		if total.messages > 0 {
			c.CPUPerMessage = float64(u.cpu.Microseconds()) / float64(total.messages)
		}
		if i < len(o.pids) {
			result.Servers = append(result.Servers, c)
		} else {
			result.Generator = &c
		}
	}
	return result
}

func (r report) write(out io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(r)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "load\t%s, %s header, %d bytes, %d queues", r.Load, r.Header, r.Size, r.Queues)
	if r.Batch > 1 {
		fmt.Fprintf(table, ", batches of %d", r.Batch)
	}
	fmt.Fprintf(table, "\nrate\t%.0f messages/s, %.1f MiB/s (%d in %gs)\n", r.Rate, r.BodyRate, r.Messages, r.Seconds)
	fmt.Fprintf(table, "latency\tp50 %.3f ms, p99 %.3f ms, p99.9 %.3f ms, max %.3f ms\n", r.Latency.P50, r.Latency.P99, r.Latency.P999, r.Latency.Max)
	costs := r.Servers
	if r.Generator != nil {
		costs = append(slices.Clone(costs), *r.Generator)
	}
	for _, c := range costs {
		fmt.Fprintf(table, "%s (%d)\t%.2f µs of CPU a message, %.2f cores, RssAnon up to %.1f MiB\n", graphic(c.Name), c.PID, c.CPUPerMessage, c.Cores, c.RssAnon)
	}
	for _, f := range r.Failures {
		fmt.Fprintf(table, "failed\t%d, %s: %s\n", f.Count, graphic(f.Cause), graphic(f.Example))
	}
	return table.Flush()
}

// graphic keeps a server's text from steering the terminal.
func graphic(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
}
