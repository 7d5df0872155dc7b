package remoting

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
)

// An Optional is a header field whose absence means something else than zero.
type Optional[T int32 | int64] struct {
	Value T
	Set   bool
}

// Some returns an [Optional] that is set.
func Some[T int32 | int64](value T) Optional[T] { return Optional[T]{Value: value, Set: true} }

// Or returns the value if it is set, and otherwise fallback.
func (o Optional[T]) Or(fallback T) T {
	if o.Set {
		return o.Value
	}
	return fallback
}

// A presence says when a field is on the wire. One that is absent decodes as zero.
type presence uint8

const (
	required presence = iota // Always written; a frame without it is malformed.
	always                   // Always written, because Java needs it; not insisted on.
	optional                 // Written unless zero.
)

// A fieldCodec moves each field that a header describes to or from the wire.
type fieldCodec struct {
	short bool // Sends use their one-letter names.

	frame *Frame // Decoding reads from it. Nil when encoding.
	err   error
	// letters has, for the short names a to z, one more than the index of the first such field.
	letters [26]int32

	encoding Encoding
	out      []byte
	written  int
}

// DecodeHeader sets every field of header from f. Fields that header does not know are ignored.
func (f *Frame) DecodeHeader(header Header) error {
	c := fieldCodec{frame: f, short: f.Code.hasShortNames()}
	if c.short {
		for i := len(f.fields) - 1; i >= 0; i-- {
			if name := f.fields[i].name; len(name) == 1 && name[0]-'a' < 26 {
				c.letters[name[0]-'a'] = int32(i + 1)
			}
		}
	}
	describe(header, &c)
	return c.err
}

func (c *fieldCodec) decoding() bool { return c.frame != nil }

func (c *fieldCodec) name(long, short string) string {
	if c.short {
		return short
	}
	return long
}

func (c *fieldCodec) find(name string, p presence) *field {
	var found *field
	if !c.short || len(name) != 1 {
		found = c.frame.find(name)
	} else if at := c.letters[name[0]-'a']; at > 0 {
		found = &c.frame.fields[at-1]
	}
	if found == nil && p == required && c.err == nil {
		c.err = Errorf(Malformed, "the header lacks the field %s", longName(name))
	}
	return found
}

// findNumber takes empty text for absence, as Java does.
func (c *fieldCodec) findNumber(name string, p presence) *field {
	found := c.find(name, p)
	if found != nil && found.kind == textField && len(found.text) == 0 && p != required {
		return nil
	}
	return found
}

func (c *fieldCodec) reject(v *field, want string) {
	if c.err == nil {
		c.err = Errorf(Malformed, "the header field %s is %.40q, which is not %s", longName(string(v.name)), c.frame.textOf(v), want)
	}
}

func (c *fieldCodec) readText(name string, p presence) []byte {
	if found := c.find(name, p); found != nil {
		return c.frame.textOf(found)
	}
	return nil
}

// view is a text field that is not copied out of the frame.
func (c *fieldCodec) view(name string, v *[]byte, p presence) {
	if c.decoding() {
		*v = c.readText(name, p)
	} else if len(*v) > 0 || p != optional {
		writeText(c, name, *v)
	}
}

func (c *fieldCodec) text(name string, v *string, p presence) {
	if c.decoding() {
		*v = string(c.readText(name, p))
	} else if *v != "" || p != optional {
		writeText(c, name, *v)
	}
}

// constant is a field that Apache insists on and that means nothing here.
func (c *fieldCodec) constant(name, text string) {
	if !c.decoding() && c.encoding != Msgpack {
		writeText(c, name, text)
	}
}

func (c *fieldCodec) boolean(name string, v *bool, p presence) {
	if !c.decoding() {
		if *v {
			c.writeNumber(name, boolField, 1)
		} else if p != optional {
			c.writeNumber(name, boolField, 0)
		}
		return
	}
	*v = false
	if found := c.findNumber(name, p); found != nil {
		text := c.frame.textOf(found)
		*v = bytes.EqualFold(text, []byte("true")) // As Java: all else is false, and C++ clients write "0".
	}
}

