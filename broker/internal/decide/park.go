package decide

import (
	"cmp"
	"errors"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

// ErrSettled means that another outcome came first.
var ErrSettled = errors.New("the parked message was settled already")

// A Parked is a park and its record, which is read before the sequencer.
type Parked struct {
	fact.Park
	Record record.View
}

// Load reads a park's record, also if retention has carried it on since the park was looked up.
func Load(s *state.State, p fact.Park) (Parked, error) { return LoadInto(s, p, nil) }

// LoadInto is [Load] into a buffer of the caller's, if that is large enough.
func LoadInto(s *state.State, p fact.Park, buffer []byte) (Parked, error) {
	rec, err := s.Store.ReadRecord(p.Position, slices.Grow(buffer[:0], int(p.Size)))
	if errors.Is(err, store.ErrNotFound) {
		if carried, waits, _ := s.Parks.Get(p.ID); waits && carried.Position != p.Position {
			return LoadInto(s, carried, buffer)
		}
	}
	return Parked{p, rec}, err
}

// retriesShare is the part of the quota that retries may take beyond it, so that senders cannot hold up consumers.
const retriesShare = 4

// roomToPark lets the parks take so many bytes beyond their quota.
func (p *Policy) roomToPark(d *Draft, bytes int, beyond int64) error {
	switch parked := d.State.Parks.Totals().Bytes; {
	case int64(bytes)-beyond > p.MaxParkedBytes: // No wait would help.
		return remoting.Errorf(remoting.TooLarge, "the send takes %d bytes, and all timers, retries and halves may take %d; "+
			"send less at once, or raise maxParkedBytes", bytes, p.MaxParkedBytes)
	case parked+int64(bytes)-beyond > p.MaxParkedBytes:
		return remoting.Errorf(remoting.QuotaExceeded, "timers, retries and halves take %s, which is the most; raise maxParkedBytes",
			humanize.IBytes(uint64(parked)))
	case d.State.Parks.Unwritten() >= maxUnwrittenParks:
		return remoting.Errorf(remoting.Busy, "timers, retries and halves come faster than the disk indexes them; try again")
	}
	return nil
}

// waiting returns the park as it is now, or [ErrSettled].
func waiting(d *Draft, id int64) (fact.Park, error) {
	p, ok, err := d.State.Parks.Latest(id)
	if err == nil && !ok {
		err = ErrSettled
	}
	return p, err
}

// Release ends a park without a delivery.
func Release(d *Draft, id int64, outcome fact.Outcome) error {
	if _, err := waiting(d, id); err != nil {
		return err
	}
	if err := d.Need(parkRowSize); err != nil {
		return err
	}
	d.State.Parks.Release(d.Batch, id, outcome)
	return nil
}

// Amend changes a park's row.
func Amend(d *Draft, id int64, change func(*fact.Park)) error {
	p, err := waiting(d, id)
	if err != nil {
		return err
	}
	if err := d.Need(parkRowSize + len(p.Group)); err != nil {
		return err
	}
	change(&p)
	d.State.Parks.Put(d.Batch, p)
	return nil
}

// home returns the queue that a parked message is for, unless its topic was deleted.
func home(d *Draft, p Parked) (fact.Topic, fact.Queue, bool) {
	topic, ok := d.State.Topics.Latest(string(p.Record.Topic()))
	if !ok || topic.ID != p.Topic {
		return topic, fact.Queue{}, false
	}
	number := p.Record.QueueID()
	if topic.ReadQueues > 0 {
		number %= topic.ReadQueues // The topic may have shrunk, and nobody would read the old queue.
	}
	return topic, topic.Queue(number), true
}

// Deliver moves a message that is due into its queue.
func Deliver(d *Draft, p Parked) error {
	_, q, ok := home(d, p)
	if !ok {
		return Release(d, p.ID, fact.Orphaned)
	}
	if err := d.NeedForRecords(len(p.Record) + fact.RecordOverhead + parkRowSize); err != nil {
		return err
	}
	if err := Release(d, p.ID, fact.Delivered); err != nil {
		return err
	}
	p.Record.SetPreparedPosition(cmp.Or(p.Record.PreparedPosition(), p.ID))
	d.Enqueue(q, p.Record)
	return nil
}

// Carry states a park and its record again, if they lie before a position.
func Carry(d *Draft, p Parked, before int64) error {
	_, q, ok := home(d, p)
	if !ok {
		return Release(d, p.ID, fact.Orphaned)
	}
	latest, err := waiting(d, p.ID)
	if err != nil || latest.Position >= before {
		return err
	}
	if err := d.Need(len(p.Record) + fact.RecordOverhead + parkRowSize + len(p.Group)); err != nil {
		return err
	}
	// The copy gets another position and store time.
	p.Record.SetPreparedPosition(cmp.Or(p.Record.PreparedPosition(), p.ID))
	latest.Stored = cmp.Or(latest.Stored, p.Record.StoreTime())
	d.Park(q, p.Record, latest)
	return nil
}

// IgnoreSettled passes over a park that was settled meanwhile, for work on many parks.
func IgnoreSettled(err error) error {
	if errors.Is(err, ErrSettled) {
		return nil
	}
	return err
}
