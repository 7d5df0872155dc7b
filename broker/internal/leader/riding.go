package leader

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
)

const ridingInterval = 500 * time.Millisecond

// ridingCommits gathers the commits that ride on pulls, since one for each pull would fill the log.
type ridingCommits struct {
	mu      sync.Mutex
	offsets map[fact.GroupQueue]int64
}

func (s *Service) ride(group, topic string, number int32, offset int64) {
	key, ok := s.appliedKey(group, topic, number)
	if stored, has := s.state.Offsets.Get(key); !ok || offset < 0 || stored.Reset != 0 || (has && stored.Next == offset) {
		return
	}
	s.riding.mu.Lock()
	defer s.riding.mu.Unlock()
	if s.riding.offsets == nil {
		s.riding.offsets = map[fact.GroupQueue]int64{}
	}
	s.riding.offsets[key] = offset
}

func (c *ridingCommits) has(key fact.GroupQueue) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.offsets[key]
	return ok
}

func (c *ridingCommits) take(key fact.GroupQueue) (offset int64, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	offset, ok = c.offsets[key]
	delete(c.offsets, key)
	return offset, ok
}

// decide commits what rides for a queue. It is taken only now, so that it cannot undo a commit that came later.
func (c *ridingCommits) decide(d *decide.Draft, key fact.GroupQueue) error {
	if !c.has(key) {
		return nil
	}
	if err := d.Need(fact.RowSize); err != nil {
		return err
	}
	// A commit that has no room is dropped, lest it hold up others. An awaited one is told why.
	if offset, ok := c.take(key); ok && offset <= d.End(key.Queue) && decide.RoomForOffset(d, key) == nil {
		return decide.CommitOffset(d, key, offset)
	}
	return nil
}

// SaveRidingCommits stores the commits that have come with pulls.
func (s *Service) SaveRidingCommits() {
	s.riding.mu.Lock()
	keys := slices.Collect(maps.Keys(s.riding.offsets))
	s.riding.mu.Unlock()
	_ = sequencer.Each(s.ctx, s.inbox, keys, s.riding.decide) // The next pull brings the commit again.
}

func (s *Service) ridingLoop() {
	for await.Sleep(s.ctx, ridingInterval) {
		s.SaveRidingCommits()
	}
}
