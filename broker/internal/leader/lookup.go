package leader

import (
	"cmp"
	"errors"
	"iter"
	"math"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/server"
	"github.com/perigeemq/perigeemq/store"
)

const (
	defaultQueryMessages = 32
	maxQueryMessages     = 4096
	maxQueryBytes        = 4 << 20
	firstFindPage        = 64
)

// find yields every record that has a key, parked ones too, newest first. An error is the last item.
func (s *Session) find(request store.FindRequest) iter.Seq2[record.View, error] {
	return func(yield func(record.View, error) bool) {
		// Pages go by position, since imported messages are not in the order of their store times.
		for request.Max, request.MaxBytes = firstFindPage, maxQueryBytes; ; request.Max = min(2*request.Max, maxQueryMessages) {
			page, err := s.store.Find(s.ctx, request)
			if err != nil {
				yield(nil, err)
				return
			}
			bytes := 0
			for _, rec := range page {
				if bytes, request.Before = bytes+len(rec), rec.Position(); !yield(rec, nil) {
					return
				}
			}
			if len(page) < request.Max && bytes < request.MaxBytes {
				return
			}
		}
	}
}

// queued reports whether a queue of the topic shows that very record. A body can imitate one.
func (s *Service) queued(topic fact.Topic, rec record.View, position int64) bool {
	q := topic.Queue(rec.QueueID())
	return s.store.Holds(q.ID(), rec.QueueOffset(), position)
}

// queuedAt returns the message at a position that a client has named.
func (s *Service) queuedAt(position int64) (record.View, error) {
	rec, err := s.store.ReadRecord(position, nil)
	if errors.Is(err, store.ErrCorrupt) {
		return nil, err
	}
	if err == nil {
		if topic, ok := s.state.Topics.Get(string(rec.Topic())); ok && s.queued(topic, rec, position) {
			return rec, nil
		}
	}
	return nil, remoting.Errorf(remoting.NotFound, "there is no message at position %d; retention may have removed it", position).
		WithStatus(remoting.StatusSystemError)
}

func (s *Session) query(r *server.Request) error {
	var h remoting.QueryHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	if h.IndexType == "T" {
		return remoting.Errorf(remoting.NotSupported, "messages are indexed by key and by id, not by tag")
	}
	wanted := int(min(cmp.Or(max(h.MaxMessages, 0), defaultQueryMessages), maxQueryMessages))
	return s.apart(r, func(a Answer) error {
		topic, err := s.topic(h.Topic)
		if err != nil {
			return err
		}
		room, err := s.conn.Reserve(s.ctx, maxQueryBytes)
		if err != nil {
			return err
		}
		defer room.Release()
		request := store.FindRequest{
			Topic: topic.ID, Key: h.Key, UniqueKey: h.UniqueKey || h.IndexType == "U", From: h.BeginTimestamp, To: h.EndTimestamp, Before: h.Before,
		}
		for rec, err := range s.find(request) {
			if err != nil {
				return err
			}
			if !s.queued(topic, rec, rec.Position()) || s.state.IsCleared(topic.Queue(rec.QueueID()), rec.QueueOffset()) {
				continue
			}
			if len(room.Body) > 0 && len(room.Body)+len(rec) > remoting.MaxFrameSize/2 {
				break
			}
			room.Body = rec.AppendServed(room.Body, s.host)
			if wanted--; wanted == 0 {
				break
			}
		}
		if len(room.Body) == 0 {
			return remoting.Errorf(remoting.NotFound, "topic %q has no message with key %.128q in that time", h.Topic, h.Key)
		}
		a.ReplyReserved(remoting.StatusSuccess, &remoting.QueryResultHeader{IndexTimestamp: s.state.Time(), IndexPosition: s.state.Position()}, room)
		return nil
	})
}

// viewable also finds a timer that still waits, under the id that its send was answered with.
func (s *Service) viewable(position int64) (record.View, error) {
	if p, parked, _ := s.state.Parks.Get(position); parked && p.Waiting == fact.ForTime {
		timer, err := decide.Load(s.state, p)
		return timer.Record, err
	}
	return s.queuedAt(position)
}

func (s *Session) view(r *server.Request) error {
	var h remoting.ViewHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return s.apart(r, func(a Answer) error {
		room, err := s.conn.Reserve(s.ctx, defaultPullBytes)
		if err != nil {
			return err
		}
		defer room.Release()
		rec, err := s.viewable(h.Position)
		if err != nil {
			return err
		}
		room.Body = rec.AppendServed(room.Body, s.host)
		a.ReplyReserved(remoting.StatusSuccess, nil, room)
		return nil
	})
}

// replyOffset answers with an offset in a queue, once it is sure that no later leader has added to that.
func (s *Session) replyOffset(r *server.Request, topic string, number int32, locate func(store.QueueID) (int64, error)) error {
	return s.apart(r, func(a Answer) error {
		if err := s.confirm(); err != nil {
			return err
		}
		q, err := s.queue(topic, number)
		if err != nil {
			return err
		}
		offset, err := locate(q.ID())
		if err == nil {
			a.Reply(remoting.StatusSuccess, &remoting.OffsetHeader{Offset: offset}, nil)
		}
		return err
	})
}

func (s *Session) queueBound(r *server.Request) error {
	var h remoting.QueueHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	wantsEnd := r.Code == remoting.CodeMaxOffset
	return s.replyOffset(r, h.Topic, h.QueueID, func(q store.QueueID) (int64, error) {
		first, end := s.store.Bounds(q)
		if wantsEnd {
			return end, nil
		}
		return first, nil
	})
}

func (s *Session) offsetByTime(r *server.Request) error {
	var h remoting.OffsetByTimeHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return s.replyOffset(r, h.Topic, h.QueueID, func(q store.QueueID) (int64, error) {
		if !h.Upper {
			return s.store.OffsetAtTime(q, h.Timestamp)
		}
		after, err := s.store.OffsetAtTime(q, min(h.Timestamp, math.MaxInt64-1)+1)
		first, _ := s.store.Bounds(q)
		return max(after-1, first), err
	})
}

func (s *Session) earliestTime(r *server.Request) error {
	var h remoting.QueueHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	return s.apart(r, func(a Answer) error {
		q, err := s.queue(h.Topic, h.QueueID)
		if err != nil {
			return err
		}
		first, _ := s.store.Bounds(q.ID())
		a.Reply(remoting.StatusSuccess, &remoting.TimestampHeader{Timestamp: cmp.Or(s.storeTime(q, first), -1)}, nil)
		return nil
	})
}

// storeTime is 0 where the queue has no message.
func (s *Service) storeTime(q fact.Queue, offset int64) int64 {
	stored, err := s.store.StoreTime(q.ID(), offset)
	s.engine.Damaged(err)
	return stored
}
