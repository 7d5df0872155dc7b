package duty

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// rescanInterval is how often the halves that were passed over are looked at again, if no producer joins.
const rescanInterval = time.Second

// checkHalves walks on from where it stopped, so that halves which nobody can be asked about cost little.
func (d *Duties) checkHalves(ctx context.Context) {
	var (
		from      park.Cursor
		joins     uint64
		rescanned time.Time
	)
	for await.Sleep(ctx, clockPoll) {
		if d.Engine.State.Parks.Totals().Count[fact.ForDecision] == 0 {
			continue
		}
		if now := d.Clients.ProducerJoins(); now != joins || time.Since(rescanned) > rescanInterval {
			from, joins, rescanned = park.First(fact.ForDecision), now, time.Now()
		}
		for {
			due, _, err := d.Engine.State.Parks.Scan(from, d.Now().UnixMilli(), pageSize)
			if err == nil && len(due) > 0 {
				from, err = park.CursorAt(due[len(due)-1]).Next(), d.check(ctx, due)
			}
			if d.complain(ctx, "check back on transactions", err); err != nil || len(due) < pageSize {
				break
			}
		}
	}
}

// A checked is a half that was asked about, or whose check-backs are spent, and the mark of that.
type checked struct {
	fact.Park
	spent bool
	mark  record.View // Nil if the half cannot be read.
}

// check asks about each half, and counts only the questions that were really sent.
func (d *Duties) check(ctx context.Context, due []fact.Park) error {
	var changed []checked
	for _, p := range due {
		topic, _ := d.Engine.State.Topic(p.Topic)
		if p.Checks >= d.Settings().MaxChecks {
			c := checked{Park: p, spent: true}
			if half, err := decide.Load(d.Engine.State, p); err == nil {
				c.mark = fact.Mark{Kind: fact.MarkExhausted, Subject: p.ID}.On(half.Record)
			}
			changed = append(changed, c)
		} else if half := d.ask(ctx, p, topic.Name); half != nil {
			changed = append(changed, checked{Park: p, mark: fact.Mark{Kind: fact.MarkChecked, Subject: p.ID, Check: p.Checks + 1}.On(half)})
		}
	}
	return sequencer.Each(ctx, d.Engine.Inbox, changed, d.noteCheck)
}

func (d *Duties) noteCheck(draft *decide.Draft, c checked) error {
	err := decide.Amend(draft, c.ID, func(p *fact.Park) {
		if !c.spent {
			p.Checks, p.Due = p.Checks+1, draft.Time()+d.Settings().CheckInterval.Milliseconds()
			return
		}
		p.Waiting = fact.ForOperator
		d.sampled.Warn().Str("group", p.Group).Int64("position", p.ID).Int32("checks", p.Checks).
			Msg("a transaction is still undecided after its last check-back; it is kept, and a decision still counts; see mqadmin tx")
	})
	if err == nil || !c.spent && errors.Is(err, decide.ErrSettled) { // The answer may have overtaken this.
		decide.AddMark(draft, c.Topic, c.mark)
	}
	return decide.IgnoreSettled(err)
}

// ask returns the half's record if the question was sent.
func (d *Duties) ask(ctx context.Context, p fact.Park, topic string) record.View {
	producer := d.Clients.Producer(p.Group, topic, p.ID/64+int64(p.Checks))
	if producer == nil {
		return nil
	}
	half, err := decide.Load(d.Engine.State, p)
	if err != nil {
		d.complain(ctx, "read a half message", err)
		return nil
	}
	m := half.Record.Message()
	m.Position, m.StoreHost = p.ID, d.StoreHost(producer)
	m.Properties = half.Record.Properties().Without(record.PropertyCheckTimes).Append(record.PropertyCheckTimes, strconv.Itoa(int(p.Checks+1)))
	key := string(decide.TraitsOf(m.Properties).UniqueKey)
	sent := producer.Notify(remoting.Request{
		Code: remoting.CodeCheckTransaction,
		Header: &remoting.CheckTransactionHeader{
			Position: p.ID, UniqueKey: key, TransactionID: key, MessageID: string(record.AppendOffsetID(nil, m.StoreHost, p.ID)),
			BrokerName: d.BrokerName, Topic: string(m.Topic), AgeMillis: half.Age(d.Now().UnixMilli()),
		},
		Body: record.Append(nil, &m),
	})
	if !sent {
		return nil
	}
	return half.Record
}
