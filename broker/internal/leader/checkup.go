package leader

import (
	"cmp"
	"math"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/server"
)

const (
	// producerGrace is how late a check-back may be for want of a producer. A stock one may take as long to show itself.
	producerGrace = 30 * time.Second
	// maxHalfPages bounds the halves of each kind that a checkup looks at.
	maxHalfPages = 16
)

func (s *Session) checkup(r *server.Request) error {
	return replyApart(s, r, func() (c remoting.Checkup, _ error) {
		err := s.inbox.Do(s.ctx, func(d *decide.Draft) error {
			if full := cmp.Or(d.Crowded, d.NeedForRecords(fact.RowSize)); full != nil && remoting.AsError(full).Reason == remoting.DiskFull {
				c.DiskFull = full.Error()
			}
			if d.Weak != nil {
				c.TooFewReplicas = d.Weak.Error()
			}
			return nil
		})
		if err != nil {
			return remoting.Checkup{}, err
		}
		if c.Holders, err = s.duties.Holders(); err != nil {
			return c, err
		}
		c.Halves, c.MoreHalves, err = s.waitingHalves()
		return c, err
	})
}

func (s *Service) waitingHalves() (halves []remoting.WaitingHalves, more bool, _ error) {
	topics, places := s.state.TopicsByID(), map[remoting.WaitingHalves]int{}
	row := func(p fact.Park) *remoting.WaitingHalves {
		who := remoting.WaitingHalves{Group: p.Group, Topic: topics[p.Topic].Name}
		if _, known := places[who]; !known {
			places[who], halves = len(halves), append(halves, who)
		}
		return &halves[places[who]]
	}
	moreAside, err := s.visitParks(fact.ForOperator, math.MaxInt64-1, func(p fact.Park) {
		if _, alive := topics[p.Topic]; alive {
			row(p).Exhausted++
		}
	})
	if err != nil {
		return nil, false, err
	}
	more, err = s.visitParks(fact.ForDecision, s.Now().Add(-producerGrace).UnixMilli(), func(p fact.Park) {
		if topic, alive := topics[p.Topic]; alive && s.clients.Producer(p.Group, topic.Name, 0) == nil {
			row(p).Unasked++
		}
	})
	return halves, more || moreAside, err
}

// visitParks visits the first of the parks that are due by a time, and reports whether there may be more.
func (s *Service) visitParks(waiting fact.Waiting, until int64, visit func(fact.Park)) (more bool, _ error) {
	from := park.First(waiting)
	for range maxHalfPages {
		parks, _, err := s.state.Parks.Scan(from, until, maxParkedScan)
		for _, p := range parks {
			visit(p)
			from = park.CursorAt(p).Next()
		}
		if err != nil || len(parks) < maxParkedScan {
			return false, err
		}
	}
	return true, nil
}
