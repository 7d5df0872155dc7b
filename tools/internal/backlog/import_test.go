package backlog

import (
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

// Brokers know an import by its digests. If they changed, a later release would send a finished import again.
func TestAnImportKeepsItsDigests(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC)
	full := client.Message{
		Body: []byte("one"), Tag: "paid", Keys: []string{"a", "b"}, OrderKey: "o", DedupKey: "d",
		Properties: map[string]string{"y": "2", "x": "1"}, DeliverAt: at,
	}
	im := Import{Name: "name", MaxBody: 1 << 20, Messages: func(yield func(Message, error) bool) {
		_ = yield(Message{Message: full, SentAt: at, Flag: 3, Queue: client.Queue{Broker: "broker-a", ID: 1}}, nil) &&
			yield(Message{Message: client.Message{Body: []byte("two")}, ID: "0AB1"}, nil)
	}}
	var last item
	for it, err := range im.items {
		if last = it; err != nil {
			t.Fatal(err)
		}
	}
	if want := "92f6bef5229341e4116a69b40c697b87"; last.digest != want {
		t.Errorf("the digest is %s, want %s", last.digest, want)
	}
}
