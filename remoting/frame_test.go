package remoting

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/vmihailenco/msgpack/v5"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var encodings = []Encoding{JSON, Binary, Msgpack}

func everyHeader() []Header {
	return []Header{
		&CheckTransactionHeader{}, &CommitOffsetHeader{}, &ConfigVersionHeader{}, &ConsumeStatsHeader{},
		&DeleteGroupHeader{}, &DeleteRouteHeader{}, &DownHeader{}, &EndTransactionHeader{}, &GetOffsetHeader{}, &GroupHeader{},
		&KVHeader{}, &OffsetByTimeHeader{}, &OffsetHeader{}, &ProduceHeader{}, &ProduceResultHeader{},
		&ProducerGroupHeader{}, &PullHeader{}, &PullResultHeader{}, &PushReplyHeader{}, &QueryHeader{},
		&QueryResultHeader{}, &QueueHeader{}, &RecallHeader{}, &RecallResultHeader{}, &ResetOffsetHeader{},
		&SendBackHeader{}, &SendHeader{}, &SendResultHeader{}, &TimestampHeader{}, &TopicHeader{},
		&UnregisterHeader{}, &UpsertTopicHeader{}, &ValueHeader{}, &ViewHeader{}, &MemberHeader{}, &MemberOffsetsHeader{},
	}
}

// fill gives every field its own value, so that one left out of a description or swapped shows.
func fill(v reflect.Value, n *int) {
	*n++
	text := fmt.Sprintf("%d \x01\x02\"\\\n<订单>😀{:,}", *n)
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		fill(v.Elem(), n)
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), n)
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			v.SetBytes([]byte(strings.Repeat(text, *n)))
			return
		}
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), n)
	case reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{text: text}))
	case reflect.String:
		v.SetString(text)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int32:
		v.SetInt(math.MaxInt32 - int64(*n))
	case reflect.Int, reflect.Int64:
		v.SetInt(math.MinInt64 + int64(*n))
	case reflect.Float64:
		v.SetFloat(float64(*n) + 0.5)
	default:
		v.SetUint(math.MaxUint64 - uint64(*n))
	}
}

func encode(t testing.TB, envelope Envelope, header Header, body []byte) []byte {
	t.Helper()
	raw, err := AppendFrame(nil, envelope, header, body)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func parse(t testing.TB, raw []byte) *Frame {
	t.Helper()
	var f Frame
	if err := f.Parse(raw); err != nil {
		t.Fatal(err)
	}
	return &f
}

func handMade(encoding Encoding, header string) []byte {
	raw := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)))
	raw = binary.BigEndian.AppendUint32(raw, uint32(encoding)<<24|uint32(len(header)))
	return append(raw, header...)
}

func TestEveryHeaderSurvivesEveryEncoding(t *testing.T) {
	for _, encoding := range encodings {
		for _, code := range []Code{CodeSend, CodeSendV2} {
			for i, got := range everyHeader() {
				full, zero := everyHeader()[i], everyHeader()[i]
				fill(reflect.ValueOf(full), new(int))
				envelope := Envelope{encoding, code, -7, FlagOneWay, "a \"remark\""}
				f := parse(t, encode(t, envelope, full, []byte("body"))).Clone()
				if read := (Envelope{f.Encoding, f.Code, f.Opaque, f.Flags, string(f.Remark)}); read != envelope ||
					f.Version != 513 || f.Language != LanguageGo || string(f.Body) != "body" {
					t.Fatalf("%v: frame = %+v", encoding, f)
				}
				if err := f.DecodeHeader(got); err != nil || !reflect.DeepEqual(got, full) {
					t.Errorf("%v %T: got %+v, %v; want %+v", encoding, got, got, err, full)
				}
				err := parse(t, encode(t, envelope, zero, nil)).DecodeHeader(got)
				if err != nil || fmt.Sprint(got) != fmt.Sprint(zero) {
					t.Errorf("%v %T: a reused header kept %+v, %v", encoding, got, got, err)
				}
			}
		}
	}
}

