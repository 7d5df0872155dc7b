package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/outbox"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// connect returns an empty database, and a client of a broker that runs until stop is called.
func connect(ctx context.Context) (db *sql.DB, c *client.Client, stop func()) {
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	db.SetMaxOpenConns(1)
	cluster := clienttest.New()
	c, err = client.Dial(ctx, client.Config{NameServers: []string{cluster.NameServer()}})
	check(err)
	check(c.Admin().CreateTopic(ctx, client.Topic{Name: "orders", Queues: 1, DedupWindow: 10 * time.Minute}))
	return db, c, func() {
		c.Close(ctx)
		cluster.Close()
		db.Close()
	}
}

func Example_outbox() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	db, c, stop := connect(ctx)
	defer stop()
	defer cancel()
	_, err := db.ExecContext(ctx, "CREATE TABLE orders (item TEXT)")
	check(err)
	box, err := outbox.Open(ctx, db, c, outbox.Config{Dialect: outbox.SQLite})
	check(err)
	go func() { check(box.Relay(ctx)) }()

	for _, item := range []string{"a kettle", "a teapot"} {
		tx, err := db.BeginTx(ctx, nil)
		check(err)
		_, err = tx.ExecContext(ctx, "INSERT INTO orders (item) VALUES (?)", item)
		check(err)
		_, err = box.Add(ctx, tx, client.Message{Topic: "orders", OrderKey: "customer-7", Body: []byte(item)})
		check(err)
		if item == "a kettle" {
			check(tx.Rollback())
			continue
		}
		err = tx.Commit()
		check(err)
	}

	for d, err := range c.Read(ctx, client.Range{Topic: "orders", Follow: true}) {
		check(err)
		fmt.Println(string(d.Body))
		break
	}
	// Output: a teapot
}

func Example_resend() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	db, c, stop := connect(ctx)
	defer stop()
	defer cancel()
	box, err := outbox.Open(ctx, db, c, outbox.Config{Dialect: outbox.SQLite})
	check(err)
	go func() { check(box.Relay(ctx)) }()
	awaitRelay := func() {
		for ; ; time.Sleep(10 * time.Millisecond) {
			backlog, err := box.Backlog(ctx)
			if check(err); backlog.Messages == 0 {
				return
			}
		}
	}
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	_, err = box.Add(ctx, tx, client.Message{Topic: "orders", Keys: []string{"order-1042"}, Body: []byte("a teapot")})
	check(err)
	check(tx.Commit())
	awaitRelay()

	from, to := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	n, err := box.Resend(ctx, "incident-52", outbox.Filter{Topic: "orders", Since: from, Until: to})
	fmt.Println(n, err)
	awaitRelay()
	n, err = box.Resend(ctx, "ticket-881", outbox.Filter{Key: "order-1042"})
	fmt.Println(n, err)
	awaitRelay()

	for d, err := range c.Read(ctx, client.Range{Topic: "orders"}) {
		check(err)
		fmt.Println(string(d.Body))
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
	// a teapot
	// a teapot
	// a teapot
}

func Example_inbox() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	db, c, stop := connect(ctx)
	defer stop()
	defer cancel()
	for _, payment := range []string{"payment-1", "payment-1", "payment-2"} {
		_, err := c.Send(ctx, client.Message{Topic: "orders", Keys: []string{payment}, Body: []byte("25 EUR")})
		check(err)
	}

	_, err := db.ExecContext(ctx, "CREATE TABLE bookings (payment TEXT)")
	check(err)
	book := func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO bookings (payment) VALUES (?)", d.Keys[0])
		fmt.Println("booked", d.Keys[0])
		if d.Keys[0] == "payment-2" {
			cancel()
		}
		return err
	}

	config := outbox.InboxConfig{Dialect: outbox.SQLite}
	config.Key = func(d *client.Delivery) string { return d.Keys[0] }
	inbox, err := outbox.OpenInbox(ctx, db, config)
	check(err)
	sub := client.Subscription{Group: "billing", Topic: "orders", Ordered: true}
	err = inbox.Consume(ctx, c, sub, func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
		return book(ctx, tx, d)
	})
	check(err)
	// Output:
	// booked payment-1
	// booked payment-2
}
