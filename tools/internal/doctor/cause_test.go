package doctor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

// A provocation brings a cause about in a real cluster.
type provocation struct {
	provoke  func(*rig)
	severity Severity
	says     []string
	with     []Cause // What comes with it. Any other finding fails the test.
}

const readWrite = remoting.PermRead | remoting.PermWrite

var errDeclined = errors.New("card declined")

func decline(context.Context, *client.Delivery) error { return errDeclined }

func says(parts ...string) []string { return parts }

var provocations = map[Cause]provocation{
	NameServerDown: {func(r *rig) {
		r.lone()
		r.config.NameServers = append(r.config.NameServers, r.listen(true).String())
	}, Warning, says(`"topics": 1`), nil},
	NameServersDisagree: {func(r *rig) {
		r.lone()
		r.config.NameServers = append(r.config.NameServers, r.startNameServer(0).Addr())
	}, Problem, says("does not know 127.0.0.1:", "as the leader of broker-a"), nil},
	NoBroker: {func(*rig) {}, Problem, says("none is known to 127.0.0.1:"), nil},
	BrokerUnregistered: {func(r *rig) {
		elsewhere := r.newNode("broker-a", func(c *broker.Config) { c.NameServers = []string{r.listen(true).String()} }).start()
		r.config.Servers = []string{elsewhere.running.Addr()}
	}, Problem, says("broker-a runs"), []Cause{NoBroker}},
	BrokerDown: {func(r *rig) { r.lone().stop() }, Problem, says("mqadmin cluster forget broker-a", "consumer groups and transactions on broker-a"), nil},
	AddressUnreachable: {func(r *rig) {
		r.newNode("broker-a", func(c *broker.Config) { c.AdvertisedPort = r.listen(true).Port }).start()
	}, Problem, says("brokerIP1", "consumer groups and transactions on broker-a"), nil},

	NoLeader: {func(r *rig) {
		nodes := r.three()
		nodes[1].stop()
		nodes[2].stop()
	}, Problem, says("is not heard by"), []Cause{ReplicaUnreachable}},
	TooFewReplicas: {func(r *rig) {
		r.three(func(c *broker.Config) { c.MinInSyncReplicas = 3 })[1].stop()
	}, Problem, says("minInSyncReplicas is 3"), []Cause{ReplicaUnreachable}},
	ReplicaFailed: {func(r *rig) {
		r.lone().disk.Fail(faultfs.Sync, "commitlog", syscall.EIO)
		r.send(1, 1)
	}, Problem, says("input/output error"), nil},
	ReplicaUnreachable: {func(r *rig) { r.three()[1].stop() }, Warning, says("mqadmin replica rm broker-a n"), nil},
	ReplicaCannotSave: {func(r *rig) {
		nodes := r.three()
		nodes[1].disk.Intercept(func(op faultfs.Op, path string) error {
			if op == faultfs.Create && strings.HasPrefix(filepath.Base(path), "replica") {
				return syscall.ENOSPC
			}
			return nil
		})
		_, err := r.admin.MoveLeader(r.Context(), "broker-a", nodes[2].config.SelfID)
		r.check(err)
		r.until("the SDK to tell of it too", func(Report) bool {
			set, _ := r.admin.Replicas(r.Context(), "broker-a")
			full, _ := set.Replica(nodes[1].config.SelfID)
			return full.CannotSave
		})
	}, Warning, says("cannot save its vote"), nil},
	ReplicaInDoubt: {func(r *rig) {
		nodes := r.three()
		nodes[1].stop()
		nodes[2].stop()
		nodes[2].config.StoreDir = r.TempDir()
		nodes[2].start()
	}, Warning, says("is in doubt, and votes only once"), []Cause{NoLeader, ReplicaUnreachable}},
	ReplicaUnfit: {func(r *rig) {
		n := r.lone()
		r.send(1, fileSize/8)
		files, err := filepath.Glob(filepath.Join(n.config.StoreDir, "commitlog", "0*"))
		r.check(err)
		log, err := os.OpenFile(files[0], os.O_WRONLY, 0)
		r.check(err)
		_, err = log.WriteAt([]byte("rot"), fileSize/16)
		r.check(errors.Join(err, log.Close()))
		if _, err := r.admin.MessageAt(r.Context(), client.Queue{Topic: orders, Broker: "broker-a"}, 0); err == nil {
			r.Fatal("the damaged message was served")
		}
	}, Problem, says("its log is damaged", "mqadmin store repair"), nil},
	ReplicaLagging: {func(r *rig) {
		r.three()[1].disk.Fail(faultfs.Allocate, "commitlog", syscall.ENOSPC)
		r.fillFiles()
	}, Warning, says("KiB behind that of n"), nil},
	DiskFull: {func(r *rig) {
		n := r.lone()
		n.connect().join("slow", orders).commit(0)
		r.fillFiles()
		n.disk.SetCapacity(n.disk.Used())
	}, Problem, says("held by group billing in topic orders", "mqadmin group info billing"), nil},
	DiskFilling: {func(r *rig) {
		n := r.lone()
		r.fillFiles()
		n.disk.SetCapacity(n.disk.Used() * 100 / 83)
	}, Warning, says("% full", "held by topic orders, which no group reads"), nil},

	UnknownTopic: {func(r *rig) {
		r.lone()
		r.config.Topic = "Order"
	}, Problem, says("there is a topic orders"), nil},
	TopicNotWritable: {func(r *rig) {
		r.lone().connect().setTopic(1, 1, remoting.PermRead)
		r.config.Topic = orders
	}, Problem, says("mqadmin topic edit orders --read-only=false"), nil},
	TopicNotReadable: {func(r *rig) {
		r.lone().connect().join("one", orders).setTopic(1, 1, remoting.PermWrite)
		r.send(1, 1)
		r.pass(time.Hour)
	}, Problem, says("perm 2"), nil},
	QueuesNotRead: {func(r *rig) { r.lone().connect().setTopic(2, 4, readWrite) }, Problem, says("--read-queues 4"), nil},

	UnknownGroup: {func(r *rig) {
		r.lone().connect().commit(0)
		r.config.Group = "biling"
	}, Problem, says("there is a group billing"), nil},
	SubscribedToNothing: {func(r *rig) { r.lone().connect().join("one", "odrers") }, Warning, says("there is a topic orders", "wanted by one"), nil},
	DuplicateClientID: {func(r *rig) {
		n := r.lone()
		n.connect().join("172.17.0.2@1", orders)
		n.connect().join("172.17.0.2@1", orders)
	}, Problem, says("172.17.0.2@1", "instanceName"), nil},
	SubscriptionMismatch: {func(r *rig) {
		r.lone()
		r.consume(client.Subscription{Group: billing, Topic: orders, Tags: []string{"paid"}}, succeed)
		r.consume(client.Subscription{Group: billing, Topic: orders, Tags: []string{"refunded"}}, succeed)
	}, Problem, says("paid", "refunded"), nil},
	GroupPaused: {func(r *rig) {
		r.lone().connect().join("one", orders)
		r.check(r.admin.UpdateGroup(r.Context(), billing, client.GroupChange{Paused: new(true)}))
		r.send(2, 1)
		r.pass(time.Hour)
	}, Warning, says("2 messages waiting", "mqadmin group resume billing"), nil},
	NoMember: {func(r *rig) {
		r.lone().connect().commit(0)
		r.send(3, 1)
		r.pass(time.Hour)
	}, Warning, says("broker-a/0 has 3 messages waiting, the oldest for 1h0m"), nil},
	LockOfGoneMember: {func(r *rig) {
		n := r.lone()
		crashed := n.connect().join("crashed", orders)
		crashed.ask(remoting.CodeLock, nil, remoting.LockRequest{Group: billing, ClientID: "crashed", Queues: []remoting.Queue{{Topic: orders}}})
		crashed.conn.Close()
		r.send(1, 1)
		r.consume(client.Subscription{Group: billing, Topic: orders, Ordered: true}, succeed)
	}, Warning, says(`locked by \"crashed\"`), nil},
	OrderedQueueStuck: {func(r *rig) {
		r.stickAtTheSecond(true, decline)
	}, Problem, says("mqadmin group skip billing orders broker-a/0", "mqadmin get orders broker-a/0@1"), nil},
	OffsetStuck: {func(r *rig) {
		r.stickAtTheSecond(false, func(context.Context, *client.Delivery) error {
			<-r.Context().Done()
			return nil
		})
	}, Problem, says("mqadmin get orders broker-a/0@1"), nil},
	FallingBehind: {func(r *rig) {
		member := r.lone().connect().join("slow", orders).commit(0)
		r.send(2, 1)
		r.pass(time.Hour)
		r.send(3, 1)
		member.commit(1)
	}, Warning, says("1 were consumed"), nil},
	ExpiredUnread: {func(r *rig) {
		r.lone(func(c *broker.Config) { c.Retention = time.Hour }).connect().commit(0)
		r.fillFiles()
		r.pass(2 * time.Hour)
	}, Warning, says("broker-a/0 has lost"), []Cause{NoMember}},
	DeadLetters: {func(r *rig) {
		r.lone()
		r.send(1, 1)
		r.consume(client.Subscription{Group: billing, Topic: orders, MaxAttempts: 1}, decline)
	}, Warning, says("1 dead letter on broker-a", "mqadmin dlq redrive billing"), nil},

	TransactionsExhausted: {func(r *rig) {
		r.lone(func(c *broker.Config) {
			c.TransactionTimeout, c.TransactionCheckInterval, c.TransactionCheckMax = time.Millisecond, time.Millisecond, 1
		})
		r.leaveUndecided()
	}, Problem, says("mqadmin tx ls orders --exhausted --group checkout"), nil},
	TransactionsUnasked: {func(r *rig) {
		r.lone()
		r.check(r.leaveUndecided().Close(r.Context()))
		r.until("the producer to have left", func(report Report) bool {
			r.pass(time.Minute)
			return len(report.Findings) > 0
		})
	}, Warning, says("1 transaction whose check-back is overdue"), nil},
}

