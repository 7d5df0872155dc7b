//go:build long

package producer_test

import (
	"runtime"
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

func TestLongAMillionProducersTakeBoundedMemory(t *testing.T) {
	const waves, each = 20, 50_000
	r := newSerialRig(t, 1)
	send(t, r.c, message("before"))
	conn := r.dial(remoting.Msgpack)
	body := record.AppendBatchEntry(nil, &record.BatchEntry{Body: []byte("m")})
	var heaps []float64
	for wave := range waves { // Each comes when the delivery timeout of the one before is long over.
		var answers sync.WaitGroup
		answers.Add(each)
		for n := range each {
			must(t, conn.Go(t.Context(), remoting.Request{Code: remoting.CodeProduce, Body: body, Header: &remoting.ProduceHeader{
				Topic: []byte(topic), ProducerID: uint64(wave*each + n + 1), Sequence: 1, Floor: 1, TimeoutMillis: 120_000,
			}}, testkit.Patience, func(_ *remoting.Frame, err error) {
				if err != nil && !t.Failed() {
					t.Error(err)
				}
				answers.Done()
			}))
		}
		answers.Wait()
		heaps = append(heaps, liveHeap())
		r.Advance(2 * time.Hour)
	}
	t.Logf("MiB of heap after each wave: %.0f", heaps)
	if early, last := heaps[waves/4], heaps[waves-1]; last > 2*early {
		t.Errorf("four times the producers took the heap from %.0f to %.0f MiB", early, last)
	}
	if got := send(t, r.c, message("after")); got.Offset != waves*each+1 {
		t.Errorf("the idle producer got %+v", got)
	}
}
