package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

const (
	demoTopic   = "hello"
	demoGroup   = "sandbox"
	demoTimeout = 30 * time.Second
)

// demonstrate sends a message and consumes it. Being interrupted meanwhile is no failure.
func (s *sandbox) demonstrate(ctx context.Context, nameServers []string) error {
	limited, cancel := context.WithTimeout(ctx, demoTimeout)
	defer cancel()
	if err := s.roundTrip(limited, nameServers); err != nil && ctx.Err() == nil {
		return fmt.Errorf("the first message did not get through: %w", err)
	}
	return nil
}

func (s *sandbox) roundTrip(ctx context.Context, nameServers []string) error {
	c, err := client.Dial(ctx, client.Config{NameServers: nameServers})
	if err != nil {
		return err
	}
	defer c.Close(ctx)
	if err := createTopic(ctx, c); err != nil {
		return err
	}
	receipt, err := c.Send(ctx, client.Message{Topic: demoTopic, Body: []byte("Hello, PerigeeMQ")})
	if err != nil {
		return err
	}
	s.sayf("\nSent        message %s to topic %s", receipt.ID, demoTopic)
	// What the user sent in earlier runs comes too.
	for d, err := range c.Messages(ctx, client.Subscription{Group: demoGroup, Topic: demoTopic}) {
		if err == nil {
			err = d.Ack(ctx)
		}
		if err != nil {
			return err
		}
		if d.ID == receipt.ID {
			s.sayf("Consumed    %q in group %s", d.Body, demoGroup)
			return nil
		}
	}
	return ctx.Err()
}

// createTopic waits for the brokers of a cluster to start, and to elect a leader.
func createTopic(ctx context.Context, c *client.Client) error {
	for {
		err := c.Admin().CreateTopic(ctx, client.Topic{Name: demoTopic})
		if err == nil || errors.Is(err, client.ErrTopicExists) {
			return nil
		}
		if errors.Is(err, client.ErrFinal) {
			return err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return err
		}
	}
}

// advise prints what to try next, with the mode's own commands last.
func (s *sandbox) advise(nameServers []string, more ...string) {
	commands := []string{
		fmt.Sprintf("export NAMESRV_ADDR='%s'", strings.Join(nameServers, ";")), // It beats a context for another cluster.
		`bin/mqadmin send hello "my first message" --key first`,
		"bin/mqadmin find hello first",
		"bin/mqadmin group info sandbox",
		"bin/mqadmin tail hello --last 5",
	}
	s.sayf("\nTry these in another terminal:\n\n  %s\n\nServing until Ctrl-C.", strings.Join(append(commands, more...), "\n  "))
}
