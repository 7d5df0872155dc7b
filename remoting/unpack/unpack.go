// Package unpack reads msgpack that may be damaged. The library alone believes every length and recurses without limit,
// so five bad bytes could make it ask for more memory than there is, which ends the process.
package unpack

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	maxDepth = 32
	timeType = 0xff // The extension type of a time.Time.
)

var errCutShort = errors.New("a length in it points past its end")

// Unmarshal decodes the value at the front of data, if [Measure] accepts it.
func Unmarshal(data []byte, v any) (err error) {
	if _, err := Measure(data); err != nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil { // The library panics over a nil where it expects a time.
			err = fmt.Errorf("it does not fit a %T: %v", v, cause)
		}
	}()
	return msgpack.Unmarshal(data, v)
}

// An Extent is what one value takes and holds.
type Extent struct {
	Bytes int
	Items uint64 // In all its arrays.
	Times int
}

// Measure walks the value at the front of data without allocating. It fails unless all lengths fit in data, nesting stays
// within 32 levels, and every extension is a time.
func Measure(data []byte) (e Extent, err error) {
	var left [maxDepth + 1]uint64 // By depth: the values still to come.
	left[0] = 1
	for depth := 0; depth >= 0; {
		if left[depth] == 0 {
			depth--
			continue
		}
		left[depth]--
		size, children, err := e.head(data[e.Bytes:])
		if err != nil {
			return e, err
		}
		if size+children > uint64(len(data)-e.Bytes) {
			return e, errCutShort
		}
		if e.Bytes += int(size); children > 0 {
			if depth++; depth > maxDepth {
				return e, fmt.Errorf("it is nested more than %d deep", maxDepth)
			}
			left[depth] = children
		}
	}
	return e, nil
}

// head returns the bytes that the value at the front of b claims for itself, and how many values follow as its own.
func (e *Extent) head(b []byte) (size, children uint64, _ error) {
	if len(b) == 0 {
		return 0, 0, errCutShort
	}
	switch code := b[0]; {
	case msgpcode.IsFixedNum(code), code == msgpcode.Nil, code == msgpcode.False, code == msgpcode.True:
		size = 1
	case msgpcode.IsFixedString(code):
		size = 1 + uint64(code&msgpcode.FixedStrMask)
	case msgpcode.IsFixedMap(code):
		size, children = 1, 2*uint64(code&msgpcode.FixedMapMask)
	case msgpcode.IsFixedArray(code):
		size, children = 1, uint64(code&msgpcode.FixedArrayMask)
		e.Items += children
	case msgpcode.Uint8 <= code && code <= msgpcode.Int64:
		size = 1 + 1<<((code-msgpcode.Uint8)%4)
	case code == msgpcode.Float, code == msgpcode.Double:
		size = 1 + 4<<(code-msgpcode.Float)
	case msgpcode.Str8 <= code && code <= msgpcode.Str32:
		head, n := length(b, 1<<(code-msgpcode.Str8))
		size = head + n
	case msgpcode.IsBin(code):
		head, n := length(b, 1<<(code-msgpcode.Bin8))
		size = head + n
	case code == msgpcode.Array16, code == msgpcode.Array32:
		size, children = length(b, 2<<(code-msgpcode.Array16))
		e.Items += children
	case code == msgpcode.Map16, code == msgpcode.Map32:
		size, children = length(b, 2<<(code-msgpcode.Map16))
		children *= 2
	case (code == msgpcode.FixExt4 || code == msgpcode.FixExt8) && len(b) > 1 && b[1] == timeType:
		size = 2 + 4<<(code-msgpcode.FixExt4)
		e.Times++
	case code == msgpcode.Ext8 && len(b) > 2 && b[1] == 12 && b[2] == timeType:
		size = 3 + 12
		e.Times++
	default:
		return 0, 0, fmt.Errorf("no known value starts with the byte %#x", code)
	}
	return size, children, nil
}

// length reads the number of that width behind a code. If b ends too soon, head is past its end.
func length(b []byte, width int) (head, n uint64) {
	for _, digit := range b[1:min(1+width, len(b))] {
		n = n<<8 | uint64(digit)
	}
	return uint64(1 + width), n
}
