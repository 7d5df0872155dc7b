package simulation

import (
	"bufio"
	"bytes"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/replica"
)

type link struct{ from, to *machine }

// A packet is a message as it is on the wire, so that no two replicas share memory.
type packet struct {
	link
	due  int
	data []byte
}

// A network takes a step for each message, and keeps their order, unless it is rough.
type network struct {
	*world
	rough   bool
	cut     map[link]bool
	loses   func(*replica.Message) bool // May be nil.
	flying  []packet
	decoder *bufio.Reader
}

func (n *network) send(from *machine, address string, m *replica.Message) bool {
	p := packet{link: link{from, n.machine(address)}, due: n.now + 1}
	if from.dead() || n.cut[p.link] || p.to.dead() || (n.rough && n.chance(10)) || (n.loses != nil && n.loses(m)) {
		return n.chance(2) // A sender is not always told.
	}
	var err error
	p.data, err = m.Append(nil)
	n.must(err)
	for again := true; again; again = n.rough && n.chance(20) {
		if n.rough {
			p.due += n.rng.IntN(pick(n.world, []int{1, 1, 1, 4, 4, 4, 10, 3 * election}))
		}
		n.flying = append(n.flying, p)
	}
	return true
}

func (n *network) deliver() {
	n.flying = slices.DeleteFunc(n.flying, func(p packet) bool {
		if p.due <= n.now && !p.to.dead() {
			p.to.inbox = append(p.to.inbox, p)
		}
		return p.due <= n.now
	})
}

func (n *network) decode(p packet) *replica.Message {
	if n.decoder == nil {
		n.decoder = bufio.NewReaderSize(nil, 64<<10)
	}
	n.decoder.Reset(bytes.NewReader(p.data))
	m, err := replica.ReadMessage(n.decoder)
	n.must(err)
	return m
}

// isolate cuts the links between some machines and all the others.
func (n *network) isolate(some ...*machine) {
	for _, inside := range some {
		for _, outside := range n.machines {
			if !slices.Contains(some, outside) {
				n.cut[link{inside, outside}], n.cut[link{outside, inside}] = true, true
			}
		}
	}
}

// forget loses every message that has not been read yet.
func (n *network) forget() {
	n.flying = nil
	for _, m := range n.machines {
		m.inbox = nil
	}
}
