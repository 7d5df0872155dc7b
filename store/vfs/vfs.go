// Package vfs is the seam between the store and the file system, where a test can make operations fail or
// forget what was not synced.
package vfs

import (
	"errors"
	"io"
)

// ErrLocked means that another process holds a lock.
var ErrLocked = errors.New("locked by another process")

// sealed lets the interfaces here grow: they can be implemented elsewhere only by embedding one.
type sealed interface{ seal() }

// An FS is a file system. A full volume is reported as syscall.ENOSPC.
type FS interface {
	sealed
	// Open opens an existing file for reading and writing.
	Open(path string) (File, error)
	// Create makes an empty file, and fails if there is one.
	Create(path string) (File, error)
	Remove(path string) error
	Rename(from, to string) error
	MkdirAll(dir string) error
	// List returns the names in a folder, sorted.
	List(dir string) ([]string, error)
	// SyncDir makes the creations, renames and removals in a folder durable.
	SyncDir(dir string) error
	// Lock takes the file's exclusive lock, creating it if need be, or fails with [ErrLocked].
	Lock(path string) (io.Closer, error)
	// Space tells the free and total bytes of the folder's volume.
	Space(dir string) (free, total int64, err error)
}

// A File is an open file, safe for concurrent use.
type File interface {
	sealed
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Written returns an offset from which the file holds only zeros, without reading it.
	Written() (int64, error)
	// Allocate grows the file to size with real blocks, so that no write within it can find the volume full.
	// On failure the file keeps its size.
	Allocate(size int64) error
	Truncate(size int64) error
	// Sync makes the contents and size durable, including what was written through a mapping.
	Sync() error
	// Map maps the first size bytes. The mapping outlives Close.
	Map(size int64, writable bool) (Mapping, error)
}

// A Mapping is a file in memory. Prefault and Evict are advice and change no byte.
type Mapping interface {
	sealed
	io.Closer
	Bytes() []byte
	// Prefault makes a range ready for writing.
	Prefault(from, to int64)
	// Evict takes a range out of the process's resident memory. It stays in the page cache.
	Evict(from, to int64)
}
