// Package cachefile keeps the numbered files of a cache, of which only the newest is mapped and written.
//
// A cache never changes a byte that a checkpoint relies on. Cutting it back after a crash is therefore only a matter
// of believing the checkpoint's counts and removing the files that it does not list.
package cachefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/disk"
)

// HeaderSize is the room at the front of each file for: magic 4, the file's number 8.
const HeaderSize = 32

const (
	magic      = 0x50474331 // "PGC1"
	nameLength = 20
)

// State is what a checkpoint knows of a file. Usage is the cache's own account of what the file holds.
type State[Usage any] struct {
	Number int64
	Size   int64
	Last   int64 // The highest log position that the file points to.
	Usage  Usage
}

// A File is one file of a [Series]. Its State belongs to the writer.
type File[Usage any] struct {
	*disk.File
	State State[Usage]

	changes uint64        // Counted by the writer.
	synced  atomic.Uint64 // How many of them are durable.
}

// Damaged returns the error for a byte of the file that is not as it was written.
func (f *File[Usage]) Damaged(offset int64) error {
	return &base.CorruptError{File: f.Path(), Position: offset, Cache: true}
}

// A Series is the files of one cache. Only [Series.Files] may be called beside the writer.
type Series[Usage any] struct {
	pool    *disk.Pool
	dir     string
	fits    func(u Usage, size int64) bool
	files   atomic.Pointer[[]*File[Usage]] // Oldest first; replaced, never changed.
	active  *File[Usage]
	mapping *disk.Mapping // Of active.
	number  int64         // Of the next file.
}

// New returns an empty series, which [Series.Load] must follow. fits reports whether a file of a size can be so used.
func New[Usage any](pool *disk.Pool, dir string, fits func(u Usage, size int64) bool) *Series[Usage] {
	s := &Series[Usage]{pool: pool, dir: dir, fits: fits}
	s.files.Store(new([]*File[Usage]))
	return s
}

// Load makes the series what a checkpoint lists, and removes every other numbered file.
// A listed file that is missing, short or blank is a base.ErrCorrupt.
func (s *Series[Usage]) Load(states []State[Usage]) error {
	s.Close()
	for _, f := range *s.files.Swap(new([]*File[Usage])) {
		f.Forget()
	}
	files := make([]*File[Usage], len(states))
	listed := make(map[string]bool, len(states))
	for i, state := range states {
		files[i] = &File[Usage]{File: s.pool.File(s.path(state.Number)), State: state}
		listed[filepath.Base(files[i].Path())] = true
		s.number = state.Number + 1
	}
	s.files.Store(&files)

	if err := s.pool.MkdirAll(s.dir); err != nil {
		return err
	}
	if err := s.pool.Sweep(s.dir, func(name string) bool { return listed[name] || !isNumber(name) }); err != nil {
		return err
	}
	for _, f := range files {
		if err := f.check(); err != nil {
			return err
		}
		if !s.fits(f.State.Usage, f.State.Size) {
			return f.Damaged(0)
		}
	}
	if len(files) == 0 {
		return nil
	}
	newest := files[len(files)-1]
	mapping, err := newest.Map(newest.State.Size, true)
	if err == nil {
		s.active, s.mapping = newest, mapping
	}
	return err
}

func (f *File[Usage]) check() error {
	size, err := f.Size()
	if errors.Is(err, fs.ErrNotExist) || err == nil && size != f.State.Size {
		return f.Damaged(size)
	}
	if err != nil {
		return err
	}
	found := make([]byte, HeaderSize)
	if err := f.Read(found, 0); err != nil {
		return err
	}
	if !slices.Equal(found, header(f.State.Number)) {
		return f.Damaged(0)
	}
	return nil
}

func header(number int64) []byte {
	b := make([]byte, HeaderSize)
	binary.LittleEndian.PutUint32(b, magic)
	binary.LittleEndian.PutUint64(b[4:], uint64(number))
	return b
}

func (s *Series[Usage]) path(number int64) string {
	return filepath.Join(s.dir, fmt.Sprintf("%0*d", nameLength, number))
}

func isNumber(name string) bool {
	return len(name) == nameLength && strings.Trim(name, "0123456789") == ""
}

// Files returns the files, oldest first.
func (s *Series[Usage]) Files() []*File[Usage] { return *s.files.Load() }

// Active returns the file being written, or nil.
func (s *Series[Usage]) Active() *File[Usage] { return s.active }

// Write calls fn with the active file's bytes.
func (s *Series[Usage]) Write(fn func(data []byte)) error {
	s.active.changes++
	return s.mapping.Access(fn)
}

// Roll starts a new active file. If it fails, nothing has changed.
func (s *Series[Usage]) Roll(size int64, usage Usage) error {
	file, err := s.pool.Allocate(s.path(s.number), size)
	if err != nil {
		return err
	}
	var mapping *disk.Mapping
	if err = file.Write(header(s.number), 0); err == nil {
		mapping, err = file.Map(size, true)
	}
	if err != nil {
		return errors.Join(err, file.Remove())
	}
	s.Close()
	s.active = &File[Usage]{File: file, State: State[Usage]{Number: s.number, Size: size, Usage: usage}, changes: 1}
	s.mapping = mapping
	s.number++
	files := append(slices.Clone(s.Files()), s.active)
	s.files.Store(&files)
	return nil
}

// Trim takes out the files that point only before a log position, and returns them for the caller to remove.
func (s *Series[Usage]) Trim(position int64) (retired []*disk.File) {
	files := s.Files()
	for len(files) > 1 && files[0].State.Last < position {
		retired = append(retired, files[0].File)
		files = files[1:]
	}
	s.files.Store(&files)
	return retired
}

// Snapshot returns the files' state, and a function for another goroutine that makes that state durable.
func (s *Series[Usage]) Snapshot() (states []State[Usage], sync func() error) {
	changes := map[*File[Usage]]uint64{}
	var changed []*File[Usage]
	for _, f := range s.Files() {
		states = append(states, f.State)
		if f.changes > f.synced.Load() {
			changed, changes[f] = append(changed, f), f.changes
		}
	}
	mapping := s.mapping
	return states, func() error {
		if len(changed) == 0 {
			return nil
		}
		// The sync makes every page fault again anyway, so this is the cheap moment to shed resident memory.
		if mapping != nil && mapping.Retain() {
			mapping.Evict(0, int64(len(mapping.Data)))
			mapping.Release()
		}
		for _, f := range changed {
			if err := f.Sync(); err != nil {
				return err
			}
			if f.synced.Swap(changes[f]) == 0 {
				if err := s.pool.SyncDir(s.dir); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// Close unmaps the active file.
func (s *Series[Usage]) Close() {
	if s.mapping != nil {
		s.mapping.Release()
	}
	s.active, s.mapping = nil, nil
}
