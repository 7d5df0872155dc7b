package record_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
)

var (
	bornV4, bornV6   = netip.MustParseAddrPort("192.0.2.1:50000"), netip.MustParseAddrPort("[2001:db8::1]:50000")
	storeV4, storeV6 = netip.MustParseAddrPort("192.0.2.2:10911"), netip.MustParseAddrPort("[2001:db8::2]:10911")
)

// apache returns bytes that Apache RocketMQ 5.5.0's own encoders made.
func apache(t testing.TB, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name+".hex"))
	if err != nil {
		t.Fatal(err)
	}
	b, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// samples are what Apache's encoder was given, by the name of its output.
var samples = map[string]record.Message{
	"ipv4":       sample("orders", bornV4, storeV4, 0),
	"born-ipv6":  sample("orders", bornV6, storeV4, record.FlagBornHostV6),
	"store-ipv6": sample("orders", bornV4, storeV6, record.FlagStoreHostV6),
	"ipv6":       sample("orders", bornV6, storeV6, record.FlagBornHostV6|record.FlagStoreHostV6),
	"long-topic": sample(strings.Repeat("t", 128), bornV4, storeV4, 0),
}

func sample(topic string, born, store netip.AddrPort, hostFlags int32) record.Message {
	return record.Message{
		Topic: []byte(topic), QueueID: 3, QueueOffset: 5_000_000_001, Position: 7_000_000_001, Flag: -7,
		SysFlag:  record.FlagCompressed | record.CodecZlib | record.TransactionCommit | hostFlags,
		BornTime: 1_700_000_000_001, BornHost: born, StoreTime: 1_700_000_000_002, StoreHost: store,
		ReconsumeTimes: 2, PreparedPosition: 6_000_000_001,
		Properties: []byte("TAGS\x01paid\x02"), Body: []byte("hello"),
	}
}

func parse(t *testing.T, b []byte) record.View {
	t.Helper()
	v, rest, err := record.Parse(b)
	if err != nil || len(rest) > 0 {
		t.Fatalf("Parse() leaves %d bytes, with the error %v", len(rest), err)
	}
	return v
}

func wantBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("bytes are\n%x, want\n%x", got, want)
	}
}

func wantMessage(t *testing.T, v record.View, want record.Message) {
	t.Helper()
	if got := v.Message(); !reflect.DeepEqual(got, want) {
		t.Errorf("Message() =\n%+v, want\n%+v", got, want)
	}
}

func TestRecordsAreApachesByteForByte(t *testing.T) {
	for name, m := range samples {
		t.Run(name, func(t *testing.T) {
			want := apache(t, name)
			wantBytes(t, record.Append([]byte("before"), &m), append([]byte("before"), want...))
			wantMessage(t, parse(t, want), m)
			if m.Size() != len(want) {
				t.Errorf("Size() = %d, want %d", m.Size(), len(want))
			}
		})
	}
}

func TestHostsDecideTheLayoutWhateverASenderClaims(t *testing.T) {
	lying := samples["ipv4"]
	lying.SysFlag |= record.FlagBornHostV6 | record.FlagStoreHostV6
	lying.BornHost = netip.MustParseAddrPort("[::ffff:192.0.2.1]:50000") // As a dual-stack socket reports it.
	wantBytes(t, record.Append(nil, &lying), apache(t, "ipv4"))

	silent := samples["ipv6"]
	silent.SysFlag &^= record.FlagBornHostV6 | record.FlagStoreHostV6
	wantBytes(t, record.Append(nil, &silent), apache(t, "ipv6"))
}

func TestTheZeroMessageIsTheSmallestRecord(t *testing.T) {
	v := parse(t, record.Append(nil, &record.Message{}))
	if len(v) != record.MinSize || v.StoreHost().String() != "0.0.0.0:0" {
		t.Errorf("it has %d bytes and the store host %v", len(v), v.StoreHost())
	}
}

// Apache's Go and 4.x clients read a topic's length as one byte, whatever the magic says.
func TestATopicOf127BytesKeepsTheShortLayout(t *testing.T) {
	m := sample(strings.Repeat("t", 127), bornV4, storeV4, 0)
	wantBytes(t, record.Append(nil, &m)[4:8], apache(t, "ipv4")[4:8])
}

