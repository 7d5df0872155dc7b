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

func TestLongTheSequencerAgreesWithTheModel(t *testing.T) {
	checks := flag.Lookup("rapid.checks").Value
	defer func(usual string) { _ = checks.Set(usual) }(checks.String())
	_ = checks.Set("1500")
	checkHistories(t)
}
