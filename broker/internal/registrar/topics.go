package registrar

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/engine"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

// pageTopics is how many topics go in one frame.
const pageTopics = 20_000

// told is what a NameServer has taken over the current connection. The zero value is nothing.
type told struct {
	view    *engine.View
	builtIn []remoting.RegisteredTopic
	changes int64     // How many changes to topics it knows.
	whole   time.Time // When it was last given every topic.
}

// addTopics adds only the changes since last, if that will do, and returns what the NameServer will then know.
func (r *Registrar) addTopics(own *remoting.Registration, view *engine.View, last told) told {
	s := r.engine.State
	names, changes, known := s.TopicNews.Since(last.changes) // Before the topics, which can then only be newer.
	next := told{view: view, builtIn: r.config.BuiltIn(), changes: changes, whole: last.whole}
	own.Partial = known && view == last.view && slices.Equal(next.builtIn, last.builtIn) && time.Since(last.whole) < interval
	if own.Partial {
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if t, exists := s.Topics.Get(name); exists {
				own.Topics = append(own.Topics, registered(t))
			} else {
				own.Deleted = append(own.Deleted, name)
			}
		}
	} else {
		next.whole = time.Now()
		for _, t := range s.Topics.Select(nil) {
			own.Topics = append(own.Topics, registered(t))
		}
	}
	for _, t := range next.builtIn {
		if _, created := s.Topics.Get(t.Name); !created && remoting.ValidateTopic(t.Name) == nil {
			own.Topics = append(own.Topics, t)
		}
	}
	return next
}

func registered(t fact.Topic) remoting.RegisteredTopic {
	return remoting.RegisteredTopic{Name: t.Name, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, Perm: remoting.Perm(t.Perm), SysFlag: t.SysFlag}
}

// send sends a registration in as many pages as it takes.
func (r *Registrar) send(l *link, own remoting.Registration) error {
	for rest := own.Topics; ; {
		own.Topics, rest = rest[:min(len(rest), pageTopics)], rest[min(len(rest), pageTopics):]
		own.More = len(rest) > 0
		if err := r.ask(l, own); err != nil || !own.More {
			return err
		}
	}
}

func (r *Registrar) ask(l *link, page remoting.Registration) error {
	ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
	defer cancel()
	_, err := l.conn.Ask(ctx, remoting.CodeRegisterBroker, nil, page, nil)
	if ctx.Err() != nil || err != nil && page.More { // The NameServer may hold the earlier pages.
		l.hangUp()
		return cmp.Or(err, ctx.Err())
	}
	return err
}