func TestTheBodysCRCHasNoSignBit(t *testing.T) {
	b := record.Append(nil, &record.Message{Body: []byte("123456789")}) // Its CRC-32 is CBF43926.
	wantBytes(t, b[8:12], []byte{0x4B, 0xF4, 0x39, 0x26})
}

func TestPlaceChangesOnlyThePlace(t *testing.T) {
	for name, m := range samples {
		v := parse(t, apache(t, name))
		m.QueueID, m.QueueOffset, m.Position, m.StoreTime = 9, 1<<40, 1<<50, 1<<41
		v.Place(m.QueueID, m.QueueOffset, m.Position, m.StoreTime)
		wantMessage(t, v, m)
	}
}

func TestAServedRecordNamesAHostOfEitherFamily(t *testing.T) {
	for _, pair := range [][2]string{{"ipv4", "store-ipv6"}, {"born-ipv6", "ipv6"}} {
		for _, from := range pair {
			for _, to := range pair {
				served := parse(t, apache(t, from)).AppendServed([]byte("before"), samples[to].StoreHost)
				wantBytes(t, served, append([]byte("before"), apache(t, to)...))
			}
		}
	}
}

func TestAppendingToAPartNeverHarmsItsNeighbour(t *testing.T) {
	b := slices.Concat(apache(t, "ipv4"), apache(t, "ipv6"))
	before := bytes.Clone(b)
	v, rest, err := record.Parse(b)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range [][]byte{v, v.Body(), v.Topic(), v.Properties(), v.Properties().Get(record.PropertyTags)} {
		_ = append(part, 0xFF)
	}
	wantBytes(t, b, before)
	wantBytes(t, rest, apache(t, "ipv6"))
}

func TestAMalformedRecordIsRefusedWithItsCause(t *testing.T) {
	sound := apache(t, "ipv4")
	for name, tc := range map[string]struct {
		at    int
		word  uint32
		cause string
	}{
		"a size too large":      {0, 1 << 31, "claims 2147483648 of"},
		"a size too small":      {0, 0, "claims 0 of"},
		"a size that cuts":      {0, uint32(len(sound) - 1), "do not fill"},
		"another magic":         {4, 0xCBD43194, "magic number 0xcbd43194"},
		"a false long topic":    {4, 0xDAA320AB, "do not fill"},
		"false IPv6 hosts":      {36, record.FlagBornHostV6 | record.FlagStoreHostV6, "do not fill"},
		"a body beyond its end": {84, 0xFFFFFFFF, "do not fill"},
		"a body too short":      {84, 4, "do not fill"},
	} {
		b := bytes.Clone(sound)
		binary.BigEndian.PutUint32(b[tc.at:], tc.word)
		if _, _, err := record.Parse(b); !errors.Is(err, record.ErrMalformed) || !strings.Contains(err.Error(), tc.cause) {
			t.Errorf("with %s, Parse() error = %v, want one with %q", name, err, tc.cause)
		}
	}
	for size := range sound {
		if _, _, err := record.Parse(sound[:size]); !errors.Is(err, record.ErrMalformed) {
			t.Errorf("Parse() of the first %d bytes: error = %v", size, err)
		}
	}
}

func TestOffsetIDsAreApaches(t *testing.T) {
	const position = 7_000_000_001
	for host, id := range map[netip.AddrPort]string{
		storeV4: "C000020200002A9F00000001A13B8601",
		storeV6: "20010DB800000000000000000000000200002A9F00000001A13B8601",
	} {
		if got := string(record.AppendOffsetID(nil, host, position)); got != id {
			t.Errorf("AppendOffsetID() = %s, want %s", got, id)
		}
		for _, text := range []string{id, strings.ToLower(id)} {
			if gotHost, got, err := record.ParseOffsetID(text); gotHost != host || got != position || err != nil {
				t.Errorf("ParseOffsetID(%s) = %v, %d, %v", text, gotHost, got, err)
			}
		}
	}
}

