package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

type groupView struct {
	Name        string         `json:"name"`
	Paused      bool           `json:"paused"`
	MaxAttempts int            `json:"maxAttempts"`
	Backoff     []int64        `json:"backoffMs,omitempty"`
	Members     []memberView   `json:"members"`
	Conflicts   []string       `json:"conflicts"`
	Queues      []progressView `json:"queues"`
	backlogView
	ExpiredDeadLetters int64 `json:"expiredDeadLetters"`

	settings   []setting
	incomplete error // Names the broker groups that are down.
}

type memberView struct {
	ID            string       `json:"id"`
	Address       string       `json:"address"`
	Language      string       `json:"language"`
	Broadcast     bool         `json:"broadcast"`
	Subscriptions []filterView `json:"subscriptions"`
}

type filterView struct {
	Topic string   `json:"topic"`
	Tags  []string `json:"tags,omitempty"`
	SQL   string   `json:"sql,omitempty"`
}

type progressView struct {
	Topic        string    `json:"topic"`
	Queue        string    `json:"queue"`
	Offset       int64     `json:"offset"`
	End          int64     `json:"end"`
	LastConsumed time.Time `json:"lastConsumed,omitzero"`
	Owner        string    `json:"owner,omitempty"`
	backlogView
}

func (s *session) describeGroup(ctx context.Context, name string) (groupView, error) {
	info, err := s.admin.Group(ctx, name)
	if err != nil {
		return groupView{}, err
	}
	return s.viewGroup(ctx, info)
}

func (s *session) viewGroup(ctx context.Context, info client.GroupInfo) (groupView, error) {
	membership, err := s.admin.Members(ctx, info.Name)
	if err != nil {
		return groupView{}, err
	}
	lag, err := s.admin.Lag(ctx, info.Name)
	view := groupView{
		Name: info.Name, Paused: info.Paused, MaxAttempts: info.MaxAttempts, settings: groupSettings(info.Group),
		backlogView: viewBacklog(lag.Backlog), ExpiredDeadLetters: lag.ExpiredDeadLetters,
		Members: []memberView{}, Conflicts: append([]string{}, membership.Conflicts...), Queues: []progressView{},
	}
	if errors.Is(err, client.ErrIncomplete) {
		view.incomplete, err = err, nil
	}
	if info.Uneven {
		view.Conflicts = append(view.Conflicts, "the broker groups disagree on its settings; any edit, pause or resume evens them out")
	}
	for _, delay := range info.Backoff {
		view.Backoff = append(view.Backoff, delay.Milliseconds())
	}
	for _, m := range membership.Members {
		member := memberView{ID: m.ID, Address: m.Address, Language: m.Language, Broadcast: m.Broadcast}
		for _, filter := range m.Filters {
			member.Subscriptions = append(member.Subscriptions, filterView(filter))
		}
		view.Members = append(view.Members, member)
	}
	owners := map[client.Queue]string{}
	for _, lock := range membership.Locks {
		owners[lock.Queue] = lock.Member
	}
	for _, q := range lag.Queues {
		view.Queues = append(view.Queues, progressView{q.Queue.Topic, queueName(q.Queue), q.Offset, q.End, q.LastConsumed, owners[q.Queue], viewBacklog(q.Backlog)})
	}
	return view, err
}

func (g groupView) cells() []string {
	state := "idle"
	if g.Paused {
		state = "paused"
	} else if len(g.Members) > 0 {
		state = "consuming"
	}
	var topics []string
	for _, q := range g.Queues {
		if q.Topic != "%RETRY%"+g.Name {
			topics = append(topics, q.Topic)
		}
	}
	return slices.Concat([]string{g.Name, state, count(len(g.Members))}, g.backlogCells(), []string{count(len(g.Conflicts)), joined(slices.Compact(topics))})
}

