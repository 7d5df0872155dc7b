package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// alertPeriod is how long leaders are reread after a sign of trouble. It outlasts an election, during
// which the old address may already work again, as a relay.
const alertPeriod = 3 * time.Second

// A trouble is what has gone wrong with a leader since the NameServers were last asked.
type trouble uint8

const (
	untroubled  trouble = iota
	doubted             // It closed the connection, or said that it does not lead.
	unreachable         // It cannot be dialled, or is silent.
)

// A leader is the way to a broker group's leader. It outlives the group's registration.
type leader struct {
	named    string   // The leader's own address, as last named; "" if none ever was.
	source   int      // The NameServer that named it.
	replicas []string // Every address of the group. Followers relay to the leader.
	address  string   // The one in use.
	turn     int      // Which replica to try next.
	trouble  trouble
	used     time.Time // When its connection was last asked for.
	dialing  bool      // By stayConnected.
}

// Brokers asks a NameServer for every broker group that is registered.
func (c *Cluster) Brokers(ctx context.Context) ([]remoting.BrokerData, error) {
	var info remoting.ClusterInfo
	source, err := c.askNameServers(ctx, func(ctx context.Context, conn *remoting.Conn) error {
		info = remoting.ClusterInfo{}
		_, err := conn.Ask(ctx, remoting.CodeClusterInfo, nil, nil, &info)
		if err == nil && len(info.Brokers) == 0 {
			return remoting.NotFound
		}
		return err
	})
	if errors.Is(err, remoting.NotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.learnLeaders(source, info.Brokers)
	for _, l := range c.leaders {
		if l.trouble != untroubled {
			c.preferNextAfter(source) // This one had no better address.
		}
	}
	return info.Brokers, nil
}

// learnLeaders takes in a NameServer's answer. A working leader is replaced only on the word of
// the NameServer that named it, so one that lags cannot lead the client back to a deposed leader.
func (c *Cluster) learnLeaders(source int, brokers []remoting.BrokerData) {
	for _, broker := range brokers {
		if len(broker.Addresses) == 0 {
			continue
		}
		l := c.leaders[broker.BrokerName]
		if l == nil {
			l = &leader{address: broker.Addresses[0].Address}
			c.leaders[broker.BrokerName] = l
		}
		l.replicas = l.replicas[:0]
		for _, replica := range broker.Addresses {
			l.replicas = append(l.replicas, replica.Address)
		}
		named := broker.Leader()
		working := l.address == l.named && l.trouble == untroubled && c.links[l.address] != nil
		if named != "" && named != l.named && (!working || l.source == source) {
			l.named, l.source = named, source
			c.redirect(broker.BrokerName, named)
		}
	}
}

// tryOtherReplicas deals with the trouble that no NameServer had a cure for.
func (c *Cluster) tryOtherReplicas() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for broker, l := range c.leaders {
		switch l.trouble {
		case doubted:
			c.redirect(broker, cmp.Or(l.named, l.address))
		case unreachable:
			if l.turn++; l.replicas[l.turn%len(l.replicas)] == l.address {
				l.turn++
			}
			c.redirect(broker, l.replicas[l.turn%len(l.replicas)])
		}
	}
}

// redirect sends a group's traffic to address. The caller holds c.mu.
func (c *Cluster) redirect(broker, address string) {
	l := c.leaders[broker]
	l.trouble = untroubled
	if l.address == address {
		return
	}
	if old := c.links[l.address]; old != nil && c.brokerAt(l.address) == broker {
		old.abandon()
	}
	c.config.Logger.Debug("using another replica", "broker", broker, "was", l.address, "now", address)
	l.address = address
}

func (c *Cluster) leaderAddress(ctx context.Context, broker string) (string, error) {
	if address := c.useLeader(broker); address != "" {
		return address, nil
	}
	if _, err := c.Brokers(ctx); err != nil {
		return "", err
	}
	if address := c.useLeader(broker); address != "" {
		return address, nil
	}
	return "", remoting.Errorf(remoting.NotLeader, "the NameServers know no broker group %q", broker)
}

func (c *Cluster) useLeader(broker string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.leaders[broker]
	if l == nil {
		return ""
	}
	l.used = time.Now()
	return l.address
}

// brokerAt returns the name of the group that address leads, or "". The caller holds c.mu.
func (c *Cluster) brokerAt(address string) string {
	var name string
	for broker, l := range c.leaders {
		if l.address == address && (name == "" || l.used.After(c.leaders[name].used)) {
			name = broker // Of several, the others are former tenants of the address.
		}
	}
	return name
}

// suspect has the NameServers asked whether address still leads.
func (c *Cluster) suspect(address string, why trouble) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.leaders[c.brokerAt(address)]; l != nil {
		l.trouble = max(l.trouble, why)
		c.alertUntil = time.Now().Add(alertPeriod)
		c.refreshSoon()
	}
}
