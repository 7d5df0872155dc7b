package client

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// probeTimeout bounds a call to a single server whose silence is an answer too.
const probeTimeout = 3 * time.Second

// A Role is a replica's part in its broker group.
type Role string

// The roles.
const (
	RoleLeader   Role = "leader"
	RoleFollower Role = "follower"
	RoleLearner  Role = "learner" // It copies the log, and becomes a follower once it has caught up.
	RoleOutside  Role = "outside" // It runs, but has not been added or was removed.
)

// A ReplicaSet is the replicas of a broker group.
type ReplicaSet struct {
	Broker   string
	Leader   string    // A replica's name, or "" while none answers as the leader.
	Replicas []Replica // By name.
}

// A Replica is one process of a broker group. The figures of one that is not Reachable are the last that it reported.
type Replica struct {
	Name        string // Its raftSelfId.
	Address     string // For clients; "" if it did not answer there.
	PeerAddress string
	Role        Role
	Reachable   bool
	InSync      bool // It keeps up with the leader.
	Term        uint64
	LastIndex   uint64 // Of the last entry in its log.
	Lag         int64  // Bytes by which its log is shorter than the leader's, or without a leader the longest.
	FreeBytes   int64  // On its volume.
	InDoubt     bool   // It may have lost what it acknowledged, and is catching up.
	CannotSave  bool   // Its disk has no room even for its vote, so it takes no part in elections.
	Unfit       string // Why it cannot lead now, if it cannot.
}

// Replica returns the replica of that name.
func (s ReplicaSet) Replica(name string) (Replica, bool) {
	i := slices.IndexFunc(s.Replicas, func(r Replica) bool { return r.Name == name })
	if i < 0 {
		return Replica{}, false
	}
	return s.Replicas[i], true
}

func (s ReplicaSet) checkMember(name string) error {
	if r, ok := s.Replica(name); ok && r.Role != RoleOutside {
		return nil
	}
	var names []string
	for _, r := range s.Replicas {
		if r.Role != RoleOutside {
			names = append(names, r.Name)
		}
	}
	return errorf(ErrNotFound, "%s has no replica %q; it has %s", s.Broker, name, strings.Join(names, ", "))
}

// Replicas describes a broker group's replicas. It needs no leader, only one replica that answers.
func (a *Admin) Replicas(ctx context.Context, broker string) (ReplicaSet, error) {
	if _, err := a.brokerNames(ctx, broker); err != nil {
		return ReplicaSet{}, err
	}
	addresses, err := a.addressesOf(ctx, broker)
	if err != nil {
		return ReplicaSet{}, err
	}
	views, err := gather(addresses.addresses(), func(address string) ([]replicaView, error) {
		view, err := a.viewFrom(ctx, address)
		if err != nil {
			return nil, err
		}
		return []replicaView{view}, nil
	})
	if len(views) == 0 {
		return ReplicaSet{}, errorf(ErrUnreachable, "no replica of %s answers: %w", broker, cmp.Or[error](err, ErrNoLeader))
	}
	return mergeViews(broker, views), nil
}

// addressesOf returns a broker group as it is registered, with no address if it is not.
func (a *Admin) addressesOf(ctx context.Context, broker string) (Broker, error) {
	brokers, err := a.Brokers(ctx)
	if i := slices.IndexFunc(brokers, func(b Broker) bool { return b.Name == broker }); i >= 0 {
		return brokers[i], nil
	}
	return Broker{}, err
}

// A replicaView is a group as the replica at an address sees it.
type replicaView struct {
	remoting.ReplicaReport
	address string
	self    remoting.ReplicaState
}

func (a *Admin) viewFrom(ctx context.Context, address string) (replicaView, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	view := replicaView{address: address}
	err := a.c.cluster.Direct(ctx, address, func(ctx context.Context, conn *remoting.Conn) error {
		_, err := conn.Ask(ctx, remoting.CodeReplicaReport, nil, nil, &view.ReplicaReport)
		return err
	})
	for _, state := range view.Replicas {
		if state.Name == view.Self {
			view.self = state
		}
	}
	return view, err
}

