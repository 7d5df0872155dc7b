// Package life tells what became of a message, from the log alone.
//
// All that happens to a message leaves a record with its keys, which the key index finds, or moves a group's offset.
// A group that has committed past a message has handled it, unless the log shows a copy that it handed back, a move that
// passed over it, or a filter that refused it. Where the log shows too little, the answer says so.
package life

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

const (
	// The most that is looked at of one key in one topic.
	maxPieces     = 4096
	maxPieceBytes = 8 << 20
	// keptBody is the size from which it pays to drop a record's body.
	keptBody = 1 << 10

	maxAnswerBytes = 2 << 20
	maxSearches    = 8
)

// A Tracer answers one query.
type Tracer struct {
	*Scene
	Host netip.AddrPort // For the ids of messages that have no other.
	// Find yields the records that have a key, newest first.
	Find func(store.FindRequest) iter.Seq2[record.View, error]
	// Confirm returns once all that has been decided can be found.
	Confirm func() error
	// HoldCarries keeps parked records where they are.
	HoldCarries func() (release func())
}

// Trace answers for as many of the query's keys as fit in a page.
func (t *Tracer) Trace() (remoting.TracePage, error) {
	page := remoting.TracePage{NoTopic: t.query.Topic != "" && len(t.topics) == 0}
	page.KeptFrom, page.Trimmed = t.keptFrom()
	for bytes := 0; page.Keys < len(t.query.Keys) && bytes < maxAnswerBytes; page.Keys++ {
		lives, crowded, err := t.livesOfKey(page.Keys)
		if err != nil {
			return page, err
		}
		start := len(page.Messages)
		for _, l := range slices.Backward(lives) {
			if len(page.Messages)-start == int(t.query.Max) || bytes > 2*maxAnswerBytes {
				crowded = true
				break
			}
			m := t.tell(l)
			m.Key = page.Keys
			page.Messages, bytes = append(page.Messages, m), bytes+sizeOf(&m)
		}
		if slices.Reverse(page.Messages[start:]); crowded {
			page.Crowded = append(page.Crowded, page.Keys)
		}
	}
	return page, nil
}

func sizeOf(m *remoting.TracedMessage) int {
	const fields = 128 // Their names and numbers.
	size := fields + len(m.ID) + len(m.Topic) + len(m.Tag) + len(m.Keys)
	for _, e := range m.Events {
		size += fields + len(e.Group) + len(e.Topic) + len(e.Detail)
	}
	for _, o := range m.Outcomes {
		size += fields + len(o.Group) + len(o.Reason) + len(o.Note)
	}
	return size
}

func (t *Tracer) livesOfKey(i int) (_ []*life, crowded bool, _ error) {
	lives, crowded, err := t.steadily(t.query.Keys[i])
	if err != nil || len(lives) > 0 || i >= len(t.query.Positions) || t.query.Positions[i] == 0 {
		return lives, crowded, err
	}
	return t.livesAt(t.query.Positions[i])
}

