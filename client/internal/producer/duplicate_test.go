package producer_test

import (
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

func once(key, body string) client.Message {
	return client.Message{Topic: topic, DedupKey: key, Body: []byte(body)}
}

func (r *rig) deduplicate() {
	must(r.t, r.c.Admin().UpdateTopic(r.ctx, topic, client.TopicChange{DedupWindow: new(time.Hour)}))
}

func TestADedupKeyHoldsAcrossSendersAndRestartsForItsWindow(t *testing.T) {
	r := newRig(t, 4)
	r.deduplicate()
	send(t, r.c, keyed("payment-1", "other"))
	first := send(t, r.c, once("payment-1", "first"))
	r.StopBroker()
	r.Advance(59 * time.Minute)
	r.StartBroker()

	c := r.Client(t)
	want := client.Receipt{Queue: first.Queue, Offset: 1, Duplicate: true}
	for _, orderKey := range []string{"", "a", "b"} { // Whichever queue it is sent to.
		m := once("payment-1", "repeat")
		m.OrderKey = orderKey
		if got := send(t, c, m); got != want {
			t.Errorf("the repeat got %+v, want %+v", got, want)
		}
	}
	r.Advance(2 * time.Minute)
	send(t, c, once("payment-1", "after the window"))
	r.expect("other", "first", "after the window")
}

func TestDeduplicationIsOffUntilATopicHasAWindow(t *testing.T) {
	r := newRig(t, 1)
	send(t, r.c, once("k", "a"))
	send(t, r.c, once("k", "b"))
	r.expect("a", "b")
}

func TestDuplicatesWithinABatchLeaveTheOtherReceiptsRight(t *testing.T) {
	r := newRig(t, 1)
	r.deduplicate()
	send(t, r.c, once("old", "old"))
	got, err := r.c.SendBatch(r.ctx, []client.Message{once("old", "x"), once("new", "new"), once("new", "x"), message("plain")})
	must(t, err)
	for i, offset := range []int64{0, 1, 1, 2} {
		if got[i].Offset != offset || got[i].Duplicate != (i%2 == 0) {
			t.Errorf("receipt %d is %+v", i, got[i])
		}
	}
	r.expect("old", "new", "plain")
}

func TestAProducerIdlePastItsExpiryCarriesOn(t *testing.T) {
	r := newRig(t, 1)
	send(t, r.c, message("a"))
	send(t, r.c, message("b"))
	r.Advance(24 * time.Hour)
	send(t, r.Client(t), message("c"))
	r.StopBroker()
	r.StartBroker()
	send(t, r.c, message("d"))
	r.expect("a", "b", "c", "d")
}

func TestTwoMessagesWithOneUniqueKeyAreBothKept(t *testing.T) {
	r := newRig(t, 1)
	r.deduplicate()
	conn := r.dial(remoting.JSON)
	for _, body := range []string{"a", "b"} {
		_, err := conn.Call(r.ctx, remoting.Request{Code: remoting.CodeSendV2, Body: []byte(body), Header: &remoting.SendHeader{
			Group: []byte("stock"), Topic: []byte(topic), Properties: record.Properties(nil).Append(record.PropertyUniqueKey, "7F000001"),
		}})
		must(t, err)
	}
	r.expect("a", "b")
}
