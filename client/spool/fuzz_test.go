package spool

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting/fuzztest"
)

func FuzzSpoolFile(f *testing.F) {
	file, err := encode(Entry{Time: time.Unix(1_900_000_000, 5), Error: "no broker", Message: client.Message{
		Topic: "orders", Body: []byte("body"), Tag: "paid", Keys: []string{"a", "b"}, Properties: map[string]string{"region": "eu"},
		OrderKey: "7", DedupKey: "8", Delay: time.Hour, DeliverAt: time.Unix(2_000_000_000, 0),
	}})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(file[len(magic)+crc32.Size:])
	f.Fuzz(func(t *testing.T, payload []byte) {
		file := append(binary.BigEndian.AppendUint32([]byte(magic), crc32.Checksum(payload, castagnoli)), payload...)
		var first Entry
		var err error
		fuzztest.Proportionate(t, len(file), func() { first, err = decode(file) })
		if err != nil {
			return
		}
		if file, err = encode(first); err != nil {
			t.Fatal(err)
		}
		if second, err := decode(file); err != nil || inUTC(second) != inUTC(first) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

func inUTC(e Entry) string {
	e.Time, e.Message.DeliverAt = e.Time.UTC(), e.Message.DeliverAt.UTC()
	return fmt.Sprint(e)
}
