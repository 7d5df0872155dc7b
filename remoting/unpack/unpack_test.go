package unpack

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

func TestEveryKindOfValueIsMeasuredAndNoPartOfOne(t *testing.T) {
	large := map[int]bool{}
	for i := range 16 {
		large[i] = i%2 == 0
	}
	for _, value := range []any{
		nil, 1, -1, uint8(200), uint16(1), uint32(1), uint64(math.MaxUint64), int8(-99), int16(1), int32(1), int64(1), float32(1), 1.5,
		"", strings.Repeat("s", 32), strings.Repeat("s", 256), []byte{1}, make([]byte, 256), make([]int, 15), make([]int, 16), large,
		time.Unix(1, 0), time.Unix(1, 1), time.Time{}.Add(1), map[string][]any{"a": {[]int{}, "b"}},
	} {
		data, err := msgpack.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		if e, err := Measure(append(data, "rest"...)); err != nil || e.Bytes != len(data) {
			t.Errorf("Measure(%v) = %+v, %v; want %d bytes", value, e, err, len(data))
		}
		for size := range data {
			if _, err := Measure(data[:size]); err == nil {
				t.Errorf("%d of the %d bytes of %v passed", size, len(data), value)
			}
		}
	}
}

func TestWhatWouldExhaustTheLibraryIsRefused(t *testing.T) {
	for name, data := range map[string][]byte{
		"billions of items":     []byte("\xdd\xff\xff\xff\xff\x00"),
		"deep nesting":          append(bytes.Repeat([]byte{0x91}, maxDepth+1), 0),
		"a map in an extension": []byte("\xc7\x05\x01\xdf\x40\x00\x00\x00"),
	} {
		if _, err := Measure(data); err == nil {
			t.Errorf("%s passed", name)
		}
	}
}
