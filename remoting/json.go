package remoting

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

var errTooManyFields = fmt.Errorf("it has more than %d fields", maxFields)

// A jsonScanner walks a JSON header without allocating. Its first error sticks, and ends the input.
type jsonScanner struct {
	data    []byte
	at      int
	scratch []byte // Receives the strings that have escapes.
	err     error
}

func (f *Frame) parseJSON(header []byte) error {
	s := jsonScanner{data: header, scratch: f.scratch}
	hasCode := false
	for more := s.open(); more; more = s.more() {
		switch string(s.key()) {
		case "code":
			f.Code, hasCode = Code(s.int32()), true
		case "extFields":
			f.parseJSONFields(&s)
		case "flag":
			f.Flags = Flags(s.int32())
		case "language":
			name, _ := s.scalar()
			f.Language = languageNamed(name)
		case "opaque":
			f.Opaque = s.int32()
			f.hasOpaque = s.err == nil
		case "remark":
			f.Remark, _ = s.scalar()
		case "version":
			f.Version = s.int32()
		default:
			s.skip()
		}
	}
	if s.peek(); s.at < len(header) {
		s.expected("the end")
	}
	if s.err == nil && !hasCode {
		s.err = errors.New("it has no code")
	}
	if s.err != nil && !f.hasOpaque { // Java writes the opaque after the fields, where the damage tends to be.
		if _, rest, ok := bytes.Cut(header, []byte(`"opaque":`)); ok {
			salvage := jsonScanner{data: rest}
			f.Opaque = salvage.int32()
			f.hasOpaque = salvage.err == nil
		}
	}
	f.scratch = s.scratch
	return s.err
}

func (f *Frame) parseJSONFields(s *jsonScanner) {
	if s.peek() == 'n' {
		s.scalar()
		return
	}
	for more := s.open(); more; more = s.more() {
		name := s.key()
		if text, ok := s.scalar(); ok {
			f.fields = append(f.fields, field{name: name, text: text})
		}
		if len(f.fields) > maxFields {
			s.fail(errTooManyFields)
		}
	}
}

func (s *jsonScanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.at = len(s.data)
}

func (s *jsonScanner) expected(what string) { s.fail(fmt.Errorf("expected %s at byte %d", what, s.at)) }

// peek skips white space and returns the next byte, or 0 at the end.
func (s *jsonScanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if b := s.data[s.at]; b > ' ' || b != ' ' && b != '\n' && b != '\t' && b != '\r' {
			return b
		}
	}
	return 0
}

func (s *jsonScanner) accept(b byte) bool {
	if s.peek() != b {
		return false
	}
	s.at++
	return true
}

// open enters an object and reports whether it has a member.
func (s *jsonScanner) open() bool {
	if !s.accept('{') {
		s.expected("an object")
		return false
	}
	return !s.accept('}')
}

// more reports whether the object has another member, and leaves the object if not.
func (s *jsonScanner) more() bool {
	if s.accept(',') {
		return true
	}
	if !s.accept('}') {
		s.expected("a comma or a closing brace")
	}
	return false
}

func (s *jsonScanner) key() []byte {
	if !s.accept('"') {
		s.expected("a quoted name")
		return nil
	}
	name := s.quoted()
	if !s.accept(':') {
		s.expected("a colon")
	}
	return name
}

// scalar returns the text of a string, a number or a boolean, and false for null.
func (s *jsonScanner) scalar() ([]byte, bool) {
	if s.accept('"') {
		return s.quoted(), true
	}
	start := s.at
	for ; s.at < len(s.data); s.at++ {
		if b := s.data[s.at]; (b < '0' || b > '9') && (b < 'a' || b > 'z') && b != '-' && b != '+' && b != '.' && b != 'E' {
			break
		}
	}
	text := s.data[start:s.at:s.at]
	if len(text) == 0 {
		s.expected("a string or a number")
	}
	if len(text) == 0 || string(text) == "null" {
		return nil, false
	}
	return text, true
}

