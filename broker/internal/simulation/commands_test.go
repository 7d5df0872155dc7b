package simulation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

var rules = &decide.Policy{AutoCreateGroups: true, MaxParkedBytes: 1 << 30, MaxDelay: time.Hour, TransactionTimeout: gracePeriod * time.Millisecond}

// A command is one request, for the product and for the model.
type command struct {
	text   string
	size   int
	decide func(*decide.Draft) error
	answer func() string // Of a success; nil if that is only done.
	expect func(*model) string
}

// oneOf scatters rapid's draws, which favour small numbers, so that a choice that is listed twice comes about twice as often.
// A failure still shrinks towards the first.
func oneOf[T any](t *trial, choices ...T) T {
	return choices[rapid.Uint64().Draw(t.rapid, "choice")*0x9e3779b97f4a7c15>>32%uint64(len(choices))]
}

func (t *trial) topic() string    { return oneOf(t, "orders", "orders", "orders", "payments") }
func (t *trial) group() string    { return oneOf(t, "billing", "billing", "billing", "audit") }
func (t *trial) member() string   { return oneOf(t, "first", "first", "second") }
func (t *trial) queue() queueName { return queueName{t.topic(), oneOf[int32](t, 0, 0, 0, 1)} }
func (t *trial) use() use         { return use{t.queue(), t.group()} }

// commands draws one command, or a few that race.
func (t *trial) commands(m *machine) []command {
	return oneOf(t,
		t.send, t.send, t.sendOnce, t.sendOnce, t.sendOnce, t.settlePark, t.settlePark, t.settlePark,
		t.moveOffset, t.moveOffset, t.lock, t.takeStep, t.takeStep, t.administer,
	)(m)
}

func (t *trial) administer(*machine) []command {
	topic, group := t.topic(), t.group()
	config, onlyNew := modelTopic{oneOf[int32](t, 2, 2, 1), oneOf[int64](t, 1000, 10, 0)}, oneOf(t, false, true)
	deleteTopic := command{
		text:   "delete topic " + topic,
		decide: func(d *decide.Draft) error { return decide.DeleteTopic(d, topic) },
		expect: func(m *model) string { return m.deleteTopic(topic) },
	}
	create := putTopic(topic, config, onlyNew)
	return oneOf(t, []command{create}, []command{create}, []command{deleteTopic}, []command{deleteTopic, create}, []command{{
		text:   "put group " + group,
		decide: func(d *decide.Draft) error { return rules.UpsertGroup(d, remoting.DefaultGroupConfig(group)) },
		expect: func(m *model) string { return m.putGroup(group) },
	}}, []command{{
		text:   "delete group " + group,
		decide: func(d *decide.Draft) error { return decide.DeleteGroup(d, group) },
		expect: func(m *model) string { return m.deleteGroup(group, false) },
	}}, []command{{
		text:   "shelve group " + group,
		decide: func(d *decide.Draft) error { return decide.ShelveGroup(d, group) },
		expect: func(m *model) string { return m.deleteGroup(group, true) },
	}})
}

func putTopic(name string, config modelTopic, onlyNew bool) command {
	h := remoting.UpsertTopicHeader{
		Topic: name, ReadQueues: config.queues, WriteQueues: config.queues, Perm: remoting.PermRead | remoting.PermWrite,
		Attributes: fmt.Sprintf("+%s=%d", remoting.AttributeDedupWindow, config.window), CreateOnly: onlyNew,
	}
	return command{
		text:   fmt.Sprint("put topic ", name, config, onlyNew),
		decide: func(d *decide.Draft) error { return decide.UpsertTopic(d, h) },
		expect: func(m *model) string { return m.putTopic(name, config, onlyNew) },
	}
}

