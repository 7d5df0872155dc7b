//go:build long

package nameserver

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/remoting"
)

func TestLongRoutesAtTheirLimit(t *testing.T) {
	table := newRouteTable(time.Hour, zerolog.Nop())
	defer table.freeze()
	names := make([]string, maxBrokerTopics/2)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	r := leader(1, 1, names...)
	for n := range maxRoutes / len(names) {
		r.BrokerName = fmt.Sprint("broker-", n)
		must(t, table.register(r, link{}))
	}
	more := changing(leader(1, 1, "new"))
	more.BrokerName = r.BrokerName
	if err := table.register(more, link{}); !errors.Is(err, remoting.QuotaExceeded) {
		t.Errorf("one more: error = %v", err)
	}
	must(t, table.register(changing(more, "0"), link{}))
	for topic, want := range map[string]int{"new": 1, "1": maxRoutes / len(names)} {
		if route, err := table.route(topic, "", false); len(route.Queues) != want {
			t.Errorf("topic %s is on %d brokers, want %d; error = %v", topic, len(route.Queues), want, err)
		}
	}
}
