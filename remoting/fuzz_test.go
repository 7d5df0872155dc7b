package remoting

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
)

// FuzzFrames reads its input as a stream of frames, and then as one header, whose lengths need not be guessed.
func FuzzFrames(f *testing.F) {
	for _, tc := range badFrames {
		f.Add(uint8(0), tc.raw[:min(len(tc.raw), 500)])
	}
	for i, header := range everyHeader() {
		fill(reflect.ValueOf(header), new(int))
		for _, encoding := range encodings {
			f.Add(uint8(i), encode(f, Envelope{Encoding: encoding, Code: CodeSend, Remark: "remark"}, header, nil)[prefixSize:])
			if _, sends := header.(*SendHeader); sends {
				raw := encode(f, Envelope{Encoding: encoding, Code: CodeSendV2}, header, []byte("body"))
				f.Add(uint8(i), bytes.Repeat(raw, 2))
			}
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		fuzztest.Proportionate(t, len(data), func() {
			whole, trickled := readFrames(t, kind, bytes.NewReader(data)), readFrames(t, kind, iotest.OneByteReader(bytes.NewReader(data)))
			if !bytes.HasPrefix(data, whole) || !bytes.Equal(whole, trickled) {
				t.Errorf("the frames are %q when they come at once, and %q byte by byte", whole, trickled)
			}
			for _, encoding := range encodings {
				var frame Frame
				if frame.Parse(handMade(encoding, string(data))) == nil {
					wantCodecsAgree(t, kind, &frame)
					wantStandardJSONAgrees(t, &frame, data)
				}
			}
		})
	})
}

func readFrames(t *testing.T, kind uint8, stream io.Reader) (read []byte) {
	for reader := NewReader(stream); ; {
		frame, err := reader.Next()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, Malformed) || errors.Is(err, TooLarge) {
			return read
		} else if err != nil {
			t.Fatalf("Next() error = %v", err)
		}
		read = append(read, frame.Raw()...)
		wantCodecsAgree(t, kind, frame)
	}
}

// wantCodecsAgree checks that a header which one codec has read comes back the same from all three.
func wantCodecsAgree(t *testing.T, kind uint8, frame *Frame) {
	blank := func() Header { all := everyHeader(); return all[int(kind)%len(all)] }
	first := blank()
	if err := frame.DecodeHeader(first); err != nil {
		if !errors.Is(err, Malformed) {
			t.Errorf("%T: error = %v", first, err)
		}
		return
	}
	for _, encoding := range encodings {
		want := Envelope{Encoding: encoding, Code: Code(int16(frame.Code)), Opaque: frame.Opaque, Flags: frame.Flags, Remark: string(frame.Remark)}
		raw, err := AppendFrame(nil, want, first, nil)
		if errors.Is(err, TooLarge) {
			continue
		}
		again, second := parse(t, raw), blank()
		got := Envelope{Encoding: again.Encoding, Code: again.Code, Opaque: again.Opaque, Flags: again.Flags, Remark: string(again.Remark)}
		if err := again.DecodeHeader(second); err != nil || got != want || fmt.Sprint(first) != fmt.Sprint(second) {
			t.Errorf("%+v with %+v came back as %+v with %+v, %v", want, first, got, second, err)
		}
	}
}

// wantStandardJSONAgrees checks the strings of a JSON header against the standard library's reading of them.
func wantStandardJSONAgrees(t *testing.T, frame *Frame, header []byte) {
	var members map[string]json.RawMessage
	var fields map[string]string
	if frame.Encoding != JSON || !utf8.Valid(header) || json.Unmarshal(header, &members) != nil || json.Unmarshal(members["extFields"], &fields) != nil {
		return
	}
	for name, want := range fields {
		found := want == "" // Or null.
		for other, text := range frame.Fields() {
			found = found || string(other) == name && string(text) == want
		}
		if !found {
			t.Errorf("the field %q is not read as %q", name, want)
		}
	}
}

// ownBodies are those that travel only in msgpack, or only one way.
func ownBodies() []any {
	return []any{
		&BrokerNames{}, &Checkup{}, &ClientOffsets{}, &DeadLetterRequest{}, &Decisions{}, &DecisionsLeft{}, &Feed{}, &FeedResult{},
		&ForceRequest{}, &Forward{}, &ForwardResult{}, &GroupReport{}, &Import{}, &ImportReport{}, &OffsetImport{}, &ParkedPage{},
		&ParkedQuery{}, &RecallRequest{}, &ReplicaChange{}, &ReplicaReport{}, &Settings{}, &Step{}, &TimerImport{}, &TracePage{},
		&TraceQuery{}, &TransactionDecision{}, &TransactionQuery{},
	}
}

func FuzzBody(f *testing.F) {
	bodies := append(everyBody(), ownBodies()...)
	for i, body := range bodies {
		fill(reflect.ValueOf(body), new(int))
		for _, encoding := range []Encoding{JSON, Msgpack} {
			encoded, err := EncodeBody(encoding, body)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(uint8(i), encoding == Msgpack, encoded)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, packed bool, data []byte) {
		encoding := JSON
		if packed {
			encoding = Msgpack
		}
		recode := func(data []byte) (_ []byte, err error) {
			body := reflect.New(reflect.TypeOf(bodies[int(kind)%len(bodies)]).Elem()).Interface()
			fuzztest.Proportionate(t, len(data), func() { err = (&Frame{Encoding: encoding, Body: data}).DecodeBody(body) })
			if err != nil {
				return nil, err
			}
			return EncodeBody(encoding, body)
		}
		first, err := recode(data)
		if err != nil {
			if !errors.Is(err, Malformed) {
				t.Errorf("error = %v, want Malformed", err)
			}
			return
		}
		// The first pass may merge what Apache's form keeps in a map, and msgpack writes a map in any order.
		second, err := recode(first)
		third, _ := recode(second)
		if err != nil || len(second) != len(third) || !packed && !bytes.Equal(second, third) {
			t.Errorf("%q became %q and then %q, %v", first, second, third, err)
		}
	})
}