// compose returns a send of new messages. The larger ones fill a batch.
func (t *trial) compose(q queueName) (s *decide.Send, letters []letter) {
	s = &decide.Send{Topic: q.topic, Queue: q.number}
	for range oneOf(t, 1, 1, 3) {
		l := letter{fmt.Sprint("m", t.number()), oneOf(t, "", "", "a", "b"), oneOf[int64](t, 0, 0, 0, 5), oneOf(t, false, false, false, true)}
		m := record.Message{Topic: []byte(q.topic), Body: fmt.Appendf(nil, "%-*s", oneOf(t, 0, 0, 1200), l.body)}
		if l.key != "" {
			m.Properties = record.Properties(m.Properties).Append(record.PropertyDedupKey, l.key)
		}
		if l.delay > 0 {
			m.Properties = record.Properties(m.Properties).Append(record.PropertyTimerDelayMillis, strconv.FormatInt(l.delay, 10))
		}
		if l.half {
			m.Properties = record.Properties(m.Properties).Append(record.PropertyTransactional, "true").Append(record.PropertyProducerGroup, "shop")
		}
		traits := decide.TraitsOf(m.Properties)
		t.must(s.Add(rules, &m, &traits, int64(t.now)))
		letters = append(letters, l)
	}
	return s, letters
}

func (t *trial) send(m *machine) []command {
	q := t.queue()
	s, letters := t.compose(q)
	return []command{m.sending(s, letters, func(m *model) string { return m.send(q, letters) })}
}

// sendOnce mostly continues a stream. A repeat has other messages than the first send, so that it would show.
func (t *trial) sendOnce(m *machine) (commands []command) {
	name := streamName{t.queue(), oneOf[uint64](t, 1, 1, 1, 2)}
	known := t.latest(m).streams[name]
	epoch := uint32(max(0, int(known.epoch)+oneOf(t, 0, 0, 0, 0, 0, -1, -1, 1)))
	last := int(slices.Max(plus(known.sequences, 0)))
	if epoch > known.epoch {
		last = 0
	}
	for _, ahead := range oneOf(t, []int{1}, []int{1, 2, 1}, []int{0}, []int{-1}, []int{2, 1}, []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 1}) {
		s, letters := t.compose(name.queueName)
		sequence := max(1, last+ahead)
		floor := max(1, sequence-oneOf(t, 20, 20, 20, 20, 20, 20, 1, 0))
		s.Sequenced = decide.Sequenced{Producer: name.producer, Epoch: epoch, Sequence: uint64(sequence), Floor: uint64(floor)}
		commands = append(commands, m.sending(s, letters, func(m *model) string { return m.sendOnce(name, epoch, s.Sequence, s.Floor, letters) }))
	}
	return commands
}

func (m *machine) sending(s *decide.Send, letters []letter, expect func(*model) string) command {
	return command{
		text: fmt.Sprint("send ", s.Topic, "/", s.Queue, s.Sequenced, letters), size: s.Size(), expect: expect,
		decide: func(d *decide.Draft) error { return s.Store(rules, d) },
		answer: func() string {
			if len(s.Landings) == 0 {
				return "again stored: " + m.landings(s.Queue, s.Receipt)
			}
			return "stored: " + m.landings(s.Queue, s.Receipt)
		},
	}
}

// landings tells a receipt by the messages that lie where it points.
func (m *machine) landings(queue int32, r fact.Receipt) string {
	var all []string
	tell := func(prefix string, l fact.Landing) {
		rec, err := m.node.Store.ReadRecord(l.Position, nil)
		m.must(err)
		if l.Parked {
			all = append(all, prefix+bodyOf(rec)+" parked")
		} else {
			all = append(all, fmt.Sprintf("%s%s at %d/%d", prefix, bodyOf(rec), l.Number, l.Offset))
		}
	}
	if len(r.Asides) == 0 || r.Asides[0].Index > 0 {
		tell("", fact.Landing{Number: queue, Offset: r.Offset, Position: r.Position})
	}
	for _, aside := range r.Asides {
		if aside.Duplicate {
			tell("duplicate of ", aside.Landing)
		} else {
			tell("", aside.Landing)
		}
	}
	return fmt.Sprint(strings.Join(all, ", "), "; from offset ", r.Offset)
}

func bodyOf(rec record.View) string { return strings.TrimSpace(string(rec.Body())) }

