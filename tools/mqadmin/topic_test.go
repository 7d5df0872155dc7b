package main

import (
	"strings"
	"testing"
)

func TestClusterShowsEveryBrokerGroup(t *testing.T) {
	r := newRig(t, "broker-b", "broker-a")
	r.run("cluster ls").prints(`^BROKER CLUSTER LEADER`, `^broker-a \w+ 127.0.0.1:\d+ -\nbroker-b`)
	r.run("cluster ls --names").lists("broker-a", "broker-b")
	r.run("cluster info").prints("^broker: broker-a", "^broker: broker-b", "^pendingTimers: 0$")
	r.try("cluster info broker-c").exits(exitNotFound, "there is broker-a, broker-b")
}

func TestAClusterWithoutBrokersSaysSo(t *testing.T) {
	r := newRig(t)
	for _, line := range []string{"topic add orders", "group ls", "replica ls", "cluster info", "read orders"} {
		r.try("%s", line).exits(exitRetriable, "no broker is registered with "+r.nameServer)
	}
}

func TestATopicIsCreatedChangedAndDeleted(t *testing.T) {
	r := newRig(t, "broker-a", "broker-b")
	r.run("topic add orders --queues 2 --dedup-window 1d").prints("4 queues on 2 broker groups")
	r.try("topic add orders").exits(exitFailed, "exists already")
	r.try("topic add or/ders").exits(exitUsage, "contains '/'")
	r.run("send orders a b c")
	r.run("topic ls").prints(`^orders 4 3 \d.* broker-a, broker-b$`)
	r.run("topic info orders").prints("^broker-b 2 2 false 1d$", "^broker-a/1 0", "^total 3")

	edit := "topic edit orders --queues 3 --dedup-window 0 --read-only --broker broker-b"
	changes := []string{
		"queues on broker-b: 2 -> 3", "read-queues on broker-b: 2 -> 3", "read-only on broker-b: false -> true", "dedup-window on broker-b: 1d -> off",
	}
	r.run("%s --dry-run", edit).lists(changes...)
	r.run("topic info orders").prints("^broker-b 2 2 false 1d$")
	r.run("%s", edit).lists(changes...)
	r.run("topic info orders").prints("^broker-a 2 2 false 1d$", "^broker-b 3 3 true off$")
	r.run("%s", edit).exits(exitOK, "so already").lists()

	r.run("topic rm orders --force").prints("with its 3 messages")
	r.try("topic info orders").exits(exitNotFound)
	r.try("topic rm orders --force").exits(exitNotFound)
	r.run("topic add orders")
	r.run("read orders").lists()
}

func TestAReadOnlyTopicRefusesSends(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	r.run("topic edit orders --read-only")
	r.try("send orders a").exits(exitFailed, "orders")
	r.run("topic edit orders --read-only=false")
	r.run("send orders b")
	r.run("read orders --raw").lists("b")
}

func TestDestructionNeedsConsent(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("send orders a b")
	r.try("topic rm orders").exits(exitUsage, "would delete topic orders with its 2 messages", "--force")
	r.piping("y\n").try("topic rm orders").exits(exitUsage)
	r.run("topic rm orders --dry-run --force").prints("would delete topic orders with its 2 messages")
	for _, reply := range []string{"\n", "n\n", "yesterday\n", "y"} {
		r.typing(strings.NewReader(reply)).try("topic rm orders").exits(exitFailed, `2 messages.*\[y/N\]`, "nothing was changed").lists()
	}
	r.run("read orders --raw").lists("a", "b")
	r.typing(strings.NewReader("Y\r\n")).run("topic rm orders")
	r.try("read orders").exits(exitNotFound)
}

func TestShrinkingATopicAsksBeforeItHidesMessages(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders --queues 2")
	r.sendTo("orders", "broker-a/1")
	r.try("topic edit orders --read-queues 1").exits(exitUsage, "lower the queues first")
	r.run("topic edit orders --queues 1").lists("queues on broker-a: 2 -> 1")
	r.try("topic edit orders --read-queues 1").exits(exitUsage, "hide 1 message on broker-a")
	r.run("topic edit orders --read-queues 1 --force").lists("read-queues on broker-a: 2 -> 1")
	r.run("send orders after")
	r.run("tail orders --last 1 --limit 1 --raw").lists("after")
}

// sendTo tries order keys until one leads to the queue.
func (r *rig) sendTo(topic, queue string) {
	for key := range 1000 {
		if decoded[receiptView](r, "send %s x --order-key %d", topic, key)[0].Queue == queue {
			return
		}
	}
	r.Fatalf("no key leads to %s", queue)
}

func TestATopicRemembersABrokerGroupThatIsDown(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	b := r.newNode("broker-b", "n0")
	b.start()
	r.run("topic add orders --broker broker-b --queues 2").prints("6 queues on 2 broker groups")
	r.run("group add billing")
	b.stop()
	r.await("cluster ls --names", `\Abroker-a\n\z`)

	r.run("topic ls").prints(`^orders .* broker-a, broker-b \(down\)`)
	r.run("read orders").exits(exitOK, "broker-b is down")
	for _, line := range []string{"find orders k", "get orders 0AB1"} {
		r.try("%s", line).exits(exitRetriable, "broker-b is down") // It may be there.
	}
	r.try("timer cancel orders k --force").exits(exitRetriable, "broker-b is down")
	for _, line := range []string{"group pause billing", "group reset billing orders --to end --force"} {
		r.try("%s", line).exits(exitRetriable, "left out what is on broker-b")
	}
	r.try("updateSubGroup -g audit -s false").exits(exitRetriable, "left out what is on broker-b")
	r.try("group ls --json").prints(`"audit".*"paused":true`)
	r.run("group reset billing orders --to start --queue broker-a/0 --note mistake --force")
	r.try("topic rm orders --force").exits(exitRetriable, "broker-b, which is not running")
	r.try("topic edit orders --forget broker-a --force").exits(exitUsage, "can forget only")
	r.try("topic edit orders --forget broker-b").exits(exitUsage, "would forget broker-b")
	r.run("topic edit orders --forget broker-b --force").lists("queues on broker-b: 2 -> forgotten")
	r.run("topic rm orders --force")
}
