// Hello is the README's first program: it sends a message, and consumes it.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/perigeemq/perigeemq/client"
)

func main() {
	ctx, stop := context.WithCancel(context.Background())
	address := cmp.Or(os.Getenv("NAMESRV_ADDR"), "127.0.0.1:9876")
	c, err := client.Dial(ctx, client.Config{NameServers: []string{address}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(context.Background())

	if _, err := c.Send(ctx, client.Message{Topic: "orders", Body: []byte("a teapot")}); err != nil {
		log.Fatal(err)
	}
	sub := client.Subscription{Group: "billing", Topic: "orders"}
	err = c.Consume(ctx, sub, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("billed for %s\n", d.Body)
		stop()     // A service would go on.
		return nil // After an error, the message would come again.
	})
	if err != nil {
		log.Fatal(err)
	}
}
