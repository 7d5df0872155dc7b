package state

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/store"
)

func TestTalliesAndIndexesFollowTheRows(t *testing.T) {
	s, rng := openState(t, t.TempDir()), rand.New(rand.NewPCG(1, 2))
	names := []string{"a", "b", "c", "%DLQ%a"}
	var open []store.Entry
	following := false // The open entries are another leader's.
	for step := range 1000 {
		topic, action := fact.Topic{Name: names[rng.IntN(4)], ID: 1 + rng.Int64N(3), ReadQueues: 1 + rng.Int32N(9)}, rng.IntN(10)
		if following = following && len(open) > 0; following {
			action = 9
		}
		switch action {
		case 0, 1, 2:
			open = append(open, propose(t, s, func(b *fact.Batch) { s.Topics.Put(b, topic) }))
		case 3:
			open = append(open, propose(t, s, func(b *fact.Batch) { s.Topics.Delete(b, topic) }))
		case 4:
			s.DropProposals()
			following = true
		default:
			if len(open) > 0 {
				must(t, s.Apply(open[0]))
				open = open[1:]
			}
		}
		want := 0
		for _, name := range names {
			latest, _ := s.Topics.Latest(name)
			want += latest.CountedQueues()
		}
		if got := s.CountedQueues.Sum(); got != want {
			t.Fatalf("step %d: the tally is %d, want %d", step, got, want)
		}
		for id := range int64(4) {
			got, want := s.Topics.Of(id), s.Topics.Select(func(t fact.Topic) bool { return t.ID == id })
			if !slices.EqualFunc(got, want, func(a, b fact.Topic) bool { return a.Name == b.Name }) {
				t.Fatalf("step %d: id %d has %v, want %v", step, id, got, want)
			}
		}
	}
}

func TestWhoeverMissedTooManyChangesIsToldSo(t *testing.T) {
	var news TopicNews
	const changes = 2*maxTopicNews + 1
	for n := range changes {
		news.add(strconv.Itoa(n), false)
	}
	if names, count, known := news.Since(maxTopicNews); !known || count != changes || names[0] != strconv.Itoa(maxTopicNews) {
		t.Errorf("%d names of %d changes, known: %v", len(names), count, known)
	}
	if _, _, known := news.Since(maxTopicNews - 1); known {
		t.Error("a forgotten change passes for known")
	}
}

func TestANewTopicOrGroupWakesNoHeldPull(t *testing.T) {
	s := openState(t, t.TempDir())
	wakes := func(decide func(*fact.Batch)) bool {
		changed := s.Changes.Next()
		must(t, s.Apply(propose(t, s, decide)))
		return changed != s.Changes.Next()
	}
	var topic fact.Topic
	for i, c := range []struct {
		want   bool
		decide func(*fact.Batch)
	}{
		{false, func(b *fact.Batch) { topic = fact.Topic{ID: b.Position(), Name: "a"}; s.Topics.Put(b, topic) }},
		{true, func(b *fact.Batch) { s.Topics.Put(b, topic) }},
		{true, func(b *fact.Batch) { s.Topics.Delete(b, topic) }},
		{false, func(b *fact.Batch) { s.Groups.Put(b, fact.Group{ID: b.Position(), Name: "a"}) }},
		{true, func(b *fact.Batch) { s.Groups.Put(b, fact.Group{ID: b.Position(), Name: "b", Paused: true}) }},
	} {
		if got := wakes(c.decide); got != c.want {
			t.Errorf("change %d wakes held pulls: %v", i, got)
		}
	}
}
