// Package servers runs two NameServers and a broker group as real processes on loopback, with a
// proxy on each link between replicas.
package servers

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/network"
	"github.com/perigeemq/perigeemq/tools/internal/loopback"
)

// BrokerName is the group's name.
const BrokerName = "chaos"

const nameServerCount = 2

// Config describes a [Cluster].
type Config struct {
	Bin            string // The folder with the programs.
	Dir            string // For stores and logs.
	Replicas       int
	BrokerSettings []string    // Each as key=value.
	Profiles       bool        // Every server serves Go's profiles.
	Crashed        func(error) // Hears of a process that ended unasked.
}

// A Cluster is the running processes. A replica's index is its node in the Network.
type Cluster struct {
	NameServers []*Process
	Replicas    []*Process
	Network     *network.Network

	config  Config
	clients []*Process
}

// Start returns once every process is started, which is before they serve.
func Start(config Config) (*Cluster, error) {
	if pauseSignal == nil {
		return nil, errors.New("this system cannot pause a process; use Linux or macOS")
	}
	c := &Cluster{Network: network.New(), config: config}
	err := c.layOut(config)
	if err == nil {
		err = c.Revive()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) layOut(config Config) error {
	addresses, err := loopback.Addresses(nameServerCount + 2*config.Replicas)
	if err != nil {
		return err
	}
	for i, address := range addresses[:nameServerCount] {
		c.NameServers = append(c.NameServers, config.process("nameserver", fmt.Sprint("nameserver", i), address))
	}
	forClients, forPeers := addresses[nameServerCount:][:config.Replicas], addresses[nameServerCount+config.Replicas:]
	for i, address := range forClients {
		peers, err := c.proxyPeers(i, forPeers)
		if err != nil {
			return err
		}
		p := config.process("broker", replicaName(i), address)
		p.Store = filepath.Join(config.Dir, p.Name)
		p.args = append(p.args, "--brokerName="+BrokerName, "--brokerIP1="+address.Addr().String(), "--storePathRootDir="+p.Store,
			"--namesrvAddr="+strings.Join(c.NameServerAddresses(), ";"), "--raftSelfId="+p.Name, "--raftPeers="+peers)
		for _, setting := range config.BrokerSettings {
			p.args = append(p.args, "--"+setting)
		}
		c.Replicas = append(c.Replicas, p)
	}
	return nil
}

func replicaName(i int) string { return fmt.Sprint("n", i) }

func (config Config) process(program, name string, address netip.AddrPort) *Process {
	return &Process{
		Name: name, Address: address.String(), crashed: config.Crashed,
		program: filepath.Join(config.Bin, program), logFile: filepath.Join(config.Dir, name+".log"),
		args: []string{
			"--bindAddress=" + address.Addr().String(), "--listenPort=" + strconv.Itoa(int(address.Port())),
			"--pprofEnable=" + strconv.FormatBool(config.Profiles),
		},
	}
}

// proxyPeers returns a replica's raftPeers, in which every other replica is behind a proxy.
func (c *Cluster) proxyPeers(self int, listeners []netip.AddrPort) (string, error) {
	addresses, err := loopback.Addresses(len(listeners))
	if err != nil {
		return "", err
	}
	addresses[self] = listeners[self]
	peers := make([]string, len(addresses))
	for i, address := range addresses {
		peers[i] = replicaName(i) + "-" + address.String()
		if i == self {
			continue
		}
		if err := c.Network.Proxy(network.Link{From: self, To: i}, address.String(), listeners[i].String()); err != nil {
			return "", err
		}
	}
	return strings.Join(peers, ";"), nil
}

// NameServerAddresses returns what a client needs to know.
func (c *Cluster) NameServerAddresses() (addresses []string) {
	for _, p := range c.NameServers {
		addresses = append(addresses, p.Address)
	}
	return addresses
}

// AddClient adds a process that is revived and closed with the servers. It is down so far.
func (c *Cluster) AddClient(name, program string, args ...string) *Process {
	p := &Process{Name: name, crashed: c.config.Crashed, program: program, args: args, logFile: filepath.Join(c.config.Dir, name+".log")}
	c.clients = append(c.clients, p)
	return p
}

// Revive has every process run.
func (c *Cluster) Revive() error {
	for _, p := range slices.Concat(c.NameServers, c.Replicas, c.clients) {
		if err := p.Revive(); err != nil {
			return err
		}
	}
	return nil
}

// Close kills every process.
func (c *Cluster) Close() {
	for _, p := range slices.Concat(c.clients, c.Replicas, c.NameServers) {
		p.Kill()
	}
	c.Network.Close()
}
