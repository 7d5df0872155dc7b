package disk

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"github.com/perigeemq/perigeemq/store/vfs"
)

// A Mapping stays mapped until its owner and all who retained it have released it.
type Mapping struct {
	vfs.Mapping
	Data []byte

	file       *File
	references atomic.Int32
}

// Map maps the first size bytes of the file.
func (f *File) Map(size int64, writable bool) (*Mapping, error) {
	m := &Mapping{file: f}
	err := f.Use(func(handle vfs.File) (err error) {
		m.Mapping, err = handle.Map(size, writable)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.Data = m.Bytes()
	m.references.Store(1)
	return m, nil
}

// Retain takes a reference, unless the mapping is gone.
func (m *Mapping) Retain() bool {
	for {
		n := m.references.Load()
		if n == 0 || m.references.CompareAndSwap(n, n+1) {
			return n > 0
		}
	}
}

// Release gives up a reference.
func (m *Mapping) Release() {
	if m.references.Add(-1) == 0 {
		_ = m.Close() // Unmapping fails only for a range that was never mapped.
	}
}

// Access calls fn with the mapped bytes. A fault, as from a failing disk or a file cut short from outside, becomes an
// error instead of ending the process.
func (m *Mapping) Access(fn func(data []byte)) (err error) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(before)
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("input/output fault in the mapping of %s", m.file.Path())
		default:
			panic(cause)
		}
	}()
	fn(m.Data)
	return nil
}
