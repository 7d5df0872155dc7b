//go:build long

package grouptest

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/client"
)

func TestLongAWipedReplicaCopiesALargeLogWhileSendsGoOn(t *testing.T) {
	const logBytes, largest = 1 << 30, 4 << 20
	g := startGroup(t, 3, func(config *broker.Config) {
		steady(config)
		config.FS, config.CommitLogFileSize = nil, 128<<20
	})
	j, source := g.newJournal(), rand.NewChaCha8([32]byte{})
	var sent, read uint32
	for total, count := 0, 0; total < logBytes; count++ {
		body := make([]byte, 1<<10)
		if count%4096 == 0 {
			body = make([]byte, largest)
		}
		_, _ = source.Read(body)
		sent, total = crc32.Update(sent, crc32.IEEETable, body), total+len(body)
		j.sdk.SendAsync(g.ctx, client.Message{Topic: "bulk", Body: body}, func(_ client.Receipt, err error) {
			if err != nil {
				t.Error(err)
			}
		})
	}
	g.must(j.sdk.Flush(g.ctx))

	_, followers := g.roles()
	j.sendDuring(func() {
		followers[0].wipe()
		began := time.Now()
		followers[0].start()
		g.settle()
		t.Logf("it caught up in %v", time.Since(began).Round(time.Millisecond))
	})
	followers[0].promote()
	j.verify(0)
	for d, err := range j.sdk.Read(g.ctx, client.Range{Topic: "bulk"}) {
		g.must(err)
		read = crc32.Update(read, crc32.IEEETable, d.Body)
	}
	if read != sent {
		t.Errorf("the bodies read have the checksum %x, and those sent %x", read, sent)
	}
}
