package nameserver

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

func changing(r remoting.Registration, deleted ...string) remoting.Registration {
	r.Partial, r.Deleted = true, deleted
	return r
}

func wantTopics(t *testing.T, table *routeTable, want ...string) {
	t.Helper()
	if got := table.topicList().Topics; !slices.Equal(got, want) {
		t.Fatalf("the topics are %v, want %v", got, want)
	}
}

func TestAPartialRegistrationChangesOnlyWhatItsOwnConnectionSaid(t *testing.T) {
	play(t, func(s scene) {
		s.refuse(1, changing(leader(1, 1, "a")), remoting.Conflict)
		s.accept(1, follower(1))
		s.refuse(1, changing(leader(1, 1, "a")), remoting.Conflict)
		s.accept(1, leader(1, 1, "a", "b", "c"))
		s.accept(1, changing(leader(1, 1, "c", "d"), "a", "c"))
		s.refuse(2, changing(leader(1, 1, "e")), remoting.Conflict)
		wantTopics(t, s.table, "b", "c", "d")

		s.table.deleteTopic("b", "")
		s.refuse(1, changing(leader(1, 1, "e")), remoting.Conflict) // The broker may still have it.
		s.accept(1, leader(1, 1, "b"))
		s.accept(1, changing(leader(1, 1, "e")))
		wantTopics(t, s.table, "b", "e")
	})
}

func TestPagesCountOnlyOnceTheLastHasCome(t *testing.T) {
	n := start(t, time.Hour)
	broker := register(t, n, leader(1, 1, "old"))
	send := func(r remoting.Registration, more bool) error {
		r.More = more
		_, err := broker.Ask(t.Context(), remoting.CodeRegisterBroker, nil, r, nil)
		return err
	}
	must(t, send(leader(1, 1, "a"), true))
	wantTopics(t, n.routes, "old")
	must(t, send(leader(1, 1, "b"), false))
	wantTopics(t, n.routes, "a", "b")

	if err := send(leader(1, 1, strings.Repeat("x", remoting.MaxTopicLength+1)), false); !errors.Is(err, remoting.Invalid) {
		t.Errorf("a long name: error = %v", err)
	}
	if err := validateTopics(make([]remoting.RegisteredTopic, 1), maxBrokerTopics); !errors.Is(err, remoting.TooLarge) {
		t.Errorf("a page too many: error = %v", err)
	}
}

func TestAFullNameServerKeepsTheRoutesThatItHas(t *testing.T) {
	for _, r := range []remoting.Registration{leader(1, 1, "a", "b", "new"), changing(leader(1, 1, "b", "new"))} {
		g := &group{topics: topicsOf(leader(1, 1, "a", "b"))}
		err := g.setTopics(&replica{Registration: r}, topicsOf(r), nil, 2)
		if got := slices.Sorted(maps.Keys(g.topics)); !errors.Is(err, remoting.QuotaExceeded) || !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("partial: %v: the topics are %v, and error = %v", r.Partial, got, err)
		}
		must(t, g.setTopics(&replica{Registration: r}, topicsOf(r), nil, 3))
	}
}
