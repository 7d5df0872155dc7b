// Package fuzztest holds what the fuzz targets share.
package fuzztest

import (
	"bytes"
	"encoding/binary"
	"runtime/metrics"
	"testing"
)

// Bounded fails the test if run allocates more than limit bytes. The runtime counts small objects late, so a limit
// should leave a mebibyte to spare.
func Bounded(t testing.TB, limit int, run func()) {
	t.Helper()
	before := allocated()
	run()
	if n := allocated() - before; n > uint64(limit) {
		t.Fatalf("allocated %d bytes, want at most %d", n, limit)
	}
}

// Proportionate is [Bounded] for a parser, which may build a struct from each byte of its input and no more.
func Proportionate(t testing.TB, inputSize int, run func()) {
	t.Helper()
	Bounded(t, 4<<20+1024*inputSize, run)
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// Damage changes a file that is too large to be an input itself. Each three bytes of edits choose a byte, and the bits
// to flip in it. Blank space and padding are passed over, or few edits would hit anything else.
func Damage(file, edits []byte) {
	const near = 8
	var places []int
	for i, b := range file {
		if around := file[max(i-near, 0):min(i+near, len(file))]; bytes.Count(around, []byte{b}) < len(around) {
			places = append(places, i)
		}
	}
	for ; len(edits) >= 3 && len(places) > 0; edits = edits[3:] {
		file[places[int(binary.BigEndian.Uint16(edits))%len(places)]] ^= edits[2]
	}
}

// Flip returns the edit that makes [Damage] flip bits in the nth byte that it may choose.
func Flip(n uint16, bits byte) []byte { return append(binary.BigEndian.AppendUint16(nil, n), bits) }