// livesAt goes through the index, which a record that a body imitates is not in.
func (t *Tracer) livesAt(position int64) (_ []*life, crowded bool, _ error) {
	rec, err := t.state.Store.ReadRecord(position, nil)
	if park, waits, _ := t.state.Parks.Get(position); waits { // It may have been carried.
		var parked decide.Parked
		parked, err = decide.Load(t.state, park)
		rec = parked.Record
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	key := rec.Properties().Get(record.PropertyUniqueKey)
	for other := range rec.Properties().Keys() {
		if len(key) == 0 {
			key = other
		}
	}
	if len(key) == 0 {
		lives, err := t.keyless(rec)
		return lives, false, err
	}
	lives, crowded, err := t.steadily(string(key))
	lives = slices.DeleteFunc(lives, func(l *life) bool { return !l.has(rec.Position()) })
	return lives, crowded && len(lives) == 0, err
}

// keyless returns the life of a message that is in no index.
func (t *Tracer) keyless(rec record.View) ([]*life, error) {
	i := slices.IndexFunc(t.topics, func(s source) bool { return s.Name == string(rec.Topic()) })
	if i < 0 {
		return nil, nil
	}
	p, err := t.pieceOf(&t.topics[i], rec)
	if err != nil || !p.waits && !t.state.Store.Holds(p.queue().ID(), rec.QueueOffset(), rec.Position()) {
		return nil, err
	}
	return []*life{{topic: p.topic.Name, own: []piece{p}, doubt: "the message has neither a key nor an id, so its retries cannot be found"}}, nil
}

// steadily searches until the result is one that the log really had. A park or a dead letter is gone a moment before its
// next copy can be found, and that would pass for a recall or a purge.
func (t *Tracer) steadily(key string) (lives []*life, crowded bool, err error) {
	var ended []int64
	for range maxSearches {
		if lives, crowded, err = t.search(key); err != nil {
			return nil, false, err
		}
		known := len(ended)
		for _, l := range lives {
			for position := range l.looseEnds {
				if !slices.Contains(ended, position) {
					ended = append(ended, position)
				}
			}
		}
		if len(ended) == known {
			return lives, crowded, nil
		}
		if err := t.Confirm(); err != nil {
			return nil, false, err
		}
	}
	return nil, false, remoting.Errorf(remoting.Busy, "the messages of key %.128q change faster than they can be traced; try again, or trace one by its id", key)
}

// search returns the lives that have a key, oldest first.
func (t *Tracer) search(key string) (_ []*life, crowded bool, _ error) {
	defer t.HoldCarries()() // A carry would move a record behind the search.
	a := assembly{start: t.state.Store.Log().Start().Position}
	for i := range t.topics {
		pieces, more, err := t.pieces(&t.topics[i], key)
		if crowded = crowded || more; err != nil {
			return nil, false, err
		}
		a.addOwn(pieces)
	}
	var copies []piece
	var unseen []string
	for i := range t.copyTopics {
		pieces, more, err := t.pieces(&t.copyTopics[i], key)
		if err != nil {
			return nil, false, err
		}
		if copies = append(copies, pieces...); more {
			unseen = append(unseen, t.copyTopics[i].group)
		}
	}
	slices.SortFunc(copies, byPlace)
	for _, p := range copies {
		if t.query.Topic == "" || p.origin() == t.query.Topic {
			a.addCopy(p, !crowded)
		}
	}
	for _, l := range a.lives {
		for _, group := range unseen {
			l.doubtGroup(group, "the key has too many retries to look at; trace the message by its id")
		}
	}
	slices.SortFunc(a.lives, func(x, y *life) int { return byPlace(x.first(), y.first()) })
	return a.lives, crowded, nil
}

// pieces returns a topic's newest records that have a key, oldest first, and whether there are more.
func (t *Tracer) pieces(topic *source, key string) (pieces []piece, more bool, _ error) {
	bytes, start := 0, t.state.Store.Log().Start().Position
	for rec, err := range t.Find(store.FindRequest{Topic: topic.ID, Key: key}) {
		if err != nil {
			return nil, false, err
		}
		if more = len(pieces) == maxPieces || bytes > maxPieceBytes; more {
			break
		}
		p, err := t.pieceOf(topic, rec)
		if err != nil {
			return nil, false, err
		}
		if p.mark.Kind != fact.MarkExpired || p.mark.Subject < start { // Or else its trim was cut short.
			pieces, bytes = append(pieces, p), bytes+len(p.View)
		}
	}
	slices.SortFunc(pieces, byPlace)
	return pieces, more, nil
}

func (t *Tracer) pieceOf(topic *source, rec record.View) (p piece, err error) {
	p.View, p.topic = rec, topic
	var marked bool
	if p.mark, marked = fact.MarkIn(rec); marked || p.phase() == record.TransactionRollback {
		return p, nil
	}
	if len(rec.Body()) > keptBody {
		m := rec.Message()
		m.Body = nil
		p.View = record.Append(nil, &m)
	}
	if p.queued = rec.QueueOffset() > 0 || t.state.Store.Holds(p.queue().ID(), 0, rec.Position()); !p.queued {
		p.park, p.waits, err = t.state.Parks.At(rec.Position())
	} else if topic.dead {
		p.cleared = t.state.IsCleared(p.queue(), rec.QueueOffset())
	}
	return p, err
}

// tell puts a life into words.
func (t *Tracer) tell(l *life) remoting.TracedMessage {
	first := l.first()
	properties := first.Properties()
	m := remoting.TracedMessage{
		ID: first.id(), Topic: l.topic, Tag: string(properties.Get(record.PropertyTags)), Keys: string(properties.Get(record.PropertyKeys)),
		State: stored, QueueID: -1, Offset: -1, Stray: len(l.own) == 0,
	}
	if m.ID == "" {
		m.ID = cmp.Or(string(properties.Get(record.PropertyOriginMessageID)), string(record.AppendOffsetID(nil, t.Host, first.subject())))
	}
	var story timeline
	groups := slices.Collect(maps.Keys(l.copies))
	if m.Stray {
		m.Gaps = []string{"only retries or dead letters of it are left, so the log cannot tell its beginning, nor what other groups did"}
	} else {
		m.QueueID = first.QueueID()
		m.State, m.Gaps = story.addOwn(l.own)
	}
	entry, entered := l.entry()
	if entered {
		m.QueueID, m.Offset = entry.QueueID(), entry.offset()
		groups = append(groups, t.readers[entry.topic.ID]...)
	}
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		m.Outcomes = append(m.Outcomes, t.outcome(l, group))
		if !t.query.NoEvents {
			story.addCopies(l.copies[group])
			if entered {
				story.addMoves(entry, group, t.progressOf(group, entry.queue()))
			}
		}
	}
	if !t.query.NoEvents {
		m.Events = story.inOrder()
	}
	return m
}
