package replica

import (
	"cmp"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/perigeemq/perigeemq/store"
)

// maxHeard bounds the replicas that are remembered, members or not.
const maxHeard = 4 * MaxMembers

// A Status is what replicas tell each other beside Raft, a few times a second.
type Status struct {
	Name    string   `msgpack:"n"`
	Address string   `msgpack:"a"`
	Seeds   []string `msgpack:"s"`
	Members Members  `msgpack:"m"`

	Round uint64 `msgpack:"r"` // Random, and new whenever what the sender has heard so far may mislead it.
	Echo  uint64 `msgpack:"e"` // The recipient's Round, which proves that this was said after that began.

	Term    uint64     `msgpack:"t"`
	End     store.Mark `msgpack:"z"`
	Applied store.Mark `msgpack:"y"`
	Life    uint64     `msgpack:"l"`
	Doubt   bool       `msgpack:"d"`
	Unfit   string     `msgpack:"u"`
	Unsaved bool       `msgpack:"w,omitempty"` // It has lately failed to save its term and vote.

	MaxEntry int   `msgpack:"x"`
	Free     int64 `msgpack:"f"` // Bytes on its volume.
	Format   int   `msgpack:"v"` // The newest level of facts that it understands.
	Level    int   `msgpack:"g"` // The one that its group writes, as far as it has applied.
}

type gossip struct {
	round uint64
	free  int64
	heard map[uint64]*heard
}

type heard struct {
	*Status
	tick int
}

func newGossip() gossip { return gossip{round: randomID(), heard: map[uint64]*heard{}} }

// fresh returns what a replica has said in this round, or nil.
func (g *gossip) fresh(id uint64) *Status {
	if h := g.heard[id]; h != nil && h.Echo == g.round {
		return h.Status
	}
	return nil
}

// SetFree sets the free space that this replica reports.
func (r *Replica) SetFree(bytes int64) { r.gossip.free = bytes }

// Status is what this replica says of itself.
func (r *Replica) Status() Status {
	address, _ := r.addressOf(r.id)
	return Status{
		Name: r.cfg.Self, Address: address, Seeds: seedNames(r.cfg.Seeds), Members: r.saved.Members,
		Round: r.gossip.round, Term: r.saved.Term, End: r.log.End(), Applied: r.cfg.Machine.Applied(),
		Life: r.saved.Life, Doubt: r.saved.Doubt, Unfit: r.unfit, Unsaved: r.ticks < r.unsavedUntil,
		MaxEntry: r.log.MaxEntrySize(), Free: r.gossip.free, Format: r.cfg.Format, Level: r.cfg.Machine.Level(),
	}
}

func (r *Replica) broadcastStatus() {
	members := r.saved.Members.List
	if r.saved.Members.Group == 0 {
		members = r.cfg.Seeds
	}
	for _, member := range members {
		if address, ok := r.addressOf(idOf(member.Name)); ok && member.Name != r.cfg.Self {
			r.sendStatus(member.Name, address)
		}
	}
}

func (r *Replica) sendStatus(name, address string) {
	status := r.Status()
	if h := r.gossip.heard[idOf(name)]; h != nil {
		status.Echo = h.Round
	}
	r.cfg.Send(address, &Message{Status: &status})
}

func (r *Replica) hear(s *Status) error {
	id, own := idOf(s.Name), r.saved.Members
	last := r.gossip.heard[id]
	if id == r.id || (last == nil && !r.gossip.makeRoom(r.ticks)) {
		return nil
	}
	_, invited := s.Members.Find(r.cfg.Self)
	invited = invited && s.Members.Group != r.saved.Former
	// A trimmed log states its level late, and rows that came before would lose the fields that this release lacks.
	if invited && (own.Group == 0 || own.Group == s.Members.Group) && s.Level > r.cfg.Format {
		return fmt.Errorf("the group writes facts of level %d, and this release knows up to %d: upgrade this broker", s.Level, r.cfg.Format)
	}
	if s.Members.Group != 0 && s.Members.Group != own.Group {
		// Only a replica that has nothing to lose takes a peer's word for its group.
		if invited && (own.Group == 0 || (r.log.End().Index == 0 && r.saved.Term == 0 && s.Members.Group > own.Group)) {
			return r.join(s.Members)
		}
		if own.Group != 0 || s.Members.Group == r.saved.Former {
			if r.complaints.stranger.allows(r.ticks, 100*ElectionTicks) {
				r.cfg.Logger.Error().Str("replica", s.Name).Msg("a replica holds the log of another group; empty the store of the one that is stale, then add it again")
			}
			return nil
		}
	}
	r.gossip.heard[id] = &heard{Status: s, tick: r.ticks}
	if err := r.adoptHeard(s.Members); err != nil {
		return err
	}
	_, member := r.saved.Members.Find(s.Name)
	if member && s.Doubt {
		r.follow(id, s.Life)
		// What it has lost may have reached the others after they last spoke, so they are asked again.
		if r.saved.Doubt && (last == nil || last.Life != s.Life) {
			r.gossip.round = randomID()
		}
	}
	address, known := r.addressOf(id)
	switch removed := !member && own.Group != 0 && s.Members.Group == own.Group && s.Members.Index < own.Index; {
	case removed: // It hears nothing unless it is answered.
		r.sendStatus(s.Name, cmp.Or(address, s.Address))
	case known && (last == nil || last.Round != s.Round):
		r.sendStatus(s.Name, address)
	}
	return r.reconsider()
}

func (g *gossip) makeRoom(now int) bool {
	for id, h := range g.heard {
		if len(g.heard) >= maxHeard && now-h.tick > 10*ElectionTicks {
			delete(g.heard, id)
		}
	}
	return len(g.heard) < maxHeard
}

// A Peer is another member as this replica sees it.
type Peer struct {
	Member
	Heard  bool   // It has spoken within the last two election periods.
	Status Status // The last that it said, if anything.
	InSync bool   // Known only to the leader, as is Match.
	Match  uint64
}

// Peers returns the other members.
func (r *Replica) Peers() []Peer {
	var peers []Peer
	for _, member := range r.saved.Members.List {
		id := idOf(member.Name)
		if id == r.id {
			continue
		}
		peer := Peer{Member: member}
		peer.Address, _ = r.addressOf(id)
		if h := r.gossip.heard[id]; h != nil {
			peer.Heard, peer.Status = r.ticks-h.tick <= 2*ElectionTicks, *h.Status
		}
		if r.role == raft.StateLeader {
			peer.InSync, peer.Match = r.keepsUp(id), r.match(id)
		}
		peers = append(peers, peer)
	}
	return peers
}

// MaxEntry is the largest entry that every member's files can hold.
func (r *Replica) MaxEntry() int {
	limit := r.log.MaxEntrySize()
	for id, h := range r.gossip.heard {
		if h.MaxEntry > 0 && slices.ContainsFunc(r.saved.Members.List, func(m Member) bool { return idOf(m.Name) == id }) {
			limit = min(limit, h.MaxEntry)
		}
	}
	return limit
}

// Goal returns the index that this replica must have applied to be where its leader lately was.
func (r *Replica) Goal() (index uint64, known bool) {
	if r.Leading() {
		return 0, true
	}
	h := r.gossip.heard[r.leader]
	if h == nil || r.ticks-h.tick > 2*ElectionTicks {
		return 0, false
	}
	return h.Applied.Index, true
}
