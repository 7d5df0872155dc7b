//go:build long

package simulation

import (
	"flag"
	"testing"
)

var (
	firstSeed = flag.Uint64("first", 1, "the first seed of the long run")
	seedCount = flag.Uint64("seeds", 500, "how many seeds the long run tries")
)

func TestLongAGroupKeepsItsPromisesThroughRandomFaults(t *testing.T) {
	endureSeeds(t, *firstSeed, *firstSeed+*seedCount-1)
}
