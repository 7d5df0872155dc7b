package interop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/interop/internal/servers"
)

type txState = primitive.LocalTransactionState

const (
	stateCommit   = primitive.CommitMessageState
	stateRollback = primitive.RollbackMessageState
	stateUnknown  = primitive.UnkonwnState
)

// steps is a transaction listener made of two functions.
type steps struct {
	local func(*primitive.Message) txState
	check func(*primitive.MessageExt) txState
}

func (s steps) ExecuteLocalTransaction(m *primitive.Message) txState  { return s.local(m) }
func (s steps) CheckLocalTransaction(m *primitive.MessageExt) txState { return s.check(m) }

func undecided[M any](M) txState { return stateUnknown }

func (c cluster) txProducer(group string, s steps) rocketmq.TransactionProducer {
	c.t.Helper()
	p, err := rocketmq.NewTransactionProducer(s, append(c.producerOptions(), producer.WithGroupName(group))...)
	must(c.t, err)
	c.start(p)
	return p
}

// keyed returns a message whose body is its key too.
func keyed(topic, key string) *primitive.Message {
	return primitive.NewMessage(topic, []byte(key)).WithKeys([]string{key})
}

// transaction returns the only one with a key, or the zero value.
func (c cluster) transaction(admin *client.Admin, topic, key string) (tx client.Transaction) {
	if found, err := admin.FindTransactions(c.t.Context(), topic, key); err == nil && len(found) == 1 {
		return found[0]
	}
	return tx
}

// A pairing is what one transaction's local step and first check answer, and which of them gets there first.
type pairing struct {
	local, check txState
	first        string // "local", "check" or "either".
}

func (p pairing) String() string {
	return fmt.Sprintf("local%d-check%d-%s-first", p.local, p.check, p.first)
}

// allowed returns the states in which the transaction may end.
func (p pairing) allowed() (states []client.TxState) {
	outcomes := map[txState]client.TxState{stateCommit: client.TxCommitted, stateRollback: client.TxRolledBack, stateUnknown: client.TxPending}
	if p.local == stateUnknown || p.check != stateUnknown && p.first != "local" {
		states = append(states, outcomes[p.check])
	}
	if p.check == stateUnknown || p.local != stateUnknown && p.first != "check" {
		states = append(states, outcomes[p.local])
	}
	return states
}

