package spool_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/spool"
)

func Example() {
	cluster := clienttest.New()
	defer cluster.Close()
	dir, _ := os.MkdirTemp("", "spool") // In production, a folder that outlives the process.
	defer os.RemoveAll(dir)

	ctx, addresses := context.Background(), []string{cluster.NameServer()}
	c, err := client.Dial(ctx, client.Config{NameServers: addresses, StartOffline: true})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(ctx)
	resent := make(chan string, 1)
	config := spool.Config{Dir: dir}
	config.Timeout = 50 * time.Millisecond
	config.Resent = func(e spool.Entry, _ client.Receipt) { resent <- e.Message.DedupKey }
	s, err := spool.Open(c, config)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close() // Before c.Close.

	cluster.StopBroker()
	receipt, err := s.Send(ctx, client.Message{Topic: "payments", DedupKey: "payment-77", Body: []byte("25 EUR")})
	fmt.Println("spooled:", receipt.Spooled, err)
	cluster.StartBroker()
	fmt.Println("resent:", <-resent)
	// Output:
	// spooled: true <nil>
	// resent: payment-77
}
