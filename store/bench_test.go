package store_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

const loadQueues = 8

// A load writes one batch again and again, over several queues and with a new UNIQ_KEY each time, without allocating.
type load struct {
	*owner
	entry   [1]store.Entry
	records []record.View
	count   int64 // Of messages so far.
}

func newLoad(o *owner, batch, bodySize int) *load {
	l := &load{owner: o}
	m := message{queue: orders, body: strings.Repeat("x", bodySize), tag: "paid", id: loadID(0)}
	for range batch {
		l.entry[0].Data = m.appendTo(l.entry[0].Data)
	}
	for rest := l.entry[0].Data; len(rest) > 0; {
		rec, after, err := record.Parse(rest[store.ChecksumSize:])
		must(o.t, err)
		l.records, rest = append(l.records, rec), after
	}
	return l
}

func loadID(n int64) string { return fmt.Sprintf("%032X", n) }

// place makes the batch the log's next entry.
func (l *load) place(seal bool) {
	end, e := l.Log().End(), &l.entry[0]
	e.Term, e.Index, e.Position = l.term, end.Index+1, end.Position
	at := 0
	for _, rec := range l.records {
		position := end.Position + store.EntryHeaderSize + int64(at) + store.ChecksumSize
		rec.Place(int32(l.count%loadQueues), l.count/loadQueues, position, l.count)
		for i, n := len(rec)-2, l.count; n > 0; i, n = i-1, n>>4 { // UNIQ_KEY is the last property.
			rec[i] = "0123456789ABCDEF"[n&15]
		}
		if seal {
			store.Seal(e.Data[at : at+store.ChecksumSize+len(rec)])
		}
		at += store.ChecksumSize + len(rec)
		l.count++
	}
}

func (l *load) dispatch() {
	for _, rec := range l.records {
		must(l.t, l.Dispatch(orders.Topic, rec))
	}
	l.Publish()
}

func (l *load) write() {
	l.place(true)
	must(l.t, l.Log().Append(l.entry[:]))
	l.dispatch()
	l.applied = markAfter(l.entry[0])
}

func (l *load) fill(bytes int64) {
	for l.applied.Position < bytes {
		l.write()
	}
}

func reportPerMessage(b *testing.B, messages int64) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(messages), "ns/message")
}

// BenchmarkAppendAndDispatch seals, appends and dispatches 1 KiB messages. Under SYNC_FLUSH it syncs each batch.
func BenchmarkAppendAndDispatch(b *testing.B) {
	for _, mode := range []string{"ASYNC_FLUSH", "SYNC_FLUSH"} {
		for _, batch := range []int{1, 16, 256} {
			b.Run(fmt.Sprintf("%s/batch=%d", mode, batch), func(b *testing.B) {
				l := newLoad(start(b, store.Config{Dir: b.TempDir(), SyncFlush: mode == "SYNC_FLUSH"}), batch, 1024)
				b.ReportAllocs()
				for b.Loop() {
					if l.write(); l.config.SyncFlush {
						l.sync()
					}
				}
				reportPerMessage(b, l.count)
			})
		}
	}
}

func BenchmarkDispatch(b *testing.B) {
	l := newLoad(start(b, store.Config{Dir: b.TempDir()}), 64, 1024)
	b.ReportAllocs()
	for b.Loop() {
		l.place(false)
		l.dispatch()
	}
	reportPerMessage(b, l.count)
}

// BenchmarkRead pulls 1 KiB messages from one of eight interleaved queues, at the log's end and from a backlog.
func BenchmarkRead(b *testing.B) {
	for name, bytes := range map[string]int64{"tail": 8 << 20, "backlog": 256 << 20} {
		b.Run(name, func(b *testing.B) {
			l := newLoad(start(b, store.Config{Dir: b.TempDir()}), 64, 1024)
			l.fill(bytes)
			var result store.ReadResult
			var err error
			var messages int64
			b.ReportAllocs()
			for b.Loop() {
				request := store.ReadRequest{Queue: orders, Offset: result.Next % max(result.End, 1), MaxCount: 32}
				result, err = l.Read(background, request, result.Records[:0])
				must(b, err)
				messages += int64(result.Count)
			}
			reportPerMessage(b, messages)
		})
	}
}

// BenchmarkReplay rebuilds the caches from a log of 1 KiB messages.
func BenchmarkReplay(b *testing.B) {
	l := newLoad(start(b, store.Config{Dir: b.TempDir()}), 64, 1024)
	l.fill(256 << 20)
	l.sync()
	b.ReportAllocs()
	for b.Loop() {
		l.restart()
	}
	reportPerMessage(b, l.count*int64(b.N))
}

func BenchmarkOpenIdle(b *testing.B) {
	o := start(b, store.Config{Dir: b.TempDir()})
	o.send(message{queue: orders, id: loadID(1)})
	must(b, o.checkpoint())
	b.ReportAllocs()
	for b.Loop() {
		must(b, o.reopen())
	}
}
