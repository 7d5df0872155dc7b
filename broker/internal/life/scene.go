package life

import (
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/broker/internal/clients"
	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/filter"
	"github.com/perigeemq/perigeemq/broker/internal/state"
	"github.com/perigeemq/perigeemq/remoting"
)

// A Scene is where the groups that a query concerns stood at one moment. It is taken before any search, so whatever a
// group handed back before it committed is there to be found.
type Scene struct {
	state *state.State
	query *remoting.TraceQuery

	topics     []source
	copyTopics []source
	groups     map[string]int64
	copiesGone map[string]int64   // By group.
	repaired   int64              // The log before this position has lost facts.
	readers    map[int64][]string // By topic.
	progress   map[fact.GroupQueue]*progress
	broadcasts map[readership]bool
	filters    map[fact.Reading]*filter.Filter
}

// A source is a topic to search.
type source struct {
	fact.Topic
	group string // Whose retries or dead letters it holds.
	dead  bool
}

type readership struct {
	group string
	topic int64
}

// A progress is all that the log has of one group in one queue.
type progress struct {
	group   int64
	next    int64
	started bool // It has an offset.
	moves   []fact.Move
	eras    []fact.Era
}

// NewScene must run on the sequencer, between two entries.
func NewScene(s *state.State, query *remoting.TraceQuery) *Scene {
	scene := &Scene{
		state: s, query: query, groups: map[string]int64{}, readers: map[int64][]string{}, progress: map[fact.GroupQueue]*progress{},
		broadcasts: map[readership]bool{}, filters: map[fact.Reading]*filter.Filter{}, copiesGone: map[string]int64{},
	}
	searched, names := map[int64]bool{}, map[int64]string{}
	for _, topic := range s.Topics.Select(scene.concerns) {
		if from := sourceOf(topic); from.group == "" || topic.Name == query.Topic {
			scene.topics = append(scene.topics, source{Topic: topic, dead: from.dead})
		} else {
			scene.copyTopics = append(scene.copyTopics, from)
		}
		searched[topic.ID] = true
	}
	for _, g := range s.Groups.Select(func(g fact.Group) bool { return !g.Shelved() && scene.asksAbout(g.Name) }) {
		scene.groups[g.Name], scene.copiesGone[g.Name], names[g.ID] = g.ID, g.CopiesGone, g.Name
	}
	for _, loss := range s.Losses.Select(nil) {
		scene.repaired = max(scene.repaired, loss.At)
	}
	wanted := func(key fact.GroupQueue) bool { return searched[key.Topic] && names[key.Group] != "" }
	of := func(key fact.GroupQueue) *progress {
		if scene.progress[key] == nil {
			scene.progress[key] = &progress{group: key.Group}
			scene.readers[key.Topic] = append(scene.readers[key.Topic], names[key.Group])
		}
		return scene.progress[key]
	}
	for _, o := range s.Offsets.Select(func(o fact.Offset) bool { return wanted(o.GroupQueue) }) {
		of(o.GroupQueue).next, of(o.GroupQueue).started = o.Next, true
	}
	for _, moves := range s.Moves.Select(func(m fact.Moves) bool { return wanted(m.GroupQueue) }) {
		of(moves.GroupQueue).moves = moves.List
	}
	for _, eras := range s.Eras.Select(func(e fact.Eras) bool { return wanted(e.GroupQueue) }) { // The latest comes last.
		of(eras.GroupQueue).eras = eras.List
		scene.broadcasts[readership{names[eras.Group], eras.Topic}] = eras.List[len(eras.List)-1].Manner == fact.ByBroadcast
	}
	return scene
}

// Meet adds the groups that the query names, and those that are online but have pulled nothing yet.
func (s *Scene) Meet(online *clients.Registry) {
	for _, topic := range s.topics {
		readers := append(s.readers[topic.ID], s.query.Groups...)
		for _, group := range online.Subscribers(topic.Name) {
			if s.asksAbout(group) {
				readers = append(readers, group)
				s.broadcasts[readership{group, topic.ID}] = slices.ContainsFunc(online.Members(group), (*clients.Member).Broadcasts)
			}
		}
		slices.Sort(readers)
		s.readers[topic.ID] = slices.Compact(readers)
	}
}

func sourceOf(topic fact.Topic) source {
	if group, ok := strings.CutPrefix(topic.Name, remoting.RetryPrefix); ok {
		return source{Topic: topic, group: group}
	}
	if group, ok := strings.CutPrefix(topic.Name, remoting.DeadLetterPrefix); ok {
		return source{Topic: topic, group: group, dead: true}
	}
	return source{Topic: topic}
}

func (s *Scene) concerns(topic fact.Topic) bool {
	if group := sourceOf(topic).group; group != "" && topic.Name != s.query.Topic {
		return s.asksAbout(group)
	}
	return s.query.Topic == "" || topic.Name == s.query.Topic
}

func (s *Scene) asksAbout(group string) bool {
	return len(s.query.Groups) == 0 || slices.Contains(s.query.Groups, group)
}

func (s *Scene) progressOf(group string, q fact.Queue) progress {
	if p := s.progress[fact.GroupQueue{Group: s.groups[group], Queue: q}]; p != nil {
		return *p
	}
	return progress{group: s.groups[group]}
}

// filterOf returns an era's filter, if the log has kept it.
func (s *Scene) filterOf(reading fact.Reading) (_ *filter.Filter, kept bool) {
	if f, parsed := s.filters[reading]; parsed {
		return f, true
	}
	kind, kept := map[fact.Manner]string{fact.ByTag: filter.KindTag, fact.BySQL: filter.KindSQL}[reading.Manner]
	f, err := filter.Parse(kind, reading.Filter)
	if kept = kept && err == nil; kept {
		s.filters[reading] = f
	}
	return f, kept
}

// keptFrom returns the time of the log's first entry, or 0, if retention has removed those before it.
func (s *Scene) keptFrom() (unixMilli int64, trimmed bool) {
	if _, trimmed = s.state.Trim.Get(fact.Only{}); trimmed {
		unixMilli, _ = s.state.OldestTime()
	}
	return unixMilli, trimmed
}
