package watch

import (
	"cmp"
	"math"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/remoting/monitor"
)

// halvesSearched bounds the search for the oldest half, during which no park is applied.
const halvesSearched = 1024

var (
	halves       = monitor.Gauge("halves", "Undecided transactions: pending, or exhausted after their last check-back.", "state")
	oldestHalf   = monitor.Gauge("oldest_half_age_seconds", "The age of the oldest half in that state, among the 1,024 whose check-backs were due first.", "state")
	timers       = monitor.Gauge("timers", "Delayed messages, and retries that wait for their back-off.")
	timerOverdue = monitor.Gauge("timer_overdue_seconds", "How late the most overdue timer is.")
	parkedBytes  = monitor.Gauge("parked_bytes", "What halves and timers take together.")
	parkedLimit  = monitor.Gauge("parked_limit_bytes", "The most that halves and timers may take: maxParkedBytes.")

	halfStates = map[fact.Waiting]string{fact.ForDecision: "pending", fact.ForOperator: "exhausted"}
)

func (b *Broker) collectParks(s *monitor.Scrape) {
	parked, now := b.Engine.State.Parked(), b.Leader.Now().UnixMilli()
	s.AddCount(parkedBytes, parked.Bytes)
	s.AddCount(parkedLimit, b.Leader.Policy().MaxParkedBytes)
	s.AddCount(timers, parked.Count[fact.ForTime])
	s.Add(timerOverdue, seconds(b.Front.TimerLag()))
	for waiting, name := range halfStates {
		s.AddCount(halves, parked.Count[waiting], name)
		if age, err := b.oldestHalf(waiting, now); err == nil { // It may have been settled just now.
			s.Add(oldestHalf, seconds(age), name)
		}
	}
}

func (b *Broker) oldestHalf(waiting fact.Waiting, now int64) (ageMillis int64, _ error) {
	parks, _, err := b.Engine.State.Parks.Scan(park.First(waiting), math.MaxInt64-1, halvesSearched)
	if err != nil || len(parks) == 0 {
		return 0, err
	}
	half, err := decide.Load(b.Engine.State, slices.MinFunc(parks, func(a, b fact.Park) int { return cmp.Compare(a.ID, b.ID) }))
	if err != nil {
		return 0, err
	}
	return half.Age(now), nil
}

func seconds(millis int64) float64 { return float64(millis) / 1000 }
