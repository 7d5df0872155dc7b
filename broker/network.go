package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/advertise"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/monitor"
	"github.com/perigeemq/perigeemq/remoting/secure"
)

// A Network is a second way to the broker, such as a forwarded port. Clients that ask a
// NameServer on its port for the network of the same name are sent to Host and Port.
type Network struct {
	Name       string
	ListenPort int    // Zero is any free one.
	Host       string // What the network's clients dial.
	Port       int    // Zero is ListenPort.
}

// Networks are the ways to a broker besides its main one. As text: "outside:10921@mq.example.com:30911;vpn:10931@10.8.0.1".
type Networks []Network

// MarshalText implements [encoding.TextMarshaler].
func (n Networks) MarshalText() ([]byte, error) {
	words := make([]string, len(n))
	for i, network := range n {
		words[i] = fmt.Sprintf("%s:%d@%s", network.Name, network.ListenPort, strings.TrimSuffix(joinHostPort(network.Host, network.Port), ":0"))
	}
	return []byte(strings.Join(words, ";")), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Networks) UnmarshalText(text []byte) error {
	*n = nil
	for word := range strings.SplitSeq(string(text), ";") {
		if word = strings.TrimSpace(word); word == "" {
			continue
		}
		listener, address, _ := strings.Cut(word, "@")
		name, listenPort, _ := strings.Cut(listener, ":")
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port = bareHost(address), "0"
		}
		own, ownErr := strconv.ParseUint(listenPort, 10, 16)
		dialled, dialledErr := strconv.ParseUint(port, 10, 16)
		if ownErr != nil || dialledErr != nil || host == "" {
			return errors.New("write each as name:port@host:port, with the port to listen on and then what clients dial, and semicolons between them")
		}
		*n = append(*n, Network{name, int(own), host, int(dialled)})
	}
	return n.validate()
}

func (n Networks) validate() error {
	if len(n) > remoting.MaxNetworks {
		return fmt.Errorf("there may be %d at most", remoting.MaxNetworks)
	}
	for i, network := range n {
		err := cmp.Or(
			remoting.ValidateNetwork(network.Name),
			validateHost(network.Host),
			within("its port", network.ListenPort, 0, math.MaxUint16),
			within("the port that clients dial", network.Port, 0, math.MaxUint16),
			unless(!slices.ContainsFunc(n[:i], func(other Network) bool { return other.Name == network.Name }), "it is listed twice"),
		)
		if err != nil {
			return fmt.Errorf("network %q: %w", network.Name, err)
		}
	}
	return nil
}

// bareHost takes the brackets off an IPv6 address.
func bareHost(host string) string {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		return host[1 : len(host)-1]
	}
	return host
}

func isEveryInterface(host string) bool {
	ip, _ := netip.ParseAddr(bareHost(host))
	return ip.IsUnspecified()
}

func validateHost(host string) error {
	if isEveryInterface(host) {
		return fmt.Errorf("clients cannot connect to %s: give the address by which they reach this machine", host)
	}
	if !remoting.IsAddress(joinHostPort(host, 1)) {
		return fmt.Errorf("%q is not a host's name or IP address", host)
	}
	return nil
}

func (c Config) validateAdvertised() error {
	if _, _, err := net.SplitHostPort(c.BrokerIP); err == nil {
		return fmt.Errorf("brokerIP1 is %q: give the host alone, and its port as advertisedPort", c.BrokerIP)
	}
	if c.BrokerIP != "" {
		if err := validateHost(c.BrokerIP); err != nil {
			return setting("brokerIP1", err)
		}
	}
	return cmp.Or(
		unless(remoting.IsAddress(joinHostPort(c.BindAddress, 1)), fmt.Sprintf("bindAddress is %q: give a host alone, such as 127.0.0.1, 0.0.0.0 or ::1", c.BindAddress)),
		within("advertisedPort", c.AdvertisedPort, 0, math.MaxUint16),
		within("raftListenPort", c.PeerListenPort, 0, math.MaxUint16),
		setting("networks", c.Networks.validate()),
	)
}

// ports are a broker's listeners.
type ports struct {
	clients map[string]net.Listener // By network. The main one's name is empty.
	peers   net.Listener            // Nil for a lone broker.
	monitor *monitor.Endpoint
}

func (p ports) close() (err error) {
	p.monitor.Close()
	for _, listener := range p.clients {
		err = errors.Join(err, listener.Close())
	}
	if p.peers != nil {
		err = errors.Join(err, p.peers.Close())
	}
	return err
}

// listen opens the ports, and writes into c the ones that it got and the host that it has detected.
func (c *Config) listen(tls *secure.Acceptor) (p ports, err error) {
	monitoring := c.monitorConfig(tls)
	open := func(port *int, keys string) (listener net.Listener) {
		if err != nil {
			return nil
		}
		if listener, err = net.Listen("tcp", joinHostPort(c.BindAddress, *port)); err != nil {
			err = errors.Join(fmt.Errorf("%w; check %s", err, keys), p.close())
			return nil
		}
		*port = listener.Addr().(*net.TCPAddr).Port
		return listener
	}
	p.clients = map[string]net.Listener{"": open(&c.ListenPort, "bindAddress and listenPort")}
	c.Networks = slices.Clone(c.Networks)
	for i, network := range c.Networks {
		p.clients[network.Name] = open(&c.Networks[i].ListenPort, "the port of "+network.Name+" in networks")
	}
	if port, grouped := c.peerPort(); grouped {
		p.peers = open(&port, "this replica's port in raftPeers, or raftListenPort")
	}
	if err != nil {
		return p, err
	}
	if p.monitor, err = monitor.Listen(monitoring); err != nil {
		return p, errors.Join(err, p.close())
	}
	if c.BrokerIP == "" && isEveryInterface(c.BindAddress) {
		c.BrokerIP = advertise.Detect(c.NameServers).String()
		c.Logger.Info().Str("brokerIP1", c.BrokerIP).Msg("detected the address to advertise; set brokerIP1 if clients cannot reach it")
	}
	return p, nil
}

// allNetworks puts the main network, whose name is empty, before the others, and fills in their ports.
func (c Config) allNetworks() Networks {
	all := append(Networks{{ListenPort: c.ListenPort, Host: cmp.Or(c.BrokerIP, c.BindAddress), Port: c.AdvertisedPort}}, c.Networks...)
	for i, network := range all {
		all[i].Host, all[i].Port = bareHost(network.Host), cmp.Or(network.Port, network.ListenPort)
	}
	return all
}

func (c Config) addressBook() *advertise.Book {
	addresses := map[string]advertise.Address{}
	for _, n := range c.allNetworks() {
		addresses[n.Name] = advertise.Address{Host: n.Host, Port: uint16(n.Port), Forwarded: n.Name != "" || n.Port != n.ListenPort}
	}
	return advertise.Open(addresses, c.Logger)
}

// registeredAddresses returns what the clients on the main network dial, and those on the others.
func (c Config) registeredAddresses() (main string, others []remoting.NetworkAddress) {
	for _, n := range c.allNetworks() {
		others = append(others, remoting.NetworkAddress{Network: n.Name, Address: joinHostPort(n.Host, n.Port)})
	}
	return others[0].Address, others[1:]
}

// peerPort returns where this replica listens for the others, if it has any.
func (c Config) peerPort() (_ int, grouped bool) {
	self, grouped := c.Peers.find(c.SelfID)
	_, listed, _ := net.SplitHostPort(self.Address) // It is validated apart.
	port, _ := strconv.Atoi(listed)
	return cmp.Or(c.PeerListenPort, port), grouped
}
