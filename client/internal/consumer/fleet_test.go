package consumer_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
)

// second names the broker group that a test starts beside the rig's own.
const second = "broker-b"

// secondConfig returns the settings of a small broker of that group, on the rig's clock.
func (r *rig) secondConfig() broker.Config {
	config := broker.DefaultConfig()
	config.BrokerName, config.ListenPort, config.NameServers, config.StoreDir = second, 0, []string{r.NameServer()}, r.t.TempDir()
	config.CommitLogFileSize, config.QueueFileEntries, config.IndexSlots, config.IndexEntries = 16<<20, 1<<14, 1<<12, 1<<16
	config.StopLinger, config.Now = 0, r.Now
	return config
}

func (r *rig) startBroker(config broker.Config) *broker.Broker {
	r.t.Helper()
	b, err := broker.Start(config)
	r.must(err)
	r.t.Cleanup(func() { r.must(b.Close()) })
	return b
}

// createOnSecond creates the topic on the second group alone.
func (r *rig) createOnSecond(queues int) {
	r.t.Helper()
	r.must(r.admin.CreateTopic(r.ctx, client.Topic{Name: topic, Queues: queues, Brokers: []string{second}}))
}

// startReplicas starts the second group with three replicas, and returns a function that stops its leader.
func (r *rig) startReplicas() (stopLeader func()) {
	r.t.Helper()
	names := []string{"n0", "n1", "n2"}
	var peers []string
	var reserved []net.Listener
	for _, name := range names {
		listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", "127.0.0.1:0")
		r.must(err)
		reserved, peers = append(reserved, listener), append(peers, fmt.Sprint(name, "-", listener.Addr()))
	}
	var replicas []*broker.Broker
	for i, name := range names {
		config := r.secondConfig()
		config.SelfID, config.ElectionTimeout = name, 500*time.Millisecond
		r.must(config.Peers.UnmarshalText([]byte(strings.Join(peers, ";"))))
		r.must(reserved[i].Close())
		replicas = append(replicas, r.startBroker(config))
	}
	leader := func() (index int) {
		testkit.Eventually(r.t, "the replicas have a leader", func() bool {
			set, _ := r.admin.Replicas(r.ctx, second) // None may have registered yet.
			index = slices.Index(names, set.Leader)
			return index >= 0
		})
		return index
	}
	leader()
	return func() { r.must(replicas[leader()].Close()) }
}
