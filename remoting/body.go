package remoting

import (
	"bytes"
	"maps"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/remoting/internal/fastjson"
)

// A body whose JSON has another shape than its Go type converts itself. In msgpack every body has
// the shape and the field names of its Go type.
type (
	apacheWriter interface{ toApache() any }
	apacheReader interface{ fromApache(data []byte) error }
)

// EncodeBody returns a typed body, such as a [Route], in the form that goes with encoding.
func EncodeBody(encoding Encoding, body any) ([]byte, error) {
	if encoding == Msgpack {
		var out bytes.Buffer
		encoder := msgpack.NewEncoder(&out)
		encoder.UseCompactInts(true)
		err := encoder.Encode(body)
		return out.Bytes(), err
	}
	if odd, ok := body.(apacheWriter); ok {
		body = odd.toApache()
	}
	return fastjson.Marshal(body)
}

// DecodeBody reads f's body into a pointer to a typed body. The result shares no memory with f.
func (f *Frame) DecodeBody(body any) error {
	if len(f.Body) == 0 {
		return Errorf(Malformed, "the frame has no body")
	}
	if f.Encoding == Msgpack {
		return UnmarshalMsgpack(f.Body, body)
	}
	var err error
	if odd, ok := body.(apacheReader); ok {
		err = odd.fromApache(f.Body)
	} else {
		err = fastjson.Unmarshal(f.Body, body)
	}
	if err != nil {
		return Errorf(Malformed, "malformed JSON body: %w", err)
	}
	return nil
}

func keyBy[K comparable, V any](values []V, key func(V) K) map[K]V {
	table := make(map[K]V, len(values))
	for _, v := range values {
		table[key(v)] = v
	}
	return table
}

func inKeyOrder[V any](table map[string]V) []V {
	var values []V
	for _, key := range slices.Sorted(maps.Keys(table)) {
		values = append(values, table[key])
	}
	return values
}
