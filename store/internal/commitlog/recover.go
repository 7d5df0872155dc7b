package commitlog

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/disk"
)

// A remainder is the bytes of a file that lie past the last sound entry.
type remainder struct {
	*segment
	from, to int64 // Positions. Only zeros follow to.
}

func (l *Log) recover(state *State) (recovery Recovery, err error) {
	if err := l.loadSegments(); err != nil {
		return recovery, err
	}
	synced, err := l.readNotes()
	if err != nil {
		return recovery, err
	}
	if err := l.seek(state); err != nil {
		return recovery, err
	}
	synced = max(synced, l.floor)
	if len(l.segments) == 0 && l.floor == l.start.Position {
		return Recovery{Created: true}, l.create(l.start)
	}
	last, err := l.scan()
	if err != nil {
		return recovery, err
	}
	rest, err := l.remainders(last)
	if err != nil {
		return recovery, err
	}
	damage, err := l.findDamage(last, rest, synced)
	if err != nil {
		return recovery, err
	}

	if damage != nil {
		l.floor = min(l.floor, l.end.Position)
		if err := l.setAside(damage, last, rest); err != nil {
			return recovery, err
		}
		if last < 0 {
			return recovery, l.create(l.start)
		}
	} else {
		for _, r := range rest {
			recovery.TornBytes += r.to - r.from
		}
	}
	later := l.segments[last+1:]
	l.segments = l.segments[:last+1]
	if err := l.resync(synced); err != nil {
		return recovery, err
	}
	if damage != nil || recovery.TornBytes > 0 || len(later) > 0 {
		l.segments = append(l.segments, later...)
		if err := l.cut(l.end.Position); err != nil {
			return recovery, err
		}
	}
	return recovery, l.resume()
}

// resync makes the log durable from a position on, where it may be only in the page cache. It writes those bytes again
// first: after a failed sync the kernel keeps them, but takes them for written.
func (l *Log) resync(from int64) error {
	for i := max(l.segmentAt(from), 0); i < len(l.segments); i++ {
		s := l.segments[i]
		offset := int64(0)
		if s.named {
			offset = s.offset(max(from, s.start.Position))
		}
		if err := copyBytes(s.File, offset, s.File, offset, s.offset(l.segmentEnd(i).Position)); err != nil {
			return err
		}
	}
	if err := l.sync(); err != nil {
		return err
	}
	return l.config.Pool.SyncDir(l.config.Dir) // The last run may have died between naming a file and syncing that.
}

// scan moves the end over every sound entry, and returns the number of the segment where it stops, or -1.
func (l *Log) scan() (last int, err error) {
	last = l.segmentAt(l.end.Position)
	if last > 0 && l.segments[last].broken {
		last--
	}
	if last < 0 || l.segments[last].broken {
		return -1, nil
	}
	var buffer []byte
	for {
		s := &scanner{segment: l.segments[last], limit: l.segments[last].limit(), ahead: probeSize, buffer: buffer[:0]}
		for ; ; s.ahead = scanSize { // After a clean stop there is nothing to read.
			e, sound, err := s.next(l.end)
			if err != nil {
				return 0, err
			}
			if !sound {
				break
			}
			l.advance(&e)
		}
		if last+1 == len(l.segments) || l.segments[last+1].broken || l.segments[last+1].start != l.end {
			return last, nil
		}
		last, buffer = last+1, s.buffer
	}
}

func (l *Log) remainders(last int) ([]remainder, error) {
	var rest []remainder
	for i := max(last, 0); i < len(l.segments); i++ {
		r := remainder{segment: l.segments[i], from: l.segments[i].start.Position}
		if i == last {
			r.from = l.end.Position
		}
		if err := r.measure(); err != nil {
			return nil, err
		}
		rest = append(rest, r)
	}
	return rest, nil
}

// measure finds the last byte that is not zero. It reads backwards from where the file system says that the data ends,
// so the blank part of a large file costs nothing.
func (r *remainder) measure() error {
	written, err := r.Written()
	if err != nil {
		return err
	}
	buffer, blank := make([]byte, probeSize), make([]byte, probeSize)
	for r.to = max(r.from, r.start.Position+written-FileHeaderSize); r.to > r.from; {
		b := buffer[:min(probeSize, r.to-r.from)]
		r.to -= int64(len(b))
		if err := r.Read(b, r.offset(r.to)); err != nil {
			return err
		}
		if !bytes.Equal(b, blank[:len(b)]) {
			r.to += int64(len(bytes.TrimRight(b, "\x00")))
			break
		}
	}
	return nil
}

// findDamage tells damage from a torn tail: it is damage if anything shows that the log was synced past the end.
func (l *Log) findDamage(last int, rest []remainder, synced int64) (*base.CorruptError, error) {
	damage := &base.CorruptError{File: l.config.Dir, Position: l.end.Position, After: l.end}
	if i := l.segmentAt(l.end.Position); i >= 0 {
		damage.File = l.segments[i].Path()
	} else if len(l.segments) > 0 && l.segments[0].broken {
		damage.File = l.segments[0].Path()
	}
	if last < 0 || synced > l.end.Position {
		return damage, nil
	}
	for i, r := range rest {
		if i > 0 && r.named {
			return damage, nil
		}
		if vouched, err := r.vouchesPast(l.end.Position); vouched || err != nil {
			return damage, err
		}
	}
	return nil, nil
}

func (r *remainder) vouchesPast(position int64) (bool, error) {
	s := &scanner{segment: r.segment, limit: r.limit(), ahead: scanSize}
	for from := r.from; ; {
		h, found, err := s.find(from, r.to)
		if !found || h.synced > position {
			return found, err
		}
		from = h.end().Position
	}
}

// setAside keeps all from the damage on in another folder, or returns the damage if that was not asked for.
func (l *Log) setAside(damage *base.CorruptError, last int, rest []remainder) error {
	if l.config.SetAside == nil {
		return damage
	}
	dir, err := l.config.SetAside(damage)
	if err != nil {
		return err
	}
	if last >= 0 {
		path := fmt.Sprintf("%s.from-%d", segmentPath(dir, rest[0].start.Position), rest[0].from)
		if err := l.copyOut(rest[0], path); err != nil {
			return err
		}
	}
	for _, s := range slices.Backward(l.segments[last+1:]) {
		if err := s.Rename(filepath.Join(dir, filepath.Base(s.Path()))); err != nil {
			return err
		}
		s.Forget()
	}
	l.segments = l.segments[:last+1]
	return l.config.Pool.SyncDir(dir)
}

// copyOut writes a file's header and its remainder to a new file.
func (l *Log) copyOut(r remainder, path string) error {
	out, err := l.config.Pool.Allocate(path, FileHeaderSize+r.to-r.from)
	if err != nil {
		return err
	}
	defer out.Forget()
	if err := copyBytes(out, 0, r.File, 0, FileHeaderSize); err != nil {
		return err
	}
	if err := copyBytes(out, FileHeaderSize, r.File, r.offset(r.from), r.offset(r.to)); err != nil {
		return err
	}
	return out.Sync()
}

// copyBytes writes the bytes [from, to) of src at an offset of dst.
func copyBytes(dst *disk.File, offset int64, src *disk.File, from, to int64) error {
	buffer := make([]byte, min(scanSize, max(to-from, 0)))
	for ; from < to; from, offset = from+scanSize, offset+scanSize {
		b := buffer[:min(scanSize, to-from)]
		if err := src.Read(b, from); err != nil {
			return err
		}
		if err := dst.Write(b, offset); err != nil {
			return err
		}
	}
	return nil
}
