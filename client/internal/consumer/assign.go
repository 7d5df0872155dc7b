package consumer

import "slices"

// assign returns self's share of queues, which are sorted by broker name and id. Every member computes its own, so
// this must agree with the default strategy of Apache's clients: consecutive runs in the order of the members' ids,
// the longer runs first.
func assign[Q any](queues []Q, members []string, self string) []Q {
	members = slices.Sorted(slices.Values(members))
	rank := slices.Index(members, self)
	if rank < 0 {
		return nil
	}
	each, spare := len(queues)/len(members), len(queues)%len(members)
	start := func(rank int) int { return rank*each + min(rank, spare) }
	return queues[start(rank):start(rank+1)]
}
