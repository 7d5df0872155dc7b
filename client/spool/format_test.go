package spool_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/spool"
)

// Users hold folders like testdata/format1, so it is never written again.
func TestAFolderInFormat1IsStillRead(t *testing.T) {
	want := client.Message{
		Topic: "orders", Body: []byte("one"), Tag: "paid", Keys: []string{"a", "b"}, Properties: map[string]string{"x": "1"},
		OrderKey: "o", DedupKey: "d", Delay: time.Hour, DeliverAt: time.Unix(2e9, 5),
	}
	var entries []spool.Entry
	for entry, err := range spool.List("testdata/format1") {
		must(t, err)
		entries = append(entries, entry)
	}
	if len(entries) != 1 || !reflect.DeepEqual(entries[0].Message, want) || !entries[0].SetAside || entries[0].Time.IsZero() || entries[0].Error == "" {
		t.Errorf("the folder has %+v, want %+v", entries, want)
	}
}
