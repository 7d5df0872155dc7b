package broker_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// The queues of a story.
var (
	plainQueue, streamQueue = queueName{orders, 0}, queueName{orders, 1}
	halfQueue, timerQueue   = queueName{orders, 2}, queueName{orders, 3}
	paymentQueue            = queueName{payments, 0}
	passingQueue            = queueName{"passing", 0}
)

type queueName struct {
	topic  string
	number int32
}

// books are what a broker must hold at one point of a story. Messages go by their labels.
type books struct {
	topics   []string
	queues   map[queueName][]string
	expired  map[queueName][]string // The beginnings of the queues that retention may take.
	halves   []string
	timers   []timer // Soonest first.
	offset   int64
	locks    int
	sequence uint64
	keys     int
}

type timer struct {
	label string
	due   int64
}

func (b books) clone() books {
	b.topics, b.queues, b.halves, b.timers = slices.Clone(b.topics), maps.Clone(b.queues), slices.Clone(b.halves), slices.Clone(b.timers)
	return b
}

func (b *books) add(q queueName, label string) { b.queues[q] = append(slices.Clip(b.queues[q]), label) }

func (b *books) fire() {
	b.add(timerQueue, b.timers[0].label)
	b.timers = b.timers[1:]
}

func (b *books) settle(label string, outcome remoting.Outcome) {
	if b.halves = slices.DeleteFunc(b.halves, func(h string) bool { return h == label }); outcome == remoting.OutcomeCommit {
		b.add(halfQueue, label)
	}
}

// labelled returns a message that is long enough to lie across pages, one time in three.
func labelled(q queueName, label string) message {
	return order(fmt.Sprintf("%-1300s", label)).to(q.topic, q.number)
}

func labelsOf(bodies []string) []string { return strings.Fields(strings.Join(bodies, " ")) }

// A story takes a lone broker through every kind of request, and through rolls, trims, checkpoints and restarts.
type story struct {
	*rig
	steps  stepper
	halves map[string]half
	ends   []int64 // Of the log, once each of the books was acknowledged.

	mu       sync.Mutex
	books    []books // One more after each change, from before it is asked for.
	promised int     // The last of them that a power loss may not undo.
}

func newStory(r *rig) *story {
	return &story{
		rig: r, steps: stepper{member: "owner"}, halves: map[string]half{},
		ends: []int64{0}, books: []books{{queues: map[queueName][]string{}, offset: remoting.NoOffset}},
	}
}

// bounds returns the first and the last books that a power loss could leave now.
func (s *story) bounds() (first, last int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.promised, len(s.books) - 1
}

func (s *story) latest() books { return s.books[len(s.books)-1] }

func (s *story) expect(change func(*books)) {
	next := s.latest().clone()
	change(&next)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.books = append(s.books, next)
}

