package state

import "github.com/perigeemq/perigeemq/broker/internal/fact"

// Stale returns a Carry for every living row that is stated only before a position. Parks are not among them.
func (s *State) Stale(before int64, c *Census) []Carry {
	var carries []Carry
	for kind, t := range s.eachTable {
		if kind != fact.KindTrim && kind != fact.KindEras { // The new trim replaces the one, and see StaleEras.
			carries = append(carries, t.stale(before, c)...)
		}
	}
	return carries
}

// StaleEras is [State.Stale] for the rows that a trim can do without: a trace then says that it cannot tell.
func (s *State) StaleEras(before int64, c *Census) []Carry { return s.Eras.stale(before, c) }

// TypicalRow is about the size of a row's fact, in bytes.
const TypicalRow = 64

// LiveBytes is about how much it would take to state every row and park again.
func (s *State) LiveBytes() int64 {
	totals := s.Parks.Totals()
	var rows int64
	for _, count := range totals.Count {
		rows += count
	}
	for _, t := range s.eachTable {
		rows += int64(t.Len())
	}
	return totals.Bytes + rows*TypicalRow
}
