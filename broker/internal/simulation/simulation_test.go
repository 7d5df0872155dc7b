package simulation

import (
	"flag"
	"fmt"
	"testing"
)

var onlySeed = flag.Uint64("seed", 0, "run this seed alone")

// endure puts a group, which the seed picks, through a hundred faults or so under traffic.
func endure(t *testing.T, seed uint64) *world {
	sizes := []int{3, 5, 3, 1}
	s := setup{founders: sizes[seed/2%4], spares: 2, syncFlush: seed%2 == 0}
	t.Logf("%v; to repeat it: go test ./broker/internal/simulation -run TestAGroupKeeps -seed %d -narrate", s, seed)
	w := newWorld(t, seed, s)
	w.settle()
	calm := pick(w, []int{election / 4, election / 2, election, 2 * election})
	for range 3 {
		for range 30 * election {
			if w.chance(calm) {
				w.strike()
			}
			w.traffic()
			w.step()
		}
		w.settle()
	}
	return w
}

func endureSeeds(t *testing.T, first, last uint64) {
	var acknowledged, terms, losses int
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := endure(t, seed)
			acknowledged, terms, losses = acknowledged+len(w.ledger.promises), terms+len(w.ledger.leaders), losses+w.ledger.losses
		})
	}
	t.Logf("%d acknowledgements, %d leaderships, %d permitted losses of unflushed entries", acknowledged, terms, losses)
}

func TestAGroupKeepsItsPromisesThroughRandomFaults(t *testing.T) {
	if *onlySeed != 0 {
		endure(t, *onlySeed)
		return
	}
	endureSeeds(t, 1, 8)
}

func TestASeedRepeatsItsRun(t *testing.T) {
	story := func(seed uint64) (sum uint64) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { sum = endure(t, seed).story.Sum64() })
		return sum
	}
	if first, again, other := story(17), story(17), story(25); first != again || first == other {
		t.Errorf("seed 17 gave the runs %x and %x, and seed 25 gave %x", first, again, other)
	}
}