// steps makes the local step last until the check has begun. The later of the two answers once the other's is in force.
func (p pairing) steps(ctx context.Context, settled func() bool) steps {
	checking := make(chan struct{})
	var checked atomic.Bool
	follow := func(who string, other txState) {
		for p.first == who && other != stateUnknown && !settled() && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return steps{
		local: func(*primitive.Message) txState {
			select {
			case <-checking:
			case <-ctx.Done():
			}
			follow("check", p.check)
			return p.local
		},
		check: func(*primitive.MessageExt) txState {
			if checked.Swap(true) {
				return stateUnknown
			}
			close(checking)
			follow("local", p.local)
			return p.check
		},
	}
}

func TestOfALocalStepAndACheckBackTheFirstWinsInEveryPairing(t *testing.T) {
	t.Parallel()
	c := cluster{t, servers.Lone(t, func(config *broker.Config) { config.TransactionCheckMax = 1000 }).NameServer}
	topic, queues := c.createTopic(1)
	admin := c.sdk(client.Config{}).Admin()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()

	var pairings []pairing
	var sending sync.WaitGroup
	late := 0
	for i := range 27 {
		states := []txState{stateCommit, stateRollback, stateUnknown}
		p := pairing{states[i%3], states[i/3%3], []string{"local", "check", "either"}[i/9]}
		if pairings = append(pairings, p); p.local != stateUnknown && p.check != stateUnknown {
			late++
		}
		stock := c.txProducer(unique("producers"), p.steps(ctx, func() bool { return !c.transaction(admin, topic, p.String()).SettledAt.IsZero() }))
		sending.Go(func() {
			if _, err := stock.SendMessageInTransaction(ctx, keyed(topic, p.String())); err != nil {
				t.Errorf("%v: %v", p, err)
			}
		})
	}
	sending.Wait()
	eventually(t, "every second decision", func() bool {
		figures, _ := admin.BrokerStats(ctx, servers.BrokerName)
		return figures["lateDecisions"] == strconv.Itoa(late) && figures["pendingHalves"] == "3"
	})

	var committed []string
	for _, p := range pairings {
		state := c.transaction(admin, topic, p.String()).State
		if !slices.Contains(p.allowed(), state) {
			t.Errorf("%v is %q, want one of %q", p, state, p.allowed())
		}
		if state == client.TxCommitted {
			committed = append(committed, p.String())
		}
	}
	wantInAnyOrder(t, c.readAll(queues[0]), committed)
}

func TestAGracePeriodLongerThanAllChecksSpendsNone(t *testing.T) {
	t.Parallel()
	var lead atomic.Int64
	c := cluster{t, servers.Lone(t, func(config *broker.Config) {
		config.TransactionCheckMax, config.Now = 2, func() time.Time { return time.Now().Add(time.Duration(lead.Load())) }
	}).NameServer}
	topic, queues := c.createTopic(1)
	admin := c.sdk(client.Config{}).Admin()
	counts := make(chan string, 100)
	p := c.txProducer(unique("producers"), steps{local: undecided[*primitive.Message], check: func(m *primitive.MessageExt) txState {
		if string(m.Body) != "slow" {
			return stateUnknown
		}
		counts <- m.GetProperty(primitive.PropertyTranscationCheckTimes)
		return stateCommit
	}})
	slow := keyed(topic, "slow")
	slow.WithProperty(primitive.PropertyCheckImmunityTimeInSeconds, "7200")
	_, err := p.SendMessageInTransaction(t.Context(), slow)
	must(t, err)

	lead.Add(int64(time.Hour))
	_, err = p.SendMessageInTransaction(t.Context(), keyed(topic, "witness"))
	must(t, err)
	eventually(t, "a later half to spend all its checks", func() bool { return c.transaction(admin, topic, "witness").State == client.TxExhausted })
	if tx := c.transaction(admin, topic, "slow"); tx.State != client.TxPending || tx.Checks != 0 || len(counts) > 0 {
		t.Fatalf("within its grace period the half is %q after %d checks, of which %d arrived", tx.State, tx.Checks, len(counts))
	}

	lead.Add(int64(time.Hour))
	wantInAnyOrder(t, bodies(c.read(queues[0], 1)), []string{"slow"})
	if count := <-counts; count != "1" {
		t.Errorf("its first check has the number %s", count)
	}
}

func positionOf(t *testing.T, sent *primitive.SendResult) int64 {
	t.Helper()
	id, err := primitive.UnmarshalMsgID([]byte(sent.OffsetMsgID))
	must(t, err)
	return id.Offset
}

// fillUpTo sends so much that the next message of an otherwise quiet broker will lie at a position.
func fillUpTo(t *testing.T, p rocketmq.Producer, topic string, position int64) {
	t.Helper()
	fill := func(size int64) int64 {
		return positionOf(t, send(t, p, primitive.NewMessage(topic, []byte(strings.Repeat("x", int(size))))))
	}
	first, second := fill(1), fill(1)
	fill(1 + position - second - 2*(second-first))
}

// loseAllBut ends the other replicas, and forces a stopped one to lead at the address that clients know.
func (g *trio) loseAllBut(survivor, leader string) {
	g.t.Helper()
	for _, b := range g.brokers {
		must(g.t, b.Close())
	}
	config := g.configs[survivor]
	config.ListenPort = g.configs[leader].ListenPort
	servers.StartBroker(g.t, config)
	var before client.Replica
	eventually(g.t, "the survivor to be forced", func() bool {
		set, err := g.admin.ForceReplica(g.t.Context(), client.ReplicaForce{Broker: servers.BrokerName, Replica: survivor})
		before, _ = set.Replica(survivor)
		return err == nil
	})
	eventually(g.t, "the entries that begin its term and name its members", func() bool {
		set, _ := g.admin.Replicas(g.t.Context(), servers.BrokerName)
		now, _ := set.Replica(survivor)
		return now.LastIndex >= before.LastIndex+2
	})
}

// A half is acknowledged only by a majority, so it takes a forced replica to put another in its place.
func TestADecisionDelayedPastAFailoverSettlesNoOtherHalfAtItsPosition(t *testing.T) {
	g := startTrio(t, 0)
	topic, queues := g.createTopic(1)
	filler, _ := g.createTopic(1)
	leader := g.awaitHealth()
	survivor := replicaNames[(slices.Index(replicaNames, leader)+1)%len(replicaNames)]
	must(t, g.brokers[survivor].Close())

	// Each local step lasts until the failover is over, and then answers as its key says. No check decides anything.
	failedOver, resume := context.WithCancel(t.Context())
	defer resume()
	delayed := steps{check: undecided[*primitive.MessageExt], local: func(m *primitive.Message) txState {
		<-failedOver.Done()
		if strings.HasPrefix(string(m.Body), "rollback") {
			return stateRollback
		}
		return stateCommit
	}}
	stock, plain := g.txProducer("checkout", delayed), g.producer()
	sdk := g.sdk(client.Config{TxGroup: "checkout", TxCheck: func(context.Context, client.Tx) error { return errors.ErrUnsupported }})
	var deciding sync.WaitGroup
	var lost []client.Transaction
	for _, key := range []string{"commit", "rollback", "commit-of-one-id", "sdk"} {
		send(t, plain, primitive.NewMessage(filler, make([]byte, 3000)))
		deciding.Go(func() {
			if key == "sdk" {
				_, err := sdk.SendTx(t.Context(), client.Message{Topic: topic, Keys: []string{key}, Body: []byte(key)}, func(context.Context, client.Tx) error {
					<-failedOver.Done()
					return nil
				})
				if !errors.Is(err, client.ErrOutcomeUnknown) {
					t.Errorf("SendTx of a half that is lost returned %v", err)
				}
			} else if _, err := stock.SendMessageInTransaction(t.Context(), patientMessage(topic, key)); err != nil {
				t.Errorf("%s: %v", key, err)
			}
		})
		eventually(t, "the half of "+key, func() bool { return g.transaction(g.admin, topic, key).Waits() })
		lost = append(lost, g.transaction(g.admin, topic, key))
	}

	g.loseAllBut(survivor, leader)
	plain = g.producer()
	for _, tx := range lost {
		m, group := patientMessage(topic, "other"), "checkout"
		if tx.Keys[0] == "commit-of-one-id" {
			group = "refunds"
			m.WithProperty(primitive.PropertyUniqueClientMessageIdKeyIndex, tx.ID)
		}
		other := g.txProducer(group, steps{undecided[*primitive.Message], undecided[*primitive.MessageExt]})
		fillUpTo(t, plain, filler, tx.Position)
		sent, err := other.SendMessageInTransaction(t.Context(), m)
		must(t, err)
		if at := positionOf(t, sent.SendResult); at != tx.Position {
			t.Fatalf("the other half lies at %d, want %d", at, tx.Position)
		}
	}
	resume()
	deciding.Wait()

	// This one's decision follows the others on their connection.
	_, err := stock.SendMessageInTransaction(t.Context(), keyed(topic, "last"))
	must(t, err)
	eventually(t, "the last commit", func() bool { return g.transaction(g.admin, topic, "last").State == client.TxCommitted })
	others, err := g.admin.FindTransactions(t.Context(), topic, "other")
	must(t, err)
	if len(others) != len(lost) || slices.ContainsFunc(others, func(tx client.Transaction) bool { return !tx.Waits() }) {
		t.Errorf("the other halves are %+v, want %d that wait", others, len(lost))
	}
	wantInAnyOrder(t, g.readAll(queues[0]), []string{"last"})
}

// patientMessage is never checked, which would write to the log.
func patientMessage(topic, key string) *primitive.Message {
	m := keyed(topic, key)
	m.WithProperty(primitive.PropertyCheckImmunityTimeInSeconds, "3600")
	return m
}