// mergeViews takes the word of the leader, or else of the member with the latest log. Each replica
// that answered speaks for its own figures.
func mergeViews(broker string, views []replicaView) ReplicaSet {
	rank := func(v replicaView) int {
		return slices.Index([]remoting.Role{remoting.RoleLearner, remoting.RoleFollower, remoting.RoleLeader}, v.self.Role)
	}
	best := slices.MaxFunc(views, func(a, b replicaView) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.self.Term, b.self.Term), cmp.Compare(a.self.LastIndex, b.self.LastIndex))
	})
	set := ReplicaSet{Broker: broker}
	if best.self.Role == remoting.RoleLeader {
		set.Leader = best.Self
	}
	states, addresses := slices.Clone(best.Replicas), map[string]string{}
	for _, view := range views {
		addresses[view.Self] = view.address
		if !slices.ContainsFunc(states, func(s remoting.ReplicaState) bool { return s.Name == view.Self }) {
			view.self.Role, view.self.InSync = remoting.RoleOutside, false
			states = append(states, view.self)
		}
	}
	end := best.self.LogEnd
	if set.Leader == "" {
		for _, state := range states {
			end = max(end, state.LogEnd)
		}
	}
	for _, s := range states {
		set.Replicas = append(set.Replicas, Replica{
			Name: s.Name, Address: addresses[s.Name], PeerAddress: s.PeerAddress, Role: Role(s.Role), Reachable: s.Reachable,
			InSync: s.InSync, Term: s.Term, LastIndex: s.LastIndex, Lag: max(end-s.LogEnd, 0), FreeBytes: s.FreeBytes,
			InDoubt: s.InDoubt, CannotSave: s.CannotSave, Unfit: s.Unfit,
		})
	}
	slices.SortFunc(set.Replicas, func(a, b Replica) int { return cmp.Compare(a.Name, b.Name) })
	return set
}

// MoveLeader hands a broker group's leadership to the replica named to, or with "" to the best
// other one. It returns the new leader's name once the NameServers route to it.
func (a *Admin) MoveLeader(ctx context.Context, broker, to string) (string, error) {
	before, err := a.Replicas(ctx, broker)
	if err == nil && to != "" {
		err = before.checkMember(to)
	}
	move := remoting.ReplicaChange{Action: remoting.MoveLeader, Name: to}
	if err == nil {
		err = a.changeReplicas(ctx, broker, move)
	}
	if err != nil {
		return "", err
	}
	return a.awaitLeader(ctx, broker, func(ctx context.Context, leader string) bool {
		if to == "" {
			return leader != before.Leader
		}
		if leader != to { // Another replica may have won the election. Asking twice does no harm.
			_ = a.changeReplicas(ctx, broker, move)
		}
		return leader == to
	})
}

// awaitLeader waits until the NameServers route to a leader that is wanted.
func (a *Admin) awaitLeader(ctx context.Context, broker string, wanted func(ctx context.Context, leader string) bool) (leader string, _ error) {
	err := a.await(ctx, func(ctx context.Context) error {
		registered, err := a.addressesOf(ctx, broker)
		if err != nil || registered.Leader == "" {
			return cmp.Or(err, fmt.Errorf("%s has no leader yet", broker))
		}
		view, err := a.viewFrom(ctx, registered.Leader)
		if err != nil || view.self.Role != remoting.RoleLeader || !wanted(ctx, view.Self) {
			return cmp.Or(err, fmt.Errorf("the route of %s still leads to %s", broker, view.Self))
		}
		leader = view.Self
		return nil
	})
	return leader, err
}

