package clients

import (
	"errors"
	"net"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/server"
)

type deaf struct{}

func (deaf) Handle(*server.Request) {}
func (deaf) Closed()                {}

func connection(t *testing.T) *server.Conn {
	conns := make(chan *server.Conn, 1)
	s := server.New(server.Config{NewSession: func(c *server.Conn) server.Session {
		conns <- c
		return deaf{}
	}})
	near, far := net.Pipe()
	var wg sync.WaitGroup
	wg.Go(func() { s.ServeConn(far) })
	t.Cleanup(func() {
		_ = near.Close()
		wg.Wait()
	})
	if _, err := near.Write([]byte{0}); err != nil { // The first byte tells TLS from a frame.
		t.Fatal(err)
	}
	return <-conns
}

func TestAtTheLimitAClientStillRenewsWhatItHas(t *testing.T) {
	r := New(zerolog.Nop())
	conn := connection(t)
	consumer := func(group string, version int64, topics ...string) (data remoting.ConsumerData) {
		for _, topic := range topics {
			data.Subscriptions = append(data.Subscriptions, remoting.Subscription{Topic: topic, Expression: "paid", Version: version})
		}
		data.Group = group
		return data
	}
	beat := func(consumers ...remoting.ConsumerData) error {
		return r.Heartbeat(conn, new(remoting.Frame), nil, &remoting.Heartbeat{ClientID: "c", Consumers: consumers}, 0)
	}
	if err := beat(consumer("billing", 1, "orders")); err != nil {
		t.Fatal(err)
	}
	r.load.subscriptions = maxAllSubscriptions

	if err := beat(consumer("billing", 2, "orders", "refunds"), consumer("audit", 2, "orders")); !errors.Is(err, remoting.QuotaExceeded) {
		t.Errorf("Heartbeat() = %v", err)
	}
	if has := r.Members("billing")[0].Subscriptions; len(has) != 1 || has["orders"].Version != 2 || len(r.Members("audit")) > 0 {
		t.Errorf("billing has %+v, and audit %d members", has, len(r.Members("audit")))
	}
}
