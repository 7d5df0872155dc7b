package park

import (
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// A modelled table is checked against a map.
type modelled struct {
	*Table
	t        *testing.T
	path     string
	want     map[int64]fact.Park
	gone     []fact.Park
	position int64
}

func newModelled(t *testing.T) *modelled {
	run, erased := fullRun, maxErased
	t.Cleanup(func() { fullRun, maxErased = run, erased })
	fullRun, maxErased = 50, 16
	m := &modelled{t: t, path: filepath.Join(t.TempDir(), "parks.db"), want: map[int64]fact.Park{}}
	m.open(Version{})
	t.Cleanup(func() { m.must(m.Close()) })
	return m
}

func (m *modelled) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *modelled) open(version Version) {
	var err error
	m.Table, err = Open(m.path, version)
	m.must(err)
}

func (m *modelled) apply(p fact.Park, released bool) {
	m.position++
	m.must(m.Apply(p, released, m.position))
	if m.want[p.ID] = p; released {
		delete(m.want, p.ID)
		m.gone = append(m.gone, p)
	}
}

func (m *modelled) park(waiting fact.Waiting, due int64) {
	m.apply(fact.Park{ID: m.position + 1, Position: m.position + 1, Size: 1, Waiting: waiting, Due: due}, false)
}

func (m *modelled) checkpoint() Version {
	version, err := m.Freeze(m.position + 1)()
	m.must(err)
	return version
}

func (m *modelled) sorted() []fact.Park {
	return slices.SortedFunc(maps.Values(m.want), func(a, b fact.Park) int { return CursorAt(a).compare(CursorAt(b)) })
}

func (m *modelled) check() {
	m.t.Helper()
	var got []fact.Park
	for waiting := range fact.Waitings {
		for from := First(waiting); ; from = CursorAt(got[len(got)-1]).Next() {
			page, _, err := m.Scan(from, math.MaxInt64, 37)
			m.must(err)
			if got = append(got, page...); len(page) == 0 {
				break
			}
		}
	}
	if !slices.Equal(got, m.sorted()) {
		m.t.Fatalf("by due time the table has\n%v, want\n%v", got, m.sorted())
	}
	if all, err := m.Between(0, math.MaxInt64, math.MaxInt); err != nil || len(all) != len(m.want) {
		m.t.Fatalf("by position the table has %d parks, want %d (%v)", len(all), len(m.want), err)
	}
	for _, p := range append(got, m.gone...) {
		_, alive := m.want[p.ID]
		_, byID, _ := m.Get(p.ID)
		if _, byPosition, _ := m.At(p.Position); byID != alive || byPosition != alive {
			m.t.Fatalf("%+v is found by id: %v, by position: %v; want %v", p, byID, byPosition, alive)
		}
	}
}

func (m *modelled) onDisk() (rows, runs int) {
	m.must(m.disk.view(func(tx *bolt.Tx) error {
		b := bucketsOf(tx)
		rows, runs = b.rows.Stats().KeyN, int(b.due.Sequence())
		return nil
	}))
	return rows, runs
}

func TestScatteredParksComeInOrderAndLeaveNothingBehind(t *testing.T) {
	m, random, most := newModelled(t), rand.New(rand.NewPCG(1, 2)), 0
	for round := range 16 {
		for range 60 {
			m.park(fact.Waiting(random.IntN(int(fact.Waitings))), 1+random.Int64N(500))
		}
		most = max(most, len(m.want))
		for _, p := range m.sorted() {
			switch n := random.IntN(100); {
			case n < 5 || round%8 == 7 && n < 80:
				m.apply(p, true)
			case n >= 95: // Carried.
				p.Position = m.position + 1
				m.apply(p, false)
			case n >= 90: // Put off.
				p.Due += 100
				m.apply(p, false)
			}
		}
		m.check()
		if version := m.checkpoint(); round%3 == 0 {
			m.must(m.Close())
			m.open(version)
		}
		m.check()
		if rows, runs := m.onDisk(); rows != len(m.want) || runs > most/fullRun+1 || round > 3 && runs < 3 {
			t.Fatalf("%d parks, and never over %d, take %d rows and %d runs", len(m.want), most, rows, runs)
		}
	}
}

func TestACrashBeforeTheSweepRevivesNoPark(t *testing.T) {
	m := newModelled(t)
	for due := range int64(100) {
		m.park(fact.ForTime, 1+due)
	}
	m.checkpoint()
	for _, p := range m.sorted()[:90] {
		m.apply(p, true)
	}
	m.must(m.disk.db.Update(func(tx *bolt.Tx) error { return bucketsOf(tx).write(m.active) }))
	m.active = newLayer()
	if rows, _ := m.onDisk(); rows == len(m.want) {
		t.Fatal("nothing was left to sweep")
	}
	m.check()

	m.park(fact.ForTime, 1)
	m.checkpoint()
	if rows, _ := m.onDisk(); rows != len(m.want) {
		t.Errorf("%d parks take %d rows after the next write", len(m.want), rows)
	}
}
