package leader

import (
	"slices"
	"sync"

	"github.com/perigeemq/perigeemq/broker/internal/clients"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/filter"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

// What a connection's cache holds, give or take the bytes of one filter.
const (
	maxCachedFilters = 64
	maxCachedBytes   = 16 << 10
)

// A readCache is what a session remembers between pulls.
type readCache struct {
	filters map[expression]*filter.Filter // Only Handle uses it.
	bytes   int                           // Of their text.

	mu   sync.Mutex
	told map[fact.GroupQueue]int64 // The last reset of each queue that the connection was told of.
}

type expression struct{ kind, text string }

// A wish is the filter that a pull brings, or else the version of the one that its heartbeat brought.
type wish struct {
	inline  bool
	filter  *filter.Filter
	version int64
}

func (s *Session) wishOf(h *remoting.PullHeader) (wish, error) {
	if h.Flags&remoting.PullSubscription == 0 {
		return wish{inline: len(h.Group) == 0, version: h.SubscriptionVersion}, nil
	}
	key := expression{string(h.ExpressionType), string(h.Expression)}
	f, cached := s.reading.filters[key]
	if !cached {
		var err error
		if f, err = clients.ParseFilter(key.kind, key.text); err != nil {
			return wish{}, err
		}
		if s.reading.filters == nil || len(s.reading.filters) == maxCachedFilters || s.reading.bytes > maxCachedBytes {
			s.reading.filters, s.reading.bytes = map[expression]*filter.Filter{}, 0
		}
		s.reading.filters[key], s.reading.bytes = f, s.reading.bytes+len(key.text)
	}
	return wish{inline: true, filter: f}, nil
}

// A sieve picks a pull's records. It stops before one that the puller does not want but another
// member does, so that no message is skipped while a deploy changes a group's filter.
type sieve struct {
	own    *filter.Filter
	others []*filter.Filter
	hidden func(offset int64) bool // May be nil.

	broadcast bool
	blocked   bool
	blockedAt int64
}

func (p *pull) sieve() (*sieve, error) {
	self, members := p.clients.Member(p.conn, p.group), p.clients.Members(p.group)
	s := &sieve{own: p.wish.filter, broadcast: self != nil && self.Broadcasts()}
	if !p.wish.inline {
		subscription, err := p.subscription(self, members)
		if err != nil {
			return nil, err
		}
		s.own = subscription.Filter
	}
	if s.own == nil || self == nil || s.broadcast || !p.clients.Disagrees(p.group) {
		return s, nil
	}
	for _, m := range members {
		other, has := m.Subscriptions[p.topic]
		if has && other.Invalid == nil && m.ClientID != self.ClientID &&
			!slices.ContainsFunc(s.others, func(f *filter.Filter) bool { return f.String() == other.Filter.String() }) {
			s.others = append(s.others, other.Filter)
		}
	}
	return s, nil
}

// subscription returns the puller's own, or else the group's newest.
func (p *pull) subscription(self *clients.Member, members []*clients.Member) (found clients.Subscription, _ error) {
	if self != nil && self.Subscriptions[p.topic].Topic != "" {
		members = []*clients.Member{self}
	}
	for _, m := range members {
		if s, has := m.Subscriptions[p.topic]; has && (found.Topic == "" || s.Version > found.Version) {
			found = s
		}
	}
	switch {
	case found.Topic == "":
		return found, remoting.Errorf(remoting.NotOnline, "no heartbeat of group %q has named topic %q yet", p.group, p.topic).
			WithStatus(remoting.StatusSubscriptionNotExist)
	case found.Version < p.wish.version && found.Filter != nil: // Without a filter nothing can be skipped.
		return found, remoting.Errorf(remoting.NotOnline, "no heartbeat has brought this version of group %q's subscription yet", p.group).
			WithStatus(remoting.StatusSubscriptionNotLatest)
	}
	return found, found.Invalid
}

func (s *sieve) apply(request *store.ReadRequest) {
	if s.own != nil {
		request.MatchTag = s.matchTag
	}
	if s.own != nil || s.hidden != nil {
		request.Match = s.match
	}
}

func (s *sieve) matchTag(hash int64) bool {
	return !s.blocked && (s.own.MatchTag(hash) || slices.ContainsFunc(s.others, func(f *filter.Filter) bool { return f.MatchTag(hash) }))
}

func (s *sieve) match(rec record.View) bool {
	switch {
	case s.blocked, s.hidden != nil && s.hidden(rec.QueueOffset()):
		return false
	case s.own.Match(rec):
		return true
	case slices.ContainsFunc(s.others, func(f *filter.Filter) bool { return f.Match(rec) }):
		s.blocked, s.blockedAt = true, rec.QueueOffset()
	}
	return false
}

// limit returns where the next pull should start, given how far the read came.
func (s *sieve) limit(next int64) int64 {
	if s.blocked {
		return min(next, s.blockedAt)
	}
	return next
}
