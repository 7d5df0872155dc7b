package decide

import (
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

// A Step is a [remoting.Step] with its records prepared. It has outputs, a retry or neither.
type Step struct {
	Group, Member, Topic string
	Queue                int32
	From, To, Generation int64
	Outputs              []*Send
	Retry                *Retry
}

// Size bounds what the step adds to the log, beside topics.
func (s *Step) Size() int {
	size := offsetRowSize
	for _, output := range s.Outputs {
		size += output.Size()
	}
	if s.Retry != nil {
		size += s.Retry.Size()
	}
	return size
}

// Take decides the step, and returns the group's offset after it.
func (s *Step) Take(p *Policy, d *Draft) (fact.Offset, error) {
	group, _ := d.State.Groups.Latest(s.Group)
	topic, _ := d.State.Topics.Latest(s.Topic)
	key := fact.GroupQueue{Group: group.ID, Queue: topic.Queue(s.Queue)}
	o, stored := d.State.Offsets.Latest(key)
	if !stored {
		o = fact.Offset{GroupQueue: key, Next: remoting.NoOffset}
	}
	lock, _ := d.State.Locks.Latest(key)
	switch {
	case lock.Owner != s.Member:
		return o, remoting.Errorf(remoting.Fenced, "member %.128q does not hold queue %d of topic %q", s.Member, s.Queue, s.Topic)
	case o.Generation() != s.Generation || o.Reset != 0:
		return o, remoting.Errorf(remoting.Conflict, "the group's offset was set anew, to %d", o.Next)
	case o.Next == s.To:
		return o, nil
	case o.Next != s.From:
		return o, remoting.Errorf(remoting.Conflict, "the group's offset is %d, and the step begins at %d", o.Next, s.From)
	case s.To > d.End(key.Queue):
		return o, remoting.Errorf(remoting.Invalid, "offset %d is past the end of the queue, %d", s.To, d.End(key.Queue))
	}
	if err := RoomForOffset(d, key); err != nil {
		return o, err
	}
	if err := s.storeRecords(p, d); err != nil {
		return o, err
	}
	o.Next = s.To
	return writeOffset(d, key, o), nil
}

// storeRecords stores all or none, and leaves room for the offset.
func (s *Step) storeRecords(p *Policy, d *Draft) error {
	if s.Retry != nil {
		_, err := p.SendBack(d, *s.Retry)
		return err
	}
	if len(s.Outputs) == 0 {
		return d.Need(offsetRowSize)
	}
	topics, queues := make([]fact.Topic, len(s.Outputs)), make([]fact.Queue, len(s.Outputs))
	for i, output := range s.Outputs {
		var err error
		if topics[i], queues[i], err = output.vet(p, d); err != nil {
			return err
		}
	}
	if err := d.NeedForRecords(s.Size()); err != nil {
		return err
	}
	for i, output := range s.Outputs {
		output.write(d, &topics[i], queues[i])
	}
	return nil
}
