package client

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// A TxState is how a transaction stands.
type TxState string

// The states. The first two wait for a decision, and the others are for good.
const (
	TxPending      TxState = "pending"   // The broker still checks back.
	TxExhausted    TxState = "exhausted" // Its check-backs are spent. It is kept, and a decision still counts.
	TxCommitted    TxState = "committed"
	TxRolledBack   TxState = "rolled back"
	TxDeduplicated TxState = "deduplicated" // Committed but not delivered: another message had taken its DedupKey.
)

// A Transaction is a half message as its broker knows it.
type Transaction struct {
	// Message lacks its body once retention has removed a half that was not delivered.
	Message
	ID       string
	Group    string // The producers that are asked about it: their Config.TxGroup.
	Queue    Queue  // The one that it enters if it commits.
	Position int64  // In its broker group's log. It tells apart halves to which Apache's Go client gave one ID.
	State    TxState

	// While it waits.
	Age    time.Duration // By the broker's clock.
	Checks int           // Check-backs sent since it was stored, or last resumed.

	// SettledAt is when it got its outcome. It is zero too for a rollback on a full disk.
	SettledAt time.Time
}

// Waits reports whether the transaction is still undecided.
func (t Transaction) Waits() bool { return t.State == TxPending || t.State == TxExhausted }

// A TxFilter chooses the undecided transactions that match all its fields. The zero value chooses all.
type TxFilter struct {
	Topic string
	Group string  // Of producers.
	State TxState // TxPending or TxExhausted.
}

func (p parked) transaction() Transaction {
	return Transaction{
		Message: p.message.Message, ID: p.message.ID, Queue: p.message.Queue, Position: p.ID, State: TxState(p.State),
		Group: string(record.View(p.Record).Properties().Get(record.PropertyProducerGroup)),
		Age:   time.Duration(p.AgeMillis) * time.Millisecond, Checks: int(p.Checks), SettledAt: timeOrZero(p.Settled),
	}
}

// Transactions yields those that wait for a decision: the pending ones by their next check-back, and then the
// exhausted ones. An error is the last item, and may be [ErrIncomplete].
func (a *Admin) Transactions(ctx context.Context, filter TxFilter) iter.Seq2[Transaction, error] {
	return listing(ctx, a, filter.Topic, func(yield func(Transaction) bool) error {
		kinds, valid := map[TxState][]remoting.ParkedKind{
			"": {remoting.ParkedHalf, remoting.ParkedExhausted}, TxPending: {remoting.ParkedHalf}, TxExhausted: {remoting.ParkedExhausted},
		}[filter.State]
		if !valid {
			return errorf(ErrInvalid, "only pending and exhausted transactions are listed; one that is %q is found by its key", filter.State)
		}
		type half struct {
			broker   string
			position int64
		}
		seen, wanted := map[half]bool{}, true // A check-back moves a half to a later page.
		for _, kind := range kinds {
			err := a.scanParked(ctx, remoting.ParkedQuery{Kind: kind, Topic: filter.Topic, Group: filter.Group}, func(p parked) bool {
				if h := (half{p.message.Queue.Broker, p.ID}); !seen[h] {
					seen[h], wanted = true, yield(p.transaction())
				}
				return wanted
			})
			if err != nil || !wanted {
				return err
			}
		}
		return nil
	})
}

// FindTransactions returns a topic's transactions that have that id, or that key among their Keys: first those that
// wait, and then the latest to be settled. A settled one is found until retention removes what was stored at its
// decision. With [ErrIncomplete] come those of the broker groups that run.
func (a *Admin) FindTransactions(ctx context.Context, topic, keyOrID string) (found []Transaction, err error) {
	if topic == "" || keyOrID == "" {
		return nil, errorf(ErrInvalid, "FindTransactions needs a topic, and a message's key or id")
	}
	err = a.wholly(ctx, topic, func() error {
		brokers, err := a.brokersOf(ctx, topic)
		if err == nil {
			found, err = gather(brokers, func(broker string) ([]Transaction, error) { return a.transactionsOn(ctx, broker, topic, keyOrID) })
		}
		return err
	})
	slices.SortStableFunc(found, func(a, b Transaction) int {
		switch {
		case a.Waits() == b.Waits():
			return cmp.Or(cmp.Compare(a.Age, b.Age), b.SettledAt.Compare(a.SettledAt))
		case a.Waits():
			return -1
		}
		return 1
	})
	return found, err
}

func (a *Admin) transactionsOn(ctx context.Context, broker, topic, key string) (found []Transaction, _ error) {
	for page := (remoting.ParkedPage{More: true}); page.More; {
		query := remoting.TransactionQuery{Topic: topic, Key: key, After: page.Next}
		page = remoting.ParkedPage{}
		if _, err := a.ask(ctx, broker, remoting.CodeFindTransactions, nil, &query, &page); err != nil {
			return found, err
		}
		for _, m := range page.Messages {
			p, err := a.decodeParked(broker, m)
			if err != nil {
				return found, err
			}
			found = append(found, p.transaction())
		}
	}
	return found, nil
}

// CommitTransaction has a listed or found transaction delivered, whatever its producers would say, and returns its
// state. It is safe to repeat. If a rollback came first, that stands, and the error is [ErrAlreadySettled].
func (a *Admin) CommitTransaction(ctx context.Context, t Transaction) (TxState, error) {
	return a.decide(ctx, t, remoting.OutcomeCommit, TxCommitted, TxDeduplicated)
}

// RollbackTransaction discards a listed or found transaction, and returns its state. It is safe to repeat.
// If a commit came first, that stands, and the error is [ErrAlreadySettled].
func (a *Admin) RollbackTransaction(ctx context.Context, t Transaction) (TxState, error) {
	return a.decide(ctx, t, remoting.OutcomeRollback, TxRolledBack)
}

// ResumeTransaction gives an exhausted transaction all its check-backs again, the first at once, and returns its
// state. A pending one stays as it is. For one that is settled the error is [ErrAlreadySettled].
func (a *Admin) ResumeTransaction(ctx context.Context, t Transaction) (TxState, error) {
	return a.decide(ctx, t, remoting.OutcomeUndecided, TxPending)
}

func (a *Admin) decide(ctx context.Context, t Transaction, outcome remoting.Outcome, wanted ...TxState) (TxState, error) {
	if t.Queue.Broker == "" || t.Position <= 0 {
		return "", errorf(ErrInvalid, "the transaction lacks its Queue or Position; take it from Transactions or FindTransactions")
	}
	var result remoting.TransactionResult
	decision := remoting.TransactionDecision{Topic: t.Queue.Topic, ID: t.Position, UniqueKey: t.ID, Outcome: outcome}
	if _, err := a.ask(ctx, t.Queue.Broker, remoting.CodeDecideTransaction, nil, &decision, &result); err != nil {
		return "", onBroker(t.Queue.Broker, err)
	}
	state := TxState(result.State)
	if !slices.Contains(wanted, state) {
		return state, errorf(ErrAlreadySettled, "transaction %s was %s first, and that stands", t.ID, state)
	}
	return state, nil
}