func (r *rig) stickAtTheSecond(ordered bool, stick func(context.Context, *client.Delivery) error) {
	r.lone()
	r.send(3, 1)
	r.consume(client.Subscription{Group: billing, Topic: orders, Ordered: ordered}, func(ctx context.Context, d *client.Delivery) error {
		if d.Offset == 1 {
			return stick(ctx, d)
		}
		return nil
	})
	r.awaitLag(2)
	r.pass(time.Hour)
}

func (r *rig) awaitLag(messages int64) {
	r.Helper()
	r.until("the lag", func(Report) bool {
		lag, err := r.admin.Lag(r.Context(), billing)
		return err == nil && len(lag.Queues) > 0 && lag.Messages == messages
	})
}

func (r *rig) leaveUndecided() *client.Client {
	unsure := func(context.Context, client.Tx) error { return errDeclined }
	producer := r.dial(client.Config{TxGroup: "checkout", TxCheck: unsure})
	if _, err := producer.SendTx(r.Context(), client.Message{Topic: orders, Body: []byte("x")}, unsure); !errors.Is(err, client.ErrOutcomeUnknown) {
		r.Fatalf("SendTx() = %v, want an unknown outcome", err)
	}
	return producer
}

func TestEachCauseIsNamedWhenItIsProvoked(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup // They mostly wait, so they run at once however few the processors are.
	defer all.Wait()
	for _, cause := range causes {
		test := func(t *testing.T) {
			p, has := provocations[cause]
			if !has {
				t.Fatal("nothing provokes it")
			}
			r := startRig(t)
			p.provoke(r)
			report := r.await(append(p.with, cause)...)
			r.says(report, p.says...)
			f := report.Findings[slices.IndexFunc(report.Findings, func(f Finding) bool { return f.Cause == cause })]
			if f.Severity != p.severity || f.Summary == "" || len(f.Evidence) == 0 || f.Cure == "" {
				t.Errorf("want a %s with evidence and a cure, and got %+v", p.severity, f)
			}
		}
		all.Go(func() { t.Run(string(cause), test) })
	}
}
