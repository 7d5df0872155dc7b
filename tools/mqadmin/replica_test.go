package main

import (
	"io"
	"strings"
	"testing"
)

// startGroup starts the replicas of broker-a, and waits until they are in sync.
func (r *rig) startGroup(size int) (group []*node) {
	var names []string
	for i := range size {
		names = append(names, "n"+plain(i))
		group = append(group, r.newNode("broker-a", names[i]))
	}
	for _, n := range group {
		n.start(group...)
	}
	r.awaitInSync(names...)
	return group
}

func (r *rig) awaitInSync(names ...string) {
	r.Helper()
	patterns := []string{" leader "}
	for _, name := range names {
		patterns = append(patterns, `^broker-a `+name+` (leader|follower) \d+ \d+ 0 B .*:\d+ .*:\d+ in sync$`)
	}
	r.await("replica ls", patterns...)
}

func TestALoneBrokerWithDataGrowsIntoThree(t *testing.T) {
	r := newRig(t)
	group := []*node{r.newNode("broker-a", "n0"), r.newNode("broker-a", "n1"), r.newNode("broker-a", "n2")}
	group[0].start()
	r.run("topic add orders --queues 1")
	r.run("send orders a b c --key k")
	r.run("send orders later --delay 1h")
	r.run("group add billing")
	r.run("group reset billing orders --to 0@2 --force")
	r.run("replica ls").prints(`STATE\nbroker-a n0 leader .* in sync\n\z`)
	r.try("replica add broker-a n1 %s", group[1].peer).exits(exitFailed, "restart it with raftSelfId=n0")

	group[0].stop()
	group[0].start(group...)
	r.awaitLeader("n0")
	for _, n := range group[1:] {
		n.start(group...)
		r.run("replica add broker-a %s %s", n.config.SelfID, n.peer).prints("has caught up")
		r.run("send orders %s", n.config.SelfID)
	}
	r.awaitInSync("n0", "n1", "n2")

	group[0].stop()
	r.awaitLeader("n[12]")
	r.run("send orders d")
	r.run("read orders --raw").prints(`\Aa\nb\nc\nn1\nn2\nd\n\z`)
	r.run("find orders k --raw").lists("a", "b", "c")
	r.run("timer ls").prints("later")
	r.run("group info billing").prints("^orders broker-a/0 2 6 4")
	r.await("replica ls", "^broker-a n0 follower .* unreachable$")
}

func (r *rig) awaitLeader(name string) {
	r.Helper()
	r.await("replica ls", "^broker-a "+name+" leader")
}

func TestLeadershipMovesOnRequest(t *testing.T) {
	r := newRig(t)
	group := r.startGroup(3)
	for _, name := range []string{"n1", "n2", "n2"} {
		r.run("replica move-leader broker-a %s", name).lists(name + " leads broker-a.")
		r.run("replica ls").prints("^broker-a " + name + " leader")
		r.run("send orders %s", name)
	}
	r.run("replica move-leader broker-a").prints("^n[01] leads")
	r.run("read orders --raw").lists("n1", "n2", "n2")
	r.try("replica move-leader broker-a n9").exits(exitNotFound, "it has n0, n1, n2")
	r.try("replica move-leader broker-z").exits(exitNotFound)

	group[2].stop()
	r.await("replica ls", "^broker-a n2 .* unreachable$")
	r.try("replica move-leader broker-a n2").exits(exitFailed, "n2")
}

