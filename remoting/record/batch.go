package record

import (
	"fmt"
	"iter"
)

// A batch entry is: total size 4, sysFlag 4, zero 4, flag 4, body length 4, body, properties length 2, properties.
const (
	atEntrySysFlag    = 4
	atEntryFlag       = 12
	atEntryBodyLength = 16
	atEntryBody       = 20
	minEntrySize      = atEntryBody + 2
)

// BatchAllowance is what a broker lets a batch take beyond the largest body. So a batch of this size passes whatever
// the broker's settings, and so does a batch of one message of the largest size.
const BatchAllowance = 256 << 10

// A BatchEntry is one message in the body of a batch send.
type BatchEntry struct {
	Flag       int32
	SysFlag    int32 // The compression bits, in a word that Apache's clients leave zero.
	Body       []byte
	Properties Properties
}

// Size returns the number of bytes that [AppendBatchEntry] adds.
func (e *BatchEntry) Size() int { return minEntrySize + len(e.Body) + len(e.Properties) }

// AppendBatchEntry appends e to the body of a batch send. The caller has checked its properties.
func AppendBatchEntry(dst []byte, e *BatchEntry) []byte {
	dst = be.AppendUint32(dst, uint32(e.Size()))
	dst = be.AppendUint32(dst, uint32(e.SysFlag))
	dst = be.AppendUint32(dst, 0)
	dst = be.AppendUint32(dst, uint32(e.Flag))
	dst = be.AppendUint32(dst, uint32(len(e.Body)))
	dst = append(dst, e.Body...)
	dst = be.AppendUint16(dst, uint16(len(e.Properties)))
	return append(dst, e.Properties...)
}

// BatchEntries yields the entries in the body of a batch send, which they alias. An error is the last item.
func BatchEntries(body []byte) iter.Seq2[BatchEntry, error] {
	return func(yield func(BatchEntry, error) bool) {
		for rest := body; len(rest) > 0; {
			entry, err := parseBatchEntry(rest)
			if !yield(entry, err) || err != nil {
				return
			}
			rest = rest[entry.Size():]
		}
	}
}

// parseBatchEntry walks the fields and ignores the total size, as Apache's broker does.
func parseBatchEntry(b []byte) (BatchEntry, error) {
	if len(b) < minEntrySize || int64(be.Uint32(b[atEntryBodyLength:])) > int64(len(b)-minEntrySize) {
		return BatchEntry{}, fmt.Errorf("%w: the batch ends inside a message", ErrMalformed)
	}
	bodyEnd := atEntryBody + int(be.Uint32(b[atEntryBodyLength:]))
	end := bodyEnd + 2 + int(be.Uint16(b[bodyEnd:]))
	if end > len(b) {
		return BatchEntry{}, fmt.Errorf("%w: the batch ends inside a message's properties", ErrMalformed)
	}
	return BatchEntry{
		Flag:       int32(be.Uint32(b[atEntryFlag:])),
		SysFlag:    int32(be.Uint32(b[atEntrySysFlag:])),
		Body:       b[atEntryBody:bodyEnd:bodyEnd],
		Properties: b[bodyEnd+2 : end : end],
	}, nil
}
