package producer

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/perigeemq/perigeemq/remoting/record"
)

const (
	// batchBytes is the most that is batched automatically. A broker takes so much, whatever its maxMessageSize.
	batchBytes = record.BatchAllowance
	leastBytes = 256

	batchOverhead = int(unsafe.Sizeof(batch{})) + 128 // With its places in lists.
	itemOverhead  = int(unsafe.Sizeof(item{}))
)

// A storage is a batch's messages: as they go on the wire, and what to do when they are stored.
type storage struct {
	body  []byte
	items []item
}

// memory lends storage in powers of two, so that steady sending makes no garbage.
type memory [bits.UintSize]sync.Pool

func (m *memory) get(size int) *storage {
	if size > batchBytes {
		return &storage{body: make([]byte, 0, size)}
	}
	class := bits.Len(uint(max(size, leastBytes) - 1))
	if s, ok := m[class].Get().(*storage); ok {
		return s
	}
	return &storage{body: make([]byte, 0, 1<<class)}
}

func (m *memory) put(s *storage) {
	if cap(s.body) <= batchBytes {
		clear(s.items)
		s.body, s.items = s.body[:0], s.items[:0]
		m[bits.Len(uint(cap(s.body)))-1].Put(s)
	}
}

// grow makes room for size more bytes.
func (m *memory) grow(b *batch, size int) {
	if old := b.storage; cap(old.body)-len(old.body) < size {
		b.storage = m.get(len(old.body) + size)
		b.body, b.items = append(b.body, old.body...), append(b.items, old.items...)
		m.put(old)
	}
}

// charge counts what b really holds against the buffer, spare capacity included.
func (p *Producer) charge(b *batch) {
	cost := batchOverhead + cap(b.body) + cap(b.items)*itemOverhead
	p.used += cost - b.charged
	b.charged = cost
}

func (p *Producer) refund(b *batch) {
	p.used -= b.charged
	b.charged = 0
	if p.used < p.config.BufferBytes {
		p.wakeSenders()
	}
}
