//go:build unix

package main

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/bank"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/history"
)

func runChaos(t *testing.T, args ...string) (string, error) {
	t.Helper()
	t.Setenv("TMPDIR", t.TempDir())
	var out strings.Builder
	err := newApp(&out).RunContext(t.Context(), append([]string{"chaos"}, args...))
	return out.String(), err
}

func buildServers(t *testing.T) string {
	t.Helper()
	bin := t.TempDir()
	build := exec.Command("go", "build", "-o", bin, "../../nameserver/cmd/nameserver", "../../broker/cmd/broker")
	build.Env = append(build.Environ(), "CGO_ENABLED=0") // As they ship.
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return bin
}

func TestPromisesHoldThroughAShortRun(t *testing.T) {
	bin := buildServers(t)
	// A busy machine may be slow without being wrong.
	out, err := runChaos(t, "--bin", bin, "--seed", "1", "--rate", "500", "--resume-within", "1m", "--fail-over-within", "1m",
		"--faults", "4", "--only", "kill-leader,partition,wipe,drop-answers-and-kill")
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	var messages, deadLetters, commits, lookUps, dropped int
	for line := range strings.Lines(out) {
		_, _ = fmt.Sscanf(line, "%d messages acknowledged, %d dead letters, %d offset commits, %d look-ups, %d answers dropped\n",
			&messages, &deadLetters, &commits, &lookUps, &dropped)
		if dropped > 0 {
			break
		}
	}
	if min(messages, deadLetters, commits, lookUps, dropped) == 0 {
		t.Errorf("a part of the load did nothing:\n%s", out)
	}
}

func TestBooksThatDoNotBalanceFailTheRun(t *testing.T) {
	r := transferResult{checked: true, violations: history.Violations{{Promise: bank.DeliveredOnce}}}
	if r.judge(io.Discard) == nil {
		t.Error("a run with a repeated transfer passed")
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"--replicas is 2":      {"--replicas", "2"},
		"--rate is 0":          {"--rate", "0"},
		"--faults is 0":        {"--faults", "0"},
		`no fault "flood"`:     {"--only", "kill,flood"},
		`argument "now"`:       {"now"},
		"--transfers is 0":     {"transfers", "--transfers", "0"},
		"--duration is 1s":     {"soak", "--duration", "1s"},
		`no fault "wipe"`:      {"transfers", "--only", "wipe"},
		"--seed stands before": {"--seed", "1", "transfers"},
		"run `make build`, ":   {"--bin", t.TempDir()},
	} {
		if _, err := runChaos(t, args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("chaos %v: error = %v, want %q in it", args, err, want)
		}
	}
}

func TestAViolationOrASlowRecoveryFailsTheRun(t *testing.T) {
	limits := options{resumeWithin: 5 * time.Second, failOverWithin: 2 * time.Second}
	for name, r := range map[string]result{
		"violation":     {violations: []history.Violation{{Promise: history.NothingLost}}},
		"slow heal":     {resumes: []time.Duration{6 * time.Second, time.Second}},
		"slow failover": {failovers: []time.Duration{3 * time.Second}},
	} {
		if r.checked = true; r.judge(io.Discard, limits) == nil {
			t.Errorf("a run with a %s passed", name)
		}
	}
}

func TestSeedFixesTheBlowsAndEachSparesAMajority(t *testing.T) {
	deal := func(seed uint64) (blows []string) {
		d, err := newDealer(seed, 5, faults, nil)
		if err != nil {
			t.Fatal(err)
		}
		counts := map[string]int{}
		for range 200 {
			b := d.next()
			if b.victims > 2 || !slices.Equal(slices.Sorted(slices.Values(b.ranks)), []int{0, 1, 2, 3, 4}) || b.leader && b.ranks[0] != 0 {
				t.Errorf("%s hits the first %d of %v", b.name, b.victims, b.ranks)
			}
			counts[b.name]++
			blows = append(blows, fmt.Sprint(b.name, b.ranks, b.victims, b.hold, b.keepHeld, b.calm))
		}
		if len(counts) != len(faults) || counts[killLeader] < 20 {
			t.Errorf("200 blows were %v, want every kind and 20 leader kills", counts)
		}
		return blows
	}
	if !slices.Equal(deal(1), deal(1)) || slices.Equal(deal(1), deal(2)) {
		t.Error("the blows do not follow from the seed")
	}
}
