package commitlog

import (
	"fmt"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

const (
	// From this size on, two system calls cost an entry less than a copy, or than pages that are cleared and mapped first.
	largeEntry = 32 << 10
	// maxStaging is the largest write buffer that is kept between appends.
	maxStaging = 8 << 20
)

// Room returns nil if entries of that many bytes in all can be appended now, else base.ErrDiskFull.
func (l *Log) Room(bytes int) error {
	if err := l.usable(); err != nil || int64(bytes) <= l.tail.limit()-l.end.Position {
		return err
	}
	// Entries never span files, but any two files in a row hold more than one's worth.
	capacity := l.config.FileSize - FileHeaderSize
	return l.reserve(2*int((int64(bytes)+capacity-1)/capacity) - 1)
}

// reserve makes sure that the log can roll that many times.
func (l *Log) reserve(files int) error {
	// A short tail with nothing in it must grow, since the next file would have the same name.
	if files > 0 && l.end == l.tail.start && l.tail.size < l.config.FileSize {
		if err := l.resume(); err != nil {
			return err
		}
		if l.tail.size < l.config.FileSize {
			return fmt.Errorf("%w: %s cannot grow", base.ErrDiskFull, l.tail.Path())
		}
	}
	return l.addSpares(files)
}

// Append adds entries that continue the log, and fills in their positions. It never waits for a sync.
// After any error but base.ErrFailed the log is as it was.
func (l *Log) Append(entries []Entry) error {
	if err := l.usable(); err != nil {
		return err
	}
	files, err := l.place(entries)
	if err != nil {
		return err
	}
	if err := l.reserve(files); err != nil {
		return err
	}
	for len(entries) > 0 {
		fitting := 0
		for fitting < len(entries) && entries[fitting].End().Position <= l.tail.limit() {
			fitting++
		}
		if fitting == 0 {
			err = l.roll()
		} else {
			err = l.write(entries[:fitting])
		}
		if err != nil {
			return l.Fail(err)
		}
		entries = entries[fitting:]
	}
	l.seekSpare()
	return nil
}

// place checks entries, gives them positions, and counts the new files that they need.
func (l *Log) place(entries []Entry) (files int, err error) {
	end, limit := l.end, l.tail.limit()
	for i := range entries {
		e := &entries[i]
		if e.Index != end.Index+1 || e.Term < end.Term {
			return 0, fmt.Errorf("entry %d of term %d cannot follow entry %d of term %d",
				e.Index, e.Term, end.Index, end.Term)
		}
		if len(e.Data) > l.MaxEntrySize() {
			return 0, fmt.Errorf("an entry of %d bytes does not fit a CommitLog file of %d: use larger files",
				len(e.Data), l.config.FileSize)
		}
		e.Position = end.Position
		if end = e.End(); end.Position > limit {
			files++
			limit = e.Position + l.config.FileSize - FileHeaderSize
		}
	}
	return files, nil
}

// roll makes a spare file the tail.
func (l *Log) roll() error {
	var previous int64
	if l.tail != nil {
		previous = l.tail.start.Position
	}
	s, err := newSegment(l.spares.files[0], l.config.FileSize, l.end, previous)
	if err != nil {
		return err
	}
	t, err := l.openTail(s)
	if err != nil {
		return err
	}
	l.spares.dropFirst()
	l.setTail(t)
	return nil
}

// write appends entries that fit the tail.
func (l *Log) write(entries []Entry) (err error) {
	t, synced := l.tail, l.Synced().Position
	from, to := t.offset(l.end.Position), t.offset(entries[len(entries)-1].End().Position)
	encode := func(b []byte) {
		for i := range entries {
			t.salt.put(b[entries[i].Position-l.end.Position:], &entries[i], synced)
		}
	}
	mapped := false
	switch {
	case to-from >= int64(len(entries))*largeEntry:
		err = l.writeEach(entries, synced)
	case l.config.SyncFlush:
		b := l.stage(int(to - from))
		encode(b)
		_, err = t.handle.WriteAt(b, from)
	default:
		mapped, err = true, t.mapping.Access(func(data []byte) { encode(data[from:to]) })
	}
	if err != nil {
		return err
	}
	l.pager.follow(t.mapping, from, to, mapped)

	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range entries {
		l.advance(&entries[i])
	}
	return nil
}

// writeEach writes entries from where they are.
func (l *Log) writeEach(entries []Entry, synced int64) error {
	t, header := l.tail, l.stage(EntryHeaderSize)
	for i := range entries {
		e := &entries[i]
		t.salt.putHeader(header, e, synced)
		if _, err := t.handle.WriteAt(header, t.offset(e.Position)); err != nil {
			return err
		}
		if _, err := t.handle.WriteAt(e.Data, t.offset(e.Position)+EntryHeaderSize); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) stage(size int) []byte {
	if size > maxStaging {
		return make([]byte, size)
	}
	if size > cap(l.staging) {
		l.staging = make([]byte, min(2*size, maxStaging))
	}
	return l.staging[:size]
}
