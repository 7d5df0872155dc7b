package broker_test

import (
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// joinAsStock returns a stock client that is a member of a group.
func (r *rig) joinAsStock(clientID string, consumer remoting.ConsumerData) *conn {
	r.t.Helper()
	c := r.dial(remoting.JSON)
	c.ask(remoting.CodeHeartbeat, nil, remoting.Heartbeat{ClientID: clientID, Consumers: []remoting.ConsumerData{consumer}}, nil)
	return c
}

func subscriber(group, topic, tags string) remoting.ConsumerData {
	return remoting.ConsumerData{
		Group: group, ConsumeFrom: remoting.FromLastOffset, Subscriptions: []remoting.Subscription{{Topic: topic, Expression: tags}},
	}
}

func (c *conn) wantStart(group string, queue int32, want int64) {
	c.t.Helper()
	if got := c.offset(remoting.CodeGetOffset, &remoting.GetOffsetHeader{Group: group, Topic: orders, QueueID: queue}); got != want {
		c.t.Errorf("%s begins queue %d at %d, want %d", group, queue, got, want)
	}
}

// The messages are in memory when one group asks, and only on the disk when the next does.
func TestAStockGroupThatAsksForTheLatestBeginsWhereItJoined(t *testing.T) {
	t.Parallel()
	eachComeback(t, func(_ *testing.T, r *rig, comeBack func()) {
		r.sendAll(numbered(0, 3))
		r.advance(5*time.Minute - tick)
		r.joinAsStock("member", subscriber("early", orders, "*")).wantStart("early", 0, 0)
		r.advance(tick)
		for i, group := range []string{"warm", "cold"} {
			before, empty := r.end(orders, 0), int32(1+i)
			member := r.joinAsStock("member", subscriber(group, orders, "*"))
			r.send(order("while it joins"))
			r.send(order("the queue's first").to(orders, empty))
			member.wantStart(group, 0, before)
			member.wantStart(group, empty, 0)
			comeBack()
		}

		r.createTopic(orders, 5, "")
		r.send(order("while no member runs").to(orders, 4))
		comeBack()
		member := r.joinAsStock("successor", subscriber("warm", orders, "*"))
		member.wantStart("warm", 0, 3)
		member.wantStart("warm", 4, 0)
	})
}

func TestEachWayForMembersToDisagreeIsLoggedAndCounted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ clientID, topic, tags, logged string }{
		"tags":      {"other", orders, "refunded", "filters by"},
		"topics":    {"other", payments, "paid", "subscribes to topic"},
		"client id": {"first", orders, "paid", "share the client id"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			r.joinAsStock("first", subscriber(billing, orders, "paid"))
			r.wantFigure("groupConflicts", 0)
			r.joinAsStock(c.clientID, subscriber(billing, c.topic, c.tags))
			if r.wantFigure("groupConflicts", 1); !r.log.has("members disagree") || !r.log.has(c.logged) {
				t.Errorf("the log does not say %q", c.logged)
			}
		})
	}
}
