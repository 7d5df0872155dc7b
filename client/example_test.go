package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
)

// connect returns a client of a broker that runs until stop is called.
func connect() (_ *client.Client, stop func()) { return connectWith(client.Config{}) }

func connectWith(config client.Config) (_ *client.Client, stop func()) {
	cluster := clienttest.New()
	config.NameServers = []string{cluster.NameServer()}
	c, err := client.Dial(context.Background(), config)
	if err != nil {
		log.Fatal(err)
	}
	return c, func() {
		c.Close(context.Background())
		cluster.Close()
	}
}

func ExampleDial() {
	cluster := clienttest.New() // In production, NameServers are addresses such as "localhost:9876".
	defer cluster.Close()

	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{NameServers: []string{cluster.NameServer()}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(ctx)

	_, err = c.Send(ctx, client.Message{Topic: "greetings", Body: []byte("hello")})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleClient_Send() {
	c, stop := connect()
	defer stop()

	for _, step := range []string{"created", "paid"} {
		receipt, err := c.Send(context.Background(), client.Message{
			Topic: "orders", Tag: step, Body: []byte(`{"order": 1042}`),
			Keys:     []string{"order-1042"}, // To find it by.
			OrderKey: "customer-7",           // One queue, in send order.
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(step, "is at offset", receipt.Offset)
	}
	// Output:
	// created is at offset 0
	// paid is at offset 1
}

func ExampleClient_Send_deduplicated() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()
	if err := c.Admin().CreateTopic(ctx, client.Topic{Name: "payments", DedupWindow: time.Hour}); err != nil {
		log.Fatal(err)
	}

	for range 2 { // As after a crash, or ErrOutcomeUnknown.
		receipt, err := c.Send(ctx, client.Message{Topic: "payments", DedupKey: "payment-77", Body: []byte("25 EUR")})
		fmt.Println(receipt.Duplicate, err)
	}
	// Output:
	// false <nil>
	// true <nil>
}

func ExampleClient_SendAsync() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()

	stored := 0 // Callbacks of accepted messages run one at a time.
	for range 1000 {
		c.SendAsync(ctx, client.Message{Topic: "clicks", Body: []byte("/home")}, func(_ client.Receipt, err error) {
			if err == nil {
				stored++
			}
		})
	}
	if err := c.Flush(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(stored)
	// Output: 1000
}

func ExampleClient_SendOneWay() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()

	err := c.SendOneWay(ctx, client.Message{Topic: "clicks", Body: []byte("/home")})
	fmt.Println(err, c.Flush(ctx))
	// Output: <nil> <nil>
}

func ExampleClient_SendBatch() {
	c, stop := connect()
	defer stop()

	receipts, err := c.SendBatch(context.Background(), []client.Message{
		{Topic: "ledger", Body: []byte("debit Ada 10")},
		{Topic: "ledger", Body: []byte("credit Bo 10")},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(receipts[0].Offset, receipts[1].Offset)
	// Output: 0 1
}

func ExampleClient_SendTx() {
	var orders sync.Map // Stands for a database table that has the message's id.
	c, stop := connectWith(client.Config{
		TxGroup: "checkout",
		TxCheck: func(_ context.Context, tx client.Tx) error {
			if _, saved := orders.Load(tx.ID); saved {
				return nil
			}
			if tx.Age < 3*time.Minute { // The delivery timeout, and then the longest local transaction.
				return errors.New("it may still commit")
			}
			return client.ErrRollback
		},
	})
	defer stop()

	for _, item := range []string{"tea", "unobtainium"} {
		m := client.Message{Topic: "orders", Body: []byte(item)}
		_, err := c.SendTx(context.Background(), m, func(_ context.Context, tx client.Tx) error {
			if item != "tea" {
				return fmt.Errorf("out of stock: %w", client.ErrRollback)
			}
			orders.Store(tx.ID, item)
			return nil
		})
		fmt.Println(item, err)
	}
	// Output:
	// tea <nil>
	// unobtainium out of stock: transaction rolled back
}

func ExampleClient_Request() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()

	go func() { // The service, usually in another process.
		_ = c.Consume(ctx, client.Subscription{Group: "pricing", Topic: "quotes"}, func(ctx context.Context, d *client.Delivery) error {
			return c.Reply(ctx, d, client.Message{Body: fmt.Appendf(nil, "%s costs 3 EUR", d.Body)})
		})
	}()

	reply, err := c.Request(ctx, client.Message{Topic: "quotes", Body: []byte("tea")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", reply.Body)
	// Output: tea costs 3 EUR
}

func ExampleClient_Close() {
	c, stop := connect()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	c.SendAsync(ctx, client.Message{Topic: "orders", Body: []byte("the last one")}, func(_ client.Receipt, err error) {
		fmt.Println("sent:", err)
	})
	fmt.Println("closed:", c.Close(ctx))
	// Output:
	// sent: <nil>
	// closed: <nil>
}

func ExampleError() {
	c, stop := connect()
	defer stop()

	_, err := c.Send(context.Background(), client.Message{Topic: "orders", Body: make([]byte, 5<<20)})
	switch {
	case errors.Is(err, client.ErrFinal):
		fmt.Println("never; too large:", errors.Is(err, client.ErrTooLarge))
	case errors.Is(err, client.ErrRetriable):
		fmt.Println("not stored; send it again later")
	case errors.Is(err, client.ErrOutcomeUnknown):
		fmt.Println("perhaps stored; send it again only with a DedupKey")
	}
	// Output: never; too large: true
}

func ExampleHooks() {
	var sent atomic.Int64
	c, stop := connectWith(client.Config{Hooks: client.Hooks{
		Inject: func(_ context.Context, set func(name, value string)) { set("origin", "shop") },
		Sent: func(e client.SendEvent) {
			if e.Err == nil {
				sent.Add(int64(e.Messages))
			}
		},
	}})
	defer stop()
	ctx := context.Background()

	for range 3 {
		c.SendAsync(ctx, client.Message{Topic: "clicks", Body: []byte("/home")}, nil)
	}
	fmt.Println(c.Flush(ctx), sent.Load())
	// Output: <nil> 3
}