// settlePark has some commands race for a parked message. As in a handler, it is read first, and may be settled since.
func (t *trial) settlePark(m *machine) []command {
	if waiting := m.parks(m.node.State.Position()); len(waiting) > 0 && oneOf(t, true, true, true, false) {
		t.read = oneOf(t, waiting...)
	}
	return t.settleAgain()
}

func (t *trial) settleAgain() (commands []command) {
	p := t.read
	if p.Record == nil {
		return nil
	}
	for range oneOf(t, 1, 2, 3) {
		if p.Record = slices.Clone(p.Record); p.Waiting == fact.ForTime {
			commands = append(commands, oneOf(t, timerCommands(p)...))
		} else {
			commands = append(commands, oneOf(t, halfCommands(p, oneOf(t, false, true))...))
		}
	}
	return commands
}

func timerCommands(p decide.Parked) []command {
	name := parkName{bodyOf(p.Record), false}
	return []command{{
		text:   "fire " + name.body,
		decide: func(d *decide.Draft) error { return decide.Deliver(d, p) },
		expect: func(m *model) string { return m.release(name) },
	}, {
		text:   "recall " + name.body,
		decide: func(d *decide.Draft) error { return decide.Release(d, p.ID, fact.Recalled) },
		expect: func(m *model) string { return m.withdraw(name) },
	}}
}

func halfCommands(p decide.Parked, lastCheck bool) []command {
	name, committed := parkName{bodyOf(p.Record), true}, decide.Committed(decide.Parked{Park: p.Park, Record: slices.Clone(p.Record)})
	commit := command{
		text:   "commit " + name.body,
		decide: func(d *decide.Draft) error { return rules.Commit(d, committed) },
		expect: func(m *model) string { return m.release(name) },
	}
	return []command{commit, commit, {
		text:   "rollback " + name.body,
		decide: func(d *decide.Draft) error { return decide.RollBack(d, p) },
		expect: func(m *model) string { return m.withdraw(name) },
	}, {
		text: fmt.Sprint("check ", name.body, " ", lastCheck),
		decide: func(d *decide.Draft) error {
			return decide.Amend(d, p.ID, func(p *fact.Park) {
				if p.Checks++; lastCheck {
					p.Waiting = fact.ForOperator
				}
			})
		},
		expect: func(m *model) string { return m.check(name, lastCheck) },
	}, {
		text:   "resume " + name.body,
		decide: func(d *decide.Draft) error { return decide.Resume(d, p) },
		expect: func(m *model) string { return m.resume(name) },
	}}
}

// using is a command about a group's use of a queue.
func using(u use, text string, rule func(*decide.Draft, fact.GroupQueue) error, answer func() string, expect func(*model) string) command {
	return command{
		text: fmt.Sprint(text, " ", u), answer: answer,
		decide: func(d *decide.Draft) error {
			key, err := rules.Locate(d, u.group, u.topic, u.number)
			if err != nil {
				return err
			}
			return rule(d, key)
		},
		expect: func(m *model) string { return m.onUse(u, func() string { return expect(m) }) },
	}
}

// A sighting is a group's offset as a member saw it once, in the product and in the model.
type sighting struct {
	row fact.Offset
	progress
}

// sight looks at an offset, or sometimes remembers an earlier look.
func (t *trial) sight(m *machine, u use) sighting {
	if earlier, seen := t.sightings[u]; seen && oneOf(t, false, false, true) {
		return earlier
	}
	s := m.node.State
	topic, _ := s.Topics.Get(u.topic)
	group, alive := s.Groups.Get(u.group)
	if !alive {
		group, _ = s.Groups.Get(fact.ShelfPrefix + u.group)
	}
	row, _ := s.Offsets.Get(fact.GroupQueue{Group: group.ID, Queue: topic.Queue(u.number)})
	t.sightings[u] = sighting{row, t.modelAt(m, s.Applied().Index).progressOf(u)}
	return t.sightings[u]
}

