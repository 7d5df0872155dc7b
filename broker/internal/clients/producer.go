package clients

import (
	"slices"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// Produces notes what a send shows of its connection, since stock producers may not send a heartbeat for 30 s.
// Either of the producer group and the client id may be empty.
func (r *Registry) Produces(conn *server.Conn, frame *remoting.Frame, caller *acl.Caller, group, id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.client(conn, frame, caller)
	if r.load.subscriptions < maxAllSubscriptions { // Else its next heartbeat is told why not.
		r.produce(c, group)
	}
	// An application may pass a request on with its properties, so a send never takes an id from another connection.
	if len(r.byID[id]) == 0 && c.ClientID == "" {
		r.identify(c, id)
	}
}

// identify lets replies find c under an id, and no longer under its oldest if it has too many.
func (r *Registry) identify(c *client, id string) {
	if enlist(r.byID, &c.ids, id, c) && len(c.ids) > maxIDs {
		delist(r.byID, c.ids[0], c)
		c.ids = slices.Delete(c.ids, 0, 1)
	}
}

func (r *Registry) produce(c *client, group string) {
	if enlist(r.producers, &c.producing, group, c) {
		r.joins.Add(1)
		r.load.subscriptions++
	}
}

// enlist adds c to an index and the name to c's own list, and reports whether that is news.
func enlist(index map[string][]*client, own *[]string, name string, c *client) bool {
	if !enlistable(*own, name) {
		return false
	}
	index[name], *own = append(index[name], c), append(*own, name)
	return true
}

func delist(index map[string][]*client, name string, c *client) {
	if index[name] = slices.DeleteFunc(index[name], func(other *client) bool { return other == c }); len(index[name]) == 0 {
		delete(index, name)
	}
}

// ProducerJoins counts how often a connection has joined a producer group.
func (r *Registry) ProducerJoins() uint64 { return r.joins.Load() }

// Producer returns one of a producer group's connections that may send to a topic, another for each turn, or nil.
// Anybody may join a producer group, and a check-back shows the message.
func (r *Registry) Producer(group, topic string, turn int64) *server.Conn {
	r.mu.RLock()
	defer r.mu.RUnlock()
	producers := slices.DeleteFunc(slices.Clone(r.producers[group]), func(c *client) bool {
		return !c.caller.Has(acl.Pub(topic), acl.ProducerGroup(group))
	})
	if len(producers) == 0 {
		return nil
	}
	return producers[turn%int64(len(producers))].conn
}

// Producers describes a producer group's connections.
func (r *Registry) Producers(group string) (connections []remoting.Connection) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, c := range r.producers[group] {
		connections = append(connections, c.Connection)
	}
	return connections
}

// Requester returns the newest connection with that client id that responder can owe a reply, or nil.
func (r *Registry) Requester(id string, responder *acl.Caller) *server.Conn {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, c := range slices.Backward(r.byID[id]) {
		if responder.Serves(c.caller) {
			return c.conn
		}
	}
	return nil
}
