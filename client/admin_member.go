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
	reports, err := a.groupReports(ctx, group)
	if err != nil {
		return Membership{}, err
	}
	var m Membership
	for _, report := range reports {
		m.add(report.broker, report.GroupReport)
	}
	slices.SortStableFunc(m.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(m.Locks, func(a, b QueueLock) int { return compareQueues(a.Queue, b.Queue) })
	slices.Sort(m.Conflicts)
	m.Conflicts = slices.Compact(m.Conflicts)
	return m, nil
}

// A groupReport is what one broker group says of a consumer group's members.
type groupReport struct {
	remoting.GroupReport
	broker string
}

// groupReports fails with [ErrGroupNotFound] if no broker group knows the group. Unlike
// existingGroup it lists no other groups, so it suits a caller that goes through them all.
func (a *Admin) groupReports(ctx context.Context, group string) ([]groupReport, error) {
	if err := remoting.ValidateGroup(group); err != nil {
		return nil, publicError(err)
	}
	brokers, err := a.brokerNames(ctx)
	if err != nil {
		return nil, err
	}
	reports, err := gather(brokers, func(broker string) ([]groupReport, error) {
		report := groupReport{broker: broker}
		_, err := a.ask(ctx, broker, remoting.CodeGroupReport, &remoting.GroupHeader{Group: group}, nil, &report.GroupReport)
		if errors.Is(err, remoting.GroupNotFound) {
			return nil, nil
		}
		return []groupReport{report}, err
	})
	if err == nil && len(reports) == 0 {
		err = noGroup(group)
	}
	return reports, err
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
	for _, conflict := range report.Conflicts {
		m.Conflicts = append(m.Conflicts, conflict.Text)
	}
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
		default:
			filter.Tags = s.Tags()
		}
		member.Filters = append(member.Filters, filter)
	}
	slices.SortFunc(member.Filters, func(a, b MemberFilter) int { return cmp.Compare(a.Topic, b.Topic) })
	return member
}
