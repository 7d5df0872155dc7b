package offline

import (
	"iter"
	"slices"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/store"
)

// maxScavenged is the most damage that is searched for sound records, unless it is known to be one entry.
const maxScavenged = 32 << 20

func entriesIn(s store.Stretch) int64 { return int64(s.To.Index - s.From.Index) }

func searchable(in *store.Inspection, s store.Stretch) bool {
	return entriesIn(s) == 1 || s.To.Position-s.From.Position <= min(maxScavenged, in.FileSize()-fileOverhead)
}

// fileOverhead is more than a file and an entry take beside the entry's data.
const fileOverhead = 2 << 10

// scavenge returns the facts with sound records in damaged entries.
func scavenge(in *store.Inspection, s store.Stretch) ([]fact.Fact, error) {
	if !searchable(in, s) {
		return nil, nil
	}
	damaged := make([]byte, s.To.Position-s.From.Position)
	if err := in.ReadAt(damaged, s.From.Position); err != nil {
		return nil, err
	}
	return slices.Collect(fact.Scavenge(damaged, s.From.Position)), nil
}

// A patch takes the place of damaged entries with as many sound ones of the same size in all. So every later entry keeps
// its position, which is what ids and references are made of.
type patch struct {
	store.Stretch
	time int64
	kept []span // The facts that stay where they are, in order.
}

type span struct{ from, to int64 }

// factsBegin returns where the facts of the last entry begin, if those before it are empty.
func (p *patch) factsBegin() int64 {
	return p.From.Position + entriesIn(p.Stretch)*store.EntryHeaderSize + fact.EmptySize
}

// keep adds a fact, unless there would be no way to fill the space around it.
func (p *patch) keep(f fact.Fact) bool {
	kept, before := span{f.Position, f.Position + int64(f.Size())}, p.factsBegin()
	if len(p.kept) > 0 {
		before = p.kept[len(p.kept)-1].to
	} else if entriesIn(p.Stretch) > 1 && kept.from-before < fact.LossPadding { // Messages may lie under the new headers.
		return false
	}
	fillable := func(bytes int64) bool { return bytes == 0 || bytes >= fact.MinPadding }
	if !fillable(kept.from-before) || !fillable(p.To.Position-kept.to) {
		return false
	}
	p.kept = append(p.kept, kept)
	return true
}

// lostBytes is how much of the stretch may have held messages that are not kept.
func (p *patch) lostBytes() int64 {
	lost := p.To.Position - p.From.Position - entriesIn(p.Stretch)*store.EntryHeaderSize
	for _, kept := range p.kept {
		lost -= kept.to - kept.from
	}
	return lost
}

// entries yields the new entries. They excuse the messages before a position for skipping offsets.
func (p *patch) entries(in *store.Inspection, until int64) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		const least = 64
		count := entriesIn(p.Stretch)
		left := p.To.Position - p.From.Position - count*store.EntryHeaderSize
		share := left/count + least
		for at := p.From; at.Index < p.To.Index; {
			size := share
			if at.Index+1 < p.To.Index && len(p.kept) > 0 {
				size = 0
			} else if left-share < least || at.Index+1 == p.To.Index {
				size = left
			}
			e := store.Entry{Term: p.To.Term, Index: at.Index + 1, Position: at.Position, Data: make([]byte, size)}
			if !yield(e, p.fill(in, e, until)) {
				return
			}
			at, left = e.End(), left-size
		}
	}
}

func (p *patch) fill(in *store.Inspection, e store.Entry, until int64) error {
	if len(e.Data) < fact.EmptySize {
		return nil
	}
	base := e.Position + store.EntryHeaderSize
	if len(p.kept) > 0 {
		if err := in.ReadAt(e.Data, base); err != nil {
			return err
		}
	}
	fact.SetTime(e.Data, p.time)
	from := base + fact.EmptySize
	for _, kept := range append(slices.Clip(p.kept), span{from: e.End().Position}) {
		if kept.from-from >= fact.MinPadding {
			fact.Pad(e.Data[from-base:kept.from-base], fact.Loss{At: from, Until: until})
		}
		from = kept.to
	}
	return nil
}
