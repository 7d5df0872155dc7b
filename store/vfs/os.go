package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/edsrzf/mmap-go"
)

const (
	fileMode = 0o640
	dirMode  = 0o750
)

// OS returns the operating system's file system. It works on Linux and macOS.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Open(path string) (File, error)   { return openFile(path, 0) }
func (osFS) Create(path string) (File, error) { return openFile(path, os.O_CREATE|os.O_EXCL) }
func (osFS) Remove(path string) error         { return os.Remove(path) }
func (osFS) Rename(from, to string) error     { return os.Rename(from, to) }
func (osFS) MkdirAll(dir string) error        { return os.MkdirAll(dir, dirMode) }

func openFile(path string, flags int) (File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|flags, fileMode)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (osFS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func (osFS) SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (osFS) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	if err := lock(f); err != nil {
		return nil, errors.Join(pathError("lock", path, err), f.Close())
	}
	return f, nil
}

func (osFS) Space(dir string) (free, total int64, err error) {
	free, total, err = space(dir)
	return free, total, pathError("statfs", dir, err)
}

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Written() (int64, error) { return written(f.File) }
func (f osFile) Sync() error             { return syncData(f.File) }

func (f osFile) Allocate(size int64) error {
	old, err := f.Size()
	if err != nil || old >= size {
		return err
	}
	if err := allocate(f.File, old, size); err != nil {
		// A failed allocation keeps the blocks that it got.
		return errors.Join(pathError("allocate", f.Name(), err), f.Truncate(old))
	}
	return nil
}

func (f osFile) Map(size int64, writable bool) (Mapping, error) {
	access := mmap.RDONLY
	if writable {
		access = mmap.RDWR
	}
	m, err := mmap.MapRegion(f.File, int(size), access, 0, 0)
	if err != nil {
		return nil, pathError("mmap", f.Name(), err)
	}
	return &osMapping{m}, nil
}

type osMapping struct{ bytes mmap.MMap }

func (m *osMapping) Bytes() []byte           { return m.bytes }
func (m *osMapping) Close() error            { return m.bytes.Unmap() }
func (m *osMapping) Prefault(from, to int64) { prefault(m.pages(from, to)) }
func (m *osMapping) Evict(from, to int64)    { evict(m.pages(from, to)) }

// pages returns the part of a range that is mapped, from the start of its first page.
func (m *osMapping) pages(from, to int64) []byte {
	to = min(max(to, 0), int64(len(m.bytes)))
	from = min(max(from, 0), to)
	return m.bytes[from-from%int64(os.Getpagesize()) : to]
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func (osFS) seal()       {}
func (osFile) seal()     {}
func (*osMapping) seal() {}
