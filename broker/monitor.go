package broker

import (
	"github.com/perigeemq/perigeemq/remoting/monitor"
	"github.com/perigeemq/perigeemq/remoting/secure"
)

// MetricsAddr returns the host and port of the broker's metrics and health, or "" if they are off.
func (b *Broker) MetricsAddr() string { return b.ports.monitor.Addr() }

func (c Config) monitorConfig(tls *secure.Acceptor) monitor.Config {
	return monitor.Config{
		Monitoring: c.Monitoring, Server: "broker", BindAddress: c.BindAddress, ListenPort: c.ListenPort,
		Labels:        map[string]string{"broker_cluster": c.ClusterName, "broker": c.BrokerName, "replica": c.SelfID},
		AccessControl: c.ACLEnable, TLS: tls, Logger: c.Logger,
	}
}

func (c Config) validateMonitoring() error {
	var others []int
	for _, network := range c.Networks {
		others = append(others, network.ListenPort)
	}
	if port, grouped := c.peerPort(); grouped && c.UsePeers {
		others = append(others, port)
	}
	return c.CheckMonitoring(c.ACLEnable, c.ListenPort, others...)
}
