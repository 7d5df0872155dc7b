package clients

import (
	"cmp"
	"maps"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/filter"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// A Member is one connection's part in a consumer group. It never changes; a heartbeat replaces it.
type Member struct {
	Conn *server.Conn
	remoting.Connection
	Group                           string
	ConsumeType, Model, ConsumeFrom string
	Subscriptions                   map[string]Subscription // By topic.
}

// A Subscription is what a member wants of one topic.
type Subscription struct {
	remoting.Subscription
	Filter  *filter.Filter
	Invalid error // Why there is no Filter, if the expression does not compile.
	Since   int64 // The position that the log had reached when the member first named the topic.
}

// Broadcasts reports whether the member reads every queue, and shares none.
func (m *Member) Broadcasts() bool { return m.Model == remoting.ModelBroadcasting }

// Listed returns the subscriptions in the order of their topics.
func (m *Member) Listed() []remoting.Subscription {
	listed := make([]remoting.Subscription, 0, len(m.Subscriptions))
	for _, topic := range slices.Sorted(maps.Keys(m.Subscriptions)) {
		listed = append(listed, m.Subscriptions[topic].Subscription)
	}
	return listed
}

// ParseFilter compiles a client's expression.
func ParseFilter(kind, expression string) (*filter.Filter, error) {
	f, err := filter.Parse(kind, expression)
	if err != nil {
		return nil, remoting.Errorf(remoting.BadFilter, "%w", err)
	}
	return f, nil
}

// newMember keeps what it can of the member that it replaces, which may be nil.
func newMember(c *client, data remoting.ConsumerData, old *Member, position int64) *Member {
	m := &Member{
		Conn: c.conn, Connection: c.Connection, Group: data.Group, Subscriptions: map[string]Subscription{},
		ConsumeType: data.ConsumeType, Model: cmp.Or(data.MessageModel, remoting.ModelClustering), ConsumeFrom: data.ConsumeFrom,
	}
	for _, wanted := range data.Subscriptions {
		wanted.ExpressionType = cmp.Or(wanted.ExpressionType, remoting.ExpressionTag)
		s, had := old.subscription(wanted.Topic)
		if !had {
			s.Since = position
		}
		if !had || s.Expression != wanted.Expression || s.ExpressionType != wanted.ExpressionType {
			s.Filter, s.Invalid = ParseFilter(wanted.ExpressionType, wanted.Expression)
		}
		s.Subscription = wanted
		m.Subscriptions[wanted.Topic] = s
	}
	return m
}

func (m *Member) subscription(topic string) (Subscription, bool) {
	if m == nil {
		return Subscription{}, false
	}
	s, ok := m.Subscriptions[topic]
	return s, ok
}

func (s Subscription) sameAs(other Subscription) bool {
	return s.ExpressionType == other.ExpressionType && s.Filter.String() == other.Filter.String()
}

// sameAs reports whether the other members need not hear of the change from m to other.
func (m *Member) sameAs(other *Member) bool {
	return m != nil && other != nil && m.ClientID == other.ClientID && m.Model == other.Model &&
		maps.EqualFunc(m.Subscriptions, other.Subscriptions, Subscription.sameAs)
}
