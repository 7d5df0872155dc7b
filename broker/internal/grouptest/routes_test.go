package grouptest

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
)

// watchRoute fails the test if a NameServer names another leader for the topic during work, or none.
func (r *replica) watchRoute(work func()) {
	var wg sync.WaitGroup
	var over atomic.Bool
	defer wg.Wait()
	defer over.Store(true)
	for _, address := range r.nameServers {
		conn := r.connect(address)
		wg.Go(func() {
			for pace := time.Tick(2 * time.Millisecond); !over.Load(); <-pace {
				var route remoting.Route
				_, err := conn.Ask(r.ctx, remoting.CodeRoute, &remoting.TopicHeader{Topic: topic}, nil, &route)
				if err != nil || len(route.Queues) != 1 || route.Brokers[0].Leader() != r.clients.address {
					r.Errorf("the route is %+v, %v; want %s to lead", route, err, r.clients.address)
					return
				}
			}
		})
	}
	work()
}

func TestTheLeadersRouteNeverFlickersWhileAFollowerRestarts(t *testing.T) {
	g := startGroup(t, 3, steady)
	j := g.newJournal()
	leader, followers := g.roles()
	leader.watchRoute(func() {
		j.sendDuring(func() {
			for _, end := range slices.Repeat([]func(){followers[0].stop, followers[0].crash}, 3) {
				end()
				followers[0].start()
				g.settle()
			}
		})
	})
	j.verify(0)
}

func TestTheRouteLeavesALeaderThatIsCutOffAndDoesNotReturnToIt(t *testing.T) {
	g := startGroup(t, 3, steady)
	j, old := g.newJournal(), g.leader()
	old.isolate() // It still reaches the NameServers and the clients.
	g.leader(old).watchRoute(func() {
		j.send(3)
		old.rejoin()
		g.settle()
	})
	j.verify(0)
}

func TestAFollowerRelaysAStockClientThroughAChangeOfLeader(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j := g.newJournal()
	old, followers := g.roles()
	s := followers[0].stock()
	send := func(body string) {
		t.Helper()
		_, err := s.send(body, nil)
		g.must(err)
		j.sent = append(j.sent, body)
	}
	send("relayed")
	s.commit(1)

	old.crash()
	g.settle()
	send("after a crash")
	followers[1].promote()
	send("relayed to another")
	followers[0].promote()
	send("served here")

	if got := s.pull(0); !slices.Equal(got, j.sent) || s.offset() != 1 {
		t.Errorf("the connection read %q and the offset %d, want %q and 1", got, s.offset(), j.sent)
	}
}

func TestUnorderedSendsAvoidAGroupThatIsDown(t *testing.T) {
	c := newCluster(t)
	a, b := c.startGroup("broker-a", 3, asItIs), c.startGroup("broker-b", 3, asItIs)
	j := c.newJournal()
	reaches := func(g *group) func() bool {
		return func() bool {
			receipt, err := j.sendOne()
			c.must(err)
			return receipt.Queue.Broker == g.name
		}
	}
	c.eventually("a send goes to the one group", reaches(a))
	c.eventually("a send goes to the other", reaches(b))

	leader, followers := b.roles()
	followers[0].stop()
	followers[1].stop()
	c.eventually("its leader has stepped down", func() bool { return leader.report().Leader == "" })
	for range 20 {
		if !reaches(a)() {
			t.Fatal("a group without a majority took a send")
		}
	}

	followers[0].start()
	b.settle()
	j.sdk = c.dial(client.Config{})
	c.eventually("the group takes sends again", reaches(b))
	if got := slices.Sorted(slices.Values(c.read(topic))); !slices.Equal(got, j.sent) {
		t.Errorf("the topic holds %q, want %q", got, j.sent)
	}
}
