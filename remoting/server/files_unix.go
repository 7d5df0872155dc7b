//go:build linux || darwin

package server

import (
	"math"
	"syscall"
)

func openFilesLimit() uint64 {
	limit := syscall.Rlimit{Cur: math.MaxUint64}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // Then there is taken to be none.
	return limit.Cur
}
