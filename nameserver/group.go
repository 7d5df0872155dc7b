package nameserver

import (
	"cmp"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	maxReplicas = 32

	// standInPeriod outlasts an election. A group without a leader after it has lost its majority,
	// and is better left out of stock producers' choice.
	standInPeriod = 10 * time.Second
)

// A link is the connection that a registration came over.
type link struct {
	serial uint64 // A later connection has a higher one.
	hangUp func()
}

// A replica is one registration, without its topics.
type replica struct {
	remoting.Registration
	link   link
	expiry *time.Timer
}

func (r *replica) leads() bool { return r.BrokerID == remoting.LeaderID }

// replaces reports whether r and old cannot both be true.
func (r *replica) replaces(old *replica) bool {
	return r.ReplicaID == old.ReplicaID || r.Address == old.Address || r.BrokerID == old.BrokerID
}

// A group is what is known under one broker name. It lives as long as one of its replicas does.
type group struct {
	name     string
	replicas []*replica // By broker id, so the leader is first.

	// What the latest leader said. It outlives that leader, so that consumers keep their queues
	// through an election and a deposed leader stays fenced.
	latest     remoting.Registration
	topics     map[string]remoting.QueueData
	leaderLeft time.Time
	edited     bool // An operator has since deleted one of its topics.
}

// check returns why r must be refused, if it must.
func (g *group) check(r *replica) error {
	unjoined := r.GroupID == 0 && !r.leads() // An empty store learns its group's id from the leader.
	for _, other := range g.replicas {
		switch {
		case other.ReplicaID == r.ReplicaID && other.link.serial == r.link.serial: // Its own earlier word. Forcing it changes its group.
		case !unjoined && other.GroupID != 0 && other.GroupID != r.GroupID,
			unjoined && other.leads() && other.ReplicaID == r.ReplicaID && other.Address != r.Address:
			return remoting.Errorf(remoting.Conflict,
				"the broker name %q belongs to another group, with a broker at %s; choose another brokerName, or check storePathRootDir", g.name, other.Address)
		case other.ReplicaID == r.ReplicaID && other.link.serial > r.link.serial:
			return remoting.Errorf(remoting.Conflict, "replica %q of %q has registered over a newer connection, as %s", r.ReplicaID, g.name, other.Address)
		}
	}
	if r.leads() && g.topics != nil && r.GroupID == g.latest.GroupID &&
		(r.Term < g.latest.Term || r.Term == g.latest.Term && r.ReplicaID != g.latest.ReplicaID) {
		return remoting.Errorf(remoting.Fenced, "%q cannot lead %q in term %d: %q leads it in term %d", r.ReplicaID, g.name, r.Term, g.latest.ReplicaID, g.latest.Term)
	}
	if len(g.replicas) >= maxReplicas && !slices.ContainsFunc(g.replicas, r.replaces) {
		return remoting.Errorf(remoting.QuotaExceeded, "%q has %d replicas, which is the most; check brokerName on each", g.name, maxReplicas)
	}
	return nil
}

// add enters a replica that passed the check, and reports whether that is news.
func (g *group) add(r *replica) (changed bool) {
	changed = !slices.ContainsFunc(g.replicas, func(old *replica) bool {
		return old.BrokerID == r.BrokerID && old.Address == r.Address
	})
	g.remove(r.replaces)
	g.replicas = append(g.replicas, r)
	slices.SortFunc(g.replicas, func(a, b *replica) int { return cmp.Compare(a.BrokerID, b.BrokerID) })
	if r.leads() {
		g.latest = r.Registration
	}
	return changed
}

// remove returns the replicas that it removed.
func (g *group) remove(gone func(*replica) bool) (removed []*replica) {
	g.replicas = slices.DeleteFunc(g.replicas, func(r *replica) bool {
		if !gone(r) {
			return false
		}
		r.expiry.Stop()
		if r.leads() {
			g.leaderLeft = time.Now()
		}
		removed = append(removed, r)
		return true
	})
	return removed
}

func (g *group) cluster() string { return cmp.Or(g.latest.Cluster, g.replicas[0].Cluster) }

func (g *group) brokerData(network string) remoting.BrokerData {
	data := remoting.BrokerData{Cluster: g.cluster(), BrokerName: g.name, Addresses: make([]remoting.BrokerAddress, len(g.replicas))}
	for i, r := range g.replicas {
		address, _ := r.addressOn(network)
		data.Addresses[i] = remoting.BrokerAddress{ID: r.BrokerID, Address: address}
	}
	return data
}

// stockBrokerData lets a follower stand in for the leader during an election. Stock clients send
// to id 0 alone and keep a route for 30 s, so one without it would fail their sends, or move
// their keys to other queues, long after the election. The follower relays them to the winner.
func (g *group) stockBrokerData(network string) remoting.BrokerData {
	data := g.brokerData(network)
	if g.replicas[0].leads() || time.Since(g.leaderLeft) > standInPeriod {
		return data
	}
	// A leader that has stepped down is probably stopping, and an empty replica knows no leader yet.
	standIn := max(0, slices.IndexFunc(g.replicas, func(r *replica) bool {
		return r.ReplicaID != g.latest.ReplicaID && r.GroupID != 0
	}))
	data.Addresses[standIn].ID = remoting.LeaderID
	return data
}
