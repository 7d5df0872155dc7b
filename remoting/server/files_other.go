//go:build !linux && !darwin

package server

import "math"

func openFilesLimit() uint64 { return math.MaxUint64 }
