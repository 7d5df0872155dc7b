package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/perigeemq/perigeemq/remoting"
)

const forever = time.Duration(math.MaxInt64)

// A window is a run's clock, and the part of the run that counts.
type window struct {
	epoch       time.Time
	from, until time.Duration
}

func (w window) now() time.Duration           { return time.Since(w.epoch) }
func (w window) covers(at time.Duration) bool { return w.from <= at && at < w.until }

// A meter adds up what one goroutine sees.
type meter struct {
	window
	messages, bytes int64
	latency         *hdrhistogram.Histogram // In microseconds.
	failures        map[string]failure      // By cause.
}

// A failure counts the messages that failed for one cause.
type failure struct {
	Cause   string `json:"cause"`
	Count   int64  `json:"count"`
	Example string `json:"example"`
}

func newMeter(w window) *meter {
	return &meter{window: w, latency: hdrhistogram.New(1, time.Hour.Microseconds(), 2), failures: map[string]failure{}}
}

func (m *meter) count(messages, bytes int, latency time.Duration) {
	m.messages += int64(messages)
	m.bytes += int64(bytes)
	_ = m.latency.RecordValue(min(latency, time.Hour).Microseconds()) // It refuses only what is out of range.
}

// fail counts a failure, unless it was during the warm-up.
func (m *meter) fail(at time.Duration, messages int, err error) {
	if at < m.from {
		return
	}
	cause := errUndelivered.Error()
	if refusal, ok := errors.AsType[*remoting.Error](err); ok {
		cause = fmt.Sprintf("%s (code %d)", refusal.Reason, refusal.Status)
	}
	m.addFailure(failure{cause, int64(messages), err.Error()})
}

func (m *meter) addFailure(f failure) {
	f.Count += m.failures[f.Cause].Count
	m.failures[f.Cause] = f
}

func merge(meters []*meter) *meter {
	total := newMeter(window{})
	for _, m := range meters {
		total.messages += m.messages
		total.bytes += m.bytes
		total.latency.Merge(m.latency)
		for _, f := range m.failures {
			total.addFailure(f)
		}
	}
	return total
}
