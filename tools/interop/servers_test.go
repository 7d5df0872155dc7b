package interop

import (
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/nameserver"
)

const brokerName = "interop-broker"

func startNameServer(t *testing.T) cluster {
	t.Helper()
	config := nameserver.DefaultConfig()
	config.ListenPort = 0
	server, err := nameserver.Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	return cluster{t, server.Addr()}
}

// brokerConfig returns the defaults, but with small files, early check-backs and a quick stop.
func (c cluster) brokerConfig() broker.Config {
	config := broker.DefaultConfig()
	config.ListenPort, config.NameServers, config.BrokerName = 0, []string{c.nameServer}, brokerName
	config.StoreDir = c.t.TempDir()
	config.CommitLogFileSize, config.QueueFileEntries, config.IndexSlots, config.IndexEntries = 16<<20, 4096, 1024, 16384
	config.TransactionTimeout, config.TransactionCheckInterval = 500*time.Millisecond, 500*time.Millisecond
	config.StopLinger = 0
	return config
}

func startBroker(t *testing.T, config broker.Config) *broker.Broker {
	t.Helper()
	b, err := broker.Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}
