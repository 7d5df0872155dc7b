package grouptest

import (
	"slices"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// patient leaves check-backs to the test's clock.
func patient(config *broker.Config) {
	config.TransactionTimeout, config.TransactionCheckInterval = time.Hour, time.Hour
}

// sendHalf uses the id for the body too.
func (s *stock) sendHalf(id string) (position int64, _ error) {
	return s.send(id, record.Properties(nil).
		Append(record.PropertyTransactional, "true").Append(record.PropertyProducerGroup, "shop").Append(record.PropertyUniqueKey, id))
}

func (s *stock) decide(group, id string, position int64, outcome remoting.Outcome) error {
	header := &remoting.EndTransactionHeader{Group: group, UniqueKey: id, Position: position, Outcome: outcome}
	_, err := s.Ask(s.cluster.ctx, remoting.CodeEndTransaction, header, nil, nil)
	return err
}

func (s *stock) awaitCheck() (id string, position int64, checks string) {
	s.cluster.Helper()
	var h remoting.CheckTransactionHeader
	request := s.await(remoting.CodeCheckTransaction)
	s.cluster.must(request.DecodeHeader(&h))
	half, _, err := record.Parse(request.Body)
	s.cluster.must(err)
	return h.UniqueKey, h.Position, string(half.Properties().Get(record.PropertyCheckTimes))
}

func TestAnUndecidedHalfIsCheckedByTheNextLeader(t *testing.T) {
	g := startGroup(t, 3, patient)
	g.newJournal()
	old, followers := g.roles()
	s := followers[0].stock()
	s.ask(remoting.CodeHeartbeat, nil, remoting.Heartbeat{ClientID: "till", Producers: []remoting.ProducerData{{Group: "shop"}}}, nil)
	position, err := s.sendHalf("order-1")
	g.must(err)
	g.advance(time.Hour)
	s.awaitCheck()
	g.eventually("the check is recorded", func() bool {
		var page remoting.ParkedPage
		conn, err := remoting.Dial(g.ctx, old.clients.address, remoting.ConnConfig{Encoding: remoting.Msgpack})
		g.must(err)
		defer conn.Close()
		_, err = conn.Ask(g.ctx, remoting.CodeListParked, nil, remoting.ParkedQuery{Kind: remoting.ParkedHalf}, &page)
		return err == nil && len(page.Messages) == 1 && page.Messages[0].Checks == 1
	})

	old.crash()
	g.settle()
	if got := s.pull(0); len(got) != 0 {
		t.Errorf("the undecided half was delivered: %q", got)
	}
	g.advance(time.Hour)
	if id, at, checks := s.awaitCheck(); id != "order-1" || at != position || checks != "2" {
		t.Errorf("check %s is of %q at %d, want check 2 of order-1 at %d", checks, id, at, position)
	}
	g.must(s.decide("shop", "order-1", position, remoting.OutcomeCommit))
	if got := s.pull(0); !slices.Equal(got, []string{"order-1"}) {
		t.Errorf("the topic holds %q, want the committed message", got)
	}
}

func TestTheFirstDecisionStandsAfterAFailover(t *testing.T) {
	g := startGroup(t, 3, patient)
	g.newJournal()
	old := g.leader()
	s, positions := old.stock(), map[string]int64{}
	first := map[string]remoting.Outcome{"committed": remoting.OutcomeCommit, "rolled-back": remoting.OutcomeRollback}
	for id, outcome := range first {
		position, err := s.sendHalf(id)
		g.must(err)
		g.must(s.decide("shop", id, position, outcome))
		positions[id] = position
	}
	old.crash()

	s = g.leader().stock()
	for id, position := range positions {
		for _, second := range first {
			if err := s.decide("shop", id, position, second); (err == nil) != (second == first[id]) {
				t.Errorf("outcome %d for the transaction that was %s: %v", second, id, err)
			}
		}
	}
	if got := s.pull(0); !slices.Equal(got, []string{"committed"}) {
		t.Errorf("the topic holds %q, want the committed message once", got)
	}
}

func TestADecisionThatMeetsAnotherHalfAfterAFailoverSettlesNothing(t *testing.T) {
	g := startGroup(t, 3, patient)
	g.newJournal()
	old := g.leader()
	old.isolate()
	if _, err := old.stock().sendHalf("lost"); err == nil {
		t.Fatal("a leader that is cut off acknowledged a half")
	}
	s := g.leader(old).stock()
	position, err := s.sendHalf("other")
	g.must(err)

	for _, outcome := range []remoting.Outcome{remoting.OutcomeCommit, remoting.OutcomeRollback} {
		if s.decide("shop", "lost", position, outcome) == nil || s.decide("bank", "other", position, outcome) == nil {
			t.Errorf("outcome %d was taken with another id or from another group", outcome)
		}
	}
	if got := s.pull(0); len(got) != 0 {
		t.Errorf("the topic holds %q, want nothing", got)
	}
	g.must(s.decide("shop", "other", position, remoting.OutcomeCommit))
	if got := s.pull(0); !slices.Equal(got, []string{"other"}) {
		t.Errorf("the topic holds %q, want the other half", got)
	}
}