func TestOtherDecodersReadOurHeaders(t *testing.T) {
	header := &SendResultHeader{MessageID: []byte("a\x01\"b"), QueueID: 3, QueueOffset: -1 << 40}
	var fromJSON struct {
		Code, Version, Opaque, Flag int
		Language                    string
		ExtFields                   map[string]string
	}
	if err := json.Unmarshal(encode(t, Envelope{Opaque: 9, Flags: FlagResponse}, header, nil)[prefixSize:], &fromJSON); err != nil {
		t.Fatal(err)
	}
	want := "{0 513 9 1 GO map[MSG_REGION:DefaultRegion TRACE_ON:true msgId:a\x01\"b queueId:3 queueOffset:-1099511627776]}"
	if got := fmt.Sprint(fromJSON); got != want {
		t.Errorf("JSON = %q, want %q", got, want)
	}
	var fromMsgpack map[string]any
	if err := msgpack.Unmarshal(encode(t, Envelope{Encoding: Msgpack, Opaque: 9}, header, nil)[prefixSize:], &fromMsgpack); err != nil {
		t.Fatal(err)
	}
	want = "map[c:0 f:0 l:9 o:9 v:513 x:map[TRACE_ON:true msgId:a\x01\"b queueId:3 queueOffset:-1099511627776]]"
	if got := fmt.Sprint(fromMsgpack); got != want {
		t.Errorf("msgpack = %q, want %q", got, want)
	}
	want = "\x00\x69\x09\x02\x01\x00\x00\x00\x09\x00\x00\x00\x00\x00\x00\x00\x01r\x00\x00\x00\x0c\x00\x05topic\x00\x00\x00\x01t"
	if got := encode(t, Envelope{Binary, CodeRoute, 9, 0, "r"}, &TopicHeader{"t"}, nil); !bytes.Equal(got, handMade(Binary, want)) {
		t.Errorf("binary = %q, want %q", got, want)
	}
}

