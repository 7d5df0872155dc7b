package offline

import (
	"errors"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

// An audit checks that entries which pass their checksums also make sense. It keeps a little for each queue, and
// nothing for a message.
type audit struct {
	*Report
	decoder fact.Decoder
	start   store.Mark
	end     store.Mark
	time    int64
	queues  map[store.QueueID]*run
	trim    fact.Trim
	members replica.Members // The last that the log states.

	damagedTo  int64 // The end of the last damage.
	excusedTo  int64 // An earlier repair allows offsets to be skipped before it.
	illogical  bool  // Something is wrong that no checksum shows, and so no repair can mend.
	onRecord   func(f fact.Fact, topic int64, rec record.View) error
	onRow      func(f fact.Fact, row, key any)
	onSkipping func(q store.QueueID, from, to int64)
}

// A run is how far a queue has come.
type run struct {
	next int64
	at   int64 // The position of its last message, or 0.
}

func newAudit(report *Report, start store.Mark) *audit {
	report.Start, report.End = start.Position, start.Position
	return &audit{Report: report, start: start, end: start, queues: map[store.QueueID]*run{}}
}

// whole reports whether the log has all that was carried past its start.
func (a *audit) whole() bool { return a.trim.Index >= a.start.Index }

func (a *audit) reach(end store.Mark) { a.end, a.End = end, end.Position }

func (a *audit) entry(file string, e store.Entry) error {
	a.Entries++
	a.reach(e.End())
	if decided, ok := fact.Time(e); ok {
		a.time = max(a.time, decided)
		a.Last = timeOf(a.time)
	}
	if members, is, err := replica.MembersIn(e); err != nil {
		a.nonsense(file, e.Position, "entry %d: %v", e.Index, err)
	} else if is {
		a.members = members
	}
	for f, err := range fact.All(e) {
		switch {
		case err != nil:
		case f.Kind.HoldsRecord():
			err = a.record(file, f)
		default:
			err = a.row(f)
		}
		if failed, ok := errors.AsType[readError](err); ok {
			return failed.error
		} else if err != nil {
			a.nonsense(file, f.Position, "a fact of entry %d cannot be read: %v", e.Index, err)
		}
	}
	return nil
}

// A readError is a failure of the disk or a later release's format, and no finding about a fact.
type readError struct{ error }

func (a *audit) nonsense(file string, position int64, format string, args ...any) {
	a.illogical = true
	a.add(Finding{Severity: DamagedLog, File: file, Position: position}, format, args...)
}

func (a *audit) record(file string, f fact.Fact) error {
	if !f.Intact() {
		return errors.New("its record fails its checksum, or names another position")
	}
	topic, rec, _ := f.Record()
	if f.Kind == fact.KindMessage {
		a.Messages++
		a.follow(file, store.QueueID{Topic: topic, Queue: rec.QueueID()}, rec)
	}
	if a.onRecord != nil {
		if err := a.onRecord(f, topic, rec); err != nil {
			return readError{err}
		}
	}
	return nil
}

func (a *audit) follow(file string, q store.QueueID, rec record.View) {
	r, offset := a.queue(q), rec.QueueOffset()
	switch {
	case offset == r.next:
	case offset > r.next && (a.damagedTo > r.at || r.at == 0 && q.Topic < a.start.Position): // Lost, or trimmed.
		if a.onSkipping != nil {
			a.onSkipping(q, r.next, offset)
		}
	case offset < r.next || a.excusedTo <= rec.Position():
		a.nonsense(file, rec.Position(), "queue %d of topic %s goes on at offset %d, and not at %d", q.Queue, rec.Topic(), offset, r.next)
	}
	r.next, r.at = offset+1, rec.Position()
}

func (a *audit) row(f fact.Fact) error {
	row, key, err := f.Row(&a.decoder)
	if err != nil {
		return err
	}
	switch row := row.(type) {
	case fact.Format:
		if row.Level > fact.Level {
			return readError{state.ErrNewerFormat}
		}
	case fact.Trim:
		a.trim = row
	case fact.Loss:
		a.excusedTo = max(a.excusedTo, row.Until)
		for _, q := range row.Ends {
			a.raise(q.ID(), q.End).at = f.Position
		}
	case fact.QueueStart:
		if a.queue(row.ID()).at == 0 {
			a.raise(row.ID(), row.First)
		}
	case fact.Import:
		a.raise(row.ID(), row.First)
	}
	if a.onRow != nil {
		a.onRow(f, row, key)
	}
	return nil
}

func (a *audit) queue(q store.QueueID) *run {
	if a.queues[q] == nil {
		a.queues[q] = new(run)
	}
	return a.queues[q]
}

func (a *audit) raise(q store.QueueID, next int64) *run {
	r := a.queue(q)
	r.next = max(r.next, next)
	return r
}
