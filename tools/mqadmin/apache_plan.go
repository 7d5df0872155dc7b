package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

// A scope is the running broker groups that -c or -b choose, and those that they leave out.
type scope struct {
	chosen, others []string
	flag           string // As it was typed.
}

// scope takes all if neither flag is there. An address counts only as the NameServers have it, since the broker at
// another may belong to another cluster.
func (t *translation) scope() (sc scope, _ error) {
	cluster, address := t.valueOf("CLUSTER"), t.valueOf("ADDRESS")
	if cluster != "" && address != "" && !t.has("q") {
		return sc, usagef("-b and -c cannot go together")
	}
	brokers, err := t.admin.Brokers(t.ctx)
	if err != nil {
		return sc, err
	}
	var known []string
	for _, b := range brokers {
		replicas := slices.DeleteFunc(append([]string{b.Leader}, b.Followers...), func(a string) bool { return a == "" })
		if (cluster == "" || cluster == b.Cluster) && (address == "" || address == b.Name || slices.Contains(replicas, address)) {
			sc.chosen = append(sc.chosen, b.Name)
		} else {
			sc.others = append(sc.others, b.Name)
		}
		known = append(known, b.Name+" of "+b.Cluster+" at "+strings.Join(replicas, " and "))
	}
	if sc.flag = "-c " + cluster; address != "" {
		sc.flag = "-b " + address
	}
	switch {
	case len(brokers) == 0:
		_, err = t.allBrokers()
	case len(sc.chosen) == 0:
		err = fail.With(client.ErrNotFound, "%s is no running broker group; the NameServers know %s", sc.flag, joined(known))
	}
	return sc, err
}

// valueOf finds a flag by what it takes, since -b and -c mean other things in some commands.
func (t *translation) valueOf(kind string) string {
	if i := slices.IndexFunc(t.alias.flags, func(f aliasFlag) bool { return f.value == kind }); i >= 0 {
		return t.values[t.alias.flags[i].name()]
	}
	return ""
}

func (t *translation) refuseScope(sc scope, beyond []string) error {
	if len(beyond) == 0 {
		return nil
	}
	return usagef("%s %s cannot be honoured: %s would take in %s too; leave it out if that is what you want", t.name, sc.flag, t.ours(), joined(beyond))
}

func brokerFlag(names []string) string { return "--broker=" + strings.Join(names, ",") }

// holders returns those of the broker groups that hold the topic.
func holders(topic client.TopicInfo, brokers []string) []string {
	return slices.DeleteFunc(slices.Clone(brokers), func(name string) bool {
		_, holds := shareOn(topic, name)
		return !holds
	})
}

// checkWholeTopic refuses a scope that has only a part of the topic.
func (t *translation) checkWholeTopic() error {
	sc, err := t.scope()
	if err != nil || len(sc.others) == 0 {
		return err
	}
	topic, err := t.admin.Topic(t.ctx, t.values["t"])
	if err != nil {
		return err
	}
	var beyond []string
	for _, share := range topic.Shares {
		if !slices.Contains(sc.chosen, share.Broker) {
			beyond = append(beyond, share.Broker)
		}
	}
	return t.refuseScope(sc, beyond)
}

func (t *translation) checkAllBrokers() error {
	sc, err := t.scope()
	if err != nil {
		return err
	}
	return t.refuseScope(sc, sc.others)
}

// The plans add their lines even if they fail, since none is run then.

func plainly(t *translation) error {
	t.add()
	return nil
}

func onWholeTopic(t *translation) error {
	t.add()
	return t.checkWholeTopic()
}

func onAllBrokers(t *translation) error {
	t.add()
	return t.checkAllBrokers()
}

func onBrokers(t *translation) error {
	sc, err := t.scope()
	if len(sc.others) == 0 { // Unnamed, a group that is down is reported.
		t.add()
	} else {
		t.add(brokerFlag(sc.chosen))
	}
	return err
}

func onHolders(t *translation) error {
	sc, err := t.scope()
	if err != nil {
		return err
	}
	topic, err := t.admin.Topic(t.ctx, t.values["t"])
	if err != nil {
		return err
	}
	held := holders(topic, sc.chosen)
	if len(held) == 0 {
		return fail.With(client.ErrTopicNotFound, "topic %q is not on %s", topic.Name, joined(sc.chosen))
	}
	t.add(brokerFlag(held))
	return t.noteDown(topic.Name)
}

func forEachBroker(t *translation) error {
	sc, err := t.scope()
	for _, name := range sc.chosen {
		t.addLine(t.runs, nil, name)
	}
	return err
}

func forEachID(t *translation) error {
	for _, id := range splitLists([]string{t.values["i"]}) {
		t.values["i"] = id
		t.add()
	}
	return t.checkWholeTopic()
}