// unless is a boolean that is true by default on the wire; v holds its opposite.
func (c *fieldCodec) unless(name string, v *bool, p presence) {
	if c.decoding() {
		*v = bytes.EqualFold(c.readText(name, p), []byte("false"))
	} else if *v || p != optional {
		opposite := !*v
		c.boolean(name, &opposite, always)
	}
}

func (c *fieldCodec) uint64(name string, v *uint64, p presence) {
	if !c.decoding() {
		if *v != 0 || p != optional {
			c.writeNumber(name, unsignedField, *v)
		}
		return
	}
	switch found := c.findNumber(name, p); {
	case found == nil:
		*v = 0
	case found.kind == unsignedField:
		*v = found.number
	default:
		var err error
		if *v, err = strconv.ParseUint(string(c.frame.textOf(found)), 10, 64); err != nil {
			c.reject(found, "an unsigned integer")
		}
	}
}

// integer reports whether the field is on the wire.
func integer[T ~int32 | ~int64 | ~uint32 | ~uint8](c *fieldCodec, name string, v *T, p presence) bool {
	if !c.decoding() {
		if *v == 0 && p == optional {
			return false
		}
		c.writeNumber(name, kindOf(int64(*v)), uint64(*v))
		return true
	}
	found := c.findNumber(name, p)
	if found == nil {
		*v = 0
		return false
	}
	n := int64(found.number)
	ok := found.kind == kindOf(n)
	if found.kind == textField {
		n, ok = parseInt(found.text)
	}
	if *v = T(n); !ok || int64(*v) != n {
		c.reject(found, "an integer in its range")
	}
	return true
}

func optionalInteger[T int32 | int64](c *fieldCodec, name string, v *Optional[T]) {
	if c.decoding() {
		v.Set = integer(c, name, &v.Value, always)
	} else if v.Set {
		integer(c, name, &v.Value, always)
	}
}

func kindOf(n int64) fieldKind {
	if n < 0 {
		return negativeField
	}
	return unsignedField
}

// parseInt is strconv.ParseInt for bytes, at a third of the cost.
func parseInt(text []byte) (int64, bool) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	if len(text) == 0 || len(text) > 19 {
		return 0, false
	}
	var n uint64
	for _, b := range text {
		if b -= '0'; b > 9 {
			return 0, false
		}
		n = n*10 + uint64(b)
	}
	if negative {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}

func (c *fieldCodec) writeName(name string) {
	switch c.encoding {
	case JSON:
		if c.written > 0 {
			c.out = append(c.out, ',')
		}
		c.out = append(append(append(c.out, '"'), name...), '"', ':')
	case Binary:
		c.out = append(binary.BigEndian.AppendUint16(c.out, uint16(len(name))), name...)
	case Msgpack:
		c.out = appendMsgpackString(c.out, name)
	}
	c.written++
}

func writeText[T string | []byte](c *fieldCodec, name string, text T) {
	c.writeName(name)
	switch c.encoding {
	case JSON:
		c.out = appendJSONString(c.out, text)
	case Binary:
		c.out = appendBinaryString(c.out, text)
	case Msgpack:
		c.out = appendMsgpackString(c.out, text)
	}
}

func (c *fieldCodec) writeNumber(name string, kind fieldKind, number uint64) {
	c.writeName(name)
	switch c.encoding {
	case JSON:
		c.out = append(appendDigits(append(c.out, '"'), kind, number), '"')
	case Binary:
		start := len(c.out) + 4
		c.out = appendDigits(append(c.out, 0, 0, 0, 0), kind, number)
		c.out[start-1] = byte(len(c.out) - start)
	case Msgpack:
		c.out = appendMsgpackNumber(c.out, kind, number)
	}
}
