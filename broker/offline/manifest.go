package offline

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs"
)

const (
	manifestFile   = "manifest.json"
	manifestFormat = 1
)

// A manifest lists the backup of one broker group. A file that it does not list is no part of the backup.
type manifest struct {
	Format   int    `json:"format"`
	Broker   string `json:"broker"`
	Group    uint64 `json:"group,string"`
	FileSize int64  `json:"fileSize"`
	// Complete says that the last piece ends past all that was acknowledged before Taken.
	Complete bool      `json:"complete"`
	Taken    time.Time `json:"taken,omitzero"`
	Pieces   []piece   `json:"pieces"`
	Checksum string    `json:"checksum"` // Of the rest.
}

// A piece is a file of consecutive entries.
type piece struct {
	Start   store.Mark `json:"start"`
	End     store.Mark `json:"end"`
	Size    int64      `json:"size"`
	SHA256  string     `json:"sha256"`
	LastSum uint32     `json:"lastSum"` // Of the last entry's data.
	Until   int64      `json:"until"`   // No entry was decided later, in Unix ms.
	Trim    store.Mark `json:"trim"`    // Where the last trim in it makes the log start.
	// WholeAt is when the entry was decided that makes its period restorable, if that is in this piece.
	WholeAt int64 `json:"wholeAt,omitempty"`
}

func (p *piece) name() string { return fmt.Sprintf("%020d.log", p.Start.Position) }

// impossible reports a piece that has no entry, or whose trim leaves none.
func impossible(p piece) bool {
	return p.Start.Position < 0 || p.End.Position <= p.Start.Position || p.End.Index <= max(p.Start.Index, p.Trim.Index)
}

// A period is consecutive pieces. Another begins where retention had removed entries before they were copied.
// It can be restored once it has the trim that explains its start, since all that was alive was stated again before that.
type period []piece

func (m *manifest) periods() (periods []period) {
	for i, p := range m.Pieces {
		if i == 0 || p.Start != m.Pieces[i-1].End {
			periods = append(periods, nil)
		}
		periods[len(periods)-1] = append(periods[len(periods)-1], p)
	}
	return periods
}

// from returns the earliest time that the period can be restored to, or 0 if there is none.
func (e period) from() int64 {
	for _, p := range e {
		if p.WholeAt != 0 {
			return p.WholeAt
		}
	}
	return 0
}

func (e period) last() piece { return e[len(e)-1] }

func (m manifest) sealed() ([]byte, string, error) {
	m.Checksum = ""
	content, err := json.Marshal(m)
	if err != nil {
		return nil, "", err
	}
	m.Checksum = fmt.Sprintf("%x", sha256.Sum256(content))
	content, err = json.MarshalIndent(m, "", "  ")
	return append(content, '\n'), m.Checksum, err
}

var errManifest = errors.New("it is damaged, or was edited")

func readManifest(dir string) (*manifest, error) {
	path := filepath.Join(dir, manifestFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s holds no backup, which would have a %s: %w", dir, manifestFile, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	var m manifest
	if err := json.Unmarshal(content, &m); err != nil {
		return nil, fmt.Errorf("%s: %w: %w", path, errManifest, err)
	}
	if m.Format > manifestFormat {
		return nil, fmt.Errorf("%s has format %d and this release reads format %d: use the release that wrote it", path, m.Format, manifestFormat)
	}
	if _, checksum, err := m.sealed(); err != nil || checksum != m.Checksum || slices.ContainsFunc(m.Pieces, impossible) {
		return nil, fmt.Errorf("%s: %w", path, errManifest)
	}
	return &m, nil
}

// save replaces the manifest durably. After any crash it is the old one or the new.
func (m *manifest) save(files vfs.FS, dir string) error {
	content, _, err := m.sealed()
	if err != nil {
		return err
	}
	d, err := createDraft(files, dir, "manifest")
	if err != nil {
		return err
	}
	if _, err := d.Write(content); err != nil {
		return errors.Join(err, d.discard())
	}
	return d.commit(manifestFile)
}

// checkSizes is the cheap part of a verification, so that a run does not add to a backup that cannot be restored.
func (m *manifest) checkSizes(dir string) error {
	for _, p := range m.Pieces {
		path := filepath.Join(dir, p.name())
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() != p.Size {
			return fmt.Errorf("%s is missing or has another size, so the backup is damaged; take a new one into another folder", path)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// A Backup describes the backup of one broker group.
type Backup struct {
	Broker   string    `json:"broker"`
	Complete bool      `json:"complete"`
	Taken    time.Time `json:"taken,omitzero"` // When the last run that finished began.
	Bytes    int64     `json:"bytes"`
	Periods  []Period  `json:"periods"` // It can be restored to any time in one of them.
}

// A Period is from one time to another, both included.
type Period struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

func (m *manifest) describe() Backup {
	b := Backup{Broker: m.Broker, Complete: m.Complete, Taken: m.Taken, Periods: []Period{}}
	for _, p := range m.Pieces {
		b.Bytes += p.Size
	}
	for _, e := range m.periods() {
		if e.from() != 0 {
			b.Periods = append(b.Periods, Period{timeOf(e.from()), timeOf(e.last().Until)})
		}
	}
	return b
}
