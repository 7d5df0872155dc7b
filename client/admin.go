package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
)

// An Admin inspects and changes a cluster. Its methods reach every broker group concerned, and
// follow a group through a failover for up to [Config.RequestTimeout].
//
// A change is not atomic across broker groups: an error names the one that failed, and the others
// keep the change. A group with no replica running is left out: [Admin.DownBrokers] names it, and so does
// [ErrIncomplete] from the listings of timers, transactions, dead letters and lag, and from a change to a consumer group.
type Admin struct{ c *Client }

// Admin returns the client's administrative side, which shares its connections.
func (c *Client) Admin() *Admin { return &Admin{c} }

// A Broker is a broker group as the NameServers know it.
type Broker struct {
	Name      string
	Cluster   string
	Leader    string // Its address, or "" while the group has none.
	Followers []string
}

func (b Broker) addresses() []string {
	if b.Leader == "" {
		return b.Followers
	}
	return append([]string{b.Leader}, b.Followers...)
}

// Brokers returns the broker groups that are running, by name.
func (a *Admin) Brokers(ctx context.Context) ([]Broker, error) {
	registered, err := a.c.cluster.Brokers(ctx)
	if err != nil {
		return nil, publicError(err)
	}
	brokers := make([]Broker, len(registered))
	for i, group := range registered {
		brokers[i] = Broker{Name: group.BrokerName, Cluster: group.Cluster, Leader: group.Leader()}
		for _, replica := range group.Addresses {
			if replica.ID != remoting.LeaderID {
				brokers[i].Followers = append(brokers[i].Followers, replica.Address)
			}
		}
	}
	slices.SortFunc(brokers, func(a, b Broker) int { return cmp.Compare(a.Name, b.Name) })
	return brokers, nil
}

// BrokerStats returns the figures that a broker group's leader reports, by name. The names vary with its release.
func (a *Admin) BrokerStats(ctx context.Context, broker string) (map[string]string, error) {
	if _, err := a.brokerNames(ctx, broker); err != nil {
		return nil, err
	}
	var info remoting.RuntimeInfo
	_, err := a.ask(ctx, broker, remoting.CodeRuntimeInfo, nil, nil, &info)
	return info.Table, publicError(err)
}

// brokerNames returns the chosen broker groups, once each and checked, or all if none is chosen.
func (a *Admin) brokerNames(ctx context.Context, chosen ...string) ([]string, error) {
	brokers, err := a.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	if len(brokers) == 0 {
		return nil, errorf(ErrNoLeader, "no broker is registered with %s; start one with that namesrvAddr",
			strings.Join(a.c.cluster.NameServers(), ";"))
	}
	names := make([]string, len(brokers))
	for i, broker := range brokers {
		names[i] = broker.Name
	}
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return nil, errorf(ErrNotFound, "no broker group %q is running; there is %s", name, strings.Join(names, ", "))
		}
	}
	if len(chosen) > 0 {
		names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(chosen, name) })
	}
	return names, nil
}

// do runs an exchange with a broker group's leader, again if need be, until the request timeout.
func (a *Admin) do(ctx context.Context, broker string, exchange cluster.Exchange) error {
	ctx, cancel := context.WithTimeout(ctx, a.c.config.RequestTimeout)
	defer cancel()
	return a.c.cluster.Do(ctx, broker, exchange)
}

// ask is one request under [Admin.do]. It must be safe to repeat.
func (a *Admin) ask(ctx context.Context, broker string, code remoting.Code, header remoting.Header, body, result any) (reply *remoting.Frame, err error) {
	err = a.do(ctx, broker, func(ctx context.Context, conn *remoting.Conn) (err error) {
		reply, err = conn.Ask(ctx, code, header, body, result)
		return err
	})
	return reply, err
}

// mayHaveHappened reports whether a failed attempt may have taken effect all the same.
func mayHaveHappened(err error) bool {
	_, class := cluster.Classify(err)
	return err != nil && class == remoting.ClassUnknown
}

// await repeats check, for up to the request timeout, until it returns nil. A change has been made
// by then, so running out of time leaves the outcome unknown.
func (a *Admin) await(ctx context.Context, check func(context.Context) error) error {
	const interval = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, a.c.config.RequestTimeout)
	defer cancel()
	var last error
	for pause := interval; ; pause = min(2*pause, 10*interval) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return errorf(ErrOutcomeUnknown, "%v: %w", last, ctx.Err())
		case <-a.c.closed:
			return errorf(ErrOutcomeUnknown, "%v: %w", last, cluster.ErrClosed())
		}
	}
}

// gather asks the broker groups at once, and joins their answers in order. Beside the first
// failure it returns what was gathered in spite of it.
func gather[T any](brokers []string, ask func(broker string) ([]T, error)) ([]T, error) {
	answers, errs := make([][]T, len(brokers)), make([]error, len(brokers))
	var wg sync.WaitGroup
	for i, broker := range brokers {
		wg.Go(func() {
			answers[i], errs[i] = ask(broker)
			errs[i] = onBroker(broker, errs[i])
		})
	}
	wg.Wait()
	return slices.Concat(answers...), cmp.Or(errs...)
}

// onBroker returns an [*Error] that says where err happened, and keeps nil.
func onBroker(broker string, err error) error {
	failure, failed := errors.AsType[*Error](publicError(err))
	if !failed {
		return nil
	}
	return &Error{Code: failure.Code, Class: failure.Class, Message: broker + ": " + failure.Message, cause: failure.cause}
}

// onEach is [gather] for a change.
func onEach(brokers []string, change func(broker string) error) error {
	_, err := gather(brokers, func(broker string) ([]struct{}, error) { return nil, change(broker) })
	return err
}

func queueFromWire(q remoting.Queue) Queue {
	return Queue{Topic: q.Topic, Broker: q.BrokerName, ID: int(q.QueueID)}
}

func compareQueues(a, b Queue) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.ID, b.ID))
}

// timeOrZero reads a time in Unix milliseconds, where brokers write 0 or -1 for none.
func timeOrZero(millis int64) time.Time {
	if millis <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}
