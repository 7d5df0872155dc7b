package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

func ExampleAdmin_CreateTopic() {
	c, stop := connect()
	defer stop()

	// Every process of a service may do this as it starts.
	for range 2 {
		err := c.Admin().CreateTopic(context.Background(), client.Topic{Name: "orders", Queues: 8, DedupWindow: time.Hour})
		if err != nil && !errors.Is(err, client.ErrTopicExists) {
			log.Fatal(err)
		}
	}
	fmt.Println(c.Admin().Topics(context.Background()))
	// Output: [orders] <nil>
}

func ExampleAdmin_ResetOffset() {
	c, stop := withOrders()
	defer stop()
	ctx, admin := context.Background(), c.Admin()
	if err := admin.CreateGroup(ctx, client.Group{Name: "billing"}); err != nil {
		log.Fatal(err)
	}

	result, err := admin.ResetOffset(ctx, client.Reset{Group: "billing", Topic: "orders", ToEnd: true})
	if err != nil {
		log.Fatal(err)
	}
	var skipped int64
	for _, move := range result.Moves {
		skipped += move.To - move.From
	}
	fmt.Println("skipped", skipped)
	// Output: skipped 3
}

func ExampleAdmin_Find() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()
	if _, err := c.Send(ctx, client.Message{Topic: "orders", Keys: []string{"order-7"}, Body: []byte("paid")}); err != nil {
		log.Fatal(err)
	}

	found, err := c.Admin().Find(ctx, client.Query{Topic: "orders", Key: "order-7"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", found[0].Body)
	// Output: paid
}

// An operator decides a transaction whose producer could not.
func ExampleAdmin_Transactions() {
	unsure := func(context.Context, client.Tx) error { return errors.New("the database does not answer") }
	c, stop := connectWith(client.Config{TxGroup: "checkout", TxCheck: unsure})
	defer stop()
	ctx, admin := context.Background(), c.Admin()
	if _, err := c.SendTx(ctx, client.Message{Topic: "orders", Body: []byte("tea")}, unsure); !errors.Is(err, client.ErrOutcomeUnknown) {
		log.Fatal(err)
	}

	for tx, err := range admin.Transactions(ctx, client.TxFilter{Group: "checkout"}) {
		if err != nil {
			log.Fatal(err)
		}
		state, err := admin.CommitTransaction(ctx, tx)
		fmt.Printf("%s was %s, and is %s: %v\n", tx.Body, tx.State, state, err)
	}
	// Output: tea was pending, and is committed: <nil>
}

func ExampleAdmin_Lag() {
	c, stop := withOrders()
	defer stop()
	ctx, admin := context.Background(), c.Admin()
	for _, err := range c.Messages(ctx, client.Subscription{Group: "billing", Topic: "orders"}) {
		if err != nil {
			log.Fatal(err)
		}
		break // Without an ack.
	}

	lag, err := admin.Lag(ctx, "billing")
	fmt.Println(lag.Messages, err)
	// Output: 3 <nil>
}

func ExampleAdmin_Trace() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()
	reminder := client.Message{Topic: "reminders", Keys: []string{"order-7"}, Body: []byte("please pay"), Delay: time.Hour}
	if _, err := c.Send(ctx, reminder); err != nil {
		log.Fatal(err)
	}
	if _, err := c.Recall(ctx, "reminders", "order-7"); err != nil {
		log.Fatal(err)
	}

	trace, err := c.Admin().Trace(ctx, client.TraceQuery{Keys: []string{"order-7"}})
	if err != nil {
		log.Fatal(err)
	}
	for _, event := range trace.Messages[0].Events {
		fmt.Println(event.Kind)
	}
	// Output:
	// delayed
	// recalled
}

func ExampleClient_Recall() {
	c, stop := connect()
	defer stop()
	ctx := context.Background()
	reminder := client.Message{Topic: "reminders", Keys: []string{"order-7"}, Body: []byte("please pay"), Delay: 30 * time.Minute}
	if _, err := c.Send(ctx, reminder); err != nil {
		log.Fatal(err)
	}

	fmt.Println(c.Recall(ctx, "reminders", "order-7")) // The customer has paid.
	// Output: 1 <nil>
}
