package server

import (
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
)

const (
	// What the large frames of all recognized clients, and of all strangers, may take while they arrive and are handled.
	intakeBytes          = 256 << 20
	strangersIntakeBytes = 32 << 20

	// While others wait for its room, a large frame must arrive at a pace that ends it within slowestArrival.
	slowestArrival = time.Minute
	stallTimeout   = 2 * time.Second // How often that is checked.
)

// An intake is room for large frames. Each takes its whole size at once, so that no two wait for each other.
type intake struct {
	room    *semaphore.Weighted
	waiting atomic.Int64
}

func newIntake(bytes int64) *intake { return &intake{room: semaphore.NewWeighted(bytes)} }

// A share is a connection's input, and the part of an intake that its current frame holds.
type share struct {
	input
	conn *Conn

	from     *intake
	bytes    int64
	arriving atomic.Pointer[intake] // Nil once the frame is whole.
	stall    *time.Timer

	quota, got atomic.Int64 // The bytes that are due at each check, and those that came since the last.
}

func (s *share) Read(b []byte) (int, error) {
	n, err := s.input.Read(b)
	s.got.Add(int64(n))
	return n, err
}

// A waitingShare passes on that its input can wait without a buffer.
type waitingShare struct {
	*share
	inputWaiter
}

type inputWaiter interface{ AwaitInput() }

// HoldFrame implements what [remoting.Reader] asks of its stream.
func (s *share) HoldFrame(size int) error {
	if s.release(); size == 0 {
		return nil
	}
	from := s.conn.server.strangersIntake
	if s.conn.recognized.Load() {
		from = s.conn.server.intake
	}
	if !from.room.TryAcquire(int64(size)) {
		if err := s.await(from, int64(size)); err != nil {
			return err
		}
	}
	s.from, s.bytes = from, int64(size)
	if s.stall == nil {
		s.stall = time.AfterFunc(stallTimeout, s.checkStall)
	}
	s.quota.Store(int64(size) / int64(slowestArrival/stallTimeout))
	s.got.Store(0)
	s.arriving.Store(from)
	s.stall.Reset(stallTimeout)
	return nil
}

func (s *share) await(from *intake, bytes int64) error {
	s.pause()
	s.conn.idle.toggle()
	defer s.conn.idle.toggle()
	from.waiting.Add(1)
	defer from.waiting.Add(-1)
	return from.room.Acquire(s.conn.reading, bytes)
}

func (s *share) checkStall() {
	switch from := s.arriving.Load(); {
	case from == nil:
	case s.got.Swap(0) >= s.quota.Load() || from.waiting.Load() == 0:
		s.stall.Reset(stallTimeout)
	default:
		s.conn.log(zerolog.WarnLevel).Msg("closing a connection: its large request arrives too slowly, and others wait for the memory")
		s.conn.Close()
	}
}

// arrived ends the watch for a stall.
func (s *share) arrived() {
	if s.from != nil {
		s.arriving.Store(nil)
		s.stall.Stop()
	}
}

func (s *share) release() {
	if s.arrived(); s.from != nil {
		s.from.room.Release(s.bytes)
		s.from = nil
	}
}
