package commitlog

import (
	"crypto/rand"
	"fmt"
	"path/filepath"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/internal/base"
	"github.com/perigeemq/perigeemq/store/internal/disk"
)

// FileHeaderSize is the bytes at the front of a file that take no positions. They are two sectors, in little-endian:
//
//	identity: CRC-32C 4, magic 4, version 4, salt 8, start mark 24, the previous file's start position 8
//	note:     CRC-32C 4, synced position 8, position of a cut in progress plus one 8
//
// Only the note is ever rewritten.
const FileHeaderSize = 1024

const (
	fileMagic     = 0x4C434750 // "PGCL"
	formatVersion = 1
	identitySize  = 52
	noteOffset    = 512
	noteSize      = 20

	// A file has such a name until it is first synced. So a file named by its position proves that its identity and
	// all of the log before it were synced.
	sparePrefix = ".next-"
)

// A segment is one file of the log.
type segment struct {
	*disk.File
	start    base.Mark
	previous int64
	salt     salt
	size     int64 // Changed under the log's mu.
	named    bool  // By its position. Changed in the log's syncing turn.
	broken   bool  // It has no sound identity, and only start.Position is known, from its name.
}

type note struct {
	synced  int64 // The log is known to be synced at least this far.
	cutting bool  // Everything from cut on is to go.
	cut     int64
}

func segmentPath(dir string, position int64) string {
	return filepath.Join(dir, fmt.Sprintf("%020d", position))
}

func (s *segment) offset(position int64) int64 { return FileHeaderSize + position - s.start.Position }

// limit returns the position at which the file is full.
func (s *segment) limit() int64 { return s.start.Position + s.size - FileHeaderSize }

func (s *segment) damaged(after base.Mark) *base.CorruptError {
	return &base.CorruptError{File: s.Path(), Position: after.Position, After: after}
}

// newSegment turns a blank file into the segment that begins at start.
func newSegment(file *disk.File, size int64, start base.Mark, previous int64) (*segment, error) {
	s := &segment{File: file, start: start, previous: previous, salt: newSalt(), size: size}
	return s, s.writeIdentity()
}

func newSalt() salt {
	var b [8]byte
	_, _ = rand.Read(b[:])
	return salt(le.Uint64(b[:]) | 1) // A marker never looks like blank space.
}

func (s *segment) writeIdentity() error {
	b := make([]byte, identitySize)
	le.PutUint32(b[4:], fileMagic)
	le.PutUint32(b[8:], formatVersion)
	le.PutUint64(b[12:], uint64(s.salt))
	le.PutUint64(b[20:], uint64(s.start.Position))
	le.PutUint64(b[28:], s.start.Index)
	le.PutUint64(b[36:], s.start.Term)
	le.PutUint64(b[44:], uint64(s.previous))
	le.PutUint32(b, base.Checksum(0, b[4:]))
	return s.Write(b, 0)
}

func loadSegment(file *disk.File) (*segment, error) {
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	b := make([]byte, identitySize)
	if err := file.Read(b, 0); err != nil {
		return nil, err
	}
	if record.HasMagic(b) {
		return nil, fmt.Errorf("%s was written by Apache RocketMQ, whose files this store cannot read: use another folder",
			file.Path())
	}
	if size < FileHeaderSize || le.Uint32(b) != base.Checksum(0, b[4:]) || le.Uint32(b[4:]) != fileMagic {
		return &segment{File: file, size: size, broken: true}, nil
	}
	if version := le.Uint32(b[8:]); version != formatVersion {
		return nil, fmt.Errorf("%s has format %d and this release reads format %d: run the release that wrote it",
			file.Path(), version, formatVersion)
	}
	start := base.Mark{Position: int64(le.Uint64(b[20:])), Index: le.Uint64(b[28:]), Term: le.Uint64(b[36:])}
	return &segment{
		File:     file,
		size:     size,
		salt:     salt(le.Uint64(b[12:])),
		start:    start,
		previous: int64(le.Uint64(b[44:])),
		broken:   !possible(start),
	}, nil
}

func (s *segment) writeNote(n note) error {
	b := make([]byte, noteSize)
	le.PutUint64(b[4:], uint64(n.synced))
	if n.cutting {
		le.PutUint64(b[12:], uint64(n.cut+1))
	}
	le.PutUint32(b, s.noteChecksum(b))
	return s.Write(b, noteOffset)
}

func (s *segment) syncNote(n note) error {
	if err := s.writeNote(n); err != nil {
		return err
	}
	return s.Sync()
}

// readNote returns the zero note if there is no sound one.
func (s *segment) readNote() (note, error) {
	b := make([]byte, noteSize)
	if err := s.Read(b, noteOffset); err != nil || s.broken || le.Uint32(b) != s.noteChecksum(b) {
		return note{}, err
	}
	cut := int64(le.Uint64(b[12:]))
	return note{synced: int64(le.Uint64(b[4:])), cutting: cut > s.start.Position, cut: cut - 1}, nil
}

func (s *segment) noteChecksum(b []byte) uint32 { return base.Checksum(uint32(s.salt>>32), b[4:]) }
