package leader

import (
	"cmp"
	"errors"
	"math"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/server"
	"github.com/perigeemq/perigeemq/store"
)

const (
	defaultParkedPage = 256
	maxParkedScan     = 4096
)

var waitings = map[remoting.ParkedKind]fact.Waiting{
	remoting.ParkedTimer: fact.ForTime, remoting.ParkedHalf: fact.ForDecision, remoting.ParkedExhausted: fact.ForOperator,
}

func (s *Session) listParked(r *server.Request) error {
	var query remoting.ParkedQuery
	if err := r.DecodeBody(&query); err != nil {
		return err
	}
	waiting, known := waitings[query.Kind]
	if !known {
		return remoting.Errorf(remoting.Invalid, "%.64q is no kind of parked message; use timer, half or exhausted", query.Kind)
	}
	return replyApart(s, r, func() (page remoting.ParkedPage, _ error) {
		room, err := s.conn.Reserve(s.ctx, maxQueryBytes)
		if err != nil {
			return page, err
		}
		defer room.Release()
		parks, next, err := s.state.Parks.Scan(park.After(waiting, query.After.Due, query.After.ID), math.MaxInt64-1, maxParkedScan)
		if err != nil {
			return page, err
		}
		return s.pageOf(parks, next != math.MaxInt64, &query)
	})
}

func (s *Session) pageOf(parks []fact.Park, more bool, query *remoting.ParkedQuery) (page remoting.ParkedPage, _ error) {
	wanted, bytes := int(cmp.Or(max(query.Max, 0), defaultParkedPage)), 0
	page.Next, page.More = query.After, more
	for _, p := range parks {
		topic, alive := s.state.Topic(p.Topic)
		if alive && (query.Topic == "" || topic.Name == query.Topic) && (query.Group == "" || p.Group == query.Group) {
			if bytes += int(p.Size); len(page.Messages) == wanted || (len(page.Messages) > 0 && bytes > maxQueryBytes) {
				page.More = true
				break
			}
			described, err := s.describePark(p)
			if err != nil {
				return page, err
			}
			page.Messages = append(page.Messages, described)
		}
		page.Next = remoting.ParkedCursor{Due: p.Due, ID: p.ID}
	}
	return page, nil
}

var halfStates = map[fact.Waiting]remoting.TransactionState{
	fact.ForDecision: remoting.StatePending, fact.ForOperator: remoting.StateExhausted,
}

func (s *Session) describePark(p fact.Park) (remoting.ParkedMessage, error) {
	loaded, err := decide.Load(s.state, p)
	if err != nil {
		return remoting.ParkedMessage{}, err
	}
	m := remoting.ParkedMessage{ID: p.ID, Due: p.Due, Checks: p.Checks, Record: loaded.Record.AppendServed(nil, s.host)}
	if state, half := halfStates[p.Waiting]; half {
		m.State, m.AgeMillis = state, loaded.Age(s.Now().UnixMilli())
	}
	return m, nil
}

func (s *Session) recallByKey(r *server.Request) error {
	var request remoting.RecallRequest
	if err := r.DecodeBody(&request); err != nil {
		return err
	}
	return replyApart(s, r, func() (remoting.Count, error) {
		count, err := s.recall(request.Topic, request.Key, false)
		return remoting.Count{Count: count}, err
	})
}

func (s *Session) recallByHandle(r *server.Request) error {
	var h remoting.RecallHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	topic, uniqueKey, err := parseRecallHandle(h.Handle)
	if err != nil {
		return err
	}
	return s.apart(r, func(a Answer) error {
		count, err := s.recall(topic, uniqueKey, true)
		if err == nil && count == 0 {
			err = remoting.Errorf(remoting.AlreadySettled, "message %.128q no longer waits: it was delivered or recalled", uniqueKey)
		}
		if err == nil {
			a.Reply(remoting.StatusSuccess, &remoting.RecallResultHeader{UniqueKey: uniqueKey}, nil)
		}
		return err
	})
}

// recall withdraws a topic's timers that have a key, and counts them.
func (s *Session) recall(topicName, key string, unique bool) (count int64, _ error) {
	if err := s.confirm(); err != nil {
		return 0, err
	}
	topic, err := s.topic(topicName)
	if err != nil {
		return 0, err
	}
	timers, err := s.timersWith(store.FindRequest{Topic: topic.ID, Key: key, UniqueKey: unique})
	if err != nil {
		return 0, err
	}
	err = sequencer.Each(s.ctx, s.inbox, timers, func(d *decide.Draft, timer recalled) error {
		err := decide.Release(d, timer.id, fact.Recalled)
		if errors.Is(err, decide.ErrSettled) {
			return nil
		}
		if err == nil {
			count++
			decide.AddMark(d, topic.ID, timer.mark)
		}
		return err
	})
	return count, err
}

// A recalled is a timer's park, and the mark that its recall leaves.
type recalled struct {
	id   int64
	mark record.View
}

func (s *Session) timersWith(request store.FindRequest) (timers []recalled, _ error) {
	room := maxQueryBytes          // For marks.
	defer s.duties.HoldCarries()() // A carry would move a timer behind the search.
	for rec, err := range s.find(request) {
		if err != nil {
			return nil, err
		}
		p, waits, err := s.state.Parks.At(rec.Position())
		if err != nil {
			return nil, err
		}
		if waits && p.Waiting == fact.ForTime {
			timer := recalled{id: p.ID}
			if room > 0 {
				timer.mark = fact.Mark{Kind: fact.MarkRecalled, Subject: decide.Subject(rec)}.On(rec)
			}
			timers, room = append(timers, timer), room-len(timer.mark)
		}
	}
	return timers, nil
}
