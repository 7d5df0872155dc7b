package decide

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// What the history of one group in one queue may hold.
const (
	maxMoves       = 16
	maxEras        = 8
	maxFilterBytes = 1 << 10

	// After so many changes of filter within calmPeriod, none is recorded for as long again.
	maxRestless = 4
	calmPeriod  = time.Minute
)

// moveOffset stores an offset that a move has set, and adds the move to the group's history.
func moveOffset(d *Draft, key fact.GroupQueue, o fact.Offset, move fact.Move) error {
	if move.From == move.To {
		return putOffset(d, key, o)
	}
	moves := withMove(d, key, move)
	if err := cmp.Or(RoomForOffset(d, key), d.Need(fact.SizeOf(moves)+offsetRowSize)); err != nil {
		return err
	}
	writeOffset(d, key, o) // First, since a reset is named by this fact's position.
	d.State.Moves.Put(d.Batch, moves)
	return nil
}

func withMove(d *Draft, key fact.GroupQueue, move fact.Move) fact.Moves {
	moves, _ := d.State.Moves.Latest(key)
	first, _ := d.State.Store.Bounds(key.ID())
	list := slices.DeleteFunc(slices.Clone(moves.List), func(m fact.Move) bool { return m.End() <= first })
	move.Time, move.Position = d.Time(), d.Position()
	if last := len(list) - 1; last >= 0 && continues(list[last], move) {
		move.From, list = list[last].From, list[:last]
	}
	if list = append(list, move); len(list) > maxMoves {
		a, b := list[0], list[1]
		list = list[1:]
		list[0] = fact.Move{By: fact.Forgotten, From: min(a.From, a.To, b.From, b.To), To: max(a.End(), b.End()), Time: b.Time, Position: b.Position}
	}
	return fact.Moves{GroupQueue: key, List: list}
}

// continues reports whether next is a further step of one job, as when a backlog is forwarded a batch at a time.
func continues(last, next fact.Move) bool {
	return last.By == next.By && last.Note == next.Note && (next.Note != "" || next.By == fact.ByImport) &&
		last.From < last.To && last.To == next.From && next.From < next.To
}

// noteStart records what a group left out by beginning late. Its first commit may follow its first pull.
func noteStart(d *Draft, key fact.GroupQueue, next int64) {
	eras, _ := d.State.Eras.Latest(key)
	for _, era := range eras.List {
		next = min(next, era.From)
	}
	if first, _ := d.State.Store.Bounds(key.ID()); next > first {
		start := fact.Move{By: fact.ByStart, To: next, Time: d.Time(), Position: d.Position()}
		d.State.Moves.Put(d.Batch, fact.Moves{GroupQueue: key, List: []fact.Move{start}})
	}
}

// entersSkipped reports whether a commit that goes back from one offset to another comes to messages that were passed over.
func entersSkipped(d *Draft, key fact.GroupQueue, from, to int64) bool {
	moves, _ := d.State.Moves.Latest(key)
	if len(moves.List) > 0 && moves.List[len(moves.List)-1].By == fact.ByMember && moves.List[len(moves.List)-1].To <= to {
		return false // That is in doubt already.
	}
	return slices.ContainsFunc(moves.List, func(m fact.Move) bool { return m.From < m.To && m.From < from && to < m.To })
}

// ReadingOf returns what the log keeps of a filter.
func ReadingOf(manner fact.Manner, filter string) fact.Reading {
	if len(filter) > maxFilterBytes {
		return fact.Reading{Manner: fact.ByLongFilter}
	}
	return fact.Reading{Manner: manner, Filter: filter}
}

// Recorded reports whether the last era accounts for a pull from an offset. now is the time of the latest decision.
func Recorded(eras fact.Eras, reading fact.Reading, from, now int64) bool {
	return len(eras.List) > 0 && admits(eras.List[len(eras.List)-1], reading, now) && eras.List[len(eras.List)-1].From <= from
}

func admits(era fact.Era, reading fact.Reading, now int64) bool {
	return era.Reading == reading || (era.Manner == fact.ByTurns || era.Manner == fact.WithoutRoom) && now-era.Time < calmPeriod.Milliseconds()
}

// NotePull records how a group pulls a queue from an offset on, unless that is known.
func NotePull(d *Draft, key fact.GroupQueue, reading fact.Reading, from int64) error {
	eras, known := d.State.Eras.Latest(key)
	if Recorded(eras, reading, from, d.Time()) {
		return nil
	}
	if !known && d.State.Eras.AtMost() >= MaxOffsets {
		return errTooManyPairs
	}
	first, _ := d.State.Store.Bounds(key.ID())
	list := slices.DeleteFunc(slices.Clone(eras.List), func(e fact.Era) bool { return e.Until != 0 && e.Until <= first })
	o, _ := d.State.Offsets.Latest(key)
	era := fact.Era{Reading: reading, From: from, Time: d.Time(), Behind: from < o.Next}
	switch last := len(list) - 1; {
	case last < 0:
	case admits(list[last], reading, d.Time()): // It only begins earlier.
		era.Reading, era.Time, list = list[last].Reading, list[last].Time, list[:last]
	default:
		if list[last].Until = d.End(key.Queue); len(list) >= maxRestless && d.Time()-list[len(list)-maxRestless].Time < calmPeriod.Milliseconds() {
			era.Reading = fact.Reading{Manner: fact.ByTurns}
		}
	}
	if list = append(list, era); len(list) > maxEras {
		a, b := list[0], list[1]
		list = list[1:]
		list[0] = fact.Era{Reading: fact.Reading{Manner: fact.ByTurns}, From: min(a.From, b.From), Until: b.Until, Time: b.Time}
	}
	eras = fact.Eras{GroupQueue: key, List: list}
	err := d.NeedForRecords(fact.SizeOf(eras))
	if errors.Is(err, remoting.DiskFull) { // Of the reserve it may take no more than a commit does.
		if fact.SizeOf(eras) > offsetRowSize {
			eras.List = []fact.Era{{Reading: fact.Reading{Manner: fact.WithoutRoom}, Time: d.Time()}}
		}
		err = d.Need(fact.SizeOf(eras))
	}
	if err == nil {
		d.State.Eras.Put(d.Batch, eras)
	}
	return err
}

// noteCopiesGone tells a group that a topic of its retries or dead letters is being deleted. Without them, what the
// group failed at would look handled.
func noteCopiesGone(d *Draft, topic string) error {
	name, copies := remoting.OwnerOf(topic)
	g, known := d.State.Groups.Latest(name)
	if !known {
		g, known = d.State.Groups.Latest(fact.ShelfPrefix + name)
	}
	if !copies || !known {
		return nil
	}
	g.CopiesGone = d.Position()
	err := d.Need(fact.SizeOf(g) + fact.RowSize) // The topic's row follows in the same entry.
	if err == nil {
		d.State.Groups.Put(d.Batch, g)
	}
	return err
}

// Subject returns the position by which a message's records and marks name it: where it was first parked, or else lies.
func Subject(rec record.View) int64 { return cmp.Or(rec.PreparedPosition(), rec.Position()) }

// AddMark stores a record from [fact.Mark.On], after the decision that it tells of. It is left out where room is short,
// since a history must not hold up a broker.
func AddMark(d *Draft, topic int64, mark record.View) {
	if mark != nil && d.Crowded == nil && d.NeedForRecords(len(mark)+fact.RecordOverhead) == nil {
		d.AddRecord(fact.KindParkedRecord, fact.Queue{Topic: topic, Number: mark.QueueID()}.ID(), fact.MarkOffset, mark)
	}
}
