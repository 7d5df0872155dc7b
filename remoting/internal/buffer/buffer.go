// Package buffer lends byte slices, so that an idle connection holds none.
package buffer

import (
	"math/bits"
	"sync"
)

const smallest = 12 // 4 KiB

// pools[i] holds buffers with a capacity of at least 1<<i.
var pools [bits.UintSize]sync.Pool

// A Buffer's holder may replace B, for instance by appending to it.
type Buffer struct{ B []byte }

// Get returns an empty buffer with room for size bytes.
func Get(size int) *Buffer {
	class := bits.Len(uint(max(size, 1<<smallest) - 1))
	if b, ok := pools[class].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{B: make([]byte, 0, 1<<class)}
}

// Release gives b back. Nothing may use its bytes afterwards.
func (b *Buffer) Release() {
	b.B = b.B[:0]
	pools[bits.Len(uint(cap(b.B)))-1].Put(b)
}