// planTopic creates the topic where it is missing, and gives it the settings everywhere. The edit that may ask comes first.
func planTopic(t *translation) error {
	name := t.values["t"]
	writes, _ := strconv.Atoi(t.values["w"])
	reads, _ := strconv.Atoi(t.values["r"])
	if reads < writes {
		return usagef("-r %d is less than -w %d, so some messages would never be read; each is 8 unless it is given", reads, writes)
	}
	sc, err := t.scope()
	if err != nil {
		return err
	}
	topic, err := t.admin.Topic(t.ctx, name)
	if err != nil && !errors.Is(err, client.ErrTopicNotFound) {
		return err
	}
	held := holders(topic, sc.chosen)
	if len(held) > 0 {
		t.addLine("topic edit", append(slices.Clone(t.own), brokerFlag(held)), name)
	}
	if missing := slices.DeleteFunc(sc.chosen, func(b string) bool { return slices.Contains(held, b) }); len(missing) > 0 {
		var window time.Duration // Duplicates must not slip through on the new broker groups.
		for _, share := range topic.Shares {
			window = max(window, share.DedupWindow)
		}
		t.addLine("topic add", []string{"--queues=" + t.values["w"], "--dedup-window=" + formatDuration(window), brokerFlag(missing)}, name)
		if reads != writes || t.values["p"] == "true" {
			t.addLine("topic edit", append(slices.Clone(t.own), brokerFlag(missing)), name)
		}
	}
	return t.noteDown("")
}

func planTopicList(t *translation) error {
	if t.has("c") || t.out.json {
		return plainly(t)
	}
	t.add("--names")
	return nil
}

func planClusterList(t *translation) error {
	if t.has("m") {
		t.runs = "cluster info"
		return forEachBroker(t)
	}
	return plainly(t)
}

func planSetting(then func(*translation) error) func(*translation) error {
	return func(t *translation) error {
		t.values["k"] += "=" + t.values["v"]
		return then(t)
	}
}

func planGroup(t *translation) error {
	name, paused := t.values["g"], t.values["s"] == "false"
	group, err := t.admin.Group(t.ctx, name)
	switch {
	case errors.Is(err, client.ErrGroupNotFound):
		t.addLine("group add", t.own, name)
	case err != nil:
		return err
	default:
		t.addLine("group edit", t.own, name)
	}
	if paused && !group.Paused {
		t.addLine("group pause", nil, name)
	} else if !paused && group.Paused {
		t.addLine("group resume", nil, name)
	}
	return t.checkAllBrokers()
}

func planGroupRemoval(t *translation) error {
	if t.has("yes") && !t.has("r") && !t.has("dry-run") { // The question would have named the offsets.
		return usagef("Apache's deleteSubGroup keeps the group's offsets, and this one cannot; add -r true to agree")
	}
	return onAllBrokers(t)
}

func planProgress(t *translation) error {
	switch {
	case t.has("g"):
		t.addLine("group info", t.own, t.values["g"])
	case t.has("t"):
		return usagef("-t needs -g; topic info names a topic's groups")
	default:
		t.addLine("group ls", nil)
	}
	return t.checkAllBrokers()
}

func planReset(t *translation) error {
	if t.has("b") != t.has("q") || t.has("o") && !t.has("q") {
		return usagef("-b and -q name a queue together, and -o needs them")
	}
	if t.has("q") {
		return planQueueReset(t)
	}
	if err := t.checkWholeTopic(); err != nil {
		return err
	}
	if t.values["f"] == "true" {
		t.add("--to=" + t.values["s"])
		return nil
	}
	reset := client.Reset{Group: t.values["g"], Topic: t.values["t"], DryRun: true, ToStart: t.values["s"] == "start", ToEnd: t.values["s"] == "end"}
	reset.ToTime, _ = parseDate(t.values["s"]) // Zero for the start and the end.
	result, err := t.admin.ResetOffset(t.ctx, reset)
	var places []string
	for _, move := range result.Moves {
		if move.To < move.From {
			places = append(places, placeName(move.Queue, move.To))
		}
	}
	if len(places) > 0 {
		t.add("--to=" + strings.Join(places, ","))
	} else if err == nil {
		t.notef("No queue would move back, so with -f false nothing was changed.")
	}
	return err
}

func planQueueReset(t *translation) error {
	if t.values["f"] != "true" {
		return usagef("-f false cannot go with -q; --dry-run shows which way the queue would move")
	}
	sc, err := t.scope()
	if err != nil {
		return err
	}
	if queue := sc.chosen[0] + "/" + t.values["q"]; t.has("o") {
		t.add("--to=" + queue + "@" + t.values["o"])
	} else {
		t.add("--to="+t.values["s"], "--queue="+queue)
	}
	return nil
}

func planClone(t *translation) error {
	lag, err := t.admin.Lag(t.ctx, t.values["s"])
	var places []string
	for _, q := range lag.Queues {
		if q.Queue.Topic == t.values["t"] {
			places = append(places, placeName(q.Queue, q.Offset))
		}
	}
	if err == nil && len(places) == 0 {
		err = fail.With(client.ErrNotFound, "group %q has no offsets in topic %q", t.values["s"], t.values["t"])
	}
	t.add("--to=" + strings.Join(places, ","))
	return err
}

// planQueueRead is given the flag that names the broker group.
func planQueueRead(broker string) func(*translation) error {
	return func(t *translation) error {
		switch queue := t.values[broker] + "/" + t.values["i"]; {
		case t.has(broker) != t.has("i") || t.has("o") && !t.has("i"):
			return usagef("-%s and -i name a queue together, and -o needs them", broker)
		case t.has("o"):
			t.add("--from=" + queue + "@" + t.values["o"])
		case t.has("i"):
			t.add("--queue=" + queue)
		default:
			t.add()
		}
		return nil
	}
}

func planPlace(t *translation) error {
	t.values["o"] = t.values["b"] + "/" + t.values["i"] + "@" + t.values["o"]
	return plainly(t)
}
