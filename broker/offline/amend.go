package offline

import (
	"cmp"
	"maps"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
)

// Losses is what the damage to a log costs, once it is repaired.
type Losses struct {
	Bytes    int64     `json:"bytes"`    // Of the log, that are given up.
	Messages int64     `json:"messages"` // That are known to be lost; Offsets says which.
	Offsets  []Offsets `json:"offsets,omitempty"`
	Parked   []int64   `json:"parked,omitempty"` // The positions of the timers, retries and halves that are lost.

	Salvaged int `json:"salvaged"` // Records that are kept from damaged entries.
	Restated int `json:"restated"` // Lost facts that are stated again, from the checkpoint or from what they caused.
	// Reopened is the timers and halves whose outcome is lost. Each is delivered or checked back again.
	Reopened int `json:"reopened"`
	// GuessedTopics are made again with as many queues as their messages show, and the default settings.
	GuessedTopics []string `json:"guessedTopics,omitempty"`
	// Groups counts the consumer groups that are lost with their offsets. They start again as new ones.
	Groups int `json:"groups"`

	// Unaccounted is the bytes that are later than the checkpoint. Whatever they held may be lost beyond this account,
	// such as a change of settings, an offset or a recall; Unsure parks were waiting then.
	Unaccounted int64 `json:"unaccounted"`
	Unsure      int   `json:"unsure"`
}

// Offsets is a run in one queue whose messages are lost, or with Perhaps, that lost messages may have had.
// They are never used again.
type Offsets struct {
	Topic   string `json:"topic"`
	Queue   int32  `json:"queue"`
	First   int64  `json:"first"`
	Last    int64  `json:"last"`
	Perhaps bool   `json:"perhaps,omitempty"`
}

// An amendment is the entries that follow a patched log, and make up for lost facts.
type amendment struct {
	*salvage
	Losses
	batch   fact.Batch
	entries []store.Entry
}

func amend(s *salvage) *amendment {
	a := &amendment{salvage: s}
	a.batch.Reset(s.end, s.time)
	for _, p := range s.patches {
		a.Bytes, a.Salvaged = a.Bytes+p.lostBytes(), a.Salvaged+len(p.kept)
	}
	if !s.whole() && !a.rescuedTrim() {
		a.Bytes += s.start.Position - s.trim.Position
		a.state(fact.KindTrim, fact.Trim(s.start), false)
	}
	a.Unaccounted = a.unaccountedAfter(0)
	a.amendRows()
	a.amendNames()
	a.amendQueues()
	a.amendParks()
	a.flush()
	return a
}

func (a *amendment) rescuedTrim() bool {
	_, rescued := a.rescued[rowKey{fact.KindTrim, fact.Only{}}]
	return rescued
}

func (a *amendment) state(kind fact.Kind, row any, deleted bool) {
	if fact.AddRow(&a.batch, kind, row, deleted); int64(len(a.batch.Bytes())) > min(a.in.FileSize()/4, 1<<20) {
		a.flush()
	}
}

func (a *amendment) flush() {
	if a.batch.Empty() {
		return
	}
	e := store.Entry{Term: max(a.end.Term, 1), Index: a.end.Index + 1, Position: a.end.Position, Data: slices.Clone(a.batch.Bytes())}
	a.entries, a.end = append(a.entries, e), e.End()
	a.batch.Reset(a.end, a.time)
}

// unaccountedAfter returns the lost bytes after a position that the checkpoint does not cover.
func (a *amendment) unaccountedAfter(position int64) (bytes int64) {
	if !a.whole() && a.covered == a.start && position < a.start.Position {
		bytes = a.start.Position - max(a.trim.Position, position)
	}
	for _, p := range a.patches {
		bytes += min(p.lostBytes(), max(p.To.Position-max(position, a.covered.Position), 0))
	}
	return bytes
}

func (a *amendment) amendRows() {
	for _, r := range slices.SortedFunc(maps.Values(a.rescued), func(x, y rescue) int { return cmp.Compare(x.Position, y.Position) }) {
		a.state(r.Kind, r.row, false)
		a.Restated++
	}
}

