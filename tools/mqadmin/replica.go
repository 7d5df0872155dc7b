package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func replicaCommands() command {
	return command{name: "replica", summary: "show and change a broker group's replicas", verbs: []command{{
		name: "ls", args: "[BROKER]", summary: "show each replica's role, term and lag", run: listReplicas,
		examples: []string{"broker-a"},
		details:  "It needs no leader. The figures of an unreachable replica are the last that it reported.",
	}, {
		name: "move-leader", args: "BROKER [REPLICA]", summary: "hand the leadership to that replica, or to the best other one",
		examples: []string{"broker-a n2"}, run: moveLeader,
	}, {
		name: "add", args: "BROKER NAME HOST:PORT", summary: "add a replica while the group serves", run: addReplica,
		details: "First start it with an empty store, NAME as raftSelfId, and a raftPeers that lists the group and itself.\n" +
			"HOST:PORT is its address there. It copies the log as a learner, and counts once it has caught up.",
		flags:    []cli.Flag{toggle("no-wait", "return once it is a learner")},
		examples: []string{"broker-a n1 10.0.0.2:10913"},
	}, {
		name: "rm", args: "BROKER REPLICA", summary: "remove a replica while the group serves", flags: guarded(), run: removeReplica,
		examples: []string{"broker-a n1 --dry-run"},
		details:  "It is refused for the leader, and if the replicas in sync would be no majority of the rest.",
	}, {
		name: "force", args: "BROKER REPLICA", summary: "let one replica carry on alone, when the majority is gone for good",
		details: "What only the others held is lost, though it was acknowledged. Empty their stores before adding them again.\n" +
			"It is refused while the group has a leader, or another member runs. The error says if that one has a later log.",
		flags: guarded(), examples: []string{"broker-a n0 --dry-run"}, run: forceReplica,
	}}}
}

type replicaView struct {
	Broker      string      `json:"broker"`
	Name        string      `json:"name"`
	Address     string      `json:"address"`
	PeerAddress string      `json:"peerAddress"`
	Role        client.Role `json:"role"`
	Reachable   bool        `json:"reachable"`
	InSync      bool        `json:"inSync"`
	InDoubt     bool        `json:"inDoubt"`
	CannotSave  bool        `json:"cannotSave"`
	Unfit       string      `json:"unfit,omitempty"`
	Term        uint64      `json:"term"`
	LastIndex   uint64      `json:"lastIndex"`
	LagBytes    int64       `json:"lagBytes"`
	FreeBytes   int64       `json:"freeBytes"`

	leaderless bool
}

func viewReplica(set client.ReplicaSet, r client.Replica) replicaView {
	return replicaView{
		Broker: set.Broker, Name: r.Name, Address: r.Address, PeerAddress: r.PeerAddress, Role: r.Role,
		Reachable: r.Reachable, InSync: r.InSync, InDoubt: r.InDoubt, CannotSave: r.CannotSave, Unfit: r.Unfit,
		Term: r.Term, LastIndex: r.LastIndex, LagBytes: r.Lag, FreeBytes: r.FreeBytes, leaderless: set.Leader == "",
	}
}

func (r replicaView) state() string {
	state := "catching up"
	switch {
	case !r.Reachable:
		return "unreachable"
	case r.Role == client.RoleOutside:
		return "not a member"
	case r.leaderless:
		state = "no leader"
	case r.InSync:
		state = "in sync"
	}
	if r.InDoubt {
		state += ", in doubt"
	}
	if r.CannotSave {
		state += ", cannot save its vote"
	}
	if r.Unfit != "" {
		state += ", cannot lead: " + r.Unfit
	}
	return state
}

func (r replicaView) cells() []string {
	return []string{
		r.Broker, r.Name, string(r.Role), fmt.Sprint(r.Term), fmt.Sprint(r.LastIndex), size(r.LagBytes), size(r.FreeBytes),
		orDash(r.Address), orDash(r.PeerAddress), r.state(),
	}
}

// listReplicas goes on past a group that does not answer, since the rest may be what explains it.
func listReplicas(s *session) error {
	brokers, failure := s.chosenBrokers()
	var views []replicaView
	for _, broker := range brokers {
		set, err := s.admin.Replicas(s.ctx, broker)
		failure = cmp.Or(failure, err)
		for _, r := range set.Replicas {
			views = append(views, viewReplica(set, r))
		}
	}
	if len(views) == 0 {
		return failure
	}
	return cmp.Or(list(s.out, all(views), "BROKER", "REPLICA", "ROLE", "TERM", "INDEX", "LAG", "FREE", "ADDRESS", "PEER", "STATE"), failure)
}

// A roleView is the outcome of a change to a group.
type roleView struct {
	Broker string      `json:"broker"`
	Name   string      `json:"name"`
	Role   client.Role `json:"role"`
}

func moveLeader(s *session) error {
	leader, err := s.admin.MoveLeader(s.ctx, s.arg(0), s.arg(1))
	if err != nil {
		return err
	}
	return s.out.say(roleView{s.arg(0), leader, client.RoleLeader}, "%s leads %s.", leader, s.arg(0))
}

