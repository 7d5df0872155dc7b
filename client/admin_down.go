package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
)

// ErrIncomplete means that a call dealt with the broker groups that run, and that the one it names is down.
// Its class is [ErrRetriable].
const ErrIncomplete Code = "incomplete"

// DownBrokers returns the broker groups of which no replica runs: those that have a topic, or with "" all.
// A NameServer knows of one until it restarts or is told to forget it, and a topic from [Admin.CreateTopic]
// knows its own until [TopicChange] has it forget one.
func (a *Admin) DownBrokers(ctx context.Context, topic string) ([]string, error) {
	down, err := a.departed(ctx, topic)
	if err != nil {
		return nil, err
	}
	if topic != "" {
		held, err := a.findTopic(ctx, topic)
		if err != nil {
			return nil, err
		}
		for _, share := range downShares(held) {
			down = append(down, share.BrokerName)
		}
	}
	slices.Sort(down)
	return slices.Compact(down), nil
}

// departed returns what a NameServer knows of the broker groups that are down.
func (a *Admin) departed(ctx context.Context, topic string) ([]string, error) {
	var down remoting.BrokerNames
	err := a.c.cluster.AskNameServer(ctx, remoting.CodeDownBrokers, &remoting.DownHeader{Topic: topic}, &down)
	return down.Names, publicError(err)
}

// ForgetBroker has every NameServer forget a broker group that is down for good. It deletes nothing, and the group
// is known again if it comes back. It returns [ErrNotFound] if no NameServer has such a group down.
func (a *Admin) ForgetBroker(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, a.c.config.RequestTimeout)
	defer cancel()
	known, err := gather(a.c.cluster.NameServers(), func(address string) ([]string, error) {
		var down remoting.BrokerNames
		err := a.c.cluster.Direct(ctx, address, func(ctx context.Context, conn *remoting.Conn) error {
			header := &remoting.DownHeader{BrokerName: name}
			_, err := conn.Ask(ctx, remoting.CodeDownBrokers, header, nil, &down)
			if err == nil {
				_, err = conn.Ask(ctx, remoting.CodeForgetBroker, header, nil, nil)
			}
			return err
		})
		return down.Names, err
	})
	if err == nil && !slices.Contains(known, name) {
		return errorf(ErrNotFound, "the NameServers know of no broker group %q that is down", name)
	}
	return err
}

// incomplete returns the error that names the broker groups, or nil if there are none.
func incomplete(down []string) error {
	if len(down) == 0 {
		return nil
	}
	return &Error{Code: ErrIncomplete, Class: ErrRetriable, Message: fmt.Sprintf(
		"left out what is on %s, where no replica is running; start one, or see mqadmin cluster forget", strings.Join(down, " and "))}
}

// wholly runs a look-up or a change about a topic, or with "" about any, and fails unless it could reach every broker group
// concerned. What was not found may be on one that is down.
func (a *Admin) wholly(ctx context.Context, topic string, lookUp func() error) error {
	down, unknown := a.DownBrokers(ctx, topic) // First, since a group may be back by the time that a long look-up ends.
	if unknown != nil && !errors.Is(unknown, ErrInvalid) {
		return unknown
	}
	err := lookUp()
	if len(down) > 0 && (err == nil || errors.Is(err, ErrTopicNotFound) || errors.Is(err, ErrGroupNotFound)) {
		return incomplete(down)
	}
	return err
}

// listing makes an iterator of a scan under [Admin.wholly].
func listing[T any](ctx context.Context, a *Admin, topic string, scan func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		wanted := true
		err := a.wholly(ctx, topic, func() error {
			return scan(func(item T) bool {
				wanted = wanted && yield(item, nil)
				return wanted
			})
		})
		if err != nil && wanted {
			yield(*new(T), err)
		}
	}
}
