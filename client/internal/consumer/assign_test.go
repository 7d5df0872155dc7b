package consumer

import (
	"fmt"
	"slices"
	"testing"
)

func TestAssignGivesTheSharesThatApacheClientsTake(t *testing.T) {
	for _, tc := range []struct {
		queues  int
		members []string
		want    string // The shares, in the order of members.
	}{
		{8, []string{"a", "b", "c"}, "[[0 1 2] [3 4 5] [6 7]]"},
		{8, []string{"c", "a", "b"}, "[[6 7] [0 1 2] [3 4 5]]"},
		{4, []string{"10.0.0.9@1", "10.0.0.10@1"}, "[[2 3] [0 1]]"},
		{2, []string{"a", "b", "c"}, "[[0] [1] []]"},
		{0, []string{"a"}, "[[]]"},
	} {
		var shares [][]int
		for _, member := range tc.members {
			shares = append(shares, assign(numbers(tc.queues), tc.members, member))
		}
		if got := fmt.Sprint(shares); got != tc.want {
			t.Errorf("%d queues over %v = %s, want %s", tc.queues, tc.members, got, tc.want)
		}
	}
}

func TestEveryQueueHasOneOwner(t *testing.T) {
	var members []string
	for _, next := range "abcdefghij" {
		members = append(members, string(next))
		for count := range 25 {
			var owned []int
			for _, member := range members {
				owned = append(owned, assign(numbers(count), members, member)...)
			}
			if !slices.Equal(owned, numbers(count)) {
				t.Fatalf("%d members own %v of %d queues", len(members), owned, count)
			}
		}
	}
}

func TestAnUnlistedMemberOwnsNothing(t *testing.T) {
	for _, members := range [][]string{nil, {"a"}} {
		if got := assign(numbers(4), members, "b"); len(got) > 0 {
			t.Errorf("b owns %v among %v", got, members)
		}
	}
}

func numbers(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}