func (t *trial) moveOffset(m *machine) []command {
	u, number := t.use(), t.number()
	next, seen := max(0, int64(len(t.latest(m).queues[u.queueName])+oneOf(t, -9, -2, 0, 1))), t.sight(m, u)
	if seen.unfollowed && oneOf(t, true, true, false) {
		return []command{using(u, "follow",
			func(d *decide.Draft, key fact.GroupQueue) error { return decide.FollowReset(d, key, seen.row.Reset) }, nil,
			func(m *model) string { return m.follow(u, seen.generation) })}
	}
	var found fact.Offset
	commit := using(u, fmt.Sprint("offset ", next),
		func(d *decide.Draft, key fact.GroupQueue) error { return decide.CommitOffset(d, key, next) }, nil,
		func(m *model) string { return m.commit(u, next, number) })
	reset := using(u, fmt.Sprint("reset ", next),
		func(d *decide.Draft, key fact.GroupQueue) error { return decide.ResetOffset(d, key, next, "") }, nil,
		func(m *model) string { return m.reset(u, next, number) })
	lookUp := using(u, "look-up",
		func(d *decide.Draft, key fact.GroupQueue) error {
			found, _ = d.State.Offsets.Latest(key)
			return nil
		},
		func() string { return fmt.Sprint("found: ", found.Next) },
		func(m *model) string { return fmt.Sprint("found: ", m.offsets[u].next) })
	return []command{oneOf(t, commit, commit, lookUp, lookUp, reset)}
}

func (t *trial) lock(*machine) []command {
	u, member := t.use(), t.member()
	var unlocked bool
	unlock := using(u, "unlock "+member,
		func(d *decide.Draft, key fact.GroupQueue) (err error) {
			unlocked, err = t.leases.Unlock(d, key, func(l fact.Lock) bool { return l.Owner == member })
			return err
		},
		func() string { return fmt.Sprint("unlocked: ", unlocked) },
		func(m *model) string { return m.unlock(u, member) })
	return []command{oneOf(t, t.locking(u, holder{member, false}), t.locking(u, holder{member, true}), unlock)}
}

// locking asks for a lease that outlasts the test or has lapsed already, since leases run on the real clock.
func (t *trial) locking(u use, h holder) command {
	lease, granted := 24*time.Hour.Milliseconds(), false
	if h.lapsed {
		lease = -1
	}
	return using(u, fmt.Sprint("lock ", h),
		func(d *decide.Draft, key fact.GroupQueue) (err error) {
			granted, err = t.leases.Lock(d, fact.Lock{GroupQueue: key, Owner: h.member, Lease: lease}, 0)
			return err
		},
		func() string { return fmt.Sprint("granted: ", granted) },
		func(m *model) string { return m.lock(u, h) })
}

// takeStep may lock the queue first, and may repeat the step with other outputs.
func (t *trial) takeStep(m *machine) (commands []command) {
	u, member := t.use(), t.member()
	if oneOf(t, true, false) {
		commands = append(commands, t.locking(u, holder{member, true}))
	}
	from := t.sight(m, u)
	for range oneOf(t, 1, 2) {
		step := decide.Step{
			Group: u.group, Member: member, Topic: u.topic, Queue: u.number,
			From: from.next, To: from.next + oneOf[int64](t, 1, 1, 2), Generation: from.row.Generation(),
		}
		var outputs []output
		for range oneOf(t, 0, 1, 2) {
			q := t.queue()
			s, letters := t.compose(q)
			step.Outputs, outputs = append(step.Outputs, s), append(outputs, output{q, letters})
		}
		var after fact.Offset
		number := t.number()
		commands = append(commands, command{
			text: fmt.Sprint("step ", u, member, from.progress, step.To, outputs), size: step.Size(),
			decide: func(d *decide.Draft) (err error) {
				after, err = step.Take(rules, d)
				return err
			},
			answer: func() string { return fmt.Sprint("stepped to: ", after.Next) },
			expect: func(m *model) string { return m.step(u, member, from.progress, step.To, outputs, number) },
		})
	}
	return commands
}
