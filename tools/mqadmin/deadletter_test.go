package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
)

// bury makes dead letters of the bodies, each with itself as its key.
func (r *rig) bury(bodies ...string) {
	for _, body := range bodies {
		r.client.SendAsync(r.Context(), client.Message{Topic: "orders", Body: []byte(body), Keys: []string{body}, Properties: map[string]string{"region": "eu"}}, nil)
	}
	sub := billing
	sub.MaxAttempts, sub.Concurrency = 1, 256
	m := r.join(sub, failWithBody)
	m.gets(bodies...)
	m.stop()
}

func deadBodies(r *rig, flags string) string {
	r.Helper()
	var bodies []string
	for _, letter := range decoded[struct{ Body string }](r, "dlq ls billing %s", flags) {
		bodies = append(bodies, letter.Body)
	}
	return strings.Join(bodies, " ")
}

func TestDeadLettersAreChosenByKeyTimeAndError(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	r.bury("declined")
	r.lead.Add(int64(time.Hour))
	r.bury("timeout")
	between := time.Now().Add(time.Minute).Format(time.RFC3339)
	id := decoded[messageView](r, "find orders timeout")[0].ID
	for flags, want := range map[string]string{
		"": "declined timeout", "--limit 1": "declined", "--key declined": "declined", "--key " + id: "timeout",
		"--error 'HANDLE time'": "timeout", "--since " + between: "timeout", "--until " + between: "declined",
		"--topic orders": "declined timeout", "--topic other": "",
	} {
		if got := deadBodies(r, flags); got != want {
			t.Errorf("dlq ls %s lists %q, want %q", flags, got, want)
		}
	}
	r.run("dlq ls billing").prints(id + " orders timeout cannot handle timeout$")
	r.try("dlq ls nobody").exits(exitNotFound).lists()
	r.run("topic ls --names").lists("orders")
	r.run("topic ls --all").prints("^%DLQ%billing")

	r.try("dlq purge billing --key '' --force").exits(exitUsage, "--key is empty")
	r.try("dlq purge billing --error declined").exits(exitUsage, "delete 1 dead letter of billing")
	r.run("dlq purge billing --error declined --force").prints("Purged 1 dead letter")
	if got := deadBodies(r, ""); got != "timeout" {
		t.Errorf("after the purge %q is left, want timeout", got)
	}
}

func TestARedriveReachesOnlyTheGroupThatFailed(t *testing.T) {
	r := newRig(t, "broker-a", "broker-b")
	r.run("topic add orders")
	shipping := r.join(client.Subscription{Group: "shipping", Topic: "orders"}, succeed)
	r.bury("a", "b", "c")
	shipping.gets("a", "b", "c")
	id := decoded[messageView](r, "find orders b")[0].ID

	r.run("dlq redrive billing --dry-run").prints("would redrive 3 dead letters")
	m := r.join(billing, succeed)
	r.run("dlq redrive billing --key b").prints("Redrove 1 dead letter")
	if d := m.gets("b")[0]; d.ID != id || d.Topic != "orders" || d.Attempt != 1 || d.Properties["region"] != "eu" {
		t.Errorf("the redriven message is %+v, want %s of orders at its first attempt, with its property", d, id)
	}
	r.run("dlq redrive billing").prints("Redrove 2 dead letters")
	m.gets("a", "c")
	r.run("dlq redrive billing").prints("Redrove 0 dead letters")
	r.run("send orders end")
	shipping.gets("end")
	m.gets("end")
}

func TestAPurgeSparesWhatArrivedAfterTheQuestion(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	r.bury("old")
	r.typing(answer("y", func() {
		r.lead.Add(int64(time.Second))
		r.bury("new")
	})).run("dlq purge billing").prints("Purged 1 dead letter")
	if got := deadBodies(r, ""); got != "new" {
		t.Errorf("%q is left, want new", got)
	}
}

func TestAPurgeTakesTheRightLetterFromATopicWithSeveralQueues(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add %%DLQ%%billing --queues 2")
	r.run("topic add orders")
	r.bury("kept")
	r.sendTo("%DLQ%billing", "broker-a/1")
	r.run("dlq purge billing --topic %%DLQ%%billing --force")
	if got := deadBodies(r, ""); got != "kept" {
		t.Errorf("%q is left, want kept", got)
	}
}

func TestMoreDeadLettersThanOneRequestHoldsAreAllRedriven(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	bodies := make([]string, remoting.MaxDeadLetters+10)
	for i := range bodies {
		bodies[i] = fmt.Sprint(i)
	}
	r.bury(bodies...)
	if rows := strings.Count(r.run("dlq ls billing").stdout, "\n"); rows != len(bodies)+1 {
		t.Errorf("dlq ls prints %d lines, want a heading and %d", rows, len(bodies))
	}
	r.run("dlq redrive billing").prints(count(len(bodies)))
	r.join(billing, succeed).gets(bodies...)
}

func TestTimersAreListedSoonestFirstAndCancelled(t *testing.T) {
	r := newRig(t, "broker-a", "broker-b")
	r.run("topic add reminders")
	r.run("send reminders later --delay 30d --key order-2").prints("waiting for its time")
	r.run("send reminders soon sooner --delay 1h --key order-1")
	id := decoded[receiptView](r, "send reminders dated --at %s", time.Now().Add(2*day).Format(time.RFC3339))[0].ID
	r.run("timer ls").prints(`order-1 soon.*\n.* order-1 soon.*\n.* dated\n.* (30d|29d23h59m\d+s) \w+ reminders order-2 later$`)
	r.run("read reminders").lists()

	r.try("timer cancel reminders order-1").exits(exitUsage, "cancel 2 timers")
	r.run("timer cancel reminders order-1 --force").prints("Cancelled 2 timers")
	r.try("timer cancel reminders order-1 --force").exits(exitNotFound)
	r.run("timer ls reminders --key %s", id).prints(`BODY\n.* dated\n\z`)
	r.typing(strings.NewReader("y\n")).run("timer cancel reminders %s", id)
	r.try("timer ls nothing").exits(exitNotFound)

	r.lead.Add(int64(31 * day))
	r.await("read reminders --raw", `\Alater\n\z`)
	r.run("timer ls --json").lists()
}

func TestTimersArePagedAcrossBrokerGroups(t *testing.T) {
	r := newRig(t, "broker-a", "broker-b")
	r.run("topic add reminders")
	const total = 1500
	for i := range total {
		due := time.Now().Add(time.Hour + time.Duration(i*7%100)*time.Minute).Truncate(time.Minute)
		r.client.SendAsync(r.Context(), client.Message{Topic: "reminders", Body: []byte("x"), DeliverAt: due}, nil)
	}
	r.check(r.client.Flush(context.Background()))
	timers, ids := decoded[messageView](r, "timer ls reminders"), map[string]bool{}
	for i, timer := range timers {
		if ids[timer.ID] = true; i > 0 && timer.DeliverAt.Before(timers[i-1].DeliverAt) {
			t.Fatalf("timer %d is due before the one listed before it", i)
		}
	}
	if len(timers) != total || len(ids) != total {
		t.Errorf("%d timers are listed, with %d ids; want %d", len(timers), len(ids), total)
	}
}

func TestAWaitingRetryIsATimer(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("group add billing --backoff 1h")
	r.run("send orders a --key k")
	r.join(billing, failWithBody).gets("a")
	r.await("timer ls", "%RETRY%billing k a$")
	r.run("timer cancel %%RETRY%%billing k --force").prints("Cancelled 1 timer")
}