func TestHeadersFromOtherWriters(t *testing.T) {
	grown, err := msgpack.Marshal(map[string]any{
		"c": 310, "o": int8(-5), "later": []any{1.5, nil, map[string]int{"a": 1}},
		"x": map[string]any{"b": "orders", "e": int16(-1), "g": "17", "i": []byte("K\x01😀/\x02"), "m": true, "list": []int{1}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, raw := range map[string][]byte{
		"Java": handMade(JSON, `{"code":310,"extFields":{"b":"orders","e":"-1","g":"17","i":"K\u0001\uD83D\ude00\/\u0002","m":"true","n":"b"},`+
			`"flag":0,"language":"JAVA","opaque":-5,"serializeTypeCurrentRPC":"JSON","version":513}`),
		"spaces, nulls and bare values": handMade(JSON, "{ \"code\" : 310,\n\"remark\":null,\"later\":{\"a\":[1,{\"b\":\"}\"}]},\"opaque\":-5,"+
			`"extFields":{"b":"orders","e":-1,"g":17,"i":"K\u0001😀/\u0002","j":"","l":null,"m":true}}`+"\n"),
		"msgpack of a later release": handMade(Msgpack, string(grown)),
	} {
		var got SendHeader
		f := parse(t, raw)
		want := SendHeader{Topic: []byte("orders"), QueueID: -1, BornTimestamp: 17, Properties: []byte("K\x01😀/\x02"), Batch: true}
		if err := f.DecodeHeader(&got); err != nil || f.Opaque != -5 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestFieldsReadAlikeInEveryEncoding(t *testing.T) {
	for _, encoding := range encodings {
		var got []string
		for name, text := range parse(t, encode(t, Envelope{Encoding: encoding}, &GetOffsetHeader{"g", "t", -3, true}, nil)).Fields() {
			got = append(got, string(name)+"="+string(text))
		}
		if want := []string{"consumerGroup=g", "topic=t", "queueId=-3", "setZeroIfNotFound=false"}; !slices.Equal(got, want) {
			t.Errorf("%v: fields = %q", encoding, got)
		}
	}
}

func TestBadFieldIsNamed(t *testing.T) {
	for fields, want := range map[string]string{
		`"e":"1"`:                  "lacks the field b (topic)",
		`"b":"t","e":"x"`:          `e (queueId) is "x"`,
		`"b":"t","e":""`:           `e (queueId) is ""`,
		`"b":"t","e":"4294967301"`: `e (queueId) is "4294967301"`,
		`"b":"t","e":"1","g":"9223372036854775808"`: "g (bornTimestamp)",
	} {
		err := parse(t, handMade(JSON, `{"code":310,"extFields":{`+fields+`}}`)).DecodeHeader(&SendHeader{})
		if !errors.Is(err, Malformed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", fields, err, want)
		}
	}
}

func hotPath(t testing.TB, encoding Encoding, code Code) func() {
	properties := []byte("KEYS\x01order-1\x02UNIQ_KEY\x017F0000012A5C18B4AAC2000000000001\x02WAIT\x01true\x02TAGS\x01paid\x02")
	topic, group := []byte("orders"), []byte("checkout")
	var header Header = &SendHeader{
		Group: group, Topic: topic, DefaultTopic: []byte(DefaultTopic), DefaultQueues: 4, BornTimestamp: 1 << 40, Properties: properties,
	}
	switch code {
	case CodeProduce:
		header = &ProduceHeader{Topic: topic, Group: group, ProducerID: 1 << 63, Epoch: 1, Sequence: 1 << 20, TimeoutMillis: 120_000}
	case CodePull:
		header = &PullHeader{Topic: topic, Group: group, QueueOffset: 1 << 30, MaxMessages: 32, Expression: []byte("paid")}
	}
	raw := encode(t, Envelope{Encoding: encoding, Code: code}, header, make([]byte, 1024))
	var f Frame
	var out []byte
	return func() {
		err := f.Parse(raw)
		reply := Envelope{Encoding: f.Encoding, Opaque: f.Opaque, Flags: FlagResponse}
		var decodeErr, nameErr, encodeErr error
		switch code {
		case CodeProduce:
			var h ProduceHeader
			decodeErr = f.DecodeHeader(&h)
			out, encodeErr = AppendFrame(out[:0], reply, &ProduceResultHeader{1 << 20, 1 << 40}, nil)
		case CodePull:
			var h PullHeader
			decodeErr = f.DecodeHeader(&h)
			out, encodeErr = AppendFrame(out[:0], reply, &PullResultHeader{NextOffset: h.QueueOffset}, f.Body)
		default:
			var h SendHeader
			decodeErr = f.DecodeHeader(&h)
			nameErr = ValidateTopic(h.Topic)
			id := [32]byte([]byte("7F00000100002A9F0000000000000000"))
			out, encodeErr = AppendFrame(out[:0], reply, &SendResultHeader{MessageID: id[:], TransactionID: id[:]}, nil)
		}
		if err := errors.Join(err, decodeErr, nameErr, encodeErr); err != nil {
			t.Fatal(err)
		}
	}
}

func TestHotPathAllocatesNothing(t *testing.T) {
	for _, encoding := range encodings {
		for _, code := range []Code{CodeSend, CodeSendV2, CodeSendBatch, CodeProduce, CodePull} {
			if n := testing.AllocsPerRun(20, hotPath(t, encoding, code)); n != 0 {
				t.Errorf("%v, code %d: %v allocations", encoding, code, n)
			}
		}
	}
}

func BenchmarkParseAndAnswer(b *testing.B) {
	for _, encoding := range encodings {
		for _, code := range []Code{CodeSendV2, CodeProduce} {
			b.Run(fmt.Sprint(encoding, "/", code), func(b *testing.B) {
				run := hotPath(b, encoding, code)
				for b.Loop() {
					run()
				}
			})
		}
	}
}

const binaryEnvelope = "\x00\x0a\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x00" // Opaque 7.

var badFrames = map[string]struct {
	raw        []byte
	reason     Reason
	answerable bool
}{
	"another protocol":         {[]byte("GET /metrics HTTP/1.1\r\n"), Malformed, false},
	"zero length":              {make([]byte, 8), Malformed, false},
	"header longer than frame": {[]byte("\x00\x00\x00\x08\x00\x00\x00\x09...."), Malformed, false},
	"4 GiB declared":           {append([]byte{255, 255, 255, 255}, handMade(JSON, `{"code":10,"opaque":7}`)[4:]...), TooLarge, true},
	"huge header":              {handMade(JSON, `{"code":10,"remark":"`+strings.Repeat("x", MaxHeaderSize)+`","opaque":7}`), TooLarge, true},
	"empty JSON":               {handMade(JSON, ""), Malformed, false},
	"JSON without a code":      {handMade(JSON, `{"opaque":7}`), Malformed, true},
	"JSON with a bad escape":   {handMade(JSON, `{"code":10,"extFields":{"a":"\u12"},"opaque":7}`), Malformed, true},
	"JSON cut in a string":     {handMade(JSON, `{"opaque":7,"code":10,"remark":"a\`), Malformed, true},
	"JSON with a tail":         {handMade(JSON, `{"opaque":7,"code":10}x`), Malformed, true},
	"JSON never closed":        {handMade(JSON, `{"opaque":7,"a":`+strings.Repeat("[", 100_000)), Malformed, true},
	"JSON with many fields":    {handMade(JSON, `{"opaque":7,"code":1,"extFields":{`+strings.Repeat(`"a":"",`, 200)+`"a":""}}`), Malformed, true},
	"binary cut short":         {handMade(Binary, "\x00\x0a"), Malformed, false},
	"binary remark length":     {handMade(Binary, binaryEnvelope+"\xff\xff\xff\xff"), Malformed, true},
	"binary field length":      {handMade(Binary, binaryEnvelope+"\x00\x00\x00\x00\x00\x00\x00\x07\x00\x01a\x7f\xff\xff\xff"), Malformed, true},
	"msgpack map length":       {handMade(Msgpack, "\xdf\xff\xff\xff\xff\xa1o\x07"), Malformed, true},
	"msgpack string length":    {handMade(Msgpack, "\x82\xa1o\x07\xa1r\xdb\xff\xff\xff\xff"), Malformed, true},
	"msgpack wide code":        {handMade(Msgpack, "\x82\xa1o\x07\xa1c\xcf\x00\x00\x00\x01\x00\x00\x00\x05"), Malformed, true},
	"msgpack nesting":          {handMade(Msgpack, "\x83\xa1o\x07\xa1c\x01\xa1?"+strings.Repeat("\x91", 100_000)+"\x00"), Malformed, true},
}

func TestBadFrameIsRefusedAndAnswerable(t *testing.T) {
	for name, tc := range badFrames {
		f, err := NewReader(bytes.NewReader(tc.raw)).Next()
		if !errors.Is(err, tc.reason) || (f != nil) != tc.answerable || f != nil && f.Opaque != 7 {
			t.Errorf("%s: error = %v, answerable = %v", name, err, f != nil)
		}
	}
}

func TestOversizedFrameIsNotWritten(t *testing.T) {
	for _, encoding := range encodings {
		big := make([]byte, MaxFrameSize)
		for header, body := range map[*SendHeader][]byte{{}: big, {Properties: big[:MaxHeaderSize]}: nil} {
			if out, err := AppendFrame([]byte("kept"), Envelope{Encoding: encoding}, header, body); !errors.Is(err, TooLarge) || string(out) != "kept" {
				t.Errorf("%v: %d bytes, error = %v", encoding, len(out), err)
			}
		}
	}
}

func allocatedBy(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestDeclaredLengthAloneTakesLittleMemory(t *testing.T) {
	var err error
	n := allocatedBy(func() { _, err = NewReader(strings.NewReader("\x00\xff\xff\x00\x00\x00\x00\x02{}")).Next() })
	if n > 2*trustedSize || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("allocated %d bytes, error = %v", n, err)
	}
}

func TestReaderReassemblesFramesOfAnySize(t *testing.T) {
	var stream []byte
	var frames [][]byte
	for i, size := range []int{0, 1, 4000, 4096, 100, 65_500, 70_000, 3, 600_000, 9, 5 << 20, 0, 2000} {
		frames = append(frames, encode(t, Envelope{Encoding: encodings[i%3]}, nil, bytes.Repeat([]byte{byte(i)}, size)))
		stream = append(stream, frames[i]...)
	}
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"whole": func(r io.Reader) io.Reader { return r }, "halves": iotest.HalfReader, "EOF with data": iotest.DataErrReader,
	} {
		reader := NewReader(wrap(bytes.NewReader(stream)))
		for i, want := range frames {
			if f, err := reader.Next(); err != nil || !bytes.Equal(f.Raw(), want) {
				t.Fatalf("%s: frame %d differs, error = %v", name, i, err)
			}
		}
		if _, err := reader.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("%s: at the end, error = %v", name, err)
		}
	}
}
