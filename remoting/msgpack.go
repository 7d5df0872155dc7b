package remoting

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/perigeemq/perigeemq/remoting/unpack"
)

// A msgpack header is a map, and a reader skips the keys it does not know:
//
//	{"o": opaque, "c": code, "l": language, "v": version, "f": flags, "r": remark, "x": {name: value}}
//
// A value under "x" is a string, an integer or a boolean.

const maxMsgpackItems = 1 << 20 // An item of one byte may decode into a struct of a hundred.

// UnmarshalMsgpack decodes one msgpack value from a source that is not trusted. The library alone
// believes every length and recurses without limit, so this first checks that all lengths fit in
// data, that nesting stays within 32 levels, and that the arrays hold at most 2^20 items in all.
// Extension types, time.Time among them, are refused.
func UnmarshalMsgpack(data []byte, v any) error {
	s := msgpackScanner{data: data}
	s.skip()
	err := s.finish()
	if err == nil {
		err = msgpack.Unmarshal(data, v)
	}
	if err != nil {
		return Errorf(Malformed, "malformed msgpack: %w", err)
	}
	return nil
}

// A msgpackScanner walks msgpack without allocating. Its first error sticks, and ends the input.
type msgpackScanner struct {
	data []byte
	err  error
}

func (f *Frame) parseMsgpack(header []byte) error {
	s := msgpackScanner{data: header}
	hasCode := false
	for n := s.mapSize(); n > 0 && s.err == nil; n-- {
		switch string(s.text()) {
		case "o":
			f.Opaque = s.int32()
			f.hasOpaque = s.err == nil
		case "c":
			f.Code, hasCode = Code(s.int32()), true
		case "l":
			f.Language = Language(s.int32())
		case "v":
			f.Version = s.int32()
		case "f":
			f.Flags = Flags(s.int32())
		case "r":
			f.Remark = s.text()
		case "x":
			f.parseMsgpackFields(&s)
		default:
			s.skip()
		}
	}
	if !hasCode {
		s.fail(errors.New("it has no code"))
	}
	return s.finish()
}

func (f *Frame) parseMsgpackFields(s *msgpackScanner) {
	n := s.mapSize()
	if n > uint64(maxFields-len(f.fields)) {
		s.fail(errTooManyFields)
	}
	for ; n > 0 && s.err == nil; n-- {
		v := field{name: s.text()}
		var ok bool
		if v.text, v.number, v.kind, ok = s.scalar(); ok {
			f.fields = append(f.fields, v)
		} else {
			s.skip()
		}
	}
}

func (s *msgpackScanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.data = nil
}

func (s *msgpackScanner) finish() error {
	if len(s.data) > 0 {
		s.fail(fmt.Errorf("%d bytes follow its end", len(s.data)))
	}
	return s.err
}

func (s *msgpackScanner) take(n uint64) []byte {
	if n > uint64(len(s.data)) {
		s.fail(errCutShort)
		return nil
	}
	taken := s.data[:n:n]
	s.data = s.data[n:]
	return taken
}

func (s *msgpackScanner) unsigned(width uint64) (n uint64) {
	for _, b := range s.take(width) {
		n = n<<8 | uint64(b)
	}
	return n
}

// scalar reads a string, an integer or a boolean. Anything else it leaves in place.
func (s *msgpackScanner) scalar() (text []byte, number uint64, kind fieldKind, ok bool) {
	if len(s.data) == 0 {
		return nil, 0, textField, false
	}
	before := s.data
	code := before[0]
	s.data = before[1:]
	switch {
	case code <= msgpcode.PosFixedNumHigh:
		return nil, uint64(code), unsignedField, true
	case msgpcode.IsFixedString(code):
		return s.take(uint64(code & msgpcode.FixedStrMask)), 0, textField, true
	case code >= msgpcode.NegFixedNumLow:
		return nil, uint64(int8(code)), negativeField, true
	case code == msgpcode.False || code == msgpcode.True:
		return nil, uint64(code - msgpcode.False), boolField, true
	case msgpcode.Uint8 <= code && code <= msgpcode.Uint64:
		return nil, s.unsigned(1 << (code - msgpcode.Uint8)), unsignedField, true
	case msgpcode.Int8 <= code && code <= msgpcode.Int64:
		width := uint64(1) << (code - msgpcode.Int8)
		n := int64(s.unsigned(width)<<(64-8*width)) >> (64 - 8*width)
		return nil, uint64(n), kindOf(n), true
	case msgpcode.Str8 <= code && code <= msgpcode.Str32:
		return s.take(s.unsigned(1 << (code - msgpcode.Str8))), 0, textField, true
	case msgpcode.IsBin(code):
		return s.take(s.unsigned(1 << (code - msgpcode.Bin8))), 0, textField, true
	}
	s.data = before
	return nil, 0, textField, false
}

