// Package writequeue collects a connection's outgoing frames, so that many leave in one write.
//
// There is no linger timer: a batch is whatever arrived during the previous write. The writing
// goroutine and the buffers exist only while there is something to write.
package writequeue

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

// Config describes an [Queue].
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
	// Append runs under the write queue's lock. The ticket is for [Queue.Started].
	Append func(dst []byte, ticket uint64) ([]byte, error)
}

// A Loan is a body that follows a frame's head without being copied.
type Loan struct {
	Body    []byte
	Release func() // Called once Body is no longer needed, if the frame was queued.
}

// A Queue is safe for concurrent use.
type Queue struct {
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

// New returns an empty write queue.
func New(config Config) *Queue {
	q := &Queue{config: config}
	q.write = q.writeAll
	return q
}

// Size returns how many bytes are not written yet.
func (q *Queue) Size() int { return int(q.size.Load()) }

// Offer queues a frame unless limit bytes are waiting already. It never blocks on the peer.
func (q *Queue) Offer(limit int, frame Frame, loan Loan) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return net.ErrClosed
	}
	if q.Size() >= limit {
		return ErrFull
	}
	tail := q.tail(frame.Size + headRoom)
	grown, err := frame.Append(tail.buffer.B, q.batches)
	if err == nil {
		q.size.Add(int64(len(grown) - len(tail.buffer.B) + len(loan.Body)))
		tail.buffer.B, tail.loan = grown, loan
	}
	if !q.writing {
		q.writing = true
		go q.write()
	}
	return err
}

func (q *Queue) tail(room int) *chunk {
	if n := len(q.queued); n > 0 {
		last := &q.queued[n-1]
		if last.loan.Release != nil {
			q.queued = append(q.queued, chunk{buffer: buffer.Get(room)})
			return &q.queued[n]
		}
		if cap(last.buffer.B)-len(last.buffer.B) >= room {
			return last
		}
		room = max(room, chunkSize)
	}
	q.queued = append(q.queued, chunk{buffer: buffer.Get(room)})
	return &q.queued[len(q.queued)-1]
}

// Put queues a frame as soon as fewer than limit bytes are waiting.
func (q *Queue) Put(ctx context.Context, limit int, frame Frame) error {
	for {
		if err := q.Offer(limit, frame, Loan{}); !errors.Is(err, ErrFull) {
			return err
		}
		if err := q.Wait(ctx, limit); err != nil {
			return err
		}
	}
}

// Wait blocks until fewer than limit bytes are waiting; a limit of 1 waits for all to be written.
func (q *Queue) Wait(ctx context.Context, limit int) error {
	for {
		q.mu.Lock()
		closed, room := q.closed, q.Size() < limit
		if !closed && !room && q.progress == nil {
			q.progress = make(chan struct{})
		}
		progress := q.progress
		q.mu.Unlock()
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
func (q *Queue) Started(ticket uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return ticket < q.batches
}

// Close drops what is queued. The caller closes the connection, which ends a write under way.
func (q *Queue) Close() {
	q.mu.Lock()
	dropped := q.queued
	q.queued, q.closed = nil, true
	q.wake()
	q.mu.Unlock()
	release(dropped)
}

func (q *Queue) wake() {
	if q.progress != nil {
		close(q.progress)
		q.progress = nil
	}
}

func (q *Queue) writeAll() {
	for written := 0; ; {
		if q.config.Yield && q.Size()-written < chunkSize && q.Size() > written {
			runtime.Gosched()
		}
		batch := q.take(written)
		if batch == nil {
			return
		}
		var err error
		written, err = q.send(batch)
		release(batch)
		q.spare = batch[:0]
		if err != nil {
			q.config.Failed(err)
			return
		}
	}
}

// take accounts for the last batch and returns the next. With none, the writer must end.
func (q *Queue) take(written int) []chunk {
	q.mu.Lock()
	defer q.mu.Unlock()
	if written > 0 {
		q.size.Add(-int64(written))
		q.wake()
	}
	if len(q.queued) == 0 {
		q.writing = false
		return nil
	}
	batch := q.queued
	q.queued, q.spare = q.spare, nil
	q.batches++
	return batch
}

func (q *Queue) send(batch []chunk) (int, error) {
	q.vectors = q.vectors[:0]
	for _, c := range batch {
		if len(c.buffer.B) > 0 {
			q.vectors = append(q.vectors, c.buffer.B)
		}
		if len(c.loan.Body) > 0 {
			q.vectors = append(q.vectors, c.loan.Body)
		}
	}
	defer clear(q.vectors)
	q.unsent = q.vectors
	for total := 0; ; {
		_ = q.config.Conn.SetWriteDeadline(time.Now().Add(q.config.Timeout)) // If it is closed, the write says so.
		n, err := q.unsent.WriteTo(q.config.Conn)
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
