package commitlog

import (
	"bytes"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

const (
	probeSize = 32 << 10 // Read at a time when looking for one header.
	scanSize  = 1 << 20  // Read at a time when going through many entries.
)

// A scanner reads a segment's entries by pread, through a buffer.
type scanner struct {
	segment *segment
	limit   int64 // The position that it never reads past.
	ahead   int64 // How much to read at a time.
	keep    bool  // Never reuse the buffer, so that what was read stays valid.

	buffer []byte
	at     int64 // The position of buffer[0].
}

// peek returns at least n bytes from a position on, or all up to the limit. They are valid until the next call.
func (s *scanner) peek(position, n int64) ([]byte, error) {
	if n = min(n, s.limit-position); n <= 0 {
		return nil, nil
	}
	if position < s.at || position+n > s.at+int64(len(s.buffer)) {
		size := min(max(n, s.ahead), s.limit-position)
		if s.keep || int64(cap(s.buffer)) < size {
			s.buffer = make([]byte, size)
		}
		s.buffer, s.at = s.buffer[:size], position
		if err := s.segment.Read(s.buffer, s.segment.offset(position)); err != nil {
			s.buffer = s.buffer[:0]
			return nil, err
		}
	}
	return s.buffer[position-s.at:], nil
}

// next returns the entry that follows a mark, if it is sound. Its data is valid until the next call.
func (s *scanner) next(after base.Mark) (e Entry, sound bool, err error) {
	b, err := s.peek(after.Position, EntryHeaderSize)
	h, sound := s.segment.salt.parse(b, after.Position)
	if !sound || h.index != after.Index+1 || h.end().Position > s.limit {
		return Entry{}, false, err
	}
	if b, err = s.peek(h.position, EntryHeaderSize+h.length); err != nil {
		return Entry{}, false, err
	}
	data := b[EntryHeaderSize:][:h.length:h.length]
	e = Entry{Term: h.term, Index: h.index, Kind: h.kind, Position: h.position, Data: data}
	return e, base.Checksum(0, e.Data) == h.checksum, nil
}

// exceeds reports whether the entry at a position has more than so many bytes of data, without reading them.
// It leaves errors to next.
func (s *scanner) exceeds(position int64, bytes int) bool {
	b, _ := s.peek(position, EntryHeaderSize)
	h, _ := s.segment.salt.parse(b, position)
	return h.length > int64(bytes)
}

// find returns the first sound header that begins in [from, to).
func (s *scanner) find(from, to int64) (h header, found bool, err error) {
	marker := le.AppendUint32(make([]byte, 0, markerSize), s.segment.salt.marker())
	for from < to {
		b, err := s.peek(from, EntryHeaderSize)
		if len(b) < EntryHeaderSize {
			return header{}, false, err
		}
		if h, sound := s.segment.salt.parse(b, from); sound {
			return h, true, nil
		}
		if skip := bytes.Index(b[1:], marker); skip >= 0 {
			from += int64(1 + skip)
		} else {
			from += int64(len(b) - markerSize + 1)
		}
	}
	return header{}, false, nil
}

// bisect returns the last mark that is not yet past some point, or an earlier one if headers are damaged.
// Searching the file itself spares the log a table of positions.
func (s *scanner) bisect(past func(base.Mark) bool) (base.Mark, error) {
	low, high := s.segment.start, s.limit
	for low.Position < high {
		from := low.Position
		if high-from > probeSize {
			from += (high - from) / 2
		}
		h, found, err := s.find(from, high)
		if err != nil {
			return base.Mark{}, err
		}
		if found && !past(h.end()) {
			low = h.end()
		} else {
			high = from
		}
	}
	return low, nil
}
