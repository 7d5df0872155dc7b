package duty

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
)

// holdersNamed bounds the sentence that says who holds the log.
const holdersNamed = 3

// An unread is the offsets from..to of a queue, which a group has yet to get past.
type unread struct {
	fact.GroupQueue // Without a group, they are in a topic that no group reads.
	topic, group    string
	from, to        int64
}

// unreadBefore yields all that is not done with before a position. Dead letters are their group's, until they are cleared.
func (d *Duties) unreadBefore(position int64) iter.Seq2[unread, error] {
	return func(yield func(unread, error) bool) {
		s := d.Engine.State
		queues := s.Store.Queues()
		topics, readers := s.TopicsByID(), d.readers()
		for _, id := range queues {
			topic, alive := topics[id.Topic]
			u := unread{topic: topic.Name}
			u.Queue = topic.Queue(id.Queue)
			u.from, _ = s.Store.Bounds(id)
			var err error
			if u.to, err = s.Store.OffsetAtPosition(id, position); err != nil {
				yield(u, err)
				return
			}
			if !alive || !d.anyUncleared(u.Queue, u.from, u.to) {
				continue
			}
			if len(readers[topic.ID]) == 0 && !yield(d.withOwner(u), nil) {
				return
			}
			for _, group := range readers[topic.ID] {
				own := u
				own.Group, own.group = group.ID, group.Name
				o, _ := s.Offsets.Get(own.GroupQueue)
				if own.from = max(u.from, o.Next); own.from < own.to && !yield(own, nil) {
					return
				}
			}
		}
	}
}

// readers returns, by topic, the groups that have an offset in any of its queues.
func (d *Duties) readers() map[int64][]fact.Group {
	offsets := d.Engine.State.Offsets.Select(nil) // Before the groups, so that none of theirs is missing.
	groups, readers, seen := d.Engine.State.GroupsByID(), map[int64][]fact.Group{}, map[[2]int64]bool{}
	for _, o := range offsets {
		group, alive := groups[o.Group]
		if pair := [2]int64{o.Topic, o.Group}; alive && !group.Shelved() && !seen[pair] {
			seen[pair], readers[o.Topic] = true, append(readers[o.Topic], group)
		}
	}
	return readers
}

// withOwner gives dead letters their group.
func (d *Duties) withOwner(u unread) unread {
	if name, dead := strings.CutPrefix(u.topic, remoting.DeadLetterPrefix); dead {
		group, _ := d.Engine.State.Groups.Get(name)
		u.Group, u.group = group.ID, group.Name
	}
	return u
}

func (d *Duties) anyUncleared(q fact.Queue, from, to int64) bool {
	for range d.Engine.State.Uncleared(q, from, to) {
		return true
	}
	return false
}

func (u unread) holder() string {
	switch {
	case u.group == "":
		return fmt.Sprintf("topic %q, which no group reads", u.topic)
	case u.topic == remoting.DeadLetterTopic(u.group):
		return fmt.Sprintf("the dead letters of group %q", u.group)
	}
	return fmt.Sprintf("group %q in topic %q", u.group, u.topic)
}

// holdersBefore names those who still need the log before a position. It is empty if nobody does.
func (d *Duties) holdersBefore(position int64) (string, error) {
	var holders []string
	for u, err := range d.unreadBefore(position) {
		if err != nil {
			return "", err
		}
		if slices.Contains(holders, u.holder()) {
			continue
		}
		if len(holders) == holdersNamed {
			holders = append(holders, "others")
			break
		}
		holders = append(holders, u.holder())
	}
	return strings.Join(holders, " and by "), nil
}

// countExpired tells of the unread messages that a trim is about to remove, in the log and in the broker's own.
func (d *Duties) countExpired(ctx context.Context, cut store.Mark) error {
	s := d.Engine.State
	var rows []fact.Expired
	var lost []unread
	totals := map[unread]int64{} // By group and topic alone.
	for u, err := range d.unreadBefore(cut.Position) {
		if err != nil {
			return err
		}
		row, _ := s.Expired.Get(u.GroupQueue)
		// A trim that was cut short has counted some already.
		count := d.countUnread(u.Queue, u.topic, max(u.from, row.To), u.to)
		if count <= 0 {
			continue
		}
		totals[unread{topic: u.topic, group: u.group}] += count
		if u.Group != 0 {
			rows = append(rows, fact.Expired{GroupQueue: u.GroupQueue, Count: row.Count + count, To: u.to, At: d.Now().UnixMilli()})
			u.from = max(u.from, row.To)
			lost = append(lost, u)
		}
	}
	for who, count := range totals {
		d.Logger.Warn().Str("group", who.group).Str("topic", who.topic).Int64("messages", count).Msg("messages expire unread")
	}
	err := sequencer.Each(ctx, d.Engine.Inbox, rows, func(draft *decide.Draft, row fact.Expired) error {
		err := draft.Need(fact.SizeOf(row))
		if err == nil {
			s.Expired.Put(draft.Batch, row)
		}
		return err
	})
	if err != nil {
		return err
	}
	return d.markExpired(ctx, cut, lost)
}

func (d *Duties) countUnread(q fact.Queue, topic string, from, to int64) (count int64) {
	if !strings.HasPrefix(topic, remoting.DeadLetterPrefix) {
		return to - from
	}
	for range d.Engine.State.Uncleared(q, from, to) {
		count++
	}
	return count
}
