package clienttest_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
)

// A test calls Start instead, and has nothing to close.
func ExampleNew() {
	cluster := clienttest.New()
	defer cluster.Close()
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{NameServers: []string{cluster.NameServer()}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(ctx)

	if err := placeOrder(ctx, c); err != nil { // Sends a reminder with a Delay of 30 minutes.
		log.Fatal(err)
	}
	cluster.Advance(30 * time.Minute)
	for d, err := range c.Read(ctx, client.Range{Topic: "reminders", Follow: true}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s\n", d.Body)
		break
	}
	// Output: please pay
}

func TestAReminderIsMailed(t *testing.T) {
	cluster := clienttest.Start(t)
	c := cluster.Client(t)
	go runMailer(t.Context(), c)

	if err := placeOrder(t.Context(), c); err != nil { // Sends a reminder with a Delay of 30 minutes.
		t.Fatal(err)
	}
	cluster.Advance(30 * time.Minute)
	cluster.WaitIdle(t, "mailer")

	if got := cluster.Messages(t, "mails"); len(got) != 1 {
		t.Errorf("%d mails were sent", len(got))
	}
}

func placeOrder(ctx context.Context, c *client.Client) error {
	_, err := c.Send(ctx, client.Message{Topic: "reminders", Body: []byte("please pay"), Delay: 30 * time.Minute})
	return err
}

func runMailer(ctx context.Context, c *client.Client) {
	sub := client.Subscription{Group: "mailer", Topic: "reminders"}
	err := c.Process(ctx, sub, func(_ context.Context, d *client.Delivery) ([]client.Message, error) {
		return []client.Message{{Topic: "mails", Body: d.Body}}, nil
	})
	if err != nil {
		log.Print(err)
	}
}
