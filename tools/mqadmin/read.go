package main

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func periodFlags(what string) []cli.Flag {
	return []cli.Flag{
		option("since", "leave out what was "+what+" before this `TIME`"),
		option("until", "leave out what was "+what+" at or after this `TIME`"),
	}
}

func limitFlag() cli.Flag { return option("limit", "stop after this `NUMBER` of messages") }

func rangeFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		repeatable("from", "read only the queue of this `PLACE`, from there on"),
		repeatable("queue", "read only this `QUEUE`"),
		repeatable("tag", "only messages with this `TAG`"),
		option("sql", "only messages that meet this SQL92 `CONDITION`"),
		limitFlag(), rawFlag(),
	)
}

func tailCommand() command {
	return command{
		name: "tail", args: "TOPIC", summary: "print a topic's new messages as they arrive",
		details: "It joins no group and moves no offset. It runs until it is interrupted or reaches --limit.",
		flags: rangeFlags(
			option("last", "begin with the last `NUMBER` of messages in each queue"),
			option("since", "begin with what was stored from this `TIME` on"),
		),
		examples: []string{"orders --last 10", `orders --sql "amount > 100.0" --json`},
		run:      func(s *session) error { return s.readRange(true) },
	}
}

func readCommand() command {
	return command{
		name: "read", args: "TOPIC", summary: "print the messages that a topic holds now",
		details: "It joins no group and moves no offset. Each queue's messages come in order, and the queues are interleaved.",
		flags:   rangeFlags(periodFlags("stored")...),
		examples: []string{
			"orders --since 15m --tag paid", "orders --from broker-a/0@12 --limit 5", "orders --json > orders.jsonl",
		},
		run: func(s *session) error {
			var flush func() error
			s.out, flush = s.out.batched()
			return cmp.Or(s.readRange(false), flush())
		},
	}
}

func findCommand() command {
	return command{
		name: "find", args: "TOPIC KEY", summary: "print the messages that have a key, newest first", run: findMessages,
		flags: append(periodFlags("stored"),
			&cli.StringFlag{Name: "limit", Value: "64", Usage: "print at most this `NUMBER` of messages"}, rawFlag()),
		examples: []string{"orders order-1042 --since 1d"},
	}
}

func getCommand() command {
	return command{
		name: "get", args: "TOPIC ID-OR-PLACE", summary: "print the message with an id, or at a place", run: getMessage,
		details:  "It takes the id of a receipt, and the offset message id of Apache RocketMQ's clients.",
		flags:    []cli.Flag{toggle("raw", "print only the body, byte for byte")},
		examples: []string{"orders broker-a/0@12", "orders broker-a/0@12 --raw > body.bin"},
	}
}

func (s *session) readRange(follow bool) error {
	f := s.flags()
	r := client.Range{Topic: s.arg(0), Tags: s.cli.StringSlice("tag"), SQL: s.cli.String("sql"), Follow: follow}
	r.Since, r.Until = f.period()
	limit, last := value(f, "limit", parseCount), value(f, "last", parseCount)
	f.exclusive("since", "last", "from")
	f.exclusive("queue", "from")
	f.exclusive("tag", "sql")
	if f.err != nil {
		return f.err
	}
	if err := s.placeRange(&r, last); err != nil {
		return err
	}
	if follow && s.terminal.stderr {
		s.notef("Following %s; Ctrl-C ends that.", r.Topic)
	}
	printed := 0
	var damage error // A body that cannot be decompressed is printed as stored, and must not hide the rest.
	for d, err := range s.client.Read(s.ctx, r) {
		if d == nil {
			return err
		}
		damage = cmp.Or(damage, err)
		if err := s.printMessage(d); err != nil {
			return err
		}
		if printed++; printed == limit {
			break
		}
	}
	return damage
}

// placeRange sets the range's queues, and where it begins in them.
func (s *session) placeRange(r *client.Range, last int) error {
	set, err := s.queuesOf(r.Topic)
	if err != nil {
		return err
	}
	if from := s.cli.StringSlice("from"); from != nil {
		r.Offsets, err = set.places(from...)
		r.Queues = slices.Collect(maps.Keys(r.Offsets))
		return err
	}
	if r.Queues, err = set.named(s.cli.StringSlice("queue")); err != nil || !r.Follow || !r.Since.IsZero() {
		return err
	}
	r.OnlyNew, r.Offsets = true, map[client.Queue]int64{}
	for _, q := range set.queues {
		if share, _ := shareOn(set.topic, q.Queue.Broker); q.Queue.ID < share.ReadQueues {
			r.Offsets[q.Queue] = max(q.End-int64(last), q.First)
		}
	}
	return nil
}

func findMessages(s *session) error {
	f := s.flags()
	query := client.Query{Topic: s.arg(0), Key: s.arg(1)}
	query.Since, query.Until = f.period()
	limit := min(value(f, "limit", parseCount), 1<<30)
	if f.err != nil {
		return f.err
	}
	if _, err := s.queuesOf(query.Topic); err != nil {
		return err
	}
	query.Max = limit + 1
	found, err := s.admin.Find(s.ctx, query)
	if err != nil && len(found) == 0 {
		return err
	}
	if len(found) == 0 {
		return fail.With(client.ErrNotFound, "topic %q has no message with key %q; it may have expired, or still wait for its time or its transaction",
			query.Topic, query.Key)
	}
	if len(found) > limit {
		found = found[:limit]
		defer s.notef("There are older ones; raise --limit to see them.")
	}
	return cmp.Or(s.printMessages(found), err) // A broker group that is down may have more.
}

func getMessage(s *session) error {
	found, err := s.lookUp(s.arg(0), s.arg(1))
	if err != nil && (len(found) == 0 || !errors.Is(err, client.ErrIncomplete)) { // What is found is found, whatever is down.
		return err
	}
	if s.cli.Bool("raw") {
		return s.printBody(found[0].Body, "")
	}
	return s.printMessages(found)
}

func (s *session) lookUp(topic, idOrPlace string) ([]*client.Delivery, error) {
	set, err := s.queuesOf(topic)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(idOrPlace, "@") {
		return s.admin.FindByID(s.ctx, topic, idOrPlace)
	}
	q, offset, err := set.place(idOrPlace)
	if err != nil {
		return nil, err
	}
	d, err := s.admin.MessageAt(s.ctx, q, offset)
	return []*client.Delivery{d}, err
}

func (s *session) printMessages(found []*client.Delivery) error {
	for _, d := range found {
		if err := s.printMessage(d); err != nil {
			return err
		}
	}
	return nil
}
