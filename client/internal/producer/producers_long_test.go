//go:build long

package producer_test

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// sendAs sends one message from each producer, and returns those that must wait until others have expired.
func sendAs(t *testing.T, conn *remoting.Conn, producers []uint64) (refused []uint64) {
	body := record.AppendBatchEntry(nil, &record.BatchEntry{Body: []byte("m")})
	var answers sync.WaitGroup
	answers.Add(len(producers))
	for _, id := range producers {
		header := &remoting.ProduceHeader{Topic: []byte(topic), ProducerID: id, Sequence: 1, Floor: 1, TimeoutMillis: 120_000}
		request := remoting.Request{Code: remoting.CodeProduce, Header: header, Body: body}
		must(t, conn.Go(t.Context(), request, testkit.Patience, func(_ *remoting.Frame, err error) {
			if errors.Is(err, remoting.QuotaExceeded) {
				refused = append(refused, id)
			} else if err != nil && !t.Failed() {
				t.Error(err)
			}
			answers.Done()
		}))
	}
	answers.Wait()
	return refused
}

func TestLongAMillionProducersTakeBoundedMemory(t *testing.T) {
	const waves, each = 20, 50_000
	r := newSerialRig(t, 1)
	send(t, r.c, message("before"))
	conn := r.dial(remoting.Msgpack)
	var heaps []float64
	for wave := range waves { // Each comes when the delivery timeout of the one before is long over.
		ids := make([]uint64, each)
		for n := range ids {
			ids[n] = uint64(wave*each + n + 1)
		}
		eventually(t, "the wave is stored", func() bool {
			ids = sendAs(t, conn, ids)
			return len(ids) == 0
		})
		heaps = append(heaps, liveHeap())
		r.Advance(2 * time.Hour)
	}
	if t.Logf("MiB of heap after each wave: %.0f", heaps); slices.Max(heaps) > 256 {
		t.Error("that is more than 256 MiB")
	}
	if got := send(t, r.c, message("after")); got.Offset != waves*each+1 {
		t.Errorf("the idle producer got %+v", got)
	}
}
