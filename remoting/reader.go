package remoting

import (
	"errors"
	"io"

	"github.com/perigeemq/perigeemq/remoting/internal/buffer"
)

const (
	quietReadSize = 4 << 10
	busyReadSize  = 64 << 10
	// Up to this size a frame's length is believed. Past it, memory follows the bytes that really arrive.
	trustedSize = 512 << 10
)

// A Reader reads whole frames from a stream. It reads ahead, so it must be the stream's only reader.
//
// If the stream has a method AwaitInput() that blocks until Read would not, the Reader holds no
// buffer while it waits between frames. If it has a method HoldFrame(size int) error, that is called
// before a frame of over 64 KiB is buffered, and with 0 once its memory is given up.
type Reader struct {
	source io.Reader
	waiter inputWaiter
	holder frameHolder
	held   bool
	buffer *buffer.Buffer // B[start:] is read but not handed out yet.
	start  int
	frame  Frame

	// Large frames are read into memory of their own, at the size that they claim, for [Frame.keep].
	trusting bool
}

type (
	inputWaiter interface{ AwaitInput() }
	frameHolder interface{ HoldFrame(size int) error }
)

// NewReader returns a Reader of source.
func NewReader(source io.Reader) *Reader {
	waiter, _ := source.(inputWaiter)
	holder, _ := source.(frameHolder)
	return &Reader{source: source, waiter: waiter, holder: holder}
}

// Unread gives back the first bytes of the stream, if they were read elsewhere. It must come before Next.
func (r *Reader) Unread(head []byte) {
	if len(head) > 0 {
		r.buffer = buffer.Get(quietReadSize)
		r.buffer.B = append(r.buffer.B, head...)
	}
}

// Next returns the next frame, which is valid until the next call. At a clean end it returns io.EOF.
//
// After an error the stream is unusable. With a [Malformed] or [TooLarge] one, Next also returns
// a frame if it could read the opaque: only that frame's envelope is valid, for an answer.
func (r *Reader) Next() (*Frame, error) {
	r.Release()
	if r.buffer == nil || r.start == len(r.buffer.B) {
		r.rest()
	}
	raw, err := r.peek(prefixSize)
	if err != nil {
		return nil, err
	}
	if err := checkPrefix(raw); err != nil {
		return nil, err
	}
	size := frameSize(raw)
	if size > MaxFrameSize {
		return r.salvage(headerSize(raw)), frameTooLarge(size)
	}
	apart := r.trusting && size > busyReadSize
	if apart {
		raw, err = r.readApart(int(size))
	} else {
		raw, err = r.peek(int(size))
		r.start += len(raw)
	}
	if err != nil {
		return nil, err
	}
	if err = r.frame.Parse(raw); err != nil && !r.frame.hasOpaque {
		return nil, err
	}
	r.frame.ownsRaw = apart
	return &r.frame, err
}

// readApart returns the next n bytes in new memory.
func (r *Reader) readApart(n int) ([]byte, error) {
	raw := make([]byte, n)
	have := copy(raw, r.buffer.B[r.start:])
	r.start += have
	_, err := io.ReadFull(r.source, raw[have:])
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return raw, err
}

// salvage reads only the header of a frame that is too large.
func (r *Reader) salvage(headerSize int) *Frame {
	if headerSize > MaxHeaderSize {
		return nil
	}
	head, err := r.peek(prefixSize + headerSize)
	if err != nil {
		return nil
	}
	r.frame.reset()
	_ = r.frame.parseHeader(Encoding(head[4]), head[prefixSize:]) // The size is the error to report.
	if !r.frame.hasOpaque {
		return nil
	}
	return &r.frame
}

// rest gives up what the last burst needed, since the next read may wait for minutes.
func (r *Reader) rest() {
	clear(r.frame.fields[:cap(r.frame.fields)])
	r.frame.reset()
	if cap(r.frame.scratch) > quietReadSize {
		r.frame.scratch = nil
	}
	size := quietReadSize
	if r.start >= quietReadSize {
		size = busyReadSize
	}
	if r.buffer != nil {
		r.buffer.Release()
		r.buffer = nil
	}
	if r.waiter != nil {
		r.waiter.AwaitInput()
		size = busyReadSize
	}
	r.buffer, r.start = buffer.Get(size), 0
}

// Release ends the last frame's life before the next call of Next would, and gives up what it held.
func (r *Reader) Release() {
	if !r.held {
		return
	}
	old := r.buffer
	r.buffer = buffer.Get(busyReadSize)
	r.buffer.B, r.start, r.held = append(r.buffer.B, old.B[r.start:]...), 0, false // That is little.
	clear(r.frame.fields[:cap(r.frame.fields)])
	r.frame.reset()
	old.Release()
	_ = r.holder.HoldFrame(0) // That cannot fail.
}

// peek returns the next n bytes, reading as many more as come with them.
func (r *Reader) peek(n int) ([]byte, error) {
	if n > busyReadSize && r.holder != nil {
		if err := r.holder.HoldFrame(n); err != nil {
			return nil, err
		}
		r.held = true
	}
	for len(r.buffer.B)-r.start < n {
		r.makeRoom(n)
		filled, end := r.buffer.B, cap(r.buffer.B)
		if r.held {
			end = min(end, r.start+n+quietReadSize)
		}
		got, err := r.source.Read(filled[len(filled):end])
		r.buffer.B = filled[:len(filled)+got]
		if have := len(r.buffer.B) - r.start; err != nil && have < n {
			if errors.Is(err, io.EOF) && have > 0 {
				err = io.ErrUnexpectedEOF
			}
			return nil, err
		}
	}
	return r.buffer.B[r.start : r.start+n], nil
}

// makeRoom prepares for a read towards n unread bytes.
func (r *Reader) makeRoom(n int) {
	old := r.buffer
	unread := old.B[r.start:]
	n = min(n, max(trustedSize, 4*len(unread)))
	if len(old.B) == cap(old.B) {
		n = max(n, busyReadSize) // The last read filled the buffer, so more is waiting.
	}
	if n > cap(old.B) && (cap(old.B) < trustedSize || len(old.B) == cap(old.B)) {
		r.buffer = buffer.Get(n)
		defer old.Release()
	} else if r.start == 0 {
		return
	}
	r.buffer.B, r.start = append(r.buffer.B[:0], unread...), 0
}
