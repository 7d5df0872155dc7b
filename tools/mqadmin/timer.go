package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func timerCommands() command {
	return command{name: "timer", summary: "list and cancel delayed messages", verbs: []command{{
		name: "ls", args: "[TOPIC]", summary: "list the messages that wait for their time, soonest first", run: listTimers,
		details:  "Retries in their back-off are under the topic %RETRY%GROUP. With --json it prints the whole messages.",
		flags:    []cli.Flag{option("key", "only those with this `KEY` or id"), limitFlag()},
		examples: []string{"reminders --limit 20"},
	}, {
		name: "cancel", args: "TOPIC KEY-OR-ID", summary: "withdraw the waiting messages that have a key or an id", run: cancelTimers,
		flags: guarded(), examples: []string{"reminders order-1042"},
	}}}
}

type timerView struct {
	messageView
	waitsIn string
}

func viewTimer(t client.Timer) timerView {
	view := timerView{viewMessage(t.Message), t.Queue.Topic}
	view.ID, view.Queue, view.DeliverAt = t.ID, queueName(t.Queue), t.Due
	return view
}

func (v timerView) cells() []string {
	wait := formatDuration(max(time.Until(v.DeliverAt), 0).Round(time.Second))
	return []string{localTime(v.DeliverAt), wait, v.ID, v.waitsIn, preview(joined(v.Keys)), preview(string(v.body))}
}

func listTimers(s *session) error {
	f := s.flags()
	limit := value(f, "limit", parseCount)
	if f.err != nil {
		return f.err
	}
	err := list(s.out, viewed(s.admin.Timers(s.ctx, client.TimerFilter{Topic: s.arg(0), Key: s.cli.String("key")}), limit, viewTimer), "DUE", "IN", "ID", "TOPIC", "KEYS", "BODY")
	return s.endListing(s.arg(0), limit, err)
}

func cancelTimers(s *session) error {
	topic, key := s.arg(0), s.arg(1)
	if _, err := s.queuesOf(topic); err != nil {
		return err
	}
	none := fail.With(client.ErrNotFound, "no message with key or id %q waits in topic %q; it may have been delivered", key, topic)
	if !s.unasked() {
		waiting := 0
		for _, err := range s.admin.Timers(s.ctx, client.TimerFilter{Topic: topic, Key: key}) {
			if err == nil {
				waiting++
			} else if waiting == 0 || !errors.Is(err, client.ErrIncomplete) {
				return err
			}
		}
		if waiting == 0 {
			return none
		}
		if err := s.approve(fmt.Sprintf("cancel %s of %s", counted(waiting, "timer"), topic)); err != nil {
			return err
		}
	}
	n, err := s.client.Recall(s.ctx, topic, key)
	if err != nil && n > 0 {
		return fmt.Errorf("cancelled only %s: %w", counted(n, "timer"), err)
	}
	if err != nil {
		return err
	}
	if n == 0 {
		return none
	}
	return s.out.say(tally{n}, "Cancelled %s.", counted(n, "timer"))
}
