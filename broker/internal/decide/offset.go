package decide

import (
	"cmp"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

// offsetRowSize bounds an offset, and the row that goes with the first of a group that begins late.
const offsetRowSize = 96 + 96

// Locate returns a group's use of a queue. The group is created if need be and allowed.
func (p *Policy) Locate(d *Draft, group, topic string, number int32) (key fact.GroupQueue, err error) {
	t, ok := d.State.Topics.Latest(topic)
	if !ok {
		return key, NoTopic(topic)
	}
	if key.Queue, err = QueueOf(t, number); err != nil {
		return key, err
	}
	g, err := p.EnsureGroup(d, group)
	key.Group = g.ID
	return key, err
}

// CommitOffset stores a group's progress. After a reset it is ignored until a member has followed that,
// since until then every commit tells of the time before.
func CommitOffset(d *Draft, key fact.GroupQueue, next int64) error {
	if end := d.End(key.Queue); next > end {
		return remoting.Errorf(remoting.Invalid, "offset %d is past the end of the queue, %d", next, end)
	}
	o, stored := d.State.Offsets.Latest(key)
	if next < 0 || o.Reset != 0 || (stored && o.Next == next) {
		return nil
	}
	from := o.Next
	if o.Next = next; next < from && entersSkipped(d, key, from, next) {
		return moveOffset(d, key, o, fact.Move{By: fact.ByMember, From: from, To: next})
	}
	return putOffset(d, key, o)
}

// StartOffset stores a group's first offset in a queue, where the broker has chosen it. Unlike a commit, it does not
// vouch for what the group may have pulled before.
func StartOffset(d *Draft, key fact.GroupQueue, next int64) error {
	move := fact.Move{By: fact.ByStart, To: next}
	move.From, _ = d.State.Store.Bounds(key.ID())
	return moveOffset(d, key, fact.Offset{Next: next}, move)
}

// ResetOffset moves a group, whose members must then follow. The note is for traces.
func ResetOffset(d *Draft, key fact.GroupQueue, next int64, note string) error {
	o, _ := d.State.Offsets.Latest(key)
	move := fact.Move{By: fact.ByReset, From: o.Next, To: next, Note: note}
	o.Next, o.Reset, o.LastReset = next, d.Position(), d.Position()
	return moveOffset(d, key, o, move)
}

// FollowReset records that a member reads from where that reset put it.
func FollowReset(d *Draft, key fact.GroupQueue, reset int64) error {
	o, _ := d.State.Offsets.Latest(key)
	if o.Reset != reset {
		return nil
	}
	o.Reset = 0
	return putOffset(d, key, o)
}

func putOffset(d *Draft, key fact.GroupQueue, o fact.Offset) error {
	if err := cmp.Or(RoomForOffset(d, key), d.Need(offsetRowSize)); err != nil {
		return err
	}
	writeOffset(d, key, o)
	return nil
}

// writeOffset returns the row that it adds. The caller has made sure of room.
func writeOffset(d *Draft, key fact.GroupQueue, o fact.Offset) fact.Offset {
	first := o.Since == 0
	if o.GroupQueue = key; first {
		o.Since = d.Position()
	}
	d.State.Offsets.Put(d.Batch, o)
	if first && o.LastReset == 0 && o.Import == 0 {
		noteStart(d, key, o.Next)
	}
	return o
}
