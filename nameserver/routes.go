package nameserver

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	maxGroups     = 4096
	maxNameLength = 255
)

// A routeTable holds the live registrations. A route costs one look-up per group, however many
// topics there are.
type routeTable struct {
	networks Networks
	log      zerolog.Logger
	refusals zerolog.Logger // Sampled, since a refused broker keeps trying.

	mu     sync.RWMutex
	expiry time.Duration
	groups []*group // By name. None is empty.
	down   []*group // Those that have lost their last replica, oldest first.
	frozen bool
}

func newRouteTable(expiry time.Duration, log zerolog.Logger) *routeTable {
	return &routeTable{expiry: expiry, log: log, refusals: log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})}
}

func (t *routeTable) register(registration remoting.Registration, from link) error {
	if err := validate(registration); err != nil {
		return err
	}
	topics, deleted := topicsOf(registration), registration.Deleted
	registration.Topics, registration.Deleted = nil, nil
	r := &replica{Registration: registration, link: from}
	changed, err := t.add(r, topics, deleted)
	if err != nil {
		describe(t.refusals.Warn(), r).Err(err).Msg("refused a broker")
	} else if changed {
		describe(t.log.Info(), r).Msg("registered a broker")
		t.reviewNetworks(r)
	}
	return err
}

func (t *routeTable) add(r *replica, topics map[string]remoting.QueueData, deleted []string) (changed bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, known := slices.BinarySearchFunc(t.groups, r.BrokerName, func(g *group, name string) int { return cmp.Compare(g.name, name) })
	switch {
	case t.frozen:
		return false, remoting.Errorf(remoting.ShuttingDown, "the NameServer is stopping")
	case r.Partial && (!known || !t.groups[i].continues(r)):
		return false, errNothingToChange
	case known:
		if err := t.groups[i].check(r); err != nil {
			return false, err
		}
	case len(t.groups) >= maxGroups:
		return false, remoting.Errorf(remoting.QuotaExceeded, "the NameServer knows %d broker names, which is the most; split the cluster", maxGroups)
	default:
		t.groups = slices.Insert(t.groups, i, &group{name: r.BrokerName})
		t.dropDown(r.BrokerName)
	}
	silence := t.expiry
	r.expiry = time.AfterFunc(silence, func() { t.expire(r, silence) })
	g := t.groups[i]
	if changed = g.add(r); r.leads() { // Topics count only for a leader.
		err = g.setTopics(r, topics, deleted, maxRoutes-countRoutes(t.groups)+len(g.topics))
	}
	return changed, err
}

// setExpiry holds for each broker from its next registration.
func (t *routeTable) setExpiry(expiry time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expiry = expiry
}

// expire also hangs up, since a broker that was only paused registers at once on a new connection.
func (t *routeTable) expire(silent *replica, silence time.Duration) {
	for _, r := range t.remove(func(r *replica) bool { return r == silent }) {
		describe(t.log.Warn(), r).Stringer("silence", silence).Msg("dropped a broker: it no longer registers")
		r.link.hangUp()
	}
}

func (t *routeTable) disconnect(closed link) {
	for _, r := range t.remove(func(r *replica) bool { return r.link.serial == closed.serial }) {
		describe(t.log.Info(), r).Msg("dropped a broker: its connection closed")
	}
}

func (t *routeTable) remove(gone func(*replica) bool) (removed []*replica) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.frozen {
		return nil
	}
	t.groups = slices.DeleteFunc(t.groups, func(g *group) bool {
		if removed = append(removed, g.remove(gone)...); len(g.replicas) == 0 {
			t.noteDown(g)
		}
		return len(g.replicas) == 0
	})
	return removed
}

// freeze keeps the routes whole while a stopping NameServer closes its brokers' connections.
func (t *routeTable) freeze() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frozen = true
	for _, g := range t.groups {
		for _, r := range g.replicas {
			r.expiry.Stop()
		}
	}
}

func (t *routeTable) route(topic, network string, stock bool) (remoting.Route, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var route remoting.Route
	for _, g := range t.groups {
		queues, ok := g.topics[topic]
		if !ok {
			continue
		}
		route.Queues = append(route.Queues, queues)
		if stock {
			route.Brokers = append(route.Brokers, g.stockBrokerData(network))
		} else {
			route.Brokers = append(route.Brokers, g.brokerData(network))
		}
	}
	switch {
	case len(t.groups) == 0:
		return route, remoting.Errorf(remoting.TopicNotFound, "no route for topic %.128q: no broker has registered with this NameServer", topic)
	case len(route.Queues) == 0:
		return route, remoting.Errorf(remoting.TopicNotFound, "no route for topic %.128q: no registered broker has it", topic)
	}
	return route, nil
}

func (t *routeTable) clusterInfo(network string) remoting.ClusterInfo {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var info remoting.ClusterInfo
	for _, g := range t.groups {
		info.Brokers = append(info.Brokers, g.brokerData(network))
	}
	return info
}

func (t *routeTable) topicList() remoting.TopicList {
	var names []string
	t.mu.RLock()
	for _, g := range t.groups {
		names = slices.AppendSeq(names, maps.Keys(g.topics))
	}
	t.mu.RUnlock()
	slices.Sort(names)
	return remoting.TopicList{Topics: slices.Compact(names)}
}

// deleteTopic lasts until a leader that still has the topic registers again. No cluster means all.
func (t *routeTable) deleteTopic(topic, cluster string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.groups {
		if _, has := g.topics[topic]; has && (cluster == "" || cluster == g.cluster()) {
			delete(g.topics, topic)
			g.edited = true
		}
	}
}

func describe(event *zerolog.Event, r *replica) *zerolog.Event {
	return event.Str("broker", r.BrokerName).Str("replica", r.ReplicaID).Str("address", r.Address).Bool("leader", r.leads()).Uint64("term", r.Term)
}

func validate(r remoting.Registration) error {
	switch {
	case r.Cluster == "" || r.BrokerName == "":
		return remoting.Errorf(remoting.Invalid, "a broker needs a brokerClusterName and a brokerName")
	case max(len(r.Cluster), len(r.BrokerName), len(r.ReplicaID), len(r.Address)) > maxNameLength:
		return remoting.Errorf(remoting.Invalid, "a broker's names and address may have %d bytes each", maxNameLength)
	case r.BrokerID < 0:
		return remoting.Errorf(remoting.Invalid, "the broker id %d is negative", r.BrokerID)
	case !remoting.IsAddress(r.Address):
		return remoting.Errorf(remoting.Invalid, "the broker address %q is not a host and a port; check brokerIP1", r.Address)
	case len(r.Networks) > remoting.MaxNetworks || slices.ContainsFunc(r.Networks, func(n remoting.NetworkAddress) bool {
		return remoting.ValidateNetwork(n.Network) != nil || len(n.Address) > maxNameLength || !remoting.IsAddress(n.Address)
	}):
		return remoting.Errorf(remoting.Invalid, "a broker may be on %d networks, each with a name, a host and a port; check networks", remoting.MaxNetworks)
	}
	return validateTopics(r.Topics, 0)
}