// AddReplica adds a broker to a group that keeps serving. Start it with an empty store, its name as
// raftSelfId, and a raftPeers that lists the group and itself. AddReplica returns once it is a
// learner; it counts towards the majority when [Admin.Replicas] shows it as a follower.
func (a *Admin) AddReplica(ctx context.Context, broker, name, peerAddress string) error {
	if host, port, err := net.SplitHostPort(peerAddress); err != nil || host == "" || port == "" || name == "" {
		return errorf(ErrInvalid, "a replica needs a name and the host:port that it has in raftPeers; got %q and %q", name, peerAddress)
	}
	if _, err := a.brokerNames(ctx, broker); err != nil {
		return err
	}
	return a.changeMembers(ctx, broker, remoting.ReplicaChange{Action: remoting.AddReplica, Name: name, PeerAddress: peerAddress})
}

// RemoveReplica takes a replica other than the leader out of a group that keeps serving. It is
// refused if the replicas that keep up would be no majority of the rest.
func (a *Admin) RemoveReplica(ctx context.Context, broker, name string) error {
	set, err := a.Replicas(ctx, broker)
	if err != nil {
		return err
	}
	if err := set.checkMember(name); err != nil {
		return err
	}
	return a.changeMembers(ctx, broker, remoting.ReplicaChange{Action: remoting.RemoveReplica, Name: name})
}

// changeMembers adds or removes a replica, and waits until the leader reports it so.
func (a *Admin) changeMembers(ctx context.Context, broker string, change remoting.ReplicaChange) error {
	if err := a.changeReplicas(ctx, broker, change); err != nil {
		return err
	}
	return a.await(ctx, func(ctx context.Context) error {
		set, err := a.Replicas(ctx, broker)
		if err != nil {
			return err
		}
		if absent := set.checkMember(change.Name); set.Leader == "" || (absent == nil) != (change.Action == remoting.AddReplica) {
			return fmt.Errorf("%s has not agreed yet to %s %s", broker, change.Action, change.Name)
		}
		return nil
	})
}

func (a *Admin) changeReplicas(ctx context.Context, broker string, change remoting.ReplicaChange) error {
	_, err := a.ask(ctx, broker, remoting.CodeChangeReplicas, nil, &change, nil)
	return publicError(err)
}

// A ReplicaForce names the replica that is to carry on alone.
type ReplicaForce struct {
	Broker, Replica string
	// DryRun only checks that it would be allowed.
	DryRun bool
}

// ForceReplica makes one replica a group of its own, for when the majority is gone for good.
// Whatever only the others held is lost, though it was acknowledged, and they must be emptied
// before they are added again. It is refused while the group has a leader, or another member
// runs; the error says if that one has a later log. It returns the group as that replica last
// knew it, once the replica leads.
func (a *Admin) ForceReplica(ctx context.Context, force ReplicaForce) (ReplicaSet, error) {
	set, err := a.Replicas(ctx, force.Broker)
	if err != nil {
		return ReplicaSet{}, err
	}
	survivor, known := set.Replica(force.Replica)
	if !known {
		return ReplicaSet{}, set.checkMember(force.Replica)
	}
	if survivor.Address == "" {
		return ReplicaSet{}, errorf(ErrUnreachable, "replica %s of %s does not answer; force one that runs", force.Replica, force.Broker)
	}
	ask := func(dryRun bool) error {
		return publicError(a.c.cluster.Direct(ctx, survivor.Address, func(ctx context.Context, conn *remoting.Conn) error {
			_, err := conn.Ask(ctx, remoting.CodeForceReplica, nil, &remoting.ForceRequest{Name: force.Replica, DryRun: dryRun}, nil)
			return err
		}))
	}
	if err := ask(true); err != nil {
		return ReplicaSet{}, err
	}
	// The NameServers keep a broker name for the old group while any of it is registered.
	for _, r := range set.Replicas {
		if r.Name != force.Replica && r.Address != "" && r.Role != RoleOutside {
			return ReplicaSet{}, errorf(ErrConflict, "%s may be forced, but first stop %s, which still runs at %s", force.Replica, r.Name, r.Address)
		}
	}
	if force.DryRun {
		return set, nil
	}
	if err = ask(false); err == nil {
		_, err = a.awaitLeader(ctx, force.Broker, func(_ context.Context, leader string) bool { return leader == force.Replica })
	}
	return set, err
}
