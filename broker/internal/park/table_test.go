package park

import (
	"cmp"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

type event struct {
	park     fact.Park
	released bool
	position int64
}

// A model drives a table as the state does, beside a map that says what it should hold.
type model struct {
	table *Table
	path  string
	parks map[int64]fact.Park
	log   []event

	write      func() (Version, error) // Of the checkpoint that has begun, or nil.
	frozenAt   int                     // The length of the log then.
	checkpoint struct {
		version Version
		applied int
	}
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m *model) position() int64 { return 10 * int64(len(m.log)+1) }

func (m *model) apply(t *rapid.T, p fact.Park, released bool) {
	e := event{p, released, m.position() + 1}
	m.log = append(m.log, e)
	must(t, m.table.Apply(e.park, e.released, e.position))
	if m.parks[p.ID] = p; released {
		delete(m.parks, p.ID)
	}
}

func drawWaiting(t *rapid.T) fact.Waiting {
	return fact.Waiting(rapid.IntRange(0, int(fact.Waitings)-1).Draw(t, "waiting"))
}

func drawDue(t *rapid.T) int64 { return rapid.Int64Range(1, 12).Draw(t, "due") }

func (m *model) drawPark(t *rapid.T) fact.Park {
	if len(m.parks) == 0 {
		t.Skip("nothing is parked")
	}
	return m.parks[rapid.SampledFrom(slices.Sorted(maps.Keys(m.parks))).Draw(t, "id")]
}

func (m *model) sorted(keep func(fact.Park) bool, order func(a, b fact.Park) int) []fact.Park {
	return slices.DeleteFunc(slices.SortedFunc(maps.Values(m.parks), order), func(p fact.Park) bool { return !keep(p) })
}

func (m *model) Park(t *rapid.T) {
	for range rapid.IntRange(1, 4).Draw(t, "count") {
		m.apply(t, fact.Park{ID: m.position(), Position: m.position(), Size: int32(len(m.log)), Waiting: drawWaiting(t), Due: drawDue(t)}, false)
	}
}

func (m *model) Amend(t *rapid.T) {
	p := m.drawPark(t)
	p.Waiting, p.Due, p.Checks = drawWaiting(t), drawDue(t), p.Checks+1
	m.apply(t, p, false)
}

func (m *model) Carry(t *rapid.T) {
	p := m.drawPark(t)
	p.Position = m.position()
	m.apply(t, p, false)
}

func (m *model) Release(t *rapid.T) { m.apply(t, fact.Park{ID: m.drawPark(t).ID}, true) }

// ReleaseAnything is what a rebuild from a trimmed log meets.
func (m *model) ReleaseAnything(t *rapid.T) {
	m.apply(t, fact.Park{ID: 10 * rapid.Int64Range(0, int64(len(m.log))).Draw(t, "entry")}, true)
}

// Freeze may follow a checkpoint that failed before it wrote.
func (m *model) Freeze(*rapid.T) { m.write, m.frozenAt = m.table.Freeze(m.position()), len(m.log) }

func (m *model) Write(t *rapid.T) {
	if m.write == nil {
		m.Freeze(t)
	}
	version, err := m.write()
	must(t, err)
	if m.write = nil; rapid.IntRange(0, 3).Draw(t, "luck") > 0 { // Else the checkpoint's own file is not written.
		m.checkpoint.version, m.checkpoint.applied = version, m.frozenAt
	}
}

func (m *model) Crash(t *rapid.T) {
	must(t, m.table.Close())
	var err error
	m.table, err = Open(m.path, m.checkpoint.version)
	must(t, err)
	m.write = nil
	for _, e := range m.log[m.checkpoint.applied:] {
		must(t, m.table.Apply(e.park, e.released, e.position))
	}
}

func (m *model) Scan(t *rapid.T) {
	waiting, until, limit := drawWaiting(t), drawDue(t), rapid.IntRange(1, 6).Draw(t, "limit")
	from := First(waiting)
	if rapid.Bool().Draw(t, "resumed") {
		from = After(waiting, drawDue(t), rapid.Int64Range(0, m.position()).Draw(t, "after"))
	}
	want := m.sorted(
		func(p fact.Park) bool {
			return p.Waiting == waiting && (p.Due > from.due || p.Due == from.due && p.ID >= from.id)
		},
		func(a, b fact.Park) int { return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.ID, b.ID)) },
	)
	wantNext := int64(math.MaxInt64)
	for i, p := range want {
		if i == limit || p.Due > until {
			want, wantNext = want[:i], p.Due
			break
		}
	}
	got, next, err := m.table.Scan(from, until, limit)
	if must(t, err); !slices.Equal(got, want) || next != wantNext {
		t.Fatalf("Scan(%v, %d, %d) = %v, %d, want %v, %d", from, until, limit, got, next, want, wantNext)
	}
}

