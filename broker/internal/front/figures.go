package front

import (
	"strconv"
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/leader"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/broker/internal/traffic"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/daemon"
)

func (f *Front) sampleTraffic() {
	for await.Sleep(f.ctx, traffic.Interval) {
		f.config.Leader.Traffic.Sample()
	}
}

// Connections counts the clients that have connected to this replica.
func (f *Front) Connections() int { return f.direct.Connections() }

// Leadership is nil unless this replica leads.
func (f *Front) Leadership() *leader.Service { return f.regime.Load().service }

// runtimeInfo has Apache's name for a figure wherever Apache has the figure.
func (f *Front) runtimeInfo() remoting.RuntimeInfo {
	s, regime := f.engine.State, f.regime.Load()
	parked := s.Parked()
	var figures leader.Figures
	if regime.service != nil {
		figures = regime.service.Figures()
	}
	table := map[string]string{"brokerVersionDesc": "PerigeeMQ " + daemon.Version(), "brokerActive": strconv.FormatBool(regime.Leading)}
	for key, value := range map[string]int64{
		"bootTimestamp":      f.started.UnixMilli(),
		"commitLogMinOffset": s.Store.Log().Start().Position,
		"commitLogMaxOffset": s.Position(),
		"pendingHalves":      parked.Count[fact.ForDecision],
		"exhaustedHalves":    parked.Count[fact.ForOperator],
		"pendingTimers":      parked.Count[fact.ForTime],
		"parkedBytes":        parked.Bytes,
		"trackedProducers":   int64(s.Producers.Len()),
		"dedupKeys":          int64(s.Dedups.Len()),
		"lateDecisions":      figures.LateDecisions,
		"accessRefusals":     f.config.Leader.Guard.Refusals(),
		"groupConflicts":     figures.GroupConflicts,
	} {
		table[key] = strconv.FormatInt(value, 10)
	}
	if space, err := s.Store.Space(); err == nil {
		table["commitLogDiskRatio"] = strconv.FormatFloat(1-float64(space.Free)/float64(max(space.Total, 1)), 'f', 4, 64)
	}
	if oldest, ok := f.engine.State.OldestTime(); ok {
		table["earliestMessageTimeStamp"] = strconv.FormatInt(oldest, 10)
	}
	in, out := f.config.Leader.Traffic.Flows()
	addFlow(table, in, "putTps", "msgPutTotal")
	addFlow(table, out, "getTransferredTps", "msgGetTotal")
	info := remoting.RuntimeInfo{Table: table}
	f.config.Leader.Unserved.Counts().AddTo(info)
	return info
}

func addFlow(table map[string]string, flow traffic.Flow, rateKey, totalKey string) {
	var rates []string
	for _, rate := range flow.Rates {
		rates = append(rates, strconv.FormatFloat(rate, 'f', 2, 64))
	}
	table[rateKey] = strings.Join(rates, " ")
	table[totalKey+"TodayNow"] = strconv.FormatInt(flow.Total, 10)
	table[totalKey+"TodayMorning"] = strconv.FormatInt(flow.BeforeToday, 10)
	table[totalKey+"YesterdayMorning"] = strconv.FormatInt(flow.BeforeYesterday, 10)
}

// addForApache adds what Apache's tools cannot do without.
func (f *Front) addForApache(table map[string]string) {
	table["getTransferedTps"] = table["getTransferredTps"] // As 4.x spells it.
	table["timerCongestNum"], table["timerReadBehind"] = table["pendingTimers"], strconv.FormatInt(f.TimerLag()/1000, 10)
	// Nothing here waits for a thread of a pool or for a lock on the log, and a timer is indexed as it is stored.
	for _, key := range []string{
		"sendThreadPoolQueueSize", "sendThreadPoolQueueHeadWaitTimeMills", "pullThreadPoolQueueSize", "pullThreadPoolQueueHeadWaitTimeMills",
		"pageCacheLockTimeMills", "timerOffsetBehind",
	} {
		table[key] = "0"
	}
}

// TimerLag returns the ms by which the most overdue timer is late.
func (f *Front) TimerLag() int64 {
	now := f.config.Leader.Now().UnixMilli()
	if due, _, err := f.engine.State.Parks.Scan(park.First(fact.ForTime), now, 1); err == nil && len(due) > 0 {
		return now - due[0].Due
	}
	return 0
}
