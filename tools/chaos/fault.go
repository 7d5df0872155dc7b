package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/network"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
)

// A fault is a kind of harm. It lasts until the run heals the cluster.
type fault struct {
	name   string
	weight int
	leader bool // It always hits the leader; the others do two times in three.
	// needsHealth waits for every replica to catch up first. The others strike as soon as sends work.
	needsHealth bool
	topples     bool                // It may cost the leader its place even if it hits a follower.
	strike      func(s scene) error // The transfers mode strikes by name.
}

// A scene is what a fault works on.
type scene struct {
	*servers.Cluster
	answers       *network.Dropper
	victims, rest []int              // A minority of the replicas, and the majority.
	spared        []*servers.Process // They are paused where a fault would end them.
}

const killLeader = "kill-leader"

var plainKill = fault{name: "kill", weight: 2, strike: scene.kill}

var faults = []fault{
	{name: killLeader, weight: 3, leader: true, needsHealth: true, strike: scene.kill},
	plainKill,
	{name: "kill-all", weight: 1, topples: true, strike: func(s scene) error {
		s.victims = slices.Concat(s.victims, s.rest)
		return s.kill()
	}},
	{name: "stop", weight: 1, strike: func(s scene) error { return s.each((*servers.Process).Stop) }},
	{name: "pause", weight: 2, strike: func(s scene) error { return s.each((*servers.Process).Pause) }},
	// Wiping again before the last wiped replica has caught up would be the loss of a majority.
	{name: "wipe", weight: 1, needsHealth: true, topples: true, strike: func(s scene) error { return s.each((*servers.Process).Wipe) }},
	{name: "partition", weight: 2, strike: func(s scene) error { return s.cut(bothWays(s.victims, s.rest)) }},
	{name: "mute", weight: 1, strike: func(s scene) error { return s.cut(oneWay(s.victims, s.rest)) }},
	{name: "deafen", weight: 1, strike: func(s scene) error { return s.cut(oneWay(s.rest, s.victims)) }},
	{name: "cut-one-link", weight: 1, strike: func(s scene) error { return s.cut(bothWays(s.victims[:1], s.rest[:1])) }},
	{name: "slow-links", weight: 1, strike: func(s scene) error {
		for _, link := range bothWays(s.victims, s.rest) {
			s.Network.Slow(link, 150*time.Millisecond)
		}
		return nil
	}},
	{name: "kill-nameservers", weight: 1, strike: func(s scene) (err error) {
		for _, p := range s.NameServers {
			err = errors.Join(err, s.harm(p, kill))
		}
		return err
	}},
	{name: "drop-answers", weight: 1, strike: func(s scene) error {
		s.answers.DropOneIn(10) // Were all dropped, no client would get past its first heartbeat.
		return nil
	}},
	{name: "drop-answers-and-kill", weight: 2, leader: true, strike: func(s scene) error {
		s.answers.DropOneIn(1)
		time.Sleep(200 * time.Millisecond)
		defer s.answers.DropOneIn(0) // The retries must reach the next leader.
		return s.kill()
	}},
}

func (s scene) each(harm func(*servers.Process) error) (err error) {
	for _, victim := range s.victims {
		err = errors.Join(err, s.harm(s.Replicas[victim], harm))
	}
	return err
}

func (s scene) harm(p *servers.Process, harm func(*servers.Process) error) error {
	if slices.Contains(s.spared, p) {
		return p.Pause()
	}
	return harm(p)
}

func (s scene) kill() error { return s.each(kill) }

func kill(p *servers.Process) error {
	p.Kill()
	return nil
}

func (s scene) cut(links []network.Link) error {
	for _, link := range links {
		s.Network.Cut(link)
	}
	return nil
}

func oneWay(senders, receivers []int) (links []network.Link) {
	for _, from := range senders {
		for _, to := range receivers {
			links = append(links, network.Link{From: from, To: to})
		}
	}
	return links
}

func bothWays(a, b []int) []network.Link { return append(oneWay(a, b), oneWay(b, a)...) }

func faultNames(faults []fault) string {
	names := make([]string, len(faults))
	for i, f := range faults {
		names[i] = f.name
	}
	return strings.Join(names, ", ")
}

// A blow is one fault, with all its chances settled.
type blow struct {
	fault
	ranks    []int // The replicas, counted from the leader.
	victims  int   // So many of the first ranks are hit.
	pick     int   // Chooses among processes that are no replicas.
	hold     time.Duration
	keepHeld bool          // Traffic that was cut off arrives late, not never.
	calm     time.Duration // After sends have resumed.
}

// offTheLeader returns the blow turned on followers, or a plain kill in place of one that would still unseat the leader.
func (b blow) offTheLeader() blow {
	if b.leader || b.topples {
		b.fault = plainKill
	}
	b.ranks = append(slices.DeleteFunc(slices.Clone(b.ranks), func(rank int) bool { return rank == 0 }), 0)
	return b
}

// A dealer derives the blows from a seed alone. It deals from a shuffled deck, so that every kind has its share.
type dealer struct {
	random     *rand.Rand
	replicas   int
	deck, hand []fault
}

// newDealer deals the named faults equally, or all by their weights if none is named.
func newDealer(seed uint64, replicas int, faults []fault, names []string) (*dealer, error) {
	d := &dealer{random: rand.New(rand.NewPCG(seed, 0)), replicas: replicas}
	for _, name := range names {
		i := slices.IndexFunc(faults, func(f fault) bool { return f.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no fault %q; choose from %s", name, faultNames(faults))
		}
		d.deck = append(d.deck, faults[i])
	}
	if len(names) == 0 {
		for _, f := range faults {
			d.deck = append(d.deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	return d, nil
}

func (d *dealer) next() blow {
	if len(d.hand) == 0 {
		for _, i := range d.random.Perm(len(d.deck)) {
			d.hand = append(d.hand, d.deck[i])
		}
	}
	b := blow{
		fault: d.hand[0], ranks: d.random.Perm(d.replicas), victims: 1 + d.random.IntN(d.replicas/2),
		hold: d.between(300, 3000), keepHeld: d.random.IntN(2) == 0, calm: d.between(0, 1500), pick: d.random.Int(),
	}
	d.hand = d.hand[1:]
	leadersPlace := d.replicas - 1
	if b.leader || d.random.IntN(3) > 0 {
		leadersPlace = 0
	}
	b.ranks[slices.Index(b.ranks, 0)], b.ranks[leadersPlace] = b.ranks[leadersPlace], 0
	return b
}

func (d *dealer) between(leastMillis, mostMillis int) time.Duration {
	return time.Duration(leastMillis+d.random.IntN(mostMillis-leastMillis)) * time.Millisecond
}
