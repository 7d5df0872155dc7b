package filter

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
	"unsafe"
)

type kind uint8

const (
	null kind = iota // A missing property, or an unknown truth.
	boolean
	integer
	decimal
	text
	// unreadable is a comparison of a number with text that is no such number. It rejects the whole message.
	unreadable
)

// A value is what a part of a condition comes to for one message.
type value struct {
	kind    kind
	truth   bool
	integer int64
	decimal float64
	text    []byte
}

func truth(b bool) value { return value{kind: boolean, truth: b} }

func (v value) is(b bool) bool { return v.kind == boolean && v.truth == b }

func (v value) isNumber() bool { return v.kind == integer || v.kind == decimal }

func (v value) float() float64 {
	if v.kind == integer {
		return float64(v.integer)
	}
	return v.decimal
}

// as reads text as the kind of value that it is compared with. Other values stay as they are.
func (v value) as(k kind) value {
	if v.kind != text {
		return v
	}
	switch k {
	case boolean:
		return truth(bytes.EqualFold(v.text, []byte("true")))
	case integer:
		return readInteger(v.text)
	case decimal:
		return readDecimal(bytes.TrimSpace(v.text))
	}
	return v
}

// readInteger avoids strconv, whose errors allocate.
func readInteger(b []byte) value {
	digits, negative := cutSign(b)
	limit := uint64(math.MaxInt64)
	if negative {
		limit++
	}
	var n uint64
	for _, c := range digits {
		if !isDigit(c) || n > (limit-uint64(c-'0'))/10 {
			return value{kind: unreadable}
		}
		n = 10*n + uint64(c-'0')
	}
	if len(digits) == 0 {
		return value{kind: unreadable}
	}
	if negative {
		n = -n
	}
	return value{kind: integer, integer: int64(n)}
}

func readDecimal(b []byte) value {
	digits, _ := cutSign(b)
	if length, _ := scanNumber(digits); length == 0 || length < len(digits) {
		return value{kind: unreadable}
	}
	// The only error left is a number out of range, which gives an infinity.
	f, _ := strconv.ParseFloat(unsafe.String(&b[0], len(b)), 64)
	return value{kind: decimal, decimal: f}
}

func cutSign(b []byte) (rest []byte, negative bool) {
	if len(b) > 0 && (b[0] == '+' || b[0] == '-') {
		return b[1:], b[0] == '-'
	}
	return b, false
}

func compareNumbers(a, b value) int {
	if a.kind == integer && b.kind == integer {
		return cmp.Compare(a.integer, b.integer)
	}
	return cmp.Compare(a.float(), b.float())
}
