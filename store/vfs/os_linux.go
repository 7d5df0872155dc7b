package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(f *os.File, from, to int64) error {
	return uninterrupted(func() error { return unix.Fallocate(int(f.Fd()), 0, from, to-from) })
}

func syncData(f *os.File) error {
	return pathError("fdatasync", f.Name(), uninterrupted(func() error { return unix.Fdatasync(int(f.Fd())) }))
}

// prefault does nothing before Linux 5.14, where the first write takes the fault.
func prefault(pages []byte) { _ = unix.Madvise(pages, unix.MADV_POPULATE_WRITE) }

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
