package faultfs

import (
	"github.com/perigeemq/perigeemq/store/vfs"
)

type file struct {
	fs   *FS
	node *node
	vfs.File
}

func (f *file) do(op Op, run func() error) error {
	f.fs.mu.Lock()
	path := f.node.path
	f.fs.mu.Unlock()
	return f.fs.do(op, path, run)
}

func (f *file) ReadAt(b []byte, offset int64) (n int, err error) {
	err = f.do(Read, func() (err error) {
		n, err = f.File.ReadAt(b, offset)
		return err
	})
	return n, err
}

func (f *file) WriteAt(b []byte, offset int64) (n int, err error) {
	err = f.do(Write, func() (err error) {
		if err = f.fs.grow(f.node, offset+int64(len(b))); err == nil {
			n, err = f.File.WriteAt(b, offset)
			f.node.rewritten(int(offset), n)
		}
		return err
	})
	return n, err
}

func (f *file) Allocate(size int64) error {
	return f.do(Allocate, func() error {
		if err := f.fs.grow(f.node, size); err != nil {
			return err
		}
		return f.File.Allocate(size)
	})
}

func (f *file) Truncate(size int64) error {
	return f.do(Truncate, func() error {
		f.node.size = size
		return f.File.Truncate(size)
	})
}

func (f *file) Sync() error {
	var begun contents
	err := f.fs.powered(func() (err error) {
		begun, err = readContents(f.File)
		f.node.syncs++
		begun.sync = f.node.syncs
		return err
	})
	if err != nil {
		return err
	}
	err = f.do(Sync, func() error {
		f.node.keep(begun)
		return nil
	})
	if err != nil {
		f.fs.mu.Lock()
		defer f.fs.mu.Unlock()
		f.node.drop(begun)
	}
	return err
}

func (f *file) Map(size int64, writable bool) (mapping vfs.Mapping, err error) {
	err = f.do(Map, func() (err error) {
		if mapping, err = f.File.Map(size, writable); writable {
			clear(f.node.dropped) // There is no telling what is written through it.
		}
		return err
	})
	return mapping, err
}