func (s *msgpackScanner) text() []byte {
	text, _, kind, ok := s.scalar()
	if !ok || kind != textField {
		s.fail(errors.New("expected a string"))
	}
	return text
}

func (s *msgpackScanner) int32() int32 {
	_, number, kind, _ := s.scalar()
	if n := int32(number); uint64(n) == number && kind == kindOf(int64(n)) {
		return n
	}
	s.fail(errors.New("expected a 32-bit integer"))
	return 0
}

func (s *msgpackScanner) mapSize() uint64 {
	switch code := byte(s.unsigned(1)); {
	case msgpcode.IsFixedMap(code):
		return uint64(code & msgpcode.FixedMapMask)
	case code == msgpcode.Map16 || code == msgpcode.Map32:
		return s.unsigned(2 << (code - msgpcode.Map16))
	}
	s.fail(errors.New("expected a map"))
	return 0
}

// skip passes over a value of any shape.
func (s *msgpackScanner) skip() {
	switch extent, err := unpack.Measure(s.data); {
	case err != nil:
		s.fail(err)
	case extent.Times > 0: // Where it expects a map, the library would decode the payload unchecked.
		s.fail(errors.New("extension types are not allowed"))
	case extent.Items > maxMsgpackItems:
		s.fail(fmt.Errorf("its arrays hold more than %d items", maxMsgpackItems))
	default:
		s.data = s.data[extent.Bytes:]
	}
}

// beginMsgpack writes a header up to its first field. The last 2 bytes await the number of fields.
func beginMsgpack(dst []byte, e *Envelope) []byte {
	const key = 0xa1 // A string of one byte.
	start := len(dst)
	dst = append(dst, msgpcode.FixedMapLow|6)
	dst = appendMsgpackInt(append(dst, key, 'o'), int64(e.Opaque))
	dst = appendMsgpackInt(append(dst, key, 'c'), int64(e.Code))
	dst = appendMsgpackInt(append(dst, key, 'l', byte(LanguageGo), key, 'v'), Version)
	dst = appendMsgpackInt(append(dst, key, 'f'), int64(e.Flags))
	if e.Remark != "" {
		dst[start]++
		dst = appendMsgpackString(append(dst, key, 'r'), e.Remark)
	}
	return append(dst, key, 'x', msgpcode.Map16, 0, 0)
}

func appendMsgpackInt(dst []byte, n int64) []byte {
	return appendMsgpackNumber(dst, kindOf(n), uint64(n))
}

func appendMsgpackNumber(dst []byte, kind fieldKind, n uint64) []byte {
	switch {
	case kind == boolField:
		return append(dst, msgpcode.False+byte(n))
	case kind == negativeField:
		return binary.BigEndian.AppendUint64(append(dst, msgpcode.Int64), n)
	case n <= math.MaxInt8:
		return append(dst, byte(n))
	case n <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(dst, msgpcode.Uint16), uint16(n))
	case n <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(dst, msgpcode.Uint32), uint32(n))
	default:
		return binary.BigEndian.AppendUint64(append(dst, msgpcode.Uint64), n)
	}
}

func appendMsgpackString[T string | []byte](dst []byte, text T) []byte {
	switch n := len(text); {
	case n <= int(msgpcode.FixedStrMask):
		dst = append(dst, msgpcode.FixedStrLow|byte(n))
	case n <= math.MaxUint8:
		dst = append(dst, msgpcode.Str8, byte(n))
	default:
		dst = binary.BigEndian.AppendUint32(append(dst, msgpcode.Str32), uint32(n))
	}
	return append(dst, text...)
}
