//go:build long

package broker_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/remoting"
)

// capMemory makes the kernel refuse the running process more than so many MiB of private memory, which ends it.
func (p *process) capMemory(mebibytes uint64) {
	p.t.Helper()
	must(p.t, unix.Prlimit(p.running.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: mebibytes << 20, Max: mebibytes << 20}, nil))
	peak := p.watchMemory()
	p.t.Cleanup(func() { p.t.Logf("private memory at its peak: %d MiB, under a cap of %d", peak()>>20, mebibytes) })
}

// all makes so many requests, none of which may fail.
func (c *conn) all(count int, request func(n int) remoting.Request) {
	c.t.Helper()
	_, err := c.pump(0, count, 1024, request)
	must(c.t, err)
}

func (c *conn) wantQuota(request remoting.Request, words ...string) {
	c.t.Helper()
	wantRefusal(c.t, <-c.begin(request), remoting.QuotaExceeded, words...)
}

// await repeats a request until it succeeds.
func (c *conn) await(what string, request remoting.Request) {
	c.t.Helper()
	eventually(c.t, what, func() bool { return <-c.begin(request) == nil })
}

func deletingGroup(name string) remoting.Request {
	return remoting.Request{Code: remoting.CodeDeleteGroup, Header: &remoting.DeleteGroupHeader{Group: name, CleanOffsets: true}}
}

func deletingTopic(name string) remoting.Request {
	return remoting.Request{Code: remoting.CodeDeleteTopic, Header: &remoting.TopicHeader{Topic: name}}
}

func committing(group, topic string, queue int) remoting.Request {
	return remoting.Request{Code: remoting.CodeCommitOffset, Header: &remoting.CommitOffsetHeader{Group: group, Topic: topic, QueueID: int32(queue)}}
}

func TestLongLimits(t *testing.T) {
	program := buildBroker(t)
	for _, c := range []struct {
		name      string
		mebibytes uint64
		run       func(*testing.T, *process)
		flags     []string
	}{
		{"sizes", 256, func(_ *testing.T, p *process) { p.probeSizeLimits(4 << 20) }, nil},
		{"the largest sizes", 512, func(_ *testing.T, p *process) { p.probeSizeLimits(15 << 20) }, []string{"--maxMessageSize=15MiB"}},
		{"topics, groups and queues", 3072, fillTopicsAndGroups, []string{"--mappedFileSizeCommitLog=384MiB"}},
		{"offsets and locks", 4096, fillOffsetsAndLocks, nil},
		{"subscriptions", 2048, fillSubscriptions, nil},
		{"filters", 2048, fillFilters, nil},
		{"held pulls", 3072, fillHeldPulls, nil},
		{"producers", 1024, fillProducers, nil},
		{"deduplication keys", 1536, fillDeduplicationKeys, nil},
		{"imports", 512, fillImports, nil},
		{"parked bytes", 256, fillAGibibyteOfTimers, []string{"--maxParkedBytes=1GiB"}},
		{"connections", 1024, fillConnections, nil},
		{"large requests", 1024, stallLargeRequests, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := startProcess(t, program, c.flags...)
			p.capMemory(c.mebibytes)
			p.send(order("before").to(orders, 2))
			c.run(t, p)
			p.send(order("after").to(orders, 2))
			if kept := bodiesOf(p.records(orders, 2)); p.figure("commitLogMinOffset") == 0 {
				wantBodies(t, "the queue", kept, "before", "after")
			}
			p.stop() // With a checkpoint.
		})
	}
}

func (p *process) wantLists(topics, groups int) {
	p.t.Helper()
	const builtIn = 3
	nameServer := dial(p.t, strings.TrimPrefix(p.command[2], "--namesrvAddr="), remoting.JSON)
	eventually(p.t, "the NameServer lists every topic", func() bool {
		var list remoting.TopicList
		nameServer.ask(remoting.CodeListTopics, nil, nil, &list)
		return len(list.Topics) == topics+builtIn
	})
	var list remoting.GroupConfigs
	if p.ask(remoting.CodeListGroups, nil, nil, &list); len(list.Groups) != groups {
		p.t.Errorf("%d groups are listed, want %d", len(list.Groups), groups)
	}
}

