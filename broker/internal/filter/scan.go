package filter

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken   tokenKind = iota
	fixedToken           // A keyword or an operator.
	nameToken
	stringToken
	integerToken
	decimalToken
)

type token struct {
	kind       tokenKind
	text       string // Keywords are in upper case, and strings are unquoted.
	start, end int
}

var keywords = set{
	"AND": true, "OR": true, "NOT": true, "BETWEEN": true, "IN": true, "IS": true, "NULL": true,
	"TRUE": true, "FALSE": true, "CONTAINS": true, "STARTSWITH": true, "ENDSWITH": true,
}

// Longer operators come before their prefixes.
var operators = []string{"<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"}

// habits are what people bring along from other languages, and what to write instead.
var habits = []struct{ prefix, advice string }{
	{"!=", "write <> for unequal"},
	{"==", "write = for equal"},
	{"&&", "write AND"},
	{"||", "write OR"},
	{`"`, "strings take single quotes"},
	{"‘", "strings take straight single quotes"},
	{"’", "strings take straight single quotes"},
}

// A source is the text of a condition.
type source string

// errorAt names the place as an editor would: from 1, in characters.
func (s source) errorAt(offset int, problem string) error {
	before := string(s[:offset])
	line := 1 + strings.Count(before, "\n")
	column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	near := "at the end"
	if offset < len(s) {
		near = fmt.Sprintf("near %.20q", string(s[offset:]))
	}
	return fmt.Errorf("%w: line %d, column %d, %s: %s", ErrInvalid, line, column, near, problem)
}

// tokens returns every token, the last being an endToken.
func (s source) tokens() ([]token, error) {
	var tokens []token
	for at := 0; ; {
		start, err := s.skipBlanks(at)
		if err != nil {
			return nil, err
		}
		if start == len(s) {
			return append(tokens, token{start: start, end: start}), nil
		}
		t, err := s.tokenAt(start)
		if err != nil {
			return nil, err
		}
		tokens, at = append(tokens, t), t.end
	}
}

// skipBlanks moves past white space and comments.
func (s source) skipBlanks(at int) (int, error) {
	for rest := string(s[at:]); ; {
		rest = strings.TrimLeft(rest, " \t\n\r\f")
		at = len(s) - len(rest)
		switch {
		case strings.HasPrefix(rest, "--"):
			rest = strings.TrimLeftFunc(rest, func(r rune) bool { return r != '\n' && r != '\r' })
		case strings.HasPrefix(rest, "/*"):
			var closed bool
			if _, rest, closed = strings.Cut(rest[2:], "*/"); !closed {
				return 0, s.errorAt(at, "the comment is not closed")
			}
		default:
			return at, nil
		}
	}
}

func (s source) tokenAt(at int) (token, error) {
	rest := string(s[at:])
	if rest[0] == '\'' {
		return s.stringAt(at)
	}
	if length, whole := scanNumber(rest); length > 0 {
		t := token{decimalToken, rest[:length], at, at + length}
		if whole {
			t.kind = integerToken
			if length < len(rest) && (rest[length] == 'L' || rest[length] == 'l') {
				t.end++
			}
		}
		return t, nil
	}
	if name := rest[:span(rest, isNamePart)]; name != "" {
		if upper := strings.ToUpper(name); keywords[upper] {
			return token{fixedToken, upper, at, at + len(name)}, nil
		}
		return token{nameToken, name, at, at + len(name)}, nil
	}
	for _, habit := range habits {
		if strings.HasPrefix(rest, habit.prefix) {
			return token{}, s.errorAt(at, habit.advice)
		}
	}
	for _, operator := range operators {
		if strings.HasPrefix(rest, operator) {
			return token{fixedToken, operator, at, at + len(operator)}, nil
		}
	}
	r, _ := utf8.DecodeRuneInString(rest)
	return token{}, s.errorAt(at, fmt.Sprintf("the character %+q can stand only inside a string", r))
}

func (s source) stringAt(at int) (token, error) {
	for i := at + 1; i < len(s); i++ {
		if s[i] != '\'' {
			continue
		}
		if i+1 == len(s) || s[i+1] != '\'' {
			return token{stringToken, strings.ReplaceAll(string(s[at+1:i]), "''", "'"), at, i + 1}, nil
		}
		i++
	}
	return token{}, s.errorAt(at, "the string is not closed")
}

// scanNumber returns the length of the unsigned number at the front of s, and whether it is digits alone.
func scanNumber[Text string | []byte](s Text) (length int, whole bool) {
	digits := span(s, isDigit)
	length = digits
	if length < len(s) && s[length] == '.' {
		fraction := span(s[length+1:], isDigit)
		digits, length = digits+fraction, length+1+fraction
	}
	if digits == 0 {
		return 0, false
	}
	if length < len(s) && (s[length] == 'e' || s[length] == 'E') {
		at := length + 1
		if at < len(s) && (s[at] == '+' || s[at] == '-') {
			at++
		}
		if exponent := span(s[at:], isDigit); exponent > 0 {
			length = at + exponent
		}
	}
	return length, length == digits
}

func span[Text string | []byte](s Text, fits func(byte) bool) (n int) {
	for n < len(s) && fits(s[n]) {
		n++
	}
	return n
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isNamePart(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' || c == '$' || isDigit(c)
}