func (s *jsonScanner) int32() int32 {
	text, _ := s.scalar()
	n, ok := parseInt(text)
	if !ok || n < math.MinInt32 || n > math.MaxInt32 {
		s.expected("a 32-bit integer")
	}
	return int32(n)
}

// skip passes over a value of any shape.
func (s *jsonScanner) skip() {
	for depth := 0; s.err == nil; {
		switch b := s.peek(); {
		case b == '{' || b == '[':
			depth++
			s.at++
		case depth > 0 && (b == '}' || b == ']'):
			depth--
			s.at++
		case depth > 0 && (b == ',' || b == ':'):
			s.at++
		default:
			s.scalar()
		}
		if depth == 0 {
			return
		}
	}
}

// plainEnd returns where the next quote or backslash is, or the length of data.
func plainEnd(data []byte, at int) int {
	for at < len(data) && data[at] != '"' && data[at] != '\\' {
		at++
	}
	return at
}

// quoted returns the string whose opening quote was just passed.
func (s *jsonScanner) quoted() []byte {
	start := s.at
	end := plainEnd(s.data, start)
	if end < len(s.data) && s.data[end] == '"' {
		s.at = end + 1
		return s.data[start:end:end]
	}
	first := len(s.scratch)
	for ; end < len(s.data); end = plainEnd(s.data, s.at) {
		s.scratch = append(s.scratch, s.data[s.at:end]...)
		s.at = end + 1
		if s.data[end] == '"' {
			return s.scratch[first:len(s.scratch):len(s.scratch)]
		}
		s.scratch = utf8.AppendRune(s.scratch, s.escaped())
	}
	s.expected("a closing quote")
	return nil
}

// escaped returns the character whose backslash was just passed.
func (s *jsonScanner) escaped() rune {
	rest := s.data[s.at:]
	if r, ok := codeUnit(rest); ok {
		s.at += 5
		if utf16.IsSurrogate(r) && len(rest) > 5 && rest[5] == '\\' {
			low, _ := codeUnit(rest[6:])
			if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
				s.at += 6
				return pair
			}
		}
		return r
	}
	if len(rest) > 0 {
		if i := bytes.IndexByte([]byte(`"\/bfnrt`), rest[0]); i >= 0 {
			s.at++
			return rune("\"\\/\b\f\n\r\t"[i])
		}
	}
	s.expected("an escape sequence")
	return 0
}

// codeUnit reads a "u" and four hexadecimal digits.
func codeUnit(text []byte) (rune, bool) {
	if len(text) < 5 || text[0] != 'u' {
		return 0, false
	}
	var r rune
	for _, b := range text[1:5] {
		switch lower := b | 0x20; {
		case '0' <= b && b <= '9':
			r = r<<4 | rune(b-'0')
		case 'a' <= lower && lower <= 'f':
			r = r<<4 | rune(lower-'a'+10)
		default:
			return 0, false
		}
	}
	return r, true
}

// beginJSON writes a header up to its first field.
func beginJSON(dst []byte, e *Envelope) []byte {
	dst = strconv.AppendInt(append(dst, `{"code":`...), int64(e.Code), 10)
	dst = strconv.AppendInt(append(dst, `,"language":"GO","version":`...), Version, 10)
	dst = strconv.AppendInt(append(dst, `,"opaque":`...), int64(e.Opaque), 10)
	dst = strconv.AppendInt(append(dst, `,"flag":`...), int64(e.Flags), 10)
	if e.Remark != "" {
		dst = appendJSONString(append(dst, `,"remark":`...), e.Remark)
	}
	return append(dst, `,"extFields":{`...)
}

func appendJSONString[T string | []byte](dst []byte, text T) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := range len(text) {
		b := text[i]
		if b >= ' ' && b != '"' && b != '\\' {
			continue
		}
		dst = append(dst, text[start:i]...)
		start = i + 1
		if b < ' ' {
			dst = append(dst, '\\', 'u', '0', '0', hex[b>>4], hex[b&15])
		} else {
			dst = append(dst, '\\', b)
		}
	}
	return append(append(dst, text[start:]...), '"')
}
