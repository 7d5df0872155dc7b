package commitlog

import (
	"bytes"
	"iter"
	"math"
	"slices"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

// A Fault is a way in which a stretch of the log is not as it was written.
type Fault uint8

// The faults. The store's front documents them.
const (
	Sound Fault = iota
	BadFileHeader
	BadEntryHeader
	BadData
	BadEntries
	OutOfPlace
	TornTail
)

// A Stretch is one sound entry, or else what a fault spoils. It lies in one file.
type Stretch struct {
	Entry    // If its data is sound. Its data is valid until the next stretch.
	Fault    Fault
	File     string
	From, To base.Mark
}

// A Survey reads a log without recovering it, and goes on past damage.
type Survey struct {
	log    *Log
	synced int64
	cut    int64   // Where a cut that a crash interrupted begins.
	ends   []int64 // By segment: the position that its entries do not pass.
}

// OpenSurvey reads the files' headers. The state is a checkpoint's, or nil.
func OpenSurvey(config Config, state *State) (*Survey, error) {
	l := &Log{config: config}
	if err := l.loadSegments(); err != nil {
		return nil, err
	}
	v := &Survey{log: l, cut: math.MaxInt64}
	if state != nil {
		l.start, v.synced = state.Start, state.Synced
		l.segments = l.segments[max(l.segmentAt(l.start.Position), 0):]
	}
	for i, s := range l.segments {
		n, err := s.readNote()
		if err != nil {
			return nil, err
		}
		if v.synced = max(v.synced, n.synced); s.named {
			v.synced = max(v.synced, s.start.Position)
		}
		if n.cutting {
			v.cut = min(v.cut, n.cut)
		}
		if v.ends = append(v.ends, s.start.Position+maxFileSize); i > 0 {
			v.ends[i-1] = s.start.Position
		}
		if s.broken {
			if err := v.salvage(s); err != nil {
				return nil, err
			}
		}
	}
	if state == nil && len(l.segments) > 0 {
		l.start = l.segments[0].start
	}
	return v, nil
}

// salvage makes a segment readable whose header is damaged. If it is wiped, note and all, it may have been full.
func (v *Survey) salvage(s *segment) error {
	header := make([]byte, FileHeaderSize)
	if err := s.Read(header, 0); err != nil {
		return err
	}
	found, err := s.recoverIdentity()
	if !found && slices.Max(header) == 0 && s == v.log.segments[len(v.log.segments)-1] {
		v.synced = max(v.synced, s.limit())
	}
	return err
}

// What any setting makes a file.
const minFileSize, maxFileSize = 4 << 10, 4 << 30

// Start returns the mark before the first entry.
func (v *Survey) Start() base.Mark { return v.log.start }

// FileSize returns what the files' size was last set to, as far as the newest two tell.
func (v *Survey) FileSize() int64 {
	size := int64(minFileSize)
	for _, s := range v.log.segments[max(len(v.ends)-2, 0):] {
		size = max(size, s.size)
	}
	return min(size, maxFileSize)
}

// Synced returns how far the files show that the log was synced.
func (v *Survey) Synced() int64 { return v.synced }

// Read fills b with the bytes from a position on, which are zeros where no file has them.
func (v *Survey) Read(b []byte, position int64) error {
	i := v.log.segmentAt(position)
	if i < 0 {
		clear(b)
		return nil
	}
	return v.log.segments[i].Read(b, v.log.segments[i].offset(position))
}

// Walk yields the log in order, from the start of the file that holds a position. An error is the last item.
func (v *Survey) Walk(from int64) iter.Seq2[Stretch, error] {
	return func(yield func(Stretch, error) bool) {
		w := walk{Survey: v, yield: yield, at: v.log.start, file: -1}
		for _, s := range v.log.segments {
			if !s.broken && s.start.Position > w.at.Position && s.start.Position <= from {
				w.at = s.start
			}
		}
		for !w.done {
			if err := w.step(); err != nil {
				w.emit(Stretch{}, err)
				return
			}
		}
	}
}

// A walk is one pass of a survey.
type walk struct {
	*Survey
	yield   func(Stretch, error) bool
	done    bool
	at      base.Mark
	file    int // The number of the segment that at is in, or -1.
	scanner *scanner
}

func (w *walk) emit(s Stretch, err error) { w.done = w.done || !w.yield(s, err) }

// pass yields the stretch up to a mark.
func (w *walk) pass(fault Fault, e Entry, to base.Mark) {
	s := Stretch{Entry: e, Fault: fault, File: w.log.config.Dir, From: w.at, To: to}
	if w.file >= 0 {
		s.File = w.log.segments[w.file].Path()
	}
	w.at = to
	w.emit(s, nil)
}

// enter moves to the file that the next entry is in.
func (w *walk) enter() {
	next := w.log.segmentAt(w.at.Position)
	if next == w.file || w.at.Position >= w.cut {
		return
	}
	s := w.log.segments[next]
	w.file, w.scanner = next, &scanner{segment: s, limit: w.ends[next], ahead: scanSize}
	switch first := s.start.Position == w.at.Position; {
	case s.broken:
		if first {
			s.start = w.at
		}
		w.pass(BadFileHeader, Entry{}, w.at)
	case first && s.start.Index != w.at.Index:
		w.pass(OutOfPlace, Entry{}, s.start)
	}
}

func (w *walk) step() error {
	w.enter()
	// The scanner reads on past the end of a file, which may have been cut short, but not for gigabytes.
	if w.file >= 0 && w.at.Position < w.cut && !w.scanner.exceeds(w.at.Position, int(w.scanner.segment.size)+scanSize) {
		e, sound, err := w.scanner.next(w.at)
		if err != nil {
			return err
		}
		if sound {
			if e.Term < w.at.Term {
				w.pass(OutOfPlace, Entry{}, w.at)
			}
			w.pass(Sound, e, e.End())
			return nil
		}
	}
	if ended, err := w.end(); ended || err != nil {
		w.done = w.done || ended
		return err
	}
	return w.passDamage()
}

// end reports whether the log ends here, by the rule that [Open] follows, and yields its torn tail.
func (w *walk) end() (bool, error) {
	cutting := w.at.Position >= w.cut
	if !cutting && w.synced > w.at.Position {
		return false, nil
	}
	w.log.end = w.at
	rest, err := w.log.remainders(w.file)
	if err != nil || len(rest) == 0 {
		return err == nil, err
	}
	if !cutting {
		damage, err := w.log.findDamage(w.file, rest, w.synced)
		if err != nil || damage != nil || rest[0].broken && rest[0].to > rest[0].from { // Its note is lost too.
			return false, err
		}
	}
	torn := w.at
	for _, r := range rest {
		if r.to > r.from {
			torn.Position = r.to
		}
	}
	if torn != w.at || cutting || len(rest) > 1 {
		w.pass(TornTail, Entry{}, torn)
	}
	return true, nil
}

// passDamage yields the damage that begins here.
func (w *walk) passDamage() error {
	if w.file >= 0 {
		b, err := w.scanner.peek(w.at.Position, EntryHeaderSize)
		if err != nil {
			return err
		}
		if h, sound := w.scanner.segment.salt.parse(b, w.at.Position); sound {
			switch {
			case h.index != w.at.Index+1:
				w.pass(OutOfPlace, Entry{}, base.Mark{Position: h.position, Index: h.index - 1, Term: h.term})
			case h.end().Position > w.scanner.limit:
				w.pass(OutOfPlace, Entry{}, w.log.segments[min(w.file+1, len(w.ends)-1)].start)
				w.done = w.done || w.file+1 == len(w.ends)
			default:
				w.pass(BadData, Entry{}, h.end())
			}
			return nil
		}
	}
	to, err := w.anchor()
	if err != nil {
		return err
	}
	if entries := int64(to.Index - w.at.Index); entries < 1 || entries > (to.Position-w.at.Position)/EntryHeaderSize {
		w.pass(OutOfPlace, Entry{}, to)
		return nil
	}
	// Nothing tells how many of the entries were in a file whose header is damaged too, so it gets its share.
	if w.file+1 < len(w.ends) && w.log.segments[w.file+1].start.Position < to.Position {
		boundary, entries := w.log.segments[w.file+1].start.Position, int64(to.Index-w.at.Index)
		share := int64(float64(entries) * float64(boundary-w.at.Position) / float64(to.Position-w.at.Position))
		to.Position, to.Index = boundary, w.at.Index+uint64(max(1, min(share, entries-1)))
	}
	if w.file >= 0 && to.Index == w.at.Index+1 && to.Position <= w.scanner.segment.limit() {
		e, sound, err := w.behindBadHeader(to)
		if err != nil {
			return err
		}
		if sound {
			w.pass(BadEntryHeader, e, e.End())
			return nil
		}
	}
	w.pass(BadEntries, Entry{}, to)
	return nil
}

// behindBadHeader returns the one entry before a mark, if what is left of its header still vouches for its data.
func (w *walk) behindBadHeader(to base.Mark) (e Entry, sound bool, err error) {
	size := to.Position - w.at.Position
	b, err := w.scanner.peek(w.at.Position, size)
	if int64(len(b)) < max(size, EntryHeaderSize) {
		return e, false, err
	}
	e = Entry{Term: le.Uint64(b[16:]), Index: to.Index, Kind: b[40], Position: w.at.Position}
	e.Data = bytes.Clone(b[EntryHeaderSize:size])
	if e.Term < w.at.Term || e.Term > to.Term || e.Term == 0 {
		e.Term = to.Term
	}
	return e, base.Checksum(0, e.Data) == le.Uint32(b[8:]) && e.Kind == 0, nil
}

// anchor returns the first mark after the damage that a sound header vouches for. If there is none, it makes one up
// past all that was written.
func (w *walk) anchor() (base.Mark, error) {
	end := max(w.synced, w.at.Position+minMadeUpEntry)
	for i := max(w.file, 0); i < len(w.ends); i++ {
		r := remainder{segment: w.log.segments[i], from: max(w.at.Position+1, w.log.segments[i].start.Position)}
		if i > w.file && !r.broken {
			return r.start, nil
		}
		if err := r.measure(); err != nil {
			return base.Mark{}, err
		}
		s := &scanner{segment: r.segment, limit: w.ends[i], ahead: scanSize}
		if h, found, err := s.find(r.from, min(r.to, w.ends[i])); found || err != nil {
			return base.Mark{Position: h.position, Index: h.index - 1, Term: h.term}, err
		}
		end = max(end, r.to, r.start.Position+minMadeUpEntry)
	}
	entries := uint64(len(w.ends)-w.file) + uint64((end-w.at.Position)/min(scanSize, w.FileSize()-FileHeaderSize))
	return base.Mark{Position: end, Index: w.at.Index + entries, Term: max(w.at.Term, 1)}, nil
}

// minMadeUpEntry leaves room for the owner to say that something is lost.
const minMadeUpEntry = 256