func addReplica(s *session) error {
	broker, name := s.arg(0), s.arg(1)
	if err := s.admin.AddReplica(s.ctx, broker, name, s.arg(2)); err != nil {
		return err
	}
	if s.cli.Bool("no-wait") {
		return s.out.say(roleView{broker, name, client.RoleLearner}, "%s has joined %s, and counts once it has caught up.", name, broker)
	}
	role, err := s.awaitVoter(broker, name)
	if err != nil {
		return err
	}
	return s.out.say(roleView{broker, name, role}, "%s has caught up, and is a %s of %s.", name, role, broker)
}

// awaitVoter waits for as long as the learner's log grows.
func (s *session) awaitVoter(broker, name string) (client.Role, error) {
	const interval = 50 * time.Millisecond
	bar := s.startProgress()
	defer bar.end()
	var last client.Replica
	var worstLag int64
	for advanced := time.Now(); time.Since(advanced) < s.timeout; {
		set, _ := s.admin.Replicas(s.ctx, broker) // A failure that lasts shows as no progress.
		if r, known := set.Replica(name); known {
			if r.Role == client.RoleFollower || r.Role == client.RoleLeader {
				return r.Role, nil
			}
			if r.LastIndex > last.LastIndex {
				advanced = time.Now()
			}
			last, worstLag = r, max(worstLag, r.Lag, 1)
			if bar.due() {
				bar.draw(1-float64(r.Lag)/float64(worstLag), size(r.Lag)+" to copy")
			}
		}
		select {
		case <-time.After(interval):
		case <-s.ctx.Done():
			return "", fail.With(client.ErrOutcomeUnknown, "interrupted; %s goes on copying the log of %s", name, broker)
		}
	}
	cure := "look at its log, and that its store was empty"
	if !last.Reachable {
		cure = "start it with its peer port at " + s.arg(2)
	}
	return "", fail.With(client.ErrOutcomeUnknown, "%s is a learner of %s, but has copied nothing for %s; %s, or undo this with: %s",
		name, broker, formatDuration(s.timeout), cure, shellLine("mqadmin", "replica", "rm", broker, name))
}

func removeReplica(s *session) error {
	broker, name := s.arg(0), s.arg(1)
	set, err := s.admin.Replicas(s.ctx, broker)
	if err != nil {
		return err
	}
	var members []string
	voters := 0
	for _, r := range set.Replicas {
		if r.Role != client.RoleOutside {
			members = append(members, r.Name)
		}
		if r.Name != name && (r.Role == client.RoleLeader || r.Role == client.RoleFollower) {
			voters++
		}
	}
	switch r, known := set.Replica(name); {
	case !known || r.Role == client.RoleOutside:
		return fail.With(client.ErrNotFound, "%s has no replica %q; it has %s", broker, name, joined(members))
	case name == set.Leader:
		return fmt.Errorf("%s leads %s; first run: %s", name, broker, shellLine("mqadmin", "replica", "move-leader", broker))
	}
	step := fmt.Sprintf("remove %s from %s, leaving %s, of which %d may fail", name, broker, counted(voters, "voter"), (voters-1)/2)
	if err := s.approve(step); err != nil {
		return err
	}
	if err := s.admin.RemoveReplica(s.ctx, broker, name); err != nil {
		return err
	}
	return s.out.say(roleView{broker, name, client.RoleOutside}, "%s has left %s. Stop it, and empty its store before it joins again.", name, broker)
}

func forceReplica(s *session) error {
	force := client.ReplicaForce{Broker: s.arg(0), Replica: s.arg(1), DryRun: true}
	set, err := s.admin.ForceReplica(s.ctx, force)
	if err != nil {
		return err
	}
	loss := forcedLoss(set, force.Replica)
	if err := s.approve(fmt.Sprintf("make %s the only replica of %s, and lose %s", force.Replica, force.Broker, loss)); err != nil {
		return err
	}
	force.DryRun = false
	if _, err := s.admin.ForceReplica(s.ctx, force); err != nil {
		return err
	}
	view := struct {
		roleView
		Lost string `json:"lost"`
	}{roleView{force.Broker, force.Replica, client.RoleLeader}, loss}
	return s.out.say(view, "%s leads %s alone. It has lost %s. Empty their stores before adding them again.", force.Replica, force.Broker, loss)
}

// forcedLoss says what is known of the loss. The others may have gone on after they were last heard.
func forcedLoss(set client.ReplicaSet, name string) string {
	survivor, _ := set.Replica(name)
	var others []string
	for _, r := range set.Replicas {
		if r.Name != name && r.Role != client.RoleOutside {
			others = append(others, r.Name)
		}
	}
	loss := fmt.Sprintf("whatever %s acknowledged after entry %d", cmp.Or(strings.Join(others, " and "), "others"), survivor.LastIndex)
	if survivor.Lag > 0 {
		loss += fmt.Sprintf(" (when last heard they were %s ahead)", size(survivor.Lag))
	}
	return loss
}