func TestAReplicaIsReplacedWithoutAStop(t *testing.T) {
	r := newRig(t)
	group := r.startGroup(3)
	r.run("replica move-leader broker-a n0")
	r.run("send orders before")
	r.try("replica rm broker-a n0 --force").exits(exitFailed, "move-leader")
	r.try("replica rm broker-a n9 --force").exits(exitNotFound)
	r.try("replica rm broker-a n2").exits(exitUsage, "leaving 2 voters, of which 0 may fail")

	group[2].stop()
	r.await("replica ls", "^broker-a n2 .* unreachable$")
	r.try("replica rm broker-a n1 --force").exits(exitFailed, "no majority")
	r.run("replica rm broker-a n2 --force")

	fresh := r.newNode("broker-a", "n3")
	r.try("replica add broker-a n3 %s --timeout 1s", fresh.peer).exits(exitUnknown, "start it with its peer port at "+fresh.peer)
	r.run("replica ls").prints("^broker-a n3 learner .* unreachable$")
	r.run("send orders during")
	fresh.start(group[0], group[1], fresh)
	r.awaitInSync("n0", "n1", "n3")
	r.run("replica move-leader broker-a n3")
	r.run("read orders --raw").lists("before", "during")
	if replicas := decoded[replicaView](r, "replica ls broker-a"); len(replicas) != 3 {
		t.Errorf("the group is %+v, want three replicas", replicas)
	}
}

func TestAGroupThatLostItsMajorityIsForcedAndGrowsAgain(t *testing.T) {
	r := newRig(t)
	group := r.startGroup(3)
	r.run("replica move-leader broker-a n0")
	r.run("send orders a b")
	r.awaitInSync("n0", "n1", "n2")
	r.try("replica force broker-a n2 --force").exits(exitFailed, "has a leader")

	group[1].stop()
	group[0].stop()
	r.await("replica ls", "^broker-a n2 follower .* no leader$", "^broker-a n0 .* unreachable$", "^broker-a n1 .* unreachable$")
	late := r.try("send orders late --timeout 300ms")
	if late.code != exitUnknown {
		late.exits(exitRetriable)
	}
	r.try("replica force broker-a n0 --force").exits(exitRetriable, "does not answer")
	r.await("replica force broker-a n2 --dry-run", `lose whatever n0 and n1 acknowledged after entry \d+`)
	r.try("replica force broker-a n2").exits(exitUsage, "--force")
	r.run("replica ls").prints("no leader")
	r.typing(strings.NewReader("y\n")).run("replica force broker-a n2").prints("n2 leads broker-a alone")
	r.run("send orders c")

	group[0].config.StoreDir = t.TempDir()
	defer group[0].stop() // Before its folder goes.
	group[0].start(group[0], group[2])
	r.run("replica add broker-a n0 %s --no-wait", group[0].peer)
	r.awaitInSync("n0", "n2")
	r.run("replica move-leader broker-a n0")
	read := r.run("read orders --raw")
	if late.code == exitUnknown { // n2 may still have held it when it came to lead.
		read.stdout = strings.Replace(read.stdout, "late\n", "", 1)
	}
	read.lists("a", "b", "c")
}

func TestOfTwoSurvivorsOneIsForcedOnceTheOtherIsStopped(t *testing.T) {
	r := newRig(t)
	group := r.startGroup(5)
	r.run("send orders a")
	r.awaitInSync("n0", "n1", "n2", "n3", "n4")
	for _, n := range group[2:] {
		n.stop()
	}
	r.await("replica ls", "^broker-a n0 .* no leader$", "^broker-a n1 .* no leader$")
	best, other := group[0], group[1]
	if replicas := decoded[replicaView](r, "replica ls"); replicas[1].LastIndex > replicas[0].LastIndex {
		best, other = other, best
	}
	force := "replica force broker-a " + best.config.SelfID
	r.eventually(force+" --force", func(res result) bool { return strings.Contains(res.stderr, "first stop "+other.config.SelfID) })
	other.stop()
	r.await(force+" --force", "leads broker-a alone")
	r.run("read orders --raw").lists("a")
}

func TestTailGoesOnThroughAFailover(t *testing.T) {
	r := newRig(t)
	group := r.startGroup(3)
	r.run("replica move-leader broker-a n0")
	r.run("send orders before")
	stdout, exit := make(lineWriter, 8), make(chan exitCode, 1)
	go func() {
		exit <- r.piping("").process(stdout, io.Discard).run(t.Context(), words("tail orders --last 1 --limit 2 --raw"))
	}()
	stdout.expect(t, "before")
	group[0].stop()
	r.run("send orders after")
	stdout.expect(t, "after")
	if code := <-exit; code != exitOK {
		t.Errorf("exit code %d, want 0", code)
	}
}