// All have the longest names, and every queue has a message.
func fillTopicsAndGroups(t *testing.T, p *process) {
	const queues = decide.MaxAllQueues / decide.MaxTopics
	topic, group := func(n int) string { return padded(n, 127) }, func(n int) string { return padded(n, 120) }
	failed := p.send(order("failed"))
	p.createTopic(orders, queues, "")
	p.all(decide.MaxTopics-1, func(n int) remoting.Request { return topicRequest(topic(n), queues, "") })
	p.wantQuota(topicRequest("more", 1, ""), "40000 topics", "delete some")
	p.wantQuota(topicRequest(orders, queues+1, ""), "1000000 queues")
	p.all((decide.MaxTopics-1)*queues, func(n int) remoting.Request { return order("x").to(topic(n/queues), int32(n%queues)).request() })

	p.all(decide.MaxGroups, func(n int) remoting.Request { return p.groupRequest(group(n)) })
	p.wantQuota(p.groupRequest("more"), "40000 consumer groups", "delete some")
	p.all(decide.MaxCopyTopics, func(n int) remoting.Request { // A retry and a dead letter for each.
		return remoting.Request{Code: remoting.CodeSendBack, Header: &remoting.SendBackHeader{
			Position: failed.position, Group: group(n / 2), DelayLevel: int32(n%2*19 - 1),
		}}
	})
	p.wantQuota(topicRequest("%DLQ%nobody", 1, ""), "80000 topics of retries", "groups are gone")
	p.wantLists(decide.MaxTopics+decide.MaxCopyTopics, decide.MaxGroups)
	p.wantQueue(orders, 2, "before")
	p.wantQueue(topic(7), queues-1, "x")

	// Retention carries it all, so that the rest of the log is enough.
	created := p.figure("commitLogMaxOffset")
	p.all(200, func(int) remoting.Request { return order(strings.Repeat("x", 1<<20)).request() })
	must(t, <-dial(t, p.Address(), remoting.JSON).begin(remoting.Request{Code: remoting.CodeUpdateBrokerConfig, Body: []byte("fileReservedTime=1ms")}))
	began := time.Now()
	for ; p.figure("commitLogMinOffset") < created; time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > 10*patience { // A trim reads from every queue.
			t.Fatal("gave up waiting until the first file goes")
		}
	}
	t.Logf("the trim took %v", time.Since(began).Round(time.Second))
	p.kill()
	must(t, os.RemoveAll(filepath.Join(p.dir, "consumequeue")))
	p.start()
	p.wantLists(decide.MaxTopics+decide.MaxCopyTopics, decide.MaxGroups)
	p.wantQuota(topicRequest("more", 1, ""), "40000 topics")

	must(t, errors.Join(<-p.begin(deletingTopic(topic(0))), <-p.begin(deletingGroup(group(0)))))
	p.wantQuota(p.groupRequest("more"), "80000 topics of retries")
	must(t, <-p.begin(deletingTopic(remoting.RetryTopic(group(0)))))
	must(t, errors.Join(<-p.begin(topicRequest("more", queues, "")), <-p.begin(p.groupRequest("more"))))
}

func fillOffsetsAndLocks(t *testing.T, p *process) {
	const queues = 1000
	p.createTopic(orders, queues, "")
	locking := func(n int) remoting.Request {
		request := remoting.LockRequest{Group: padded(n, 4), ClientID: "member", LeaseMillis: 600_000}
		for queue := range int32(queues) {
			request.Queues = append(request.Queues, remoting.Queue{Topic: orders, QueueID: queue})
		}
		return p.withBody(remoting.CodeLock, request)
	}
	p.all(decide.MaxOffsets, func(n int) remoting.Request { return committing(padded(n/queues, 4), orders, n%queues) })
	p.wantQuota(committing(billing, orders, 0), "1000000 pairs", "delete groups")
	p.send(order("a backlog")) // So that the member would choose its own start.
	must(t, <-p.begin(p.subscribing(billing, 1, "TRUE")))
	p.wantQuota(remoting.Request{Code: remoting.CodeGetOffset, Header: &remoting.GetOffsetHeader{Group: billing, Topic: orders}}, "1000000 pairs")
	must(t, p.try(remoting.CodeCommitOffset, &remoting.CommitOffsetHeader{Group: "0001", Topic: orders, QueueID: 2, Offset: 1}, nil))

	_, err := p.pump(0, decide.MaxLocks/queues, 4, locking)
	must(t, err)
	p.wantQuota(locking(queues), "1000000 queues locked")
	must(t, <-p.begin(locking(1))) // A renewal.

	must(t, <-p.begin(deletingGroup("0000")))
	p.await("the group's offsets are swept up", committing(billing, orders, 0))
	p.await("its locks are", locking(queues))
}

