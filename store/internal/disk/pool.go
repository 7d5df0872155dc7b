// Package disk is how the store holds files: a bounded number open, mappings that outlive their readers, and small
// files replaced atomically.
package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/vfs"
)

// maxIdle is how many files stay open beside those in use.
const maxIdle = 64

// A Pool opens files on demand, and closes the oldest to stay within its bound.
type Pool struct {
	vfs.FS
	closed atomic.Bool

	mu   sync.Mutex
	kept []*File // Oldest first.
}

// NewPool returns a pool over a file system.
func NewPool(fsys vfs.FS) *Pool { return &Pool{FS: fsys} }

// File names an existing file without opening it.
func (p *Pool) File(path string) *File { return &File{pool: p, path: path} }

// Allocate makes a file of size zeros with real blocks, or leaves nothing behind.
func (p *Pool) Allocate(path string, size int64) (*File, error) {
	// An allocation that is bound to fail would take all free space for a moment, from under smaller writes.
	free, _, err := p.Space(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	if free < size {
		return nil, fmt.Errorf("%w: %s needs %d bytes, and %d are free", base.ErrDiskFull, path, size, free)
	}
	handle, err := p.Create(path)
	if err != nil {
		return nil, Classify(err)
	}
	if err := errors.Join(handle.Allocate(size), handle.Close()); err != nil {
		return nil, Classify(errors.Join(err, p.Remove(path)))
	}
	return p.File(path), nil
}

// Sweep removes the files in a folder that are not to be kept.
func (p *Pool) Sweep(dir string, keep func(name string) bool) error {
	names, err := p.List(dir)
	if err != nil {
		return err
	}
	for _, name := range slices.DeleteFunc(names, keep) {
		if err := p.Discard(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// Discard removes a file if it is there.
func (p *Pool) Discard(path string) error {
	if err := p.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Close closes the idle files now, and the others as their users finish.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.shrink(0)
}

func (p *Pool) keep(f *File) {
	p.mu.Lock()
	p.kept = append(p.kept, f)
	p.mu.Unlock()
	if p.closed.Load() {
		p.shrink(0)
	} else {
		p.shrink(maxIdle)
	}
}

func (p *Pool) shrink(limit int) {
	p.mu.Lock()
	excess := max(0, len(p.kept)-limit)
	oldest := slices.Clone(p.kept[:excess])
	p.kept = slices.Delete(p.kept, 0, excess)
	p.mu.Unlock()

	for _, f := range oldest {
		f.mu.Lock()
		f.kept = false
		f.closeIfIdle()
		f.mu.Unlock()
	}
}

// A File is open only while it is used or its pool keeps it. Once removed, it answers base.ErrTrimmed.
type File struct {
	pool *Pool

	mu      sync.Mutex
	path    string
	handle  vfs.File
	users   int
	kept    bool
	removed bool
}

// Path returns the file's present name.
func (f *File) Path() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.path
}

// Acquire returns a handle that stays open until [File.Release].
func (f *File) Acquire() (vfs.File, error) {
	handle, wasKept, err := f.open()
	if err == nil && !wasKept {
		f.pool.keep(f)
	}
	return handle, err
}

func (f *File) open() (handle vfs.File, wasKept bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.pool.closed.Load():
		return nil, false, base.ErrClosed
	case f.removed:
		return nil, false, base.ErrTrimmed
	case f.handle == nil:
		if f.handle, err = f.pool.Open(f.path); err != nil {
			return nil, false, err
		}
	}
	f.users++
	wasKept, f.kept = f.kept, true
	return f.handle, wasKept, nil
}

// Release ends one [File.Acquire].
func (f *File) Release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	f.closeIfIdle()
}

func (f *File) closeIfIdle() {
	if f.handle != nil && f.users == 0 && (f.removed || !f.kept) {
		_ = f.handle.Close() // Only Sync speaks for durability.
		f.handle = nil
	}
}

// Use calls fn with an open handle.
func (f *File) Use(fn func(vfs.File) error) error {
	handle, err := f.Acquire()
	if err != nil {
		return err
	}
	defer f.Release()
	return fn(handle)
}

// Read fills b from an offset. What lies past the file's end reads as zeros, and so fails its checksum.
func (f *File) Read(b []byte, offset int64) error {
	return f.Use(func(handle vfs.File) error {
		n, err := handle.ReadAt(b, offset)
		if errors.Is(err, io.EOF) {
			clear(b[n:])
			return nil
		}
		return err
	})
}

// Write writes b at an offset.
func (f *File) Write(b []byte, offset int64) error {
	return f.Use(func(handle vfs.File) error {
		_, err := handle.WriteAt(b, offset)
		return err
	})
}

// Size returns the file's size.
func (f *File) Size() (int64, error) { return f.measure(vfs.File.Size) }

// Written returns an offset from which the file holds only zeros.
func (f *File) Written() (int64, error) { return f.measure(vfs.File.Written) }

func (f *File) measure(fn func(vfs.File) (int64, error)) (n int64, err error) {
	err = f.Use(func(handle vfs.File) (err error) {
		n, err = fn(handle)
		return err
	})
	return n, err
}

// Sync makes the file's contents durable.
func (f *File) Sync() error { return f.Use(vfs.File.Sync) }

// Rename moves the file without disturbing its users.
func (f *File) Rename(path string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.pool.Rename(f.path, path); err != nil {
		return err
	}
	f.path = path
	return nil
}

// Forget lets go of a file that is no longer the store's. Those who are reading it finish.
func (f *File) Forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.removed = true
	f.closeIfIdle()
}

// Remove forgets the file and unlinks it. It may be called again.
func (f *File) Remove() error {
	f.Forget()
	return f.pool.Discard(f.Path())
}

// Classify marks the error of a full volume as base.ErrDiskFull.
func Classify(err error) error {
	if (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && !errors.Is(err, base.ErrDiskFull) {
		return fmt.Errorf("%w: %w", base.ErrDiskFull, err)
	}
	return err
}