func (m *model) Between(t *rapid.T) {
	from, limit := rapid.Int64Range(0, m.position()).Draw(t, "from"), rapid.IntRange(1, 6).Draw(t, "limit")
	to := rapid.Int64Range(from, m.position()).Draw(t, "to")
	want := m.sorted(
		func(p fact.Park) bool { return from <= p.Position && p.Position < to },
		func(a, b fact.Park) int { return cmp.Compare(a.Position, b.Position) },
	)
	got, err := m.table.Between(from, to, limit)
	if must(t, err); !slices.Equal(got, want[:min(limit, len(want))]) {
		t.Fatalf("Between(%d, %d, %d) = %v, want the first of %v", from, to, limit, got, want)
	}
}

func (m *model) Check(t *rapid.T) {
	var totals Totals
	byPosition := map[int64]fact.Park{}
	for _, p := range m.parks {
		totals.Count[p.Waiting]++
		totals.Bytes += int64(p.Size)
		byPosition[p.Position] = p
	}
	if got := m.table.Totals(); got != totals {
		t.Fatalf("Totals() = %v, want %v", got, totals)
	}
	for at := int64(0); at <= m.position(); at += 10 {
		got, found, err := m.table.Get(at)
		if want, exists := m.parks[at]; err != nil || found != exists || found && got != want {
			t.Fatalf("Get(%d) = %v, %t, %v, want %v, %t", at, got, found, err, want, exists)
		}
		got, found, err = m.table.At(at)
		if want, exists := byPosition[at]; err != nil || found != exists || found && got != want {
			t.Fatalf("At(%d) = %v, %t, %v, want %v, %t", at, got, found, err, want, exists)
		}
	}
}

func TestTheTableBehavesAsAMapThroughCheckpointsAndCrashes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "parks.db")
	rapid.Check(t, func(t *rapid.T) {
		table, err := Open(path, Version{})
		must(t, err)
		m := &model{table: table, path: path, parks: map[int64]fact.Park{}}
		defer func() { must(t, m.table.Close()) }()
		t.Repeat(rapid.StateMachineActions(m))
	})
}

func timer(id, due int64) fact.Park {
	return fact.Park{ID: id, Position: id, Waiting: fact.ForTime, Due: due}
}

func openEmpty(t *testing.T, path string) *Table {
	t.Helper()
	table, err := Open(path, Version{})
	must(t, err)
	t.Cleanup(func() { must(t, table.Close()) })
	return table
}

func TestOnlyATimerBeforeAllOthersWakesTheSleeper(t *testing.T) {
	table := openEmpty(t, filepath.Join(t.TempDir(), "parks.db"))
	for i, step := range []struct {
		due   int64
		wakes bool
	}{{50, true}, {60, false}, {40, true}} {
		_, _, err := table.Scan(First(fact.ForTime), 0, 1)
		must(t, err)
		must(t, table.Apply(timer(int64(i+1), step.due), false, int64(i+1)))
		select {
		case <-table.Sooner():
			if !step.wakes {
				t.Errorf("the timer due at %d woke it", step.due)
			}
		default:
			if step.wakes {
				t.Errorf("the timer due at %d did not wake it", step.due)
			}
		}
	}
}

func TestAFailedWriteLosesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "parks.db")
	table := openEmpty(t, path)
	must(t, table.Apply(timer(1, 5), false, 1))
	if _, err := table.Freeze(2)(); err == nil {
		t.Fatal("a write into a missing folder succeeded")
	}
	must(t, table.Apply(timer(2, 5), false, 2))
	if unwritten := table.Unwritten(); unwritten != 2 {
		t.Errorf("Unwritten() = %d, want 2", unwritten)
	}

	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	_, err := table.Freeze(3)()
	must(t, err)
	if parks, _, err := table.Scan(First(fact.ForTime), 5, 9); len(parks) != 2 || table.Unwritten() != 0 || err != nil {
		t.Errorf("the disk has %v, %v, want both timers", parks, err)
	}
}

func TestAFileOlderThanItsCheckpointIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "parks.db")
	table := openEmpty(t, path)
	must(t, table.Apply(timer(1, 5), false, 1))
	version, err := table.Freeze(2)()
	must(t, err)
	must(t, table.Close())

	version.Written++
	if _, err := Open(path, version); err == nil || !strings.Contains(err.Error(), "older") {
		t.Errorf("Open() error = %v, want one that says so", err)
	}
}