// join has so many new connections send a heartbeat each.
func (p *process) join(count int, heartbeat func(n int) remoting.Request) (members []*conn) {
	p.t.Helper()
	for n := range count {
		members = append(members, dial(p.t, p.Address(), remoting.Msgpack))
		must(p.t, <-members[n].begin(heartbeat(n)))
	}
	return members
}

func fillMembers(t *testing.T, p *process, count int, heartbeat func(n int) remoting.Request, words ...string) {
	members, more := p.join(count, heartbeat), p.subscribing(billing, 1, "TRUE")
	p.wantQuota(more, words...)
	must(t, <-members[1].begin(heartbeat(1)))
	members[0].Close()
	p.await("a member that leaves makes room", more)
}

func fillSubscriptions(t *testing.T, p *process) {
	fillMembers(t, p, 100, func(n int) remoting.Request { return p.subscribing(padded(n, 4), 10_000, "") }, "1000000 subscriptions", "stop clients")
}

func fillFilters(t *testing.T, p *process) {
	fillMembers(t, p, 32, func(n int) remoting.Request { return p.subscribing(padded(n, 4), 16, conditionOf(64<<10)) }, "32 MiB of filters", "shorten")
}

// holding returns a pull that waits for the first message in a queue of orders.
func holding(queue int32) remoting.Request {
	h := pullOf(orders, queue, 0)
	h.Flags, h.SuspendMillis = remoting.PullSuspend, time.Minute.Milliseconds()
	return remoting.Request{Code: remoting.CodePull, Header: h}
}

// hold sends so many pulls for queue 0, and returns where their answers arrive.
func (p *process) hold(count int) <-chan error {
	answers := make(chan error, count)
	var c *conn
	for n := range count {
		if n%10_000 == 0 {
			c = dial(p.t, p.Address(), remoting.Msgpack)
		}
		must(p.t, c.Go(p.t.Context(), holding(0), 0, func(reply *remoting.Frame, err error) {
			if err == nil && reply.Status() != remoting.StatusSuccess {
				err = errors.New("a pull found no message")
			}
			answers <- err
		}))
	}
	return answers
}

func fillHeldPulls(t *testing.T, p *process) {
	const most = 200_000
	answers := p.hold(most + 1)
	wantRefusal(t, receive(t, answers), remoting.Busy, "200000 pulls", "fewer queues")
	must(t, <-p.begin(holding(2))) // It finds a message.
	must(t, errors.Join(<-p.begin(p.subscribing(billing, 1, "")), <-p.begin(topicRequest("new", 1, ""))))
	p.send(order("awaited"))
	for range most {
		must(t, receive(t, answers))
	}
	next := p.begin(holding(1))
	p.send(order("next").to(orders, 1))
	must(t, <-next)
}

func producing(n int) remoting.Request {
	return batch(remoting.ProduceHeader{ProducerID: uint64(n + 1), Sequence: 1, Floor: 1, TimeoutMillis: 600_000}, order("x"))
}

func fillProducers(t *testing.T, p *process) {
	p.all(decide.MaxStreams, producing)
	p.wantQuota(producing(decide.MaxStreams), "262144 pairs", "use one client")
	p.produce(sequenced(1, 2, 1), order("x"))
	if stored := p.end(orders, 0); stored != decide.MaxStreams+1 {
		t.Errorf("%d messages are stored", stored)
	}
}

