package spool

import (
	"fmt"
	"sync"
	"time"
)

const (
	blockSize = 4 << 10
	// recountInterval is the least time between two listings of a full folder.
	recountInterval = time.Second
)

// space numbers new files, and keeps the folder within its limit.
type space struct {
	folder folder
	limit  int64

	mu      sync.Mutex
	charged map[uint64]int64 // By serial: the files on disk, and those being written.
	writing map[uint64]bool
	used    int64
	serial  uint64
	counted time.Time
}

func blocks(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }

func (s *space) init(d folder, limit int64, files []file) {
	s.folder, s.limit, s.charged, s.writing = d, limit, map[uint64]int64{}, map[uint64]bool{}
	for _, f := range files {
		s.charge(f)
		s.serial = max(s.serial, f.serial)
	}
}

func (s *space) charge(f file) {
	s.charged[f.serial] = blocks(f.size)
	s.used += blocks(f.size)
}

// store writes a new file, if there is room.
func (s *space) store(state state, data []byte) (file, error) {
	f, err := s.reserve(state, int64(len(data)))
	if err != nil {
		return file{}, err
	}
	if err = s.folder.write(f, data); err != nil {
		_ = s.folder.remove(f) // If only the last sync failed, it would be sent although its sender was told otherwise.
		s.release(f)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.writing, f.serial)
	return f, err
}

func (s *space) reserve(state state, size int64) (file, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+blocks(size) > s.limit && time.Since(s.counted) >= recountInterval {
		s.recount()
	}
	if s.used+blocks(size) > s.limit {
		return file{}, fmt.Errorf("%w: %s holds %d bytes, and Config.MaxBytes is %d; raise it, or discard what is set aside",
			ErrFull, s.folder, s.used, s.limit)
	}
	s.serial = max(s.serial+1, uint64(time.Now().UnixNano())) // By the clock, so that an id is not used again after a restart.
	f := file{s.serial, state, size}
	s.charge(f)
	s.writing[f.serial] = true
	return f, nil
}

// recount forgets the files that an operator has replayed or discarded.
func (s *space) recount() {
	s.counted = time.Now()
	files, err := s.folder.files()
	if err != nil {
		return // The old count stands.
	}
	present := map[uint64]bool{}
	for _, f := range files {
		present[f.serial] = true
	}
	for serial := range s.charged {
		if !present[serial] && !s.writing[serial] {
			s.refund(serial)
		}
	}
}

func (s *space) release(f file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refund(f.serial)
}

func (s *space) refund(serial uint64) {
	s.used -= s.charged[serial]
	delete(s.charged, serial)
}
