// Package outbox collects a connection's outgoing frames, so that many leave in one write.
//
// There is no linger timer: a batch is whatever arrived during the previous write. The writing
// goroutine and the buffers exist only while there is something to write.
package outbox

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perigeemq/perigeemq/remoting/internal/buffer"
)

const (
	chunkSize = 64 << 10
	headRoom  = 512 // Enough for nearly every frame's header; a longer one grows the chunk.
)

// ErrFull means that a frame was not queued because too much is waiting.
var ErrFull = errors.New("too much output is waiting")

// Config describes an [Outbox].
type Config struct {
	Conn    net.Conn
	Timeout time.Duration // How long the peer may take nothing.
	Yield   bool          // Let other runnable goroutines add to a small batch first.
	Failed  func(error)   // Told of a write that failed. It must lead to Close.
}

// A Frame says how to queue one frame.
type Frame struct {
	// Size is about how many bytes Append adds besides a header.
	Size int
	// Append runs under the outbox's lock. The ticket is for [Outbox.Started].
	Append func(dst []byte, ticket uint64) ([]byte, error)
}

// A Loan is a body that follows a frame's head without being copied.
type Loan struct {
	Body    []byte
	Release func() // Called once Body is no longer needed, if the frame was queued.
}

// An Outbox is safe for concurrent use.
type Outbox struct {
	config Config
	write  func()       // The method value, made once: "go" would allocate it each time.
	size   atomic.Int64 // Bytes queued or being written. Changed under mu.

	mu       sync.Mutex
	queued   []chunk
	batches  uint64 // How many the writer has taken.
	writing  bool
	closed   bool
	progress chan struct{} // Closed when size falls. Nil while nobody waits.

	// The writer's own.
	spare   []chunk
	vectors net.Buffers
	unsent  net.Buffers
}

// A chunk is whole frames, the last of which may end in a loan.
type chunk struct {
	buffer *buffer.Buffer
	loan   Loan
}

// New returns an empty outbox.
func New(config Config) *Outbox {
	o := &Outbox{config: config}
	o.write = o.writeAll
	return o
}

// Size returns how many bytes are not written yet.
func (o *Outbox) Size() int { return int(o.size.Load()) }

// Offer queues a frame unless limit bytes are waiting already. It never blocks on the peer.
func (o *Outbox) Offer(limit int, frame Frame, loan Loan) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return net.ErrClosed
	}
	if o.Size() >= limit {
		return ErrFull
	}
	tail := o.tail(frame.Size + headRoom)
	grown, err := frame.Append(tail.buffer.B, o.batches)
	if err == nil {
		o.size.Add(int64(len(grown) - len(tail.buffer.B) + len(loan.Body)))
		tail.buffer.B, tail.loan = grown, loan
	}
	if !o.writing {
		o.writing = true
		go o.write()
	}
	return err
}

func (o *Outbox) tail(room int) *chunk {
	if n := len(o.queued); n > 0 {
		last := &o.queued[n-1]
		if last.loan.Release != nil {
			o.queued = append(o.queued, chunk{buffer: buffer.Get(room)})
			return &o.queued[n]
		}
		if cap(last.buffer.B)-len(last.buffer.B) >= room {
			return last
		}
		room = max(room, chunkSize)
	}
	o.queued = append(o.queued, chunk{buffer: buffer.Get(room)})
	return &o.queued[len(o.queued)-1]
}

// Put queues a frame as soon as fewer than limit bytes are waiting.
func (o *Outbox) Put(ctx context.Context, limit int, frame Frame) error {
	for {
		if err := o.Offer(limit, frame, Loan{}); !errors.Is(err, ErrFull) {
			return err
		}
		if err := o.Wait(ctx, limit); err != nil {
			return err
		}
	}
}

// Wait blocks until fewer than limit bytes are waiting; a limit of 1 waits for all to be written.
func (o *Outbox) Wait(ctx context.Context, limit int) error {
	for {
		o.mu.Lock()
		closed, room := o.closed, o.Size() < limit
		if !closed && !room && o.progress == nil {
			o.progress = make(chan struct{})
		}
		progress := o.progress
		o.mu.Unlock()
		switch {
		case closed:
			return net.ErrClosed
		case room:
			return nil
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Started reports whether the frame with that ticket was handed to the connection. After Close,
// false means that it never will be.
func (o *Outbox) Started(ticket uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return ticket < o.batches
}

// Close drops what is queued. The caller closes the connection, which ends a write under way.
func (o *Outbox) Close() {
	o.mu.Lock()
	dropped := o.queued
	o.queued, o.closed = nil, true
	o.wake()
	o.mu.Unlock()
	release(dropped)
}

func (o *Outbox) wake() {
	if o.progress != nil {
		close(o.progress)
		o.progress = nil
	}
}

func (o *Outbox) writeAll() {
	for written := 0; ; {
		if o.config.Yield && o.Size()-written < chunkSize && o.Size() > written {
			runtime.Gosched()
		}
		batch := o.take(written)
		if batch == nil {
			return
		}
		var err error
		written, err = o.send(batch)
		release(batch)
		o.spare = batch[:0]
		if err != nil {
			o.config.Failed(err)
			return
		}
	}
}

// take accounts for the last batch and returns the next. With none, the writer must end.
func (o *Outbox) take(written int) []chunk {
	o.mu.Lock()
	defer o.mu.Unlock()
	if written > 0 {
		o.size.Add(-int64(written))
		o.wake()
	}
	if len(o.queued) == 0 {
		o.writing = false
		return nil
	}
	batch := o.queued
	o.queued, o.spare = o.spare, nil
	o.batches++
	return batch
}

func (o *Outbox) send(batch []chunk) (int, error) {
	o.vectors = o.vectors[:0]
	for _, c := range batch {
		if len(c.buffer.B) > 0 {
			o.vectors = append(o.vectors, c.buffer.B)
		}
		if len(c.loan.Body) > 0 {
			o.vectors = append(o.vectors, c.loan.Body)
		}
	}
	defer clear(o.vectors)
	o.unsent = o.vectors
	for total := 0; ; {
		_ = o.config.Conn.SetWriteDeadline(time.Now().Add(o.config.Timeout)) // If it is closed, the write says so.
		n, err := o.unsent.WriteTo(o.config.Conn)
		total += int(n)
		if slow := n > 0 && errors.Is(err, os.ErrDeadlineExceeded); !slow {
			return total, err
		}
	}
}

func release(chunks []chunk) {
	for _, c := range chunks {
		c.buffer.Release()
		if c.loan.Release != nil {
			c.loan.Release()
		}
	}
	clear(chunks)
}
