package decide

import (
	"cmp"
	"net/netip"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// Imported returns another broker's record as this one stores it in a topic. It runs before the sequencer.
func Imported(topic string, foreign record.View) record.View {
	m := foreign.Message()
	m.Topic, m.PreparedPosition, m.StoreHost = []byte(topic), 0, netip.AddrPort{}
	return record.Append(make([]byte, 0, m.Size()), &m)
}

// ImportSize bounds what importing the records adds to the log, beside a topic.
func ImportSize(records []record.View) int {
	size := fact.RowSize
	for _, rec := range records {
		size += len(rec) + fact.RecordOverhead + parkRowSize
	}
	return size
}

// Import appends records from [Imported] to a queue. lastStored is the store time of the queue's last applied message.
func Import(d *Draft, request *remoting.Import, records []record.View, lastStored int64) error {
	topic, copied, err := importTarget(d, request.Topic, request.QueueID, records)
	if err != nil {
		return err
	}
	q := copied.Queue
	switch end := d.End(q); {
	case end != request.End:
		return importConflict(topic, q, "ends at offset %d, not at %d", end, request.End)
	case request.Mixed:
	case copied.Mark != 0:
		return importConflict(topic, q, "has taken over its timers, which ended the copy at offset %d", copied.End)
	case end != copied.End:
		return importConflict(topic, q, "holds messages that were not imported, from offset %d on", copied.End)
	}
	if request.Mixed && request.Start > request.End {
		return remoting.Errorf(remoting.Invalid, "an import into a mixed queue cannot move its start")
	}
	if err := d.NeedForRecords(ImportSize(records) + fact.SizeOf(topic)); err != nil {
		return err
	}
	if request.Start > request.End {
		copied.First = request.Start
		d.SkipTo(q, request.Start)
	}
	if !request.Mixed {
		copied.End = d.End(q) + int64(len(records))
		d.State.Imports.Put(d.Batch, copied)
	}
	// New groups read a young topic from its start, which nobody expects of one that has a history.
	if len(records) > 0 && records[0].StoreTime() < topic.Created {
		topic.Created = records[0].StoreTime()
		d.State.Topics.Put(d.Batch, topic)
	}
	for _, rec := range records {
		d.EnqueueAt(q, rec, max(rec.StoreTime(), lastStored))
	}
	return nil
}

// ImportTimers parks the records, from [Imported], of the request's timers.
func (p *Policy) ImportTimers(d *Draft, request *remoting.TimerImport, records []record.View) error {
	topic, copied, err := importTarget(d, request.Topic, request.QueueID, records)
	if err != nil {
		return err
	}
	q, cut := copied.Queue, remoting.ImportCut{Time: copied.CutTime, Position: copied.CutPosition}
	switch {
	case copied.End != request.End:
		return importConflict(topic, q, "is copied up to offset %d, not %d", copied.End, request.End)
	case copied.Mark != 0 && cut != request.Cut:
		return importConflict(topic, q, "takes its timers from another cut")
	}
	size := ImportSize(records)
	if err := cmp.Or(p.roomToPark(d, size, 0), d.NeedForRecords(size)); err != nil {
		return err
	}
	taken := copied.Mark
	for i, timer := range request.Timers {
		if timer.Mark > copied.Mark {
			copied.Mark = timer.Mark
			d.Park(q, records[i], fact.Park{Waiting: fact.ForTime, Due: timer.Due})
		}
	}
	if copied.Mark != taken {
		copied.CutTime, copied.CutPosition = request.Cut.Time, request.Cut.Position
		d.State.Imports.Put(d.Batch, copied)
	}
	return nil
}

// importTarget returns the topic and the row of a queue, if the broker takes those records now.
func importTarget(d *Draft, name string, number int32, records []record.View) (topic fact.Topic, copied fact.Import, _ error) {
	if err := cmp.Or(d.Crowded, d.Weak); err != nil {
		return topic, copied, err
	}
	if size := ImportSize(records); size+growth > d.Limit() {
		return topic, copied, remoting.Errorf(remoting.TooLarge, "the import takes %d bytes of the log, and the limit is %d; "+
			"send less at once, or raise mappedFileSizeCommitLog", size, d.Limit()-growth)
	}
	topic, exists := d.State.Topics.Latest(name)
	if !exists {
		return topic, copied, NoTopic(name)
	}
	q, err := QueueOf(topic, number)
	copied, _ = d.State.Imports.Latest(fact.ImportKey{Queue: q})
	copied.Queue = q
	return topic, copied, err
}

func importConflict(topic fact.Topic, q fact.Queue, format string, args ...any) error {
	return remoting.Errorf(remoting.Conflict, "queue %d of topic %q "+format, append([]any{q.Number, topic.Name}, args...)...)
}

// ImportOffset gives a group the offset that it has on another broker. Once the group consumes here, which it does
// if it is online or has moved by itself, it is never moved back, nor away from where an operator has reset it.
func ImportOffset(d *Draft, key fact.GroupQueue, next int64, online bool) error {
	if end := d.End(key.Queue); next < 0 || next > end {
		return remoting.Errorf(remoting.Invalid, "offset %d is outside the queue, which ends at %d; import the messages first", next, end)
	}
	o, stored := d.State.Offsets.Latest(key)
	own := stored && !o.Imported()
	if stored && (o.Reset != 0 || next == o.Next || next < o.Next && (online || own)) {
		return nil
	}
	move := fact.Move{By: fact.ByImport, From: o.Next, To: next}
	if o.Next, o.Import = next, next+1; own {
		o.Import = 0
	}
	return moveOffset(d, key, o, move)
}

// ImportReport describes the queues of a topic.
func ImportReport(d *Draft, topic fact.Topic) (queues []remoting.ImportedQueue) {
	for number := range topic.Queues() {
		q := topic.Queue(number)
		first, _ := d.State.Store.Bounds(q.ID())
		copied, _ := d.State.Imports.Latest(fact.ImportKey{Queue: q})
		queues = append(queues, remoting.ImportedQueue{
			First: max(first, copied.First), End: d.End(q), Copied: copied.End,
			Cut: remoting.ImportCut{Time: copied.CutTime, Position: copied.CutPosition}, Mark: copied.Mark,
		})
	}
	return queues
}
