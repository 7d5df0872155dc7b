package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

// withOrders returns a client of a new broker, whose topic "orders" holds one customer's three events.
func withOrders() (c *client.Client, stop func()) {
	c, stop = connect()
	for _, event := range []string{"created", "paid", "shipped"} {
		m := client.Message{Topic: "orders", Tag: event, OrderKey: "customer-1", Body: []byte("order 7 " + event)}
		if _, err := c.Send(context.Background(), m); err != nil {
			log.Fatal(err)
		}
	}
	return c, stop
}

func ExampleClient_Consume() {
	c, stop := withOrders()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background()) // In a service: signal.NotifyContext.
	defer cancel()
	bill := func(_ context.Context, order []byte) error {
		defer cancel()
		_, err := fmt.Println(string(order))
		return err
	}

	sub := client.Subscription{Group: "billing", Topic: "orders", Tags: []string{"paid"}}
	err := c.Consume(ctx, sub, func(ctx context.Context, d *client.Delivery) error {
		return bill(ctx, d.Body)
	})
	fmt.Println("stopped:", err)
	// Output:
	// order 7 paid
	// stopped: <nil>
}

// A failed message of an ordered subscription is retried before any that follows it.
func ExampleClient_Consume_ordered() {
	c, stop := withOrders()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	sub := client.Subscription{Group: "ledger", Topic: "orders", Ordered: true, Backoff: []time.Duration{time.Millisecond}}
	err := c.Consume(ctx, sub, func(_ context.Context, d *client.Delivery) error {
		fmt.Println(d.Tag, "attempt", d.Attempt)
		if d.Tag == "paid" && d.Attempt == 1 {
			return errors.New("the ledger is locked")
		}
		if d.Tag == "shipped" {
			cancel()
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// created attempt 1
	// paid attempt 1
	// paid attempt 2
	// shipped attempt 1
}

func ExampleClient_ConsumeBatch() {
	c, stop := withOrders()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	sub := client.Subscription{Group: "archive", Topic: "orders", BatchSize: 100}
	err := c.ConsumeBatch(ctx, sub, func(_ context.Context, batch []*client.Delivery) error {
		fmt.Println("inserting", len(batch), "rows")
		cancel()
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: inserting 3 rows
}

func ExampleRetryAfter() {
	c, stop := withOrders()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	sub := client.Subscription{Group: "billing", Topic: "orders", SQL: "TAGS = 'paid'"}
	err := c.Consume(ctx, sub, func(_ context.Context, d *client.Delivery) error {
		if d.Attempt == 1 {
			return client.RetryAfter(errors.New("the bank is busy"), 10*time.Millisecond)
		}
		fmt.Printf("attempt %d, after %q\n", d.Attempt, d.LastError)
		cancel()
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: attempt 2, after "the bank is busy"
}

func ExampleClient_Messages() {
	c, stop := withOrders()
	defer stop()
	ctx := context.Background()

	for d, err := range c.Messages(ctx, client.Subscription{Group: "mail", Topic: "orders"}) {
		if err == nil {
			fmt.Println(string(d.Body))
			err = d.Ack(ctx) // Only once the work is done.
		}
		if err != nil {
			fmt.Println(err)
		} else if d.Tag == "shipped" {
			break
		}
	}
	// Output:
	// order 7 created
	// order 7 paid
	// order 7 shipped
}

func ExampleDelivery_Fail() {
	c, stop := withOrders()
	defer stop()
	ctx := context.Background()
	bill := func([]byte) error { return fmt.Errorf("no such card: %w", client.ErrDeadLetter) }

	sub := client.Subscription{Group: "billing", Topic: "orders", Tags: []string{"paid"}}
	for d, err := range c.Messages(ctx, sub) {
		if err != nil {
			log.Fatal(err) // An error is the last item.
		}
		if failure := bill(d.Body); failure != nil {
			err = d.Fail(ctx, failure)
		} else {
			err = d.Ack(ctx)
		}
		if err != nil {
			log.Print(err)
		}
		break
	}

	failed := client.DeadLetterFilter{Group: "billing", Error: "no such card"}
	for d, err := range c.Admin().DeadLetters(ctx, failed) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: %s\n", d.Body, d.LastError)
	}
	n, err := c.Admin().RedriveDeadLetters(ctx, failed) // Or PurgeDeadLetters.
	fmt.Println("redriven:", n, err)
	// Output:
	// order 7 paid: no such card: dead letter
	// redriven: 1 <nil>
}

func ExampleClient_Read() {
	c, stop := withOrders()
	defer stop()
	ctx := context.Background()

	lastHour := client.Range{Topic: "orders", Since: time.Now().Add(-time.Hour), SQL: "TAGS <> 'created'"}
	for d, err := range c.Read(ctx, lastHour) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Offset, string(d.Body))
	}
	// Output:
	// 1 order 7 paid
	// 2 order 7 shipped
}