// amendNames deletes again the topics and groups that the checkpoint no longer has, and makes the topics again that
// only their messages tell of.
func (a *amendment) amendNames() {
	saved, taken := map[int64]bool{}, map[rowKey]int64{}
	for _, f := range a.saved.Rows {
		switch row, _, _ := f.Row(&a.decoder); row := row.(type) {
		case fact.Topic:
			saved[row.ID] = true
		case fact.Group:
			saved[row.ID] = true
		}
	}
	for kind, all := range map[fact.Kind]map[int64]*met{fact.KindTopic: a.topics, fact.KindGroup: a.groups} {
		for id, m := range all {
			taken[rowKey{kind, m.name}] = max(taken[rowKey{kind, m.name}], id)
		}
	}
	ended := func(id int64, m *met) bool {
		return !saved[id] && max(id, m.stated) < a.covered.Position && a.covered != a.start
	}

	for _, id := range slices.Sorted(maps.Keys(a.topics)) {
		switch t := a.topics[id]; {
		case t.deleted || taken[rowKey{fact.KindTopic, t.name}] != id:
			t.deleted = true
		case ended(id, t):
			t.deleted = true
			a.state(fact.KindTopic, fact.Topic{ID: id, Name: t.name}, true)
			a.Restated++
		case t.stated == 0:
			perm := int32(remoting.PermRead | remoting.PermWrite)
			a.state(fact.KindTopic, fact.Topic{ID: id, Name: t.name, ReadQueues: t.queues, WriteQueues: t.queues, Perm: perm, Created: a.time}, false)
			a.GuessedTopics = append(a.GuessedTopics, t.name)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(a.groups)) {
		switch g := a.groups[id]; {
		case g.stated == 0 && !ended(id, g):
			a.Groups++
		case g.stated > 0 && !g.deleted && ended(id, g) && taken[rowKey{fact.KindGroup, g.name}] == id:
			a.state(fact.KindGroup, fact.Group{ID: id, Name: g.name}, true)
			a.Restated++
		}
	}
}

// amendQueues tells which offsets are lost, and moves each queue's end past all that lost messages can have had.
func (a *amendment) amendQueues() {
	for _, s := range a.skipped {
		mayBeTrimmed := s.from <= a.firsts[s.queue] && s.queue.Topic < a.start.Position && a.Unaccounted > 0
		a.lose(s.queue, s.from, s.to, mayBeTrimmed)
	}
	savedEnds := maps.Collect(a.in.Queues)
	for _, id := range slices.Sorted(maps.Keys(a.topics)) {
		for number := range a.topics[id].queues {
			q := store.QueueID{Topic: id, Queue: number}
			next, last := a.queue(q).next, max(id, a.queue(q).at)
			known := max(next, savedEnds[q], a.firsts[q])
			end := known + a.unaccountedAfter(last)/fact.MinMessageSize
			if end > next && !a.topics[id].deleted {
				a.lose(q, next, known, false)
				a.lose(q, known, end, true)
				a.state(fact.KindLoss, fact.Loss{At: a.batch.Position(), Ends: []fact.QueueEnd{{Queue: fact.Queue{Topic: id, Number: number}, End: end}}}, false)
			}
		}
	}
	slices.SortStableFunc(a.Offsets, func(x, y Offsets) int { return cmp.Or(cmp.Compare(x.Topic, y.Topic), cmp.Compare(x.Queue, y.Queue)) })
}

func (a *amendment) lose(q store.QueueID, from, to int64, perhaps bool) {
	if from = max(from, a.firsts[q]); from >= to || a.topics[q.Topic].deleted {
		return
	}
	a.Offsets = append(a.Offsets, Offsets{a.topics[q.Topic].name, q.Queue, from, to - 1, perhaps})
	if !perhaps {
		a.Messages += to - from
	}
}

// amendParks releases the parks whose records are lost, and those whose lost release left a trace. Any other waits
// again, since a repeat does less harm than a loss: its delivered copy, if it had one, is among the lost messages.
func (a *amendment) amendParks() {
	resumed := a.resumed
	if resumed == 0 {
		resumed = max(a.time, a.saved.Time)
	}
	for _, id := range slices.Sorted(maps.Keys(a.parks)) {
		p := a.parks[id]
		_, saved := a.savedParks[id]
		released := a.parksSound && !saved && id < a.covered.Position
		var outcome fact.Outcome
		switch {
		case a.committed[id] || p.fingerprint != 0 && a.delivered[p.fingerprint] > p.Position:
			outcome = fact.Delivered
		case released && p.Waiting == fact.ForTime && p.Due > resumed:
			outcome = fact.Recalled
		case a.gone(p.Position):
			a.Parked = append(a.Parked, id)
			a.state(fact.KindPark, fact.Park{ID: id, Outcome: fact.Lost}, true)
		case p.rescued:
			a.state(fact.KindPark, p.Park, false)
			a.Restated++
		case released:
			a.Reopened++
		case a.unaccountedAfter(id) > 0 || !a.parksSound && id < a.damagedTo:
			a.Unsure++
		}
		if outcome != 0 {
			a.state(fact.KindPark, fact.Park{ID: id, Outcome: outcome}, true)
			a.Restated++
		}
	}
	for _, position := range slices.Sorted(maps.Keys(a.unparked)) { // Nothing says what these wait for.
		settled := a.committed[position] || a.delivered[a.unparked[position]] > position
		if !settled && a.patchAt(position) != nil && (!a.parksSound || position >= a.covered.Position) {
			a.Parked = append(a.Parked, position)
		}
	}
}
