package record_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
)

// batch is what Apache's encoder was given.
var batch = []record.BatchEntry{
	{Flag: 7, Body: []byte("one"), Properties: record.Properties("TAGS\x01paid\x02")},
	{Body: []byte("two!"), Properties: record.Properties("KEYS\x01a b\x02")},
}

func encodeBatch(entries []record.BatchEntry) (body []byte) {
	for _, e := range entries {
		body = record.AppendBatchEntry(body, &e)
	}
	return body
}

func decodeBatch(t *testing.T, body []byte) (entries []record.BatchEntry, failure error) {
	for e, err := range record.BatchEntries(body) {
		if failure != nil {
			t.Fatalf("an item follows the error %v", failure)
		}
		if failure = err; err == nil {
			entries = append(entries, e)
		}
	}
	return entries, failure
}

func wantBatch(t *testing.T, body []byte, want []record.BatchEntry) {
	t.Helper()
	if got, err := decodeBatch(t, body); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("BatchEntries() = %+v, %v, want %+v", got, err, want)
	}
}

func TestBatchesAreApachesByteForByte(t *testing.T) {
	wantBytes(t, encodeBatch(batch), apache(t, "batch"))
	wantBatch(t, apache(t, "batch"), batch)
}

func TestEachMessageOfABatchNamesItsCodec(t *testing.T) {
	mixed := []record.BatchEntry{batch[0], batch[1]}
	mixed[1].SysFlag = record.FlagCompressed | record.CodecZstd
	wantBatch(t, encodeBatch(mixed), mixed)
}

func TestABatchIsReadByItsFieldsAndNotItsSizes(t *testing.T) {
	body := apache(t, "batch")
	clear(body[:4])
	wantBatch(t, body, batch)
}

func TestABatchThatIsCutShortEndsInAnError(t *testing.T) {
	body := apache(t, "batch")
	for size := 1; size < len(body); size++ {
		entries, err := decodeBatch(t, body[:size])
		if whole := size == batch[0].Size(); errors.Is(err, record.ErrMalformed) == whole {
			t.Errorf("the first %d bytes give %d entries and the error %v", size, len(entries), err)
		}
	}
}

// FuzzBatchEntries holds that every byte of a batch is in an entry, or else reported.
func FuzzBatchEntries(f *testing.F) {
	f.Add(apache(f, "batch"))
	f.Fuzz(func(t *testing.T, body []byte) {
		entries, err := decodeBatch(t, body)
		again := encodeBatch(entries)
		if len(again) > len(body) || (len(again) < len(body)) != errors.Is(err, record.ErrMalformed) {
			t.Fatalf("entries take %d of %d bytes, and the error is %v", len(again), len(body), err)
		}
		wantBatch(t, again, entries)
	})
}
