package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/perigeemq/perigeemq/store/internal/base"
)

// A sealed file is: magic 4, CRC-32C of the data 4, data.
const (
	sealedMagic      = 0x50475331 // "PGS1"
	sealedHeaderSize = 8
)

// WriteSealed replaces a small file durably. After any crash it holds the old data or the new.
// A sync that fails for another cause than a full volume is a base.ErrFailed.
func (p *Pool) WriteSealed(path string, data []byte) error {
	b := make([]byte, 0, sealedHeaderSize+len(data))
	b = binary.BigEndian.AppendUint32(b, sealedMagic)
	b = binary.BigEndian.AppendUint32(b, base.Checksum(0, data))
	b = append(b, data...)

	draft := path + ".new"
	if err := p.Discard(draft); err != nil {
		return err
	}
	handle, err := p.Create(draft)
	if err != nil {
		return Classify(err)
	}
	if _, err = handle.WriteAt(b, 0); err == nil {
		err = syncFailure(handle.Sync())
	}
	if err = errors.Join(err, handle.Close()); err == nil {
		err = p.Rename(draft, path)
	}
	if err != nil {
		return Classify(err)
	}
	return syncFailure(p.SyncDir(filepath.Dir(path)))
}

func syncFailure(err error) error {
	if err = Classify(err); err == nil || errors.Is(err, base.ErrDiskFull) {
		return err
	}
	return fmt.Errorf("%w: %w", base.ErrFailed, err)
}

// ReadSealed returns what [Pool.WriteSealed] wrote, or fs.ErrNotExist or base.ErrCorrupt.
func (p *Pool) ReadSealed(path string) ([]byte, error) {
	f := p.File(path)
	defer f.Forget()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	b := make([]byte, max(size, sealedHeaderSize))
	if err := f.Read(b, 0); err != nil {
		return nil, err
	}
	data := b[sealedHeaderSize:]
	if size < sealedHeaderSize || binary.BigEndian.Uint32(b) != sealedMagic ||
		binary.BigEndian.Uint32(b[4:]) != base.Checksum(0, data) {
		return nil, fmt.Errorf("%w: %s fails its checksum", base.ErrCorrupt, path)
	}
	return data, nil
}
