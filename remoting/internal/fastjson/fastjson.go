// Package fastjson reads and writes the dialect of JSON that Apache RocketMQ's Java library does.
//
// A map's key may be a bare integer or a whole object, as in {0:"a"} and {{"queueId":1}:5}. Stock
// clients also need what [Marshal] promises: no white space, and no null for an empty collection.
package fastjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// Marshal encodes v. It honours json.Marshaler, embedded structs, and the names, "-" and
// "omitempty" of json tags.
func Marshal(v any) ([]byte, error) {
	var e encoder
	text := e.value(reflect.ValueOf(v))
	return text, e.err
}

type encoder struct{ err error }

func (e *encoder) value(v reflect.Value) []byte {
	v = reflect.Indirect(v)
	if !v.IsValid() {
		return []byte("null")
	}
	var parts [][]byte
	switch kind := v.Kind(); {
	case v.Type().Implements(reflect.TypeFor[json.Marshaler]()):
	case kind == reflect.Struct:
		return enclose('{', e.members(v), '}')
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			parts = append(parts, e.member(key, value))
		}
		slices.SortFunc(parts, bytes.Compare)
		return enclose('{', parts, '}')
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			parts = append(parts, e.value(v.Index(i)))
		}
		return enclose('[', parts, ']')
	}
	text, err := json.Marshal(v.Interface())
	if err != nil {
		e.err = err
	}
	return text
}

func (e *encoder) members(v reflect.Value) (parts [][]byte) {
	for i := range v.NumField() {
		field, value := v.Type().Field(i), v.Field(i)
		name, option, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case !field.IsExported() || name == "-" || option == "omitempty" && value.IsZero():
		case name != "":
			parts = append(parts, e.member(reflect.ValueOf(name), value))
		case field.Anonymous && value.Kind() == reflect.Struct:
			parts = append(parts, e.members(value)...)
		default:
			parts = append(parts, e.member(reflect.ValueOf(field.Name), value))
		}
	}
	return parts
}

func (e *encoder) member(key, value reflect.Value) []byte {
	return append(append(e.value(key), ':'), e.value(value)...)
}

func enclose(opening byte, parts [][]byte, closing byte) []byte {
	return slices.Concat([]byte{opening}, bytes.Join(parts, []byte{','}), []byte{closing})
}

const (
	maxDepth = 32
	maxItems = 1 << 20 // An item of three bytes may decode into a struct of a hundred.
)

// Unmarshal decodes data into v. An object that is a key reaches the key type's UnmarshalText.
func Unmarshal(data []byte, v any) error {
	standard, err := quoteKeys(data)
	if err != nil {
		return err
	}
	return json.Unmarshal(standard, v)
}

// quoteKeys turns every key that is not a string into one. It leaves syntax errors to the decoder.
func quoteKeys(data []byte) ([]byte, error) {
	out := make([]byte, 0, len(data))
	var open []byte // The brackets not closed yet.
	keyStart, keyDepth, items := -1, 0, 0
	wantKey := false
	for i := 0; i < len(data); i++ {
		b, start := data[i], i
		if wantKey && b > ' ' {
			if wantKey = false; b != '"' && b != '}' && keyStart < 0 {
				keyStart, keyDepth = len(out), len(open)
			}
		}
		switch b {
		case '"':
			i = closingQuote(data, i)
		case '{', '[':
			if open = append(open, b); len(open) > maxDepth {
				return nil, errors.New("it is nested too deeply")
			}
			wantKey = b == '{'
		case '}', ']':
			open = open[:max(len(open)-1, 0)]
		case ',':
			if wantKey = bytes.HasSuffix(open, []byte{'{'}); !wantKey {
				items++
			}
		case ':':
			if keyStart >= 0 && len(open) == keyDepth {
				quoted, _ := json.Marshal(string(bytes.TrimSpace(out[keyStart:]))) // A string always encodes.
				out, keyStart = append(out[:keyStart], quoted...), -1
			}
		}
		out = append(out, data[start:i+1]...)
	}
	if items > maxItems {
		return nil, errors.New("its arrays hold too many items")
	}
	return out, nil
}

// closingQuote returns where the string that opens at start ends, or the last index of data.
func closingQuote(data []byte, start int) int {
	for i := start + 1; i < len(data); i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i
		}
	}
	return len(data) - 1
}
