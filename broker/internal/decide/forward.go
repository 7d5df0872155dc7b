package decide

import (
	"fmt"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

// forwardsOf returns a group's unfinished forwards, in a new slice. One ends with its topic.
func forwardsOf(d *Draft, g fact.Group) []fact.Forward {
	return slices.DeleteFunc(slices.Clone(g.Forwards), func(f fact.Forward) bool {
		topic, exists := d.State.Topics.Latest(f.Topic)
		return !exists || topic.ID != f.Of
	})
}

// mayRelease keeps a group from handling what may already be in another topic.
func mayRelease(d *Draft, g fact.Group) error {
	if forwards := forwardsOf(d, g); len(forwards) > 0 {
		return unfinished(g, forwards[0])
	}
	return nil
}

// MayMove refuses to set a group's offsets under a forward, which keeps its bounds, and ends by moving the group past them.
func MayMove(d *Draft, group, topic string) error {
	g, _ := d.State.Groups.Latest(group)
	for _, f := range forwardsOf(d, g) {
		if f.Topic == topic {
			return unfinished(g, f)
		}
	}
	return nil
}

func unfinished(g fact.Group, f fact.Forward) error {
	return remoting.Errorf(remoting.Conflict, "group %q stays paused where it is, since the forward of its backlog of %s to %s is unfinished; "+
		"run mqadmin forward again, or give it up with --abandon", g.Name, f.Topic, f.To)
}

// Backlog answers a look at a forward.
func Backlog(d *Draft, request *remoting.Forward) (b remoting.ForwardResult, _ error) {
	topic, exists := d.State.Topics.Latest(request.Topic)
	if !exists {
		return b, NoTopic(request.Topic)
	}
	b.TopicID = topicID(topic)
	g, _ := d.State.Groups.Latest(request.Group)
	for _, f := range g.Forwards {
		if f.Of == topic.ID {
			b.ID, b.To, b.Terms, b.From, b.End, b.Read = f.ID, f.To, f.Terms, f.From, f.End, true
			return b, nil
		}
	}
	for number := range topic.Queues() {
		q := topic.Queue(number)
		first, _ := d.State.Store.Bounds(q.ID())
		o, stored := d.State.Offsets.Latest(fact.GroupQueue{Group: g.ID, Queue: q})
		b.From, b.End, b.Read = append(b.From, min(max(o.Next, first), d.End(q))), append(b.End, d.End(q)), b.Read || stored
	}
	return b, nil
}

// BeginForward fixes the bounds of a backlog, unless that has been done. The members are those that subscribe to the topic.
func BeginForward(d *Draft, request *remoting.Forward, members []string) error {
	b, err := Backlog(d, request)
	if err != nil || b.ID != "" {
		return err
	}
	g, _ := d.State.Groups.Latest(request.Group)
	switch {
	case !g.Paused:
		return remoting.Errorf(remoting.Conflict, "group %q is not paused, and would handle what is forwarded", request.Group)
	case len(members) > 0:
		return remoting.Errorf(remoting.Conflict, "member %s of group %q may have fetched messages that would be forwarded; stop it first",
			members[0], request.Group)
	}
	topic, _ := d.State.Topics.Latest(request.Topic)
	g.Forwards = append(forwardsOf(d, g), fact.Forward{
		ID: fmt.Sprintf("%d@%d", d.Position(), d.Time()), Topic: topic.Name, Of: topic.ID,
		To: request.To, Terms: request.Terms, From: b.From, End: b.End,
	})
	_, err = putGroup(d, g)
	return err
}

// forwardNamed returns the group and the index of the request's forward, which is negative if that is over.
func forwardNamed(d *Draft, request *remoting.Forward) (fact.Group, int) {
	g, _ := d.State.Groups.Latest(request.Group)
	g.Forwards = forwardsOf(d, g)
	return g, slices.IndexFunc(g.Forwards, func(f fact.Forward) bool { return f.ID == request.ID && f.Topic == request.Topic })
}

// HandledMeanwhile counts the messages of a backlog that the group has committed since its forward began. A new leader
// knows no member before its next heartbeat, so one that holds messages can go unseen.
func HandledMeanwhile(d *Draft, request *remoting.Forward) (handled int64) {
	g, i := forwardNamed(d, request)
	if i < 0 {
		return 0
	}
	f := g.Forwards[i]
	for number, from := range f.From {
		o, _ := d.State.Offsets.Latest(fact.GroupQueue{Group: g.ID, Queue: fact.Queue{Topic: f.Of, Number: int32(number)}})
		if o.Reset == 0 { // Otherwise no commit counts, and the move is this forward's own.
			handled += max(0, min(o.Next, f.End[number])-from)
		}
	}
	return handled
}

// PassForwarded moves a group past the backlog of one queue.
func PassForwarded(d *Draft, request *remoting.Forward, number int32) error {
	g, i := forwardNamed(d, request)
	if i < 0 || int(number) >= len(g.Forwards[i].End) {
		return nil
	}
	f := g.Forwards[i]
	key := fact.GroupQueue{Group: g.ID, Queue: fact.Queue{Topic: f.Of, Number: number}}
	if o, _ := d.State.Offsets.Latest(key); o.Next >= f.End[number] || f.From[number] == f.End[number] {
		return nil
	}
	return ResetOffset(d, key, f.End[number], fmt.Sprintf("%s%.*s", remoting.ForwardNote, remoting.MaxTopicLength, f.To))
}

// EndForward lets a group be resumed again.
func EndForward(d *Draft, request *remoting.Forward) error {
	g, i := forwardNamed(d, request)
	if i < 0 {
		return nil
	}
	g.Forwards = slices.Delete(g.Forwards, i, i+1)
	_, err := putGroup(d, g)
	return err
}
