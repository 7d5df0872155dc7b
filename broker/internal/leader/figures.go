package leader

// GroupFigures are what a consumer group has beside its backlog.
type GroupFigures struct{ Members, Conflicts, DeadLetters int64 }

// GroupFigures counts them.
func (s *Service) GroupFigures(name string) GroupFigures {
	return GroupFigures{
		Members: int64(len(s.clients.Distinct(name))), Conflicts: int64(len(s.clients.Conflicts(name))), DeadLetters: s.countDeadLetters(s.groupOrDefault(name)),
	}
}

// Figures are what only the leader counts.
type Figures struct{ LateDecisions, GroupConflicts int64 }

// Figures returns those of this leadership.
func (s *Service) Figures() Figures {
	return Figures{LateDecisions: s.lateDecisions.Load(), GroupConflicts: int64(s.clients.Conflicted())}
}