func TestWhatIsNoOffsetIDIsRefusedInAShortPlainError(t *testing.T) {
	for name, id := range map[string]string{
		"nothing":             "",
		"too short":           "C000020200002A9F00000001A13B86",
		"not hex":             "C000020200002A9F00000001A13B860G",
		"a UNIQ_KEY":          "7F00000153A218B4AAC2517F0A3C0000",
		"a negative position": "C000020200002A9F80000001A13B8601",
		"terminal codes":      strings.Repeat("\x1b[2J\n", 1000),
	} {
		_, _, err := record.ParseOffsetID(id)
		if !errors.Is(err, record.ErrMalformed) || len(err.Error()) > 300 || strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("%s: error = %q", name, err)
		}
	}
}

func TestTheHotPathAllocatesNothing(t *testing.T) {
	m, batch, buffer := samples["ipv6"], apache(t, "batch"), make([]byte, 0, 1024)
	allocations := testing.AllocsPerRun(10, func() {
		b := record.Append(buffer, &m)
		v, _, _ := record.Parse(b)
		v.Place(1, 2, 3, record.TagHash(v.Properties().Get(record.PropertyTags)))
		b = record.AppendOffsetID(v.AppendServed(b, storeV4), v.StoreHost(), v.Position())
		for e, err := range record.BatchEntries(batch) {
			if err == nil && e.Properties.Validate() == nil {
				b = e.Properties.AppendWithout(b, record.PropertyWait).Append(record.PropertyCluster, "c")
			}
		}
	})
	if allocations > 0 {
		t.Errorf("it makes %v allocations", allocations)
	}
}

// FuzzParse holds that a record which Parse accepts can be read, served and encoded again without loss.
func FuzzParse(f *testing.F) {
	for name := range samples {
		f.Add(apache(f, name))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		v, rest, err := record.Parse(b)
		if err != nil {
			if !errors.Is(err, record.ErrMalformed) {
				t.Fatalf("error = %v, want ErrMalformed", err)
			}
			return
		}
		wantBytes(t, slices.Concat(v, rest), b)
		m := v.Message()
		for _, host := range []netip.AddrPort{storeV4, storeV6} {
			m.StoreHost = host
			served := parse(t, v.AppendServed(nil, host)).Message()
			wantBytes(t, record.Append(nil, &served), record.Append(nil, &m))
		}
	})
}

// FuzzAppend holds that any message comes back as it went in.
func FuzzAppend(f *testing.F) {
	f.Add([]byte("orders"), []byte("TAGS\x01paid"), []byte("hello"), int64(-1), true, false)
	f.Add(bytes.Repeat([]byte("t"), 255), []byte{}, []byte{}, int64(1<<40), false, true)
	f.Fuzz(func(t *testing.T, topic, properties, body []byte, n int64, born6, store6 bool) {
		if len(topic) > 1000 || len(properties) > record.MaxPropertiesSize {
			t.Skip()
		}
		m := record.Message{
			Topic: append([]byte{}, topic...), Properties: append([]byte{}, properties...), Body: append([]byte{}, body...),
			QueueID: int32(n), QueueOffset: n + 1, Position: n + 2, Flag: int32(n + 3), BornTime: n + 4, StoreTime: n + 5,
			ReconsumeTimes: int32(n + 6), PreparedPosition: n + 7, BornHost: bornV4, StoreHost: storeV4,
			SysFlag: int32(n) &^ (record.FlagBornHostV6 | record.FlagStoreHostV6),
		}
		if born6 {
			m.BornHost, m.SysFlag = bornV6, m.SysFlag|record.FlagBornHostV6
		}
		if store6 {
			m.StoreHost, m.SysFlag = storeV6, m.SysFlag|record.FlagStoreHostV6
		}
		wantMessage(t, parse(t, record.Append(nil, &m)), m)
	})
}

func FuzzParseOffsetID(f *testing.F) {
	f.Add(string(record.AppendOffsetID(nil, storeV4, 1)))
	f.Add(string(record.AppendOffsetID(nil, storeV6, 1<<62)))
	f.Fuzz(func(t *testing.T, id string) {
		host, position, err := record.ParseOffsetID(id)
		if err != nil || host.Addr().Is4In6() {
			return
		}
		if again := string(record.AppendOffsetID(nil, host, position)); position < 0 || !strings.EqualFold(again, id) {
			t.Errorf("%s is read as %v and %d, which is %s", id, host, position, again)
		}
	})
}
