package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
)

// maxLayoutQueues bounds what a mistyped attribute can make a producer allocate.
const maxLayoutQueues = 1 << 16

// Layout returns each group's name and number of write queues, as in "broker-a:4;broker-b:4".
func (r Route) Layout() string {
	shares := make([]string, len(r))
	for i, share := range r {
		shares[i] = fmt.Sprintf("%s:%d", share.BrokerName, share.WriteQueues)
	}
	return strings.Join(shares, ";")
}

// ParseLayout undoes [Route.Layout].
func ParseLayout(layout string) (Route, error) {
	var route Route
	for share := range strings.SplitSeq(layout, ";") {
		colon := strings.LastIndexByte(share, ':')
		queues, err := strconv.Atoi(share[colon+1:])
		if colon < 1 || err != nil || queues < 0 || queues > maxLayoutQueues {
			return nil, remoting.Errorf(remoting.Invalid, "attribute %s is %.200q; it should look like broker-a:4;broker-b:4", remoting.AttributeLayout, layout)
		}
		route = append(route, remoting.QueueData{BrokerName: share[:colon], WriteQueues: int32(queues)})
	}
	return route, nil
}

// With returns the route together with those of the other's groups that it lacks.
func (r Route) With(other Route) Route {
	all := slices.Concat(r, other)
	slices.SortStableFunc(all, func(a, b remoting.QueueData) int { return cmp.Compare(a.BrokerName, b.BrokerName) })
	return slices.CompactFunc(all, func(a, b remoting.QueueData) bool { return a.BrokerName == b.BrokerName })
}