func (m memberView) cells() []string {
	var wants []string
	for _, filter := range m.Subscriptions {
		if expression := filter.SQL + strings.Join(filter.Tags, " || "); expression != "" {
			filter.Topic += " (" + expression + ")"
		}
		wants = append(wants, filter.Topic)
	}
	model := "clustering"
	if m.Broadcast {
		model = "broadcast"
	}
	return []string{m.ID, m.Address, m.Language, model, joined(wants)}
}

func (s *session) groupNames() (names []string, _ error) {
	groups, err := s.admin.Groups(s.ctx)
	for _, group := range groups {
		names = append(names, group.Name)
	}
	return names, err
}

func listGroups(s *session) error {
	if s.cli.Bool("names") {
		return s.printNames(s.groupNames())
	}
	groups, err := s.admin.Groups(s.ctx)
	if err != nil {
		return err
	}
	views, err := describeAll(s.ctx, groups, s.viewGroup)
	if err != nil {
		return err
	}
	heading := slices.Concat([]string{"GROUP", "STATE", "MEMBERS"}, backlogHeading, []string{"CONFLICTS", "TOPICS"})
	if err := list(s.out, all(s.withTotal(views)), heading...); err != nil || len(views) == 0 {
		return cmp.Or(err, s.noteDown(""))
	}
	return views[0].incomplete
}

// A groupsTotal is the last row of a list of groups.
type groupsTotal struct{ backlogView }

func (t groupsTotal) cells() []string { return append([]string{"total", "", ""}, t.backlogCells()...) }

func (s *session) withTotal(groups []groupView) (rows []row) {
	var total backlogView
	for _, group := range groups {
		rows, total = append(rows, group), total.plus(group.backlogView)
	}
	if len(groups) > 1 && !s.out.json {
		rows = append(rows, groupsTotal{total})
	}
	return rows
}

// narrow leaves only the group's progress in one topic.
func (g *groupView) narrow(topic string) error {
	g.Queues = slices.DeleteFunc(g.Queues, func(q progressView) bool { return q.Topic != topic })
	if len(g.Queues) == 0 {
		return cmp.Or(g.incomplete, fail.With(client.ErrNotFound, "group %q has no progress in topic %q", g.Name, topic))
	}
	g.backlogView = backlogView{}
	for _, q := range g.Queues {
		g.backlogView = g.plus(q.backlogView)
	}
	return nil
}

func showGroup(s *session) error {
	group, err := s.describeGroup(s.ctx, s.arg(0))
	if err == nil && s.cli.IsSet("topic") {
		err = group.narrow(s.cli.String("topic"))
	}
	if err != nil {
		return err
	}
	tables := []table{settingsTable(append([]setting{{"group", group.Name}}, group.settings...)...)}
	if group.ExpiredDeadLetters > 0 {
		tables[0].add("expired dead letters:", count(group.ExpiredDeadLetters))
	}
	for _, conflict := range group.Conflicts {
		tables[0].add("CONFLICT:", conflict)
	}
	if len(group.Members) > 0 {
		members := newTable("MEMBER", "ADDRESS", "LANGUAGE", "MODEL", "SUBSCRIPTIONS")
		for _, m := range group.Members {
			members.add(m.cells()...)
		}
		tables = append(tables, members)
	}
	if len(group.Queues) > 0 {
		queues := newTable(slices.Concat([]string{"TOPIC", "QUEUE", "OFFSET", "END"}, backlogHeading, []string{"LAST CONSUMED", "OWNER"})...)
		for _, q := range group.Queues {
			place := []string{q.Topic, q.Queue, plain(q.Offset), plain(q.End)}
			queues.add(slices.Concat(place, q.backlogCells(), []string{localTime(q.LastConsumed), orDash(q.Owner)})...)
		}
		queues.add(append([]string{"total", "", "", ""}, group.backlogCells()...)...)
		tables = append(tables, queues)
	}
	return cmp.Or(s.out.show(group, tables...), group.incomplete)
}
