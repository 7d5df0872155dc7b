package console

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

type topicsView struct {
	Filter string
	System bool // The topics of retries and dead letters are listed too.
	Topics paged[topicRow]
}

func (topicsView) heading() heading {
	return heading{template: "topics", Title: "Topics", Section: "topics", Live: true}
}

type topicRow struct {
	Name       string
	Queues     []client.QueueStats
	Messages   int64 // That it holds.
	LastStored time.Time
	Groups     []string
}

func listTopics(v *visit) (view, error) {
	page := topicsView{Filter: v.param("filter"), System: v.param("system") != ""}
	names, err := v.topics(page.System)
	if err != nil {
		return nil, err
	}
	v.note(v.checkWhole(""))
	page.Topics = pageOf(v, matching(names, page.Filter, strings.Clone), func(name string) topicRow {
		row, err := v.describeTopic(name)
		v.note(unlessOutOfSight(err))
		return row
	})
	return page, nil
}

func (v *visit) topics(system bool) ([]string, error) {
	names, err := v.admin.Topics(v.ctx)
	return slices.DeleteFunc(names, func(name string) bool { return !system && strings.HasPrefix(name, "%") }), err
}

// suggestTopics returns names for a form to offer. Others may be typed.
func (v *visit) suggestTopics() ([]string, error) {
	const most = 500
	names, err := v.topics(false)
	return names[:min(len(names), most)], err
}

// checkWhole names the broker groups that are down: those of a topic, or with "" all.
func (v *visit) checkWhole(topic string) error {
	down, err := v.admin.DownBrokers(v.ctx, topic)
	if len(down) > 0 {
		return fail.With(client.ErrIncomplete, "no replica of %s is running; start one, or see mqadmin cluster forget", strings.Join(down, " or "))
	}
	return err
}

func (v *visit) describeTopic(name string) (row topicRow, err error) {
	row.Name = name
	if row.Queues, err = v.admin.Queues(v.ctx, name); err != nil {
		return row, err
	}
	for _, q := range row.Queues {
		if row.Messages += q.End - q.First; q.LastStored.After(row.LastStored) {
			row.LastStored = q.LastStored
		}
	}
	row.Groups, err = v.admin.TopicGroups(v.ctx, name)
	return row, err
}

const (
	newestMessages = 15
	maxTopicGroups = 50
)

type topicView struct {
	topicRow
	Shares     []client.TopicShare
	QueuePage  paged[queueRow]
	Readers    []readerRow
	Newest     []messageRow
	Unreadable bool // The account may not read its messages.
}

func (t topicView) heading() heading {
	return heading{template: "topic", Title: t.Name, Section: "topics", Live: true}
}

type queueRow struct {
	client.QueueStats
	Messages, Fullest int64
}

// A readerRow is a group's lag in one topic.
type readerRow struct {
	Name  string
	Known bool
	Lag   int64
	Age   time.Duration
}

func showTopic(v *visit) (view, error) {
	name := v.param("name")
	whole := v.checkWhole(name)
	row, err := v.describeTopic(name)
	if errors.Is(err, client.ErrTopicNotFound) && whole != nil {
		err = whole
	}
	if err != nil {
		return nil, err
	}
	v.note(whole)
	info, err := v.admin.Topic(v.ctx, name)
	v.note(err)
	page := topicView{topicRow: row, Shares: info.Shares}
	fullest := int64(1)
	for _, q := range row.Queues {
		fullest = max(fullest, q.End-q.First)
	}
	page.QueuePage = pageOf(v, row.Queues, func(q client.QueueStats) queueRow { return queueRow{q, q.End - q.First, fullest} })
	own, err := v.admin.Groups(v.ctx)
	v.note(err)
	page.Readers = each(row.Groups[:min(len(row.Groups), maxTopicGroups)], func(group string) readerRow {
		if !slices.ContainsFunc(own, func(g client.GroupInfo) bool { return g.Name == group }) {
			return readerRow{Name: group}
		}
		return v.describeReader(group, name)
	})
	page.Newest, err = v.newest(name, row.Queues)
	page.Unreadable = errors.Is(err, client.ErrDenied)
	v.note(unlessOutOfSight(err))
	return page, nil
}

func (v *visit) describeReader(group, topic string) readerRow {
	lag, err := v.admin.Lag(v.ctx, group)
	v.note(unlessOutOfSight(err))
	row := readerRow{Name: group, Known: len(lag.Queues) > 0}
	for _, q := range lag.Queues {
		if q.Queue.Topic == topic {
			row.Lag, row.Age = row.Lag+q.Messages, max(row.Age, q.Age)
		}
	}
	return row
}

// newest reads the ends of the queues that were written last, since no other can hold one of the newest messages.
func (v *visit) newest(topic string, queues []client.QueueStats) (rows []messageRow, _ error) {
	queues = slices.DeleteFunc(slices.Clone(queues), func(q client.QueueStats) bool { return q.First == q.End })
	slices.SortStableFunc(queues, func(a, b client.QueueStats) int { return b.LastStored.Compare(a.LastStored) })
	for _, q := range queues {
		if len(rows) == newestMessages && !q.LastStored.After(rows[len(rows)-1].StoredAt) {
			break
		}
		tail := client.Range{Topic: topic, Queues: []client.Queue{q.Queue}, Offsets: map[client.Queue]int64{q.Queue: max(q.First, q.End-newestMessages)}}
		for d, err := range v.client.Read(v.ctx, tail) {
			if d == nil {
				return rows, err
			}
			if rows = slices.Insert(rows, 0, rowOf(d)); d.Offset >= q.End-1 {
				break
			}
		}
		slices.SortStableFunc(rows, func(a, b messageRow) int { return b.StoredAt.Compare(a.StoredAt) })
		rows = rows[:min(len(rows), newestMessages)]
	}
	return rows, nil
}
