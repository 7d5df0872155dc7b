// Package faultfs is a file system for tests that fails, stalls, fills up and loses power on demand.
//
// It wraps real files in a real folder, so mappings work, and remembers what of them was last synced. Files that were
// never touched through it are left alone. A sync copies the file's contents, so keep files small.
package faultfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/perigeemq/perigeemq/store/vfs"
)

// ErrPowerLoss is the error of every operation from a power loss until the store is closed.
var ErrPowerLoss = errors.New("the power is off")

// An Op is a kind of operation. What goes through a mapping is none.
type Op string

// The operations that can be intercepted.
const (
	Open     Op = "open"
	Create   Op = "create"
	Remove   Op = "remove"
	Rename   Op = "rename" // Intercepted by the new path.
	SyncDir  Op = "sync folder"
	Read     Op = "read"
	Write    Op = "write"
	Allocate Op = "allocate"
	Truncate Op = "truncate"
	Sync     Op = "sync"
	Map      Op = "map"
)

type underlying = vfs.FS

// An FS is a [vfs.FS] for one store at a time. It is safe for concurrent use.
type FS struct {
	underlying

	mu       sync.Mutex
	hooks    []*hook
	capacity int64
	locks    int
	files    map[string]*node // The folder entries as they are.
	durable  map[string]*node // As they were last synced.
	pending  []change         // From the one to the other.
	outage   *outage          // Set from a power loss until the folder is put back.
}

type hook func(op Op, path string) error

// New returns a file system with no faults yet. It makes no real syncs, which only a real power loss could tell.
func New() *FS {
	return &FS{underlying: vfs.OS(), files: map[string]*node{}, durable: map[string]*node{}}
}

// Intercept calls fn before every operation, until stop is called. An error from fn fails the operation.
// fn may block, and may call the methods of the FS.
func (f *FS) Intercept(fn func(op Op, path string) error) (stop func()) {
	h := hook(fn)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hooks = append(slices.Clone(f.hooks), &h)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.hooks = slices.DeleteFunc(slices.Clone(f.hooks), func(other *hook) bool { return other == &h })
	}
}

// Fail makes an operation fail with err on the paths that contain pathPart, until stop is called.
func (f *FS) Fail(op Op, pathPart string, err error) (stop func()) {
	return f.Intercept(func(actual Op, path string) error {
		if actual == op && strings.Contains(path, pathPart) {
			return err
		}
		return nil
	})
}

// Hold makes an operation wait on the paths that contain pathPart, until release is called, which may be more than
// once. held is closed when the first one waits. A held sync covers only what was written before it began.
func (f *FS) Hold(op Op, pathPart string) (held <-chan struct{}, release func()) {
	waiting, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(waiting) })
	stop := f.Intercept(func(actual Op, path string) error {
		if actual == op && strings.Contains(path, pathPart) {
			arrive()
			<-released
		}
		return nil
	})
	return waiting, sync.OnceFunc(func() {
		stop()
		close(released)
	})
}

// SetCapacity makes the volume that many bytes large; zero lifts the limit. It may be less than is in use, as when
// another program fills the disk.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// Used returns the size of the files that count against the capacity.
func (f *FS) Used() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used()
}

func (f *FS) used() (bytes int64) {
	for _, n := range f.files {
		bytes += n.size
	}
	return bytes
}

// do runs the hooks, and then an operation under the lock, so that a power loss falls before it or after it.
func (f *FS) do(op Op, path string, run func() error) error {
	f.mu.Lock()
	hooks := f.hooks
	f.mu.Unlock()
	for _, h := range hooks {
		if err := (*h)(op, path); err != nil {
			return &fs.PathError{Op: string(op), Path: path, Err: err}
		}
	}
	return f.powered(run)
}

func (f *FS) powered(run func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.outage != nil {
		return ErrPowerLoss
	}
	return run()
}

// grow accounts for a file reaching a size.
func (f *FS) grow(n *node, size int64) error {
	if f.capacity > 0 && size > n.size && f.used()+size-n.size > f.capacity {
		return &fs.PathError{Op: "grow", Path: n.path, Err: syscall.ENOSPC}
	}
	n.size = max(n.size, size)
	return nil
}

// Open implements [vfs.FS].
func (f *FS) Open(path string) (opened vfs.File, err error) {
	err = f.do(Open, path, func() error {
		n, err := f.adopt(path)
		if err != nil {
			return err
		}
		handle, err := f.underlying.Open(path)
		if err == nil {
			opened = &file{fs: f, node: n, File: handle}
		}
		return err
	})
	return opened, err
}

// Create implements [vfs.FS].
func (f *FS) Create(path string) (created vfs.File, err error) {
	err = f.do(Create, path, func() error {
		handle, err := f.underlying.Create(path)
		if err != nil {
			return err
		}
		n := &node{}
		f.record(change{node: n, to: path})
		created = &file{fs: f, node: n, File: handle}
		return nil
	})
	return created, err
}

// Remove implements [vfs.FS].
func (f *FS) Remove(path string) error {
	return f.do(Remove, path, func() error {
		n, err := f.adopt(path)
		if err == nil {
			err = f.underlying.Remove(path)
		}
		if err == nil {
			f.record(change{node: n, from: path})
		}
		return err
	})
}

// Rename implements [vfs.FS].
func (f *FS) Rename(from, to string) error {
	return f.do(Rename, to, func() error {
		if _, err := f.adopt(to); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		n, err := f.adopt(from)
		if err == nil {
			err = f.underlying.Rename(from, to)
		}
		if err == nil {
			f.record(change{node: n, from: from, to: to})
		}
		return err
	})
}

// SyncDir implements [vfs.FS].
func (f *FS) SyncDir(dir string) error {
	return f.do(SyncDir, dir, func() error {
		dir = filepath.Clean(dir)
		f.pending = slices.DeleteFunc(f.pending, func(c change) bool {
			within := filepath.Dir(c.from) == dir || filepath.Dir(c.to) == dir
			if within {
				c.apply(f.durable)
			}
			return within
		})
		return nil
	})
}

// MkdirAll implements [vfs.FS]. Folders are durable at once.
func (f *FS) MkdirAll(dir string) error {
	return f.powered(func() error { return f.underlying.MkdirAll(dir) })
}

// List implements [vfs.FS].
func (f *FS) List(dir string) (names []string, err error) {
	err = f.powered(func() (err error) {
		names, err = f.underlying.List(dir)
		return err
	})
	return names, err
}

// Space implements [vfs.FS].
func (f *FS) Space(dir string) (free, total int64, err error) {
	err = f.powered(func() (err error) {
		if f.capacity > 0 {
			free, total = max(0, f.capacity-f.used()), f.capacity
			return nil
		}
		free, total, err = f.underlying.Space(dir)
		return err
	})
	return free, total, err
}

// Lock implements [vfs.FS]. Releasing the lock ends a power loss.
func (f *FS) Lock(path string) (held io.Closer, err error) {
	err = f.powered(func() error {
		taken, err := f.underlying.Lock(path)
		if err == nil {
			f.locks++
			held = &lock{fs: f, real: taken}
		}
		return err
	})
	return held, err
}

type lock struct {
	fs   *FS
	real io.Closer
}

func (l *lock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	l.fs.locks--
	return errors.Join(l.fs.restoreIfIdle(), l.real.Close())
}
