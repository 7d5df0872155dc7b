package leader

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/server"
	"github.com/perigeemq/perigeemq/store"
)

const (
	maxPullMessages  = 4096
	defaultPullBytes = 256 << 10
	maxPullBytes     = 4 << 20
	maxPullScan      = 16 << 10
	maxHold          = time.Minute

	// toolsGroup is the one in which Apache's mqadmin reads. It keeps no offsets, so it need not exist.
	toolsGroup = "TOOLS_CONSUMER"
)

// A pull reads one queue. It may be held, and then looks again whenever something changes.
type pull struct {
	*Session
	caller       *acl.Caller // The session's moves on with the next request.
	answer       Answer
	group, topic string // The group is empty for a reader that has none.
	number       int32
	offset       int64
	count, bytes int
	stock        bool
	wish         wish

	weight    int64 // Its part of pullsHeld.
	mayHold   bool
	confirmed bool // A majority has confirmed this leader since the pull came.
}

// A wait is what a pull that has not been answered waits for, beside a change of settings.
type wait uint8

const (
	answered wait = iota
	forMessages
	forMembers
)

func (s *Session) pull(r *server.Request) error {
	var h remoting.PullHeader
	if err := r.DecodeHeader(&h); err != nil {
		return err
	}
	p := &pull{
		Session: s, caller: s.caller, group: string(h.Group), topic: string(h.Topic), number: h.QueueID, offset: h.QueueOffset,
		count: int(min(max(h.MaxMessages, 1), maxPullMessages)), bytes: int(min(cmp.Or(max(h.MaxBytes, 0), defaultPullBytes), maxPullBytes)),
		stock: r.Encoding != remoting.Msgpack, mayHold: h.Flags&remoting.PullSuspend != 0 && h.SuspendMillis > 0,
	}
	var err error
	if p.wish, err = s.wishOf(&h); err != nil {
		return err
	}
	if h.Flags&remoting.PullCommit != 0 {
		s.ride(p.group, p.topic, p.number, h.CommitOffset)
	}
	hold := time.Duration(min(h.SuspendMillis, maxHold.Milliseconds())) * time.Millisecond
	return s.apart(r, func(a Answer) error {
		p.answer = a
		return p.run(hold)
	})
}

func (p *pull) run(hold time.Duration) error {
	var expired <-chan time.Time
	var replaced chan struct{}
	key := heldKey{p.group, p.topic, p.number}
	defer func() {
		p.pullsHeld.Add(-p.weight)
		if replaced != nil {
			p.held.leave(key, replaced)
		}
	}()
	for {
		changed, membersChanged := p.state.Changes.Next(), p.clients.Changes.Next()
		if err := requireReading(p.caller, p.group, p.topic); err != nil { // The rules may change while it is held.
			return err
		}
		topic, err := p.Service.topic(p.topic)
		if err != nil {
			return err
		}
		awaited, err := p.look(topic)
		if err != nil || awaited == answered {
			return err
		}
		if expired == nil {
			if err := p.countAsHeld(); err != nil {
				return err
			}
			expired = time.After(hold)
			if !p.stock && p.group != "" {
				replaced = p.held.enter(key)
			}
		}
		q := topic.Queue(p.number).ID()
		arrived, stop := p.state.Arrivals.Watch(q)
		if awaited == forMembers {
			arrived = membersChanged
		}
		if first, end := p.store.Bounds(q); end <= p.offset || awaited == forMembers {
			select {
			case <-arrived:
			case <-changed:
			case <-replaced:
				stop()
				p.answer.Reply(remoting.StatusPullNotFound, &remoting.PullResultHeader{NextOffset: p.offset, MinOffset: first, MaxOffset: end}, nil)
				return nil
			case <-expired:
				p.mayHold = false
			case <-p.conn.Draining():
				p.mayHold = false
			case <-p.ctx.Done():
				p.mayHold = false
			}
		}
		stop()
	}
}