// acknowledged follows the answers to all that was expected.
func (s *story) acknowledged() {
	log := s.broker.Engine().State.Store.Log()
	for len(s.ends) < len(s.books) {
		s.ends = append(s.ends, log.End().Position)
	}
	promised := len(s.books) - 1
	if s.config.FlushDiskType == broker.AsyncFlush {
		unsynced, _ := slices.BinarySearch(s.ends, log.Synced().Position+1)
		promised = unsynced - 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.promised = promised
}

const (
	chapters      = 3
	chapterLength = 2 * time.Minute // Longer than the retention.
	month         = 30 * 24 * time.Hour
)

// tell calls between after each answer.
func (s *story) tell(between func()) {
	run := func(acts ...func()) {
		for _, act := range acts {
			act()
			s.acknowledged()
			between()
		}
	}
	run(s.start, s.creating(orders, 4), s.creating(invoices, 2), s.creating(filler, 1), s.creatingPayments, s.locking)
	for chapter := range chapters {
		now := func(name string) string { return fmt.Sprint(name, "-", chapter) }
		run(s.sending(now("plain"), 1), s.sendingOnce, s.paying, s.stepping, s.creating(passingQueue.topic, 1), s.passing(now("passing")))
		run(s.preparing(now("kept")), s.preparing(now("withdrawn")), s.preparing(now("kept-late")), s.preparing(now("withdrawn-late")))
		run(s.timing(now("soon"), chapterLength/2), s.timing(now("later"), 3*chapterLength/2+time.Second), s.timing(now("far"), month))
		run(s.timing(now("recalled"), month), s.flush)
		run(s.deciding(now("kept"), remoting.OutcomeCommit), s.deciding(now("withdrawn"), remoting.OutcomeRollback))
		if chapter > 0 { // These have been carried, and are in parks.db.
			before := func(name string) string { return fmt.Sprint(name, "-", chapter-1) }
			run(s.deciding(before("kept-late"), remoting.OutcomeCommit), s.deciding(before("withdrawn-late"), remoting.OutcomeRollback))
			run(s.recalling(before("recalled")))
		}
		if chapter == 1 {
			run(s.killing)
		}
		run(s.sending(now("burst"), inFlight), s.committing, s.deletingPassing, s.sendingOnce)
		end := s.figure("commitLogMaxOffset")
		run(s.filling(now("one")), s.filling(now("other")), s.waiting, func() { s.awaitTrim(end) })
		if chapter == 1 {
			run(s.restart)
		}
	}
}

func (s *story) creating(topic string, queues int32) func() {
	return func() {
		s.expect(func(b *books) { b.topics = append(b.topics, topic) })
		s.createTopic(topic, queues, "")
	}
}

func (s *story) creatingPayments() {
	s.expect(func(b *books) { b.topics = append(b.topics, payments) })
	s.createPayments(24 * time.Hour)
}

func (s *story) locking() {
	s.expect(func(b *books) { b.locks++ })
	s.lock(s.steps.member, 0)
}

const sharedKey = "key"

func (s *story) sending(label string, count int) func() {
	return func() {
		var answers []<-chan error
		for i := range count {
			label := fmt.Sprint(label, ".", i)
			s.expect(func(b *books) { b.add(plainQueue, label) })
			answers = append(answers, s.begin(labelled(plainQueue, label).with(record.PropertyKeys, sharedKey).request()))
		}
		for _, answer := range answers {
			must(s.t, receive(s.t, answer))
		}
	}
}

// filling sends what takes two writes, and no file holds twice.
func (s *story) filling(label string) func() {
	return func() {
		s.expect(func(b *books) { b.add(queueName{filler, 0}, label) })
		s.send(order(fmt.Sprintf("%-*s", fileSize/2+1000, label)).to(filler, 0))
	}
}

func (s *story) passing(label string) func() {
	return func() {
		s.expect(func(b *books) { b.add(passingQueue, label) })
		s.send(labelled(passingQueue, label))
	}
}

func (s *story) deletingPassing() {
	s.expect(func(b *books) {
		b.topics = slices.DeleteFunc(b.topics, func(topic string) bool { return topic == passingQueue.topic })
		delete(b.queues, passingQueue)
	})
	must(s.t, s.try(remoting.CodeDeleteTopic, &remoting.TopicHeader{Topic: passingQueue.topic}, nil))
}

func (b *books) sendOnce() {
	b.sequence++
	b.add(streamQueue, fmt.Sprint("sequence-", b.sequence))
}

func (c *conn) sendOnce(sequence uint64) produced {
	c.t.Helper()
	h := sequenced(1, sequence, 1)
	h.TimeoutMillis = time.Hour.Milliseconds()
	return c.produce(h, labelled(streamQueue, fmt.Sprint("sequence-", sequence)))
}

func (s *story) sendingOnce() {
	s.expect((*books).sendOnce)
	s.sendOnce(s.latest().sequence)
}

func (b *books) pay() {
	b.keys++
	b.add(paymentQueue, fmt.Sprint("invoice-", b.keys))
}

func (c *conn) pay(number int) {
	c.t.Helper()
	label := fmt.Sprint("invoice-", number)
	c.send(labelled(paymentQueue, label).with(record.PropertyDedupKey, label))
}

func (s *story) paying() {
	s.expect((*books).pay)
	s.pay(s.latest().keys)
}

func (s *story) stepping() {
	from := s.latest().offset
	label := fmt.Sprint("output-", from+1)
	s.expect(func(b *books) {
		b.offset++
		b.add(queueName{invoices, 0}, label)
		b.add(queueName{invoices, 1}, label)
	})
	s.steps.conn = s.conn
	must(s.t, s.steps.take(s.steps.step(from, from+1, labelled(queueName{invoices, 0}, label), labelled(queueName{invoices, 1}, label))))
}

func (s *story) committing() {
	s.expect(func(b *books) { b.offset += inFlight / 2 })
	must(s.t, s.commit(0, s.latest().offset))
}

func (s *story) preparing(label string) func() {
	return func() {
		s.expect(func(b *books) { b.halves = append(b.halves, label) })
		s.halves[label] = s.sendHalf(labelled(halfQueue, label), label)
	}
}

func (s *story) deciding(label string, outcome remoting.Outcome) func() {
	return func() {
		s.expect(func(b *books) { b.settle(label, outcome) })
		must(s.t, s.decide(s.halves[label], outcome))
	}
}

func (s *story) timing(label string, delay time.Duration) func() {
	return func() {
		s.expect(func(b *books) {
			b.timers = append(b.timers, timer{label, s.now() + delay.Milliseconds()})
			slices.SortStableFunc(b.timers, func(a, b timer) int { return cmp.Compare(a.due, b.due) })
		})
		s.send(labelled(timerQueue, label).after(delay).with(record.PropertyKeys, label))
	}
}

func (s *story) recalling(label string) func() {
	return func() {
		s.expect(func(b *books) { b.timers = slices.DeleteFunc(b.timers, func(t timer) bool { return t.label == label }) })
		s.ask(remoting.CodeRecallByKey, nil, remoting.RecallRequest{Topic: orders, Key: label}, nil)
	}
}

// waiting lets timers fall due, and all that is stored grow old.
func (s *story) waiting() {
	s.expect(func(b *books) { b.expired = maps.Clone(b.queues) })
	for s.latest().timers[0].due < s.now()+chapterLength.Milliseconds() {
		s.expect((*books).fire)
	}
	s.advance(chapterLength)
	s.awaitFigure("pendingTimers", int64(len(s.latest().timers)))
}

// flush stands in for the background sync, which would leave little to lose.
func (r *rig) flush() {
	_, err := r.broker.Engine().State.Store.Log().Sync()
	must(r.t, err)
}

// killing makes the story pass through a recovery.
func (s *story) killing() {
	s.crash()
	must(s.t, fs.WalkDir(os.DirFS(s.config.StoreDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || name == parksFile || name == "lock" {
			return err
		}
		file, err := s.disk.Open(s.path(name)) // The disk knows only the files that it has been shown since.
		if err != nil {
			return err
		}
		return file.Close()
	}))
	s.start()
}

// An outline is enough to tell one of a story's books from another.
type outline struct {
	topics, halves, timers, ends string
	offset                       int64
	locks                        int
}

func sortedText(items []string) string { return strings.Join(slices.Sorted(slices.Values(items)), " ") }

func (b books) outline() outline {
	var timers, ends []string
	for _, t := range b.timers {
		timers = append(timers, t.label)
	}
	for q, labels := range b.queues {
		ends = append(ends, fmt.Sprint(q, len(labels)))
	}
	return outline{sortedText(b.topics), sortedText(b.halves), sortedText(timers), sortedText(ends), b.offset, b.locks}
}

func (r *rig) outline() outline {
	r.t.Helper()
	s := r.broker.Engine().State
	var topics, ends []string
	for _, topic := range s.Topics.Select(nil) {
		topics = append(topics, topic.Name)
		for number := range topic.Queues() {
			if end := r.end(topic.Name, number); end > 0 {
				ends = append(ends, fmt.Sprint(queueName{topic.Name, number}, end))
			}
		}
	}
	offset := int64(remoting.NoOffset)
	if s.Offsets.Len() > 0 {
		offset = r.committed(0)
	}
	halves, timers := slices.Collect(maps.Keys(r.parkedIDs(remoting.ParkedHalf))), slices.Collect(maps.Keys(r.parkedIDs(remoting.ParkedTimer)))
	return outline{sortedText(topics), sortedText(halves), sortedText(timers), sortedText(ends), offset, s.Locks.Len()}
}

// parkedIDs returns them by label.
func (r *rig) parkedIDs(kind remoting.ParkedKind) map[string]int64 {
	r.t.Helper()
	ids := map[string]int64{}
	for _, m := range r.parked(kind) {
		label := strings.TrimSpace(string(record.View(m.Record).Body()))
		if _, twice := ids[label]; twice {
			r.t.Fatalf("%s is parked twice", label)
		}
		ids[label] = m.ID
	}
	return ids
}

// wantBooks checks every message.
func (r *rig) wantBooks(b books) {
	r.t.Helper()
	if got, want := r.outline(), b.outline(); got != want {
		r.t.Fatalf("the broker has\n%+v, want\n%+v", got, want)
	}
	for q, labels := range b.queues {
		kept := labelsOf(bodiesOf(r.records(q.topic, q.number)))
		trimmed := min(max(0, len(labels)-len(kept)), len(b.expired[q]))
		wantBodies(r.t, fmt.Sprint("queue ", q), kept, labels[trimmed:]...)
		if q == plainQueue {
			slices.Reverse(kept)
			wantBodies(r.t, "the index", labelsOf(r.find(byKey(sharedKey))), kept...)
		}
	}
}

// audit starts on what a power loss has left, and wants one of the books. Then it does what clients would: it repeats
// sends, goes on, and commits the halves. After one more power loss, all timers fall due.
func (r *rig) audit(allowed []books) {
	r.t.Helper()
	r.start()
	found := r.outline()
	at := len(allowed) - 1
	for ; allowed[at].outline() != found; at-- {
		if at == 0 {
			r.t.Fatalf("the broker has\n%+v, want something from\n%+v to\n%+v", found, allowed[0].outline(), allowed[len(allowed)-1].outline())
		}
	}
	b := allowed[at].clone()
	r.wantBooks(b)

	if slices.Contains(b.topics, payments) {
		b.sendOnce()
		for sequence := range b.sequence {
			if got := r.sendOnce(sequence + 1); got.QueueOffset != int64(sequence) {
				r.t.Errorf("send %d is answered with offset %d", sequence+1, got.QueueOffset)
			}
		}
		b.pay()
		for number := range b.keys {
			r.pay(number + 1)
		}
	}
	for label, id := range r.parkedIDs(remoting.ParkedHalf) {
		b.settle(label, remoting.OutcomeCommit)
		must(r.t, r.decide(half{id, label, checkout}, remoting.OutcomeCommit))
	}

	if r.config.FlushDiskType == broker.AsyncFlush {
		r.flush()
	}
	r.losePower(nil)
	r.advance(2 * month)
	r.start()
	for len(b.timers) > 0 {
		b.fire()
	}
	r.awaitFigure("pendingTimers", 0)
	r.wantBooks(b)
	r.losePower(nil) // A stop would wait for parks.db.
}
