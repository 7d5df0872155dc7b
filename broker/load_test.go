package broker_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/vfs/faultfs"
)

func withFilesOf(size int64) func(*broker.Config) {
	return func(c *broker.Config) {
		c.CommitLogFileSize, c.QueueFileEntries, c.IndexEntries, c.IndexSlots = size, 0, 0, 0
	}
}

// The senders offer more than the broker buffers, while its disk stands still.
func TestABurstUnderSyncFlushWaitsAndIsNeverRefused(t *testing.T) {
	t.Parallel()
	r := start(t, flushing(broker.SyncFlush), withFilesOf(1<<20))
	encodings := []remoting.Encoding{remoting.JSON, remoting.Binary, remoting.Msgpack}
	bodies := make([]string, 700)
	for i := range bodies {
		bodies[i] = fmt.Sprintf("%-20000d", i)
	}

	_, release := r.disk.Hold(faultfs.Sync, "commitlog")
	defer release()
	var senders sync.WaitGroup
	offered, answers := make(chan struct{}, len(encodings)*len(bodies)), make(chan error, len(encodings)*len(bodies))
	for queue, encoding := range encodings {
		c := r.dial(encoding)
		senders.Go(func() {
			for _, body := range bodies {
				if err := c.Go(t.Context(), order(body).to(orders, int32(queue)).request(), 0, func(_ *remoting.Frame, err error) { answers <- err }); err != nil {
					answers <- err
				}
				offered <- struct{}{}
			}
		})
	}
	eventually(t, "the broker's buffers are full", func() bool { return len(offered)*len(bodies[0]) > 20<<20 })
	if len(answers) > 0 {
		t.Errorf("a send was answered while the disk stood still, with %v", <-answers)
	}
	release()
	for range cap(answers) {
		must(t, receive(t, answers))
	}
	senders.Wait()
	for queue := range encodings {
		r.wantQueue(orders, int32(queue), bodies...)
	}
}

func TestATenfoldBurstAgainstASlowConsumerFailsNoSendAndDrains(t *testing.T) {
	t.Parallel()
	eachEncoding(t, func(t *testing.T, encoding remoting.Encoding) {
		r := start(t, withFilesOf(1<<20))
		producer, consumer := r.dial(encoding), r.dial(encoding)
		const usual = 32 // Messages in a beat, which is all that the consumer manages.
		var sent, consumed []string
		for beat := 0; beat < 30 || len(consumed) < len(sent); beat++ {
			switch {
			case beat < 10:
				sent = append(sent, producer.sendAll(numbered(len(sent), len(sent)+usual))...)
			case beat < 30:
				sent = append(sent, producer.sendAll(numbered(len(sent), len(sent)+10*usual))...)
			}
			h := pullOf(orders, 0, int64(len(consumed)))
			h.Group, h.Flags, h.MaxMessages = []byte(billing), remoting.PullSubscription, usual
			p, err := consumer.pull(h)
			if err != nil || len(p.records) != usual {
				t.Fatalf("in beat %d the consumer got %d messages, and %v", beat, len(p.records), err)
			}
			consumed = append(consumed, bodiesOf(p.records)...)
			must(t, consumer.commit(0, p.NextOffset))
		}
		wantBodies(t, "the consumer", consumed, sent...)
		r.wantCommitted(int64(len(sent)))
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// It runs alone, since it looks at the whole heap. The limit is far from both the need and what is asked for.
func TestAConsumerThatStopsReadingCostsBoundedMemory(t *testing.T) {
	const pulls, size, limit = 1000, 1 << 20, 128 << 20
	for _, maxBytes := range []int32{0, 1, 1 << 30} {
		t.Run(fmt.Sprint("pulls of ", maxBytes, " bytes"), func(t *testing.T) {
			r := start(t, withFilesOf(2*size))
			for range 3 { // The first is then read from the disk, not the mapping.
				r.send(order(strings.Repeat("x", size)))
			}
			r.restart()
			before, socket, h := liveHeap(), r.dialRaw(), pullOf(orders, 0, 0)
			h.MaxBytes = maxBytes
			var requests []byte
			for opaque := range int32(pulls) {
				requests = append(requests, frameOf(t, remoting.JSON, opaque, remoting.Request{Code: remoting.CodePull, Header: h})...)
			}
			// A slow disk lets the pulls gather.
			_, release := r.disk.Hold(faultfs.Read, "commitlog")
			defer release()
			_, err := socket.Write(append(requests, frameOf(t, remoting.JSON, pulls, order("last").to(orders, 1).request())...))
			must(t, err)
			eventually(t, "the broker has taken every pull", func() bool { return r.end(orders, 1) == 1 })
			release()

			reader := remoting.NewReader(socket)
			for range 4 {
				for range 10 { // Others are served meanwhile.
					r.send(order("x").to(orders, 2).with(record.PropertyKeys, "key"))
				}
				if grown := liveHeap() - before; grown > limit {
					t.Fatalf("%d MiB of unread answers take %d MiB", pulls*size>>20, grown>>20)
				}
				for range 5 {
					answer, err := reader.Next()
					must(t, err)
					must(t, answer.Err())
				}
			}
		})
	}
}
