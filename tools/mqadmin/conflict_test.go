package main

import (
	"testing"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
)

func TestMembersWithOtherTopicsOrOneClientIDAreShown(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	r.run("topic add refunds")
	r.join(billing, succeed)
	r.join(client.Subscription{Group: "billing", Topic: "refunds"}, succeed)
	r.await("group info billing", `^CONFLICT: .* subscribes to topic "orders" but`, `^CONFLICT: .* subscribes to topic "refunds" but`)

	brokers, err := r.client.Admin().Brokers(r.Context())
	r.check(err)
	for range 2 {
		twin, err := remoting.Dial(r.Context(), brokers[0].Leader, remoting.ConnConfig{})
		r.check(err)
		defer twin.Close()
		_, err = twin.Ask(r.Context(), remoting.CodeHeartbeat, nil, remoting.Heartbeat{ClientID: "twin@1", Consumers: []remoting.ConsumerData{
			{Group: "audit", Subscriptions: []remoting.Subscription{{Topic: "orders", Expression: "*"}}},
		}}, nil)
		r.check(err)
	}
	r.run("group info audit").prints(`^CONFLICT: .* share the client id "twin@1"`)
	r.run("group ls").prints("^audit .* 1 orders$")
}
