package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func resetCommand() command {
	return command{
		name: "reset", args: "GROUP TOPIC", summary: "move a group within a topic, and print how to undo that", run: resetGroup,
		details: "The group may be running: its members finish what their handlers hold, and change over.\n" +
			"Waiting retries are not touched.",
		flags: guarded(
			option("to", "the `TARGET`: start, end, a time, or places separated by commas"),
			repeatable("queue", "move it only in this `QUEUE`"),
			option("note", "say why, in a `TEXT` that traces show for each message that is skipped"),
		),
		examples: []string{"billing orders --to 2h --dry-run", "billing orders --to broker-a/0@12,broker-a/1@40"},
	}
}

func skipCommand() command {
	return command{
		name: "skip", args: "GROUP TOPIC QUEUE", summary: "move a group past the one message at which a queue waits", run: skipMessage,
		details: "This frees an ordered queue from a message that fails for good. The message stays in the topic.",
		flags:   guarded(), examples: []string{"billing orders broker-a/3"},
	}
}

type resetView struct {
	Group   string     `json:"group"`
	Topic   string     `json:"topic"`
	DryRun  bool       `json:"dryRun"`
	Repeats int64      `json:"repeats"`
	Skips   int64      `json:"skips"`
	Moves   []moveView `json:"moves"`
	Undo    string     `json:"undo,omitempty"`
}

type moveView struct {
	Queue string `json:"queue"`
	From  int64  `json:"from"`
	To    int64  `json:"to"`
}

func (s *session) viewReset(reset client.Reset, result client.ResetResult) resetView {
	view := resetView{Group: reset.Group, Topic: reset.Topic, DryRun: reset.DryRun}
	var places []string
	for _, move := range result.Moves {
		view.Moves = append(view.Moves, moveView{queueName(move.Queue), move.From, move.To})
		view.Repeats += max(move.From-move.To, 0)
		view.Skips += max(move.To-move.From, 0)
		if move.From != move.To {
			places = append(places, placeName(move.Queue, move.From))
		}
	}
	if len(places) > 0 && !reset.DryRun {
		view.Undo = s.forThisCluster(shellLine("mqadmin", "group", "reset", reset.Group, reset.Topic, "--to", strings.Join(places, ",")))
	}
	return view
}

func (v resetView) table() table {
	t := newTable("QUEUE", "FROM", "TO", "REPEATS", "SKIPS")
	for _, move := range v.Moves {
		t.add(move.Queue, plain(move.From), plain(move.To), count(max(move.From-move.To, 0)), count(max(move.To-move.From, 0)))
	}
	t.add("total", "", "", count(v.Repeats), count(v.Skips))
	return t
}

func resetGroup(s *session) error {
	reset, err := s.readReset()
	if err != nil {
		return err
	}
	if !s.cli.Bool("force") && !s.cli.Bool("dry-run") {
		reset.DryRun = true
		result, err := s.admin.ResetOffset(s.ctx, reset)
		if err != nil {
			return err
		}
		view := s.viewReset(reset, result)
		step := fmt.Sprintf("make %s repeat %s and skip %s of %s", reset.Group, count(view.Repeats), counted(view.Skips, "message"), reset.Topic)
		if err := s.confirm(step, view.table()); err != nil {
			return err
		}
	}
	reset.DryRun = s.cli.Bool("dry-run")
	return s.applyReset(reset)
}

func (s *session) readReset() (client.Reset, error) {
	reset, target := client.Reset{Group: s.arg(0), Topic: s.arg(1), Note: s.cli.String("note")}, s.cli.String("to")
	if target == "" {
		return reset, usagef("--to is missing: give start, end, a time, or places such as broker-a/0@12")
	}
	set, err := s.queuesOf(reset.Topic)
	if err != nil {
		return reset, err
	}
	if reset.Queues, err = set.named(s.cli.StringSlice("queue")); err != nil {
		return reset, err
	}
	switch {
	case target == "start":
		reset.ToStart = true
	case target == "end":
		reset.ToEnd = true
	case strings.Contains(target, "@") && reset.Queues != nil:
		err = usagef("places name their own queues; leave out --queue")
	case strings.Contains(target, "@"):
		reset.ToOffsets, err = set.places(target)
	default:
		if reset.ToTime, err = parseMoment(target); err != nil {
			err = usagef("--to %q is not start, end, or a place such as broker-a/0@12; for a time, %v", target, err)
		}
	}
	return reset, err
}

// applyReset prints the way back after a failure too, since some queues may have moved.
func (s *session) applyReset(reset client.Reset) error {
	result, err := s.admin.ResetOffset(s.ctx, reset)
	if len(result.Moves) == 0 {
		return err
	}
	view := s.viewReset(reset, result)
	closing := "To undo: " + view.Undo
	if reset.DryRun {
		closing = "This was a dry run; nothing was changed."
	} else if view.Undo == "" {
		closing = "The group was there already."
	}
	return cmp.Or(err, s.out.show(view, view.table(), table{{closing}}))
}

func skipMessage(s *session) error {
	set, err := s.queuesOf(s.arg(1))
	if err != nil {
		return err
	}
	q, err := set.queue(s.arg(2))
	if err != nil {
		return err
	}
	offset, err := s.waitingAt(s.arg(0), q)
	if err != nil {
		return err
	}
	d, err := s.admin.MessageAt(s.ctx, q, offset)
	if err != nil {
		return err
	}
	step := fmt.Sprintf("make %s skip message %s at %s, with the body: %s", s.arg(0), d.ID, placeName(q, offset), preview(string(d.Body)))
	if err := s.approve(step); err != nil {
		return err
	}
	// The queue may have come free while the question stood, and the reset would then move it back.
	if now, err := s.waitingAt(s.arg(0), q); err != nil || now != offset {
		return cmp.Or(err, errors.New("the group has moved on by itself; nothing was changed"))
	}
	return s.applyReset(client.Reset{Group: s.arg(0), Topic: q.Topic, ToOffsets: map[client.Queue]int64{q: offset + 1}})
}

// waitingAt returns the offset of the message that a group needs next.
func (s *session) waitingAt(group string, q client.Queue) (int64, error) {
	result, err := s.admin.ResetOffset(s.ctx, client.Reset{Group: group, Topic: q.Topic, Queues: []client.Queue{q}, ToEnd: true, DryRun: true})
	if err != nil {
		return 0, err
	}
	if move := result.Moves[0]; move.From < move.To {
		return move.From, nil
	}
	return 0, fail.With(client.ErrNotFound, "no message waits for %s in %s of topic %q", group, queueName(q), q.Topic)
}
