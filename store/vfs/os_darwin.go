package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func allocate(f *os.File, from, to int64) error {
	request := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: to - from}
	if err := unix.FcntlFstore(f.Fd(), unix.F_PREALLOCATE, &request); err != nil {
		return err
	}
	return f.Truncate(to)
}

// syncData relies on Go's Sync being F_FULLFSYNC here, which empties the drive's cache too.
func syncData(f *os.File) error { return f.Sync() }

func prefault(pages []byte) { _ = unix.Madvise(pages, unix.MADV_WILLNEED) }