// look answers the pull, or says what it should wait for.
func (p *pull) look(topic fact.Topic) (wait, error) {
	q, err := decide.QueueOf(topic, p.number)
	if err != nil {
		return answered, err
	}
	if remoting.Perm(topic.Perm)&remoting.PermRead == 0 {
		return answered, remoting.Errorf(remoting.Forbidden, "topic %q is closed to readers on this broker; see its perm", p.topic)
	}
	result := remoting.PullResultHeader{NextOffset: p.offset}
	result.MinOffset, result.MaxOffset = p.store.Bounds(q.ID())

	group, known := p.state.Groups.Get(p.group)
	switch {
	case p.group != "" && p.group != toolsGroup && !known && !p.Policy().AutoCreateGroups:
		return answered, decide.NoGroup(p.group)
	case group.Paused && p.stock:
		return p.nothing(forMembers, &result)
	case group.Paused:
		result.Paused = true
		return p.tell(remoting.StatusPullNotFound, &result)
	}
	if next, moved, err := p.followReset(fact.GroupQueue{Group: group.ID, Queue: q}); err != nil {
		return answered, err
	} else if moved {
		result.NextOffset = next
		return p.tell(remoting.StatusPullOffsetMoved, &result)
	}

	switch {
	case p.offset > result.MaxOffset && !p.confirmed:
		// A deposed leader would send the consumer back, to an end that the queue has passed.
		if err := p.confirm(); err != nil {
			return answered, err
		}
		p.confirmed = true
		return p.look(topic)
	case p.offset < result.MinOffset || p.offset > result.MaxOffset:
		result.NextOffset = min(max(p.offset, result.MinOffset), result.MaxOffset)
		return p.tell(remoting.StatusPullOffsetMoved, &result)
	case p.offset == result.MaxOffset:
		return p.nothing(forMessages, &result)
	}
	return p.read(group.ID, q, &result)
}

func (p *pull) read(group int64, q fact.Queue, result *remoting.PullResultHeader) (wait, error) {
	sieve, err := p.sieve()
	if err != nil {
		if p.mayHold && errors.Is(err, remoting.NotOnline) { // The heartbeat is probably on its way.
			return forMembers, nil
		}
		return answered, err
	}
	if strings.HasPrefix(p.topic, remoting.DeadLetterPrefix) {
		sieve.hidden = func(offset int64) bool { return p.state.IsCleared(q, offset) }
	}
	request := store.ReadRequest{Queue: q.ID(), Offset: p.offset, MaxCount: p.count, MaxBytes: p.bytes, MaxScan: maxPullScan, StoreHost: p.host}
	sieve.apply(&request)

	// The first record is sent whatever its size, so small reservations would let too many pulls read at once.
	room, err := p.conn.Reserve(p.ctx, max(p.bytes, defaultPullBytes))
	if err != nil {
		return answered, err
	}
	defer room.Release()
	read, err := p.store.Read(p.ctx, request, room.Body)
	if err != nil {
		return answered, err
	}
	room.Body, result.MinOffset, result.MaxOffset, result.NextOffset = read.Records, read.First, read.End, sieve.limit(read.Next)
	if result.NextOffset > p.offset {
		if err := p.noteEra(fact.GroupQueue{Group: group, Queue: q}, sieve, result.NextOffset-p.offset > int64(read.Count)); err != nil {
			return answered, err
		}
	}
	switch {
	case read.Count > 0:
		p.Traffic.Deliver(group, read.Count, len(read.Records))
		p.answer.ReplyReserved(remoting.StatusSuccess, result, room)
		return answered, nil
	case result.NextOffset == p.offset && sieve.blocked:
		return p.nothing(forMembers, result)
	}
	return p.tell(remoting.StatusPullRetryImmediately, result)
}

func (p *pull) nothing(awaited wait, result *remoting.PullResultHeader) (wait, error) {
	if p.mayHold {
		return awaited, nil
	}
	return p.tell(remoting.StatusPullNotFound, result)
}

func (p *pull) tell(status remoting.Status, result *remoting.PullResultHeader) (wait, error) {
	p.answer.Reply(status, result, nil)
	return answered, nil
}
