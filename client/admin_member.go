package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
)

// Membership is who consumes for a group now.
type Membership struct {
	Members   []Member    // By id.
	Locks     []QueueLock // By queue.
	Conflicts []string    // Sentences on members that subscribe differently, or share an id.
}

// A Member is a client that belongs to a consumer group.
type Member struct {
	ID        string // For this package, [Client.ID].
	Address   string // As the first of Brokers sees it.
	Language  string
	Broadcast bool
	Filters   []MemberFilter
	Brokers   []string // The broker groups that it is connected to.
}

// A MemberFilter is what a member wants of one topic: all of it, if Tags and SQL are empty.
type MemberFilter struct {
	Topic string
	Tags  []string
	SQL   string
}

// A QueueLock names the member that has a queue to itself.
type QueueLock struct {
	Queue  Queue
	Member string
}

// Members returns a consumer group's members, which may be none, or [ErrGroupNotFound].
func (a *Admin) Members(ctx context.Context, group string) (Membership, error) {
	brokers, _, err := a.existingGroup(ctx, group)
	if err != nil {
		return Membership{}, err
	}
	reports, err := gather(brokers, func(broker string) ([]remoting.GroupReport, error) {
		var report remoting.GroupReport
		_, err := a.ask(ctx, broker, remoting.CodeGroupReport, &remoting.GroupHeader{Group: group}, nil, &report)
		if errors.Is(err, remoting.GroupNotFound) {
			err = nil
		}
		return []remoting.GroupReport{report}, err
	})
	if err != nil {
		return Membership{}, err
	}
	var m Membership
	for i, report := range reports {
		m.add(brokers[i], report)
	}
	slices.SortStableFunc(m.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(m.Locks, func(a, b QueueLock) int { return compareQueues(a.Queue, b.Queue) })
	slices.Sort(m.Conflicts)
	m.Conflicts = slices.Compact(m.Conflicts)
	return m, nil
}

// add merges one broker's report. Two connections to one broker with one id stay two members.
func (m *Membership) add(broker string, report remoting.GroupReport) {
	for _, reported := range report.Members {
		i := slices.IndexFunc(m.Members, func(known Member) bool {
			return known.ID == reported.Connection.ClientID && !slices.Contains(known.Brokers, broker)
		})
		if i < 0 {
			i, m.Members = len(m.Members), append(m.Members, describeMember(reported))
		}
		m.Members[i].Brokers = append(m.Members[i].Brokers, broker)
	}
	for _, lock := range report.Locks {
		m.Locks = append(m.Locks, QueueLock{queueFromWire(lock.Queue), lock.ClientID})
	}
	m.Conflicts = append(m.Conflicts, report.Conflicts...)
}

func describeMember(reported remoting.GroupMember) Member {
	member := Member{
		ID: reported.Connection.ClientID, Address: reported.Connection.Address, Language: reported.Connection.Language,
		Broadcast: reported.MessageModel == remoting.ModelBroadcasting,
	}
	for _, s := range reported.Subscriptions {
		filter := MemberFilter{Topic: s.Topic}
		switch {
		case strings.HasPrefix(s.Topic, remoting.RetryPrefix): // Every client adds it by itself.
			continue
		case s.ExpressionType == remoting.ExpressionSQL:
			filter.SQL = s.Expression
		case strings.TrimSpace(s.Expression) != "*":
			for tag := range strings.SplitSeq(s.Expression, "||") {
				if tag = strings.TrimSpace(tag); tag != "" {
					filter.Tags = append(filter.Tags, tag)
				}
			}
		}
		member.Filters = append(member.Filters, filter)
	}
	slices.SortFunc(member.Filters, func(a, b MemberFilter) int { return cmp.Compare(a.Topic, b.Topic) })
	return member
}
