package leader

import (
	"errors"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/server"
	"github.com/perigeemq/perigeemq/store"
)

// These bound the dead letters whose bodies, or whose marks, are in memory at once.
const (
	redriveChunk = 16
	purgeChunk   = 512
)

func (s *Session) sendBack(r *server.Request) error {
	var h remoting.SendBackHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	if err := remoting.ValidateGroup(h.Group); err != nil {
		return err
	}
	failed, err := s.queuedAt(h.Position)
	if err != nil {
		return err
	}
	answer := AnswerTo(r)
	s.storeRetry(s.retried(h.Group, failed, &h), func(_ fact.Landing, err error) { answer.finish(err) })
	return nil
}

func (s *Session) retried(group string, failed record.View, h *remoting.SendBackHeader) decide.Retry {
	return s.Policy().Retried(s.groupOrDefault(group), failed, record.AppendOffsetID(nil, s.host, h.Position), h)
}

func (s *Service) groupOrDefault(name string) fact.Group {
	if g, ok := s.state.Groups.Get(name); ok {
		return g
	}
	return decide.NewGroup(name)
}

func (s *Session) storeRetry(retry decide.Retry, then func(fact.Landing, error)) {
	var landing fact.Landing
	s.inbox.Submit(s.ctx, &sequencer.Func{
		Bytes: retry.Size(),
		Until: sequencer.Held,
		Decider: func(d *decide.Draft) (err error) {
			landing, err = s.Policy().SendBack(d, retry)
			return err
		},
		Then: func(err error) { then(landing, err) },
	}, s.willBlock)
}

type deadLetter struct {
	offset   int64
	redriven *decide.Retry
	purged   record.View // Its mark, if it can be read.
}

func (s *Session) clearDeadLetters(r *server.Request) error {
	var request remoting.DeadLetterRequest
	if err := r.DecodeBody(&request); err != nil {
		return err
	}
	if len(request.Offsets) > remoting.MaxDeadLetters {
		return remoting.Errorf(remoting.TooLarge, "%d dead letters are named; the limit is %d at once", len(request.Offsets), remoting.MaxDeadLetters)
	}
	return replyApart(s, r, func() (count remoting.Count, _ error) {
		q, err := s.queue(remoting.DeadLetterTopic(request.Group), request.QueueID)
		if err != nil {
			return count, err
		}
		chunk := purgeChunk
		if request.Redrive {
			chunk = redriveChunk
		}
		for offsets := range slices.Chunk(request.Offsets, chunk) {
			letters, err := s.deadLetters(q, offsets, &request)
			if err != nil {
				return count, err
			}
			err = sequencer.Each(s.ctx, s.inbox, letters, func(d *decide.Draft, letter deadLetter) error {
				fresh, err := s.Policy().Clear(d, q, letter.offset, letter.redriven)
				if fresh {
					count.Count++
					decide.AddMark(d, q.Topic, letter.purged)
				}
				return err
			})
			if err != nil {
				return count, err
			}
		}
		return count, nil
	})
}

// deadLetters passes over the offsets that the queue does not have.
func (s *Session) deadLetters(q fact.Queue, offsets []int64, request *remoting.DeadLetterRequest) (letters []deadLetter, _ error) {
	first, end := s.store.Bounds(q.ID())
	for _, offset := range offsets {
		if offset < first || offset >= end {
			continue
		}
		letter := deadLetter{offset: offset}
		read, err := s.store.Read(s.ctx, store.ReadRequest{Queue: q.ID(), Offset: offset, MaxCount: 1}, nil)
		switch rec := record.View(read.Records); {
		case !request.Redrive: // A damaged letter can be purged too.
			if read.Count > 0 {
				letter.purged = fact.Mark{Kind: fact.MarkPurged, Subject: rec.Position(), Offset: offset}.On(rec)
			}
		case errors.Is(err, store.ErrTrimmed) || (err == nil && read.Count == 0):
			continue
		case err != nil:
			return nil, err
		default:
			letter.redriven = new(decide.Redriven(request.Group, rec))
		}
		letters = append(letters, letter)
	}
	return letters, nil
}
