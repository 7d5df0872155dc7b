package producer

import (
	"crypto/rand"
	"encoding/binary"
	"sync/atomic"
	"time"
)

// An ID is a message's UNIQ_KEY: 16 bytes in upper-case hex.
type ID [32]byte

// IDs makes message ids that Apache's tools can look up. Those read bytes 10 to 13 as milliseconds into the
// month, and would dial bytes 0 to 7 if these looked like an address and a port. The other bytes are random bits
// and a counter, so uniqueness owes nothing to the clock.
type IDs struct {
	random  uint32
	counter atomic.Uint64
	month   atomic.Pointer[[2]int64] // Its start and end, in Unix milliseconds.
}

// NewIDs returns a source of ids, which is safe for concurrent use.
func NewIDs() *IDs {
	var seed [12]byte
	rand.Read(seed[:])
	ids := &IDs{random: binary.BigEndian.Uint32(seed[:])}
	ids.counter.Store(binary.BigEndian.Uint64(seed[4:])>>3 | 1<<62) // The set bit spoils the port.
	ids.month.Store(new([2]int64))
	return ids
}

// Next returns a new id for a message born at now.
func (s *IDs) Next(now time.Time) (id ID) {
	millis, month := now.UnixMilli(), s.month.Load()
	if millis < month[0] || millis >= month[1] {
		start := time.Date(now.Year(), now.Month(), 1, 0, 0, 0, 0, now.Location())
		month = &[2]int64{start.UnixMilli(), start.AddDate(0, 1, 0).UnixMilli()}
		s.month.Store(month)
	}
	count := s.counter.Add(1)
	var raw [16]byte
	binary.BigEndian.PutUint32(raw[:], s.random)
	binary.BigEndian.PutUint64(raw[4:], count)
	binary.BigEndian.PutUint32(raw[10:], uint32(millis-month[0]))
	binary.BigEndian.PutUint16(raw[14:], uint16(count))

	const digits = "0123456789ABCDEF"
	for i, b := range raw {
		id[2*i], id[2*i+1] = digits[b>>4], digits[b&0xF]
	}
	return id
}
