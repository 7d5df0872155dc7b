// Package clients knows who is connected to the leader: the members of each consumer group, and the
// producers that can be asked about a transaction or handed a reply. None of it is stored.
package clients

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// A Registry is safe for concurrent use.
type Registry struct {
	// Changes is raised by each heartbeat of a consumer, and when one leaves.
	Changes await.Signal

	log   zerolog.Logger
	joins atomic.Uint64

	mu        sync.RWMutex
	clients   map[*server.Conn]*client
	groups    map[string]*group
	producers map[string][]*client // By producer group.
	byID      map[string][]*client
	readers   map[string]map[string]int // By topic and group: how many members subscribe.
	load      load
}

type client struct {
	conn   *server.Conn
	caller *acl.Caller // Of the last request that it was entered for.
	remoting.Connection
	ids       []string // Those under which replies find it.
	producing []string
	members   map[string]*Member // By consumer group.
}

type group struct {
	members   []*Member // Replaced, never changed, so that readers need no lock.
	conflicts []remoting.GroupConflict
}

// New returns an empty registry.
func New(log zerolog.Logger) *Registry {
	return &Registry{
		log: log, clients: map[*server.Conn]*client{}, groups: map[string]*group{},
		producers: map[string][]*client{}, byID: map[string][]*client{}, readers: map[string]map[string]int{},
	}
}

func (r *Registry) client(request *server.Conn, frame *remoting.Frame, caller *acl.Caller) *client {
	c := r.clients[request]
	if c == nil {
		c = &client{conn: request, members: map[string]*Member{}}
		c.Connection = remoting.Connection{Address: request.RemoteAddr().String(), Language: frame.Language.String(), Version: frame.Version}
		r.clients[request] = c
	}
	c.caller = caller
	return c
}

// Heartbeat replaces a connection's consumer groups, and adds to its producer groups. position is how far the log has come.
// What caller lacks the rights for is taken out of h, and the result is then [remoting.Denied], although the rest is entered.
func (r *Registry) Heartbeat(conn *server.Conn, frame *remoting.Frame, caller *acl.Caller, h *remoting.Heartbeat, position int64) (refusal error) {
	if err := validate(h); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if refusal = r.roomFor(r.clients[conn], h); refusal != nil {
		// What it has must stay up to date, or its pulls would be refused for a subscription that is too old.
		if known := r.clients[conn]; known == nil || r.roomFor(known, known.narrow(h)) != nil {
			return refusal
		}
	}
	c := r.client(conn, frame, caller)
	c.ClientID = h.ClientID
	r.identify(c, h.ClientID)
	for _, producer := range h.Producers {
		r.produce(c, producer.Group)
	}
	named, admitted := map[string]bool{}, h.Consumers[:0]
	for _, data := range h.Consumers {
		member, err := c.admit(&data)
		if refusal = cmp.Or(refusal, err); member {
			named[data.Group], admitted = true, append(admitted, data)
			r.setMember(c, data.Group, newMember(c, data, c.members[data.Group], position))
		}
	}
	h.Consumers = admitted
	for name := range c.members {
		if !named[name] {
			r.setMember(c, name, nil)
		}
	}
	return refusal
}

// setMember enters, replaces or, with nil, removes a client's membership, and tells the group if that matters to it.
func (r *Registry) setMember(c *client, name string, m *Member) {
	old := c.members[name]
	if old == nil && m == nil {
		return
	}
	g := r.groups[name]
	if g == nil {
		g = &group{}
		r.groups[name] = g
	}
	g.members = slices.DeleteFunc(slices.Clone(g.members), func(other *Member) bool { return other == old })
	if delete(c.members, name); m != nil {
		c.members[name], g.members = m, append(g.members, m)
	}
	if len(g.members) == 0 {
		delete(r.groups, name)
	}
	r.count(m, 1)
	r.count(old, -1)
	r.Changes.Raise()
	if !old.sameAs(m) {
		r.noteConflicts(name, g)
		notify(name, g.members)
	}
}

// count adds a member to the load and the readers, or takes it off.
func (r *Registry) count(m *Member, sign int) {
	if m == nil {
		return
	}
	r.load.add(m, sign)
	for topic := range m.Subscriptions {
		groups := r.readers[topic]
		if groups == nil {
			groups = map[string]int{}
			r.readers[topic] = groups
		}
		if groups[m.Group] += sign; groups[m.Group] == 0 {
			delete(groups, m.Group)
		}
		if len(groups) == 0 {
			delete(r.readers, topic)
		}
	}
}

func notify(name string, members []*Member) {
	for _, m := range members {
		m.Conn.Notify(remoting.Request{Code: remoting.CodeMembersChanged, Header: &remoting.GroupHeader{Group: name}})
	}
}

// Rebalance has a group's members look again at who owns what.
func (r *Registry) Rebalance(name string) { notify(name, r.Members(name)) }

// Unregister takes a connection out of the groups that the header names.
func (r *Registry) Unregister(conn *server.Conn, h *remoting.UnregisterHeader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.clients[conn]; c != nil {
		r.setMember(c, h.ConsumerGroup, nil)
		if i := slices.Index(c.producing, h.ProducerGroup); i >= 0 {
			delist(r.producers, h.ProducerGroup, c)
			c.producing = slices.Delete(c.producing, i, i+1)
			r.load.subscriptions--
		}
	}
}

// Forget takes a connection out of everything.
func (r *Registry) Forget(conn *server.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.clients[conn]
	if c == nil {
		return
	}
	delete(r.clients, conn)
	for name := range c.members {
		r.setMember(c, name, nil)
	}
	r.load.subscriptions -= len(c.producing)
	for _, name := range c.producing {
		delist(r.producers, name, c)
	}
	for _, id := range c.ids {
		delist(r.byID, id, c)
	}
}

// Member returns a connection's part in a group, or nil.
func (r *Registry) Member(conn *server.Conn, name string) *Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if c := r.clients[conn]; c != nil {
		return c.members[name]
	}
	return nil
}

// Members returns a group's members, which the caller must not change. A stock client that talks
// to every replica is there once for each.
func (r *Registry) Members(name string) []*Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if g := r.groups[name]; g != nil {
		return g.members
	}
	return nil
}

// Distinct is [Registry.Members] with each client once. Two that share an id are both there.
func (r *Registry) Distinct(name string) []*Member {
	via := map[string]netip.AddrPort{}
	return slices.DeleteFunc(slices.Clone(r.Members(name)), func(m *Member) bool {
		if _, seen := via[m.ClientID]; !seen {
			via[m.ClientID] = m.Conn.LocalAddr()
		}
		return via[m.ClientID] != m.Conn.LocalAddr()
	})
}

// Subscribers returns the groups that have a member on a topic.
func (r *Registry) Subscribers(topic string) []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Keys(r.readers[topic]))
}
