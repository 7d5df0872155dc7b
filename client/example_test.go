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
	cluster := clienttest.New()
	defer cluster.Close()
	addresses := []string{cluster.NameServer()} // In production, such as "10.0.0.1:9876" and "10.0.0.2:9876".

	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{NameServers: addresses})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(context.Background())

	_, err = c.Send(ctx, client.Message{Topic: "greetings", Body: []byte("hello")})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleClient_Send() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()

	for _, step := range []string{"created", "paid"} {
		receipt, err := c.Send(ctx, client.Message{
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
	err := c.Admin().CreateTopic(ctx, client.Topic{Name: "payments", DedupWindow: time.Hour})
	if err != nil {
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

func ExampleClient_Flush() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()

	c.SendAsync(ctx, client.Message{Topic: "clicks", Body: []byte("/home")}, func(_ client.Receipt, err error) {
		fmt.Println("sent:", err) // A send's own failure comes here, and not from Flush.
	})
	fmt.Println("flushed:", c.Flush(ctx))
	// Output:
	// sent: <nil>
	// flushed: <nil>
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
	cluster := clienttest.New()
	defer cluster.Close()
	ctx, addresses := context.Background(), []string{cluster.NameServer()}

	var orders sync.Map // Stands for a database table that has the message's id.
	saveOrder := func(item, id string) error {
		if item != "tea" {
			return fmt.Errorf("out of stock: %w", client.ErrRollback)
		}
		orders.Store(id, item)
		return nil
	}
	wasOrderSaved := func(_ context.Context, tx client.Tx) error {
		if _, saved := orders.Load(tx.ID); saved {
			return nil
		}
		if tx.Age < 3*time.Minute { // The delivery timeout, and then the longest local transaction.
			return errors.New("it may still commit")
		}
		return client.ErrRollback
	}
	c, err := client.Dial(ctx, client.Config{NameServers: addresses, TxGroup: "checkout", TxCheck: wasOrderSaved})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(ctx)

	for _, item := range []string{"tea", "unobtainium"} {
		m := client.Message{Topic: "orders", Body: []byte(item)}
		_, err = c.SendTx(ctx, m, func(_ context.Context, tx client.Tx) error {
			return saveOrder(item, tx.ID) // One database transaction, which saves tx.ID too.
		})
		fmt.Println(item, err)
	}
	// Output:
	// tea <nil>
	// unobtainium out of stock: transaction rolled back
}

// The service that replies is usually another process.
func ExampleClient_Request() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()

	go func() {
		sub := client.Subscription{Group: "pricing", Topic: "quotes"}
		err := c.Consume(ctx, sub, func(ctx context.Context, d *client.Delivery) error {
			if err := c.Reply(ctx, d, client.Message{Body: fmt.Appendf(nil, "%s costs 3 EUR", d.Body)}); err != nil {
				log.Print(err) // Most likely the requester has gone, and a retry would not help.
			}
			return nil
		})
		if err != nil {
			log.Print(err)
		}
	}()

	reply, err := c.Request(ctx, client.Message{Topic: "quotes", Body: []byte("tea")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", reply.Body)
	// Output: tea costs 3 EUR
}

func ExampleClient_Validate() {
	c, stop := connect()
	defer stop()

	for _, topic := range []string{"orders", "my orders"} {
		err := c.Validate(context.Background(), client.Message{Topic: topic, Body: []byte("tea")})
		fmt.Printf("%q is invalid: %t\n", topic, errors.Is(err, client.ErrInvalid))
	}
	// Output:
	// "orders" is invalid: false
	// "my orders" is invalid: true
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

// A trace's id travels from the sender's context to the handler's.
func ExampleHooks_tracing() {
	type traceKey struct{}
	var config client.Config
	config.Hooks.Inject = func(ctx context.Context, set func(name, value string)) {
		if id, traced := ctx.Value(traceKey{}).(string); traced {
			set("traceId", id)
		}
	}
	config.Hooks.Extract = func(ctx context.Context, properties map[string]string) context.Context {
		return context.WithValue(ctx, traceKey{}, properties["traceId"])
	}
	c, stop := connectWith(config)
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	_, err := c.Send(context.WithValue(ctx, traceKey{}, "4bf92f35"), client.Message{Topic: "orders", Body: []byte("tea")})
	if err != nil {
		log.Fatal(err)
	}
	err = c.Consume(ctx, client.Subscription{Group: "billing", Topic: "orders"}, func(ctx context.Context, _ *client.Delivery) error {
		fmt.Println("in trace", ctx.Value(traceKey{}))
		cancel()
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: in trace 4bf92f35
}