func keyedPayments(n int) remoting.Request {
	messages := make([]message, batchSize)
	for i := range messages {
		messages[i] = payment("x", strconv.Itoa(n*batchSize+i))
	}
	return batch(remoting.ProduceHeader{}, messages...)
}

func fillDeduplicationKeys(t *testing.T, p *process) {
	p.createPayments(time.Hour)
	p.all(decide.MaxDedupKeys/batchSize, keyedPayments)
	p.wantQuota(payment("x", "new").request(), "1000000 deduplication keys", remoting.AttributeDedupWindow)
	p.send(payment("a repeat", "0"))
	p.send(order("a timer without a key").to(payments, 1).after(time.Hour))
	if stored := p.end(payments, 0); stored != decide.MaxDedupKeys {
		t.Errorf("%d messages are stored", stored)
	}
}

func fillImports(t *testing.T, p *process) {
	const most = 262_144
	feeding := func(n int) remoting.Request {
		return p.withBody(remoting.CodeFeed, remoting.Feed{Topic: orders, Name: strconv.Itoa(n), Mark: remoting.FeedMark{Number: 1}, Records: fedTo(0, "x")})
	}
	p.all(most, feeding)
	p.wantQuota(feeding(most), "262144 imports", "delete topics")
	if result, err := p.feed("0", 1, 2, fedTo(0, "x")); !result.Stored {
		t.Errorf("a known feed cannot go on: %v", err)
	}
}

func fillAGibibyteOfTimers(t *testing.T, p *process) {
	timer := order(strings.Repeat("x", 1<<20-1024)).after(time.Hour).request()
	taken, err := p.pump(0, 2000, 1, func(int) remoting.Request { return timer })
	if wantRefusal(t, err, remoting.QuotaExceeded, "raise maxParkedBytes"); taken != 1024 {
		t.Errorf("%d timers were taken", taken)
	}
	p.wantFigure("pendingTimers", 1024)
}

// connect returns a bare connection and the outcome of its first request.
func (p *process) connect() (net.Conn, error) {
	socket, err := net.Dial("tcp", p.Address())
	must(p.t, err)
	p.t.Cleanup(func() { _ = socket.Close() })
	_, err = socket.Write(frameOf(p.t, remoting.Msgpack, 1, remoting.Request{Code: remoting.CodeMaxOffset, Header: &remoting.QueueHeader{Topic: orders}}))
	must(p.t, errors.Join(err, socket.SetReadDeadline(time.Now().Add(patience))))
	reply, err := remoting.NewReader(socket).Next()
	if err != nil {
		return socket, err
	}
	return socket, reply.Err()
}

// The limit is lower where the machine's on open files is.
func fillConnections(t *testing.T, p *process) {
	first, err := p.connect()
	open := 1 // The process's own.
	for ; err == nil && open <= 20_000; open++ {
		_, err = p.connect()
	}
	wantRefusal(t, err, remoting.Busy, fmt.Sprint(open, " connections"), "share clients")
	t.Logf("%d connections", open)
	must(t, first.Close())
	eventually(t, "there is room again", func() bool {
		_, err := p.connect()
		return err == nil
	})
}

// Two hundred clients each stop just short of the end of a largest frame, which would take over 3 GiB.
func stallLargeRequests(t *testing.T, p *process) {
	frame := frameOf(t, remoting.Msgpack, 2, order(strings.Repeat("x", remoting.MaxFrameSize-200)).request())
	var writers sync.WaitGroup
	var sockets []net.Conn
	for range 200 {
		socket, err := p.connect()
		must(t, err)
		sockets = append(sockets, socket)
		writers.Go(func() { _, _ = socket.Write(frame[:len(frame)-1]) }) // It ends with the socket.
	}
	eventually(t, "a stalled client is cut off", func() bool {
		p.end(orders, 0)
		return p.log.has("arrives too slowly")
	})
	for _, socket := range sockets {
		must(t, socket.Close())
	}
	writers.Wait()
	p.send(order(strings.Repeat("x", 4<<20)))
}
