package grouptest

import (
	"testing"

	"github.com/perigeemq/perigeemq/remoting"
)

// A stock client takes any failure of a look-up for "no offset", and goes on from the queue's start or end.
func TestALookUpThatNoMajorityConfirmsGivesAStockClientNothingToMisread(t *testing.T) {
	g := startGroup(t, 3, steady)
	g.newJournal().send(5)
	old := g.leader()
	s := old.stock()
	s.commit(3)

	old.isolate()
	const rounds = 2 // While it takes itself for the leader, and once it knows of none.
	replied := make(chan error, rounds)
	for range rounds {
		lookUp := remoting.Request{Code: remoting.CodeGetOffset, Header: &remoting.GetOffsetHeader{Group: consumers, Topic: topic}}
		g.must(s.Go(g.ctx, lookUp, 0, func(_ *remoting.Frame, err error) { replied <- err }))
		if _, err := s.send("behind the look-up", nil); err == nil {
			t.Fatal("a leader that is cut off acknowledged a send")
		}
	}
	if len(replied) > 0 {
		t.Errorf("a look-up was answered, with %v", <-replied)
	}

	g.leader(old)
	old.rejoin()
	g.settle()
	if offset := old.stock().offset(); offset != 3 {
		t.Errorf("the retry got offset %d, want 3", offset)
	}
}
