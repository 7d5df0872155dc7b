package client_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/perigeemq/perigeemq/client"
)

// Each paid order leads to one invoice, however often the process is killed.
func ExampleClient_Process() {
	c, stop := withOrders()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	writeInvoice := func(order []byte) ([]byte, error) {
		cancel()
		var invoice bytes.Buffer
		_, err := fmt.Fprintf(&invoice, "invoice for %s", order)
		return invoice.Bytes(), err
	}

	sub := client.Subscription{Group: "invoicing", Topic: "orders", Tags: []string{"paid"}}
	err := c.Process(ctx, sub, func(_ context.Context, d *client.Delivery) ([]client.Message, error) {
		invoice, err := writeInvoice(d.Body)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", client.ErrDeadLetter, err)
		}
		return []client.Message{{Topic: "invoices", OrderKey: d.OrderKey, Body: invoice}}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	for d, err := range c.Read(context.Background(), client.Range{Topic: "invoices"}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(string(d.Body))
	}
	// Output: invoice for order 7 paid
}
