package offline

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/broker/internal/logcopy"
	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
	"github.com/perigeemq/perigeemq/store/vfs"
)

const pieceBuffer = 1 << 20

// A pieceWriter writes entries in msgpack, one after another. The file gets its name once it is whole.
type pieceWriter struct {
	piece
	file    *draft
	digest  hash.Hash
	buffer  *bufio.Writer
	encoder *msgpack.Encoder
}

func newPieceWriter(files vfs.FS, dir string, start store.Mark) (*pieceWriter, error) {
	file, err := createDraft(files, dir, "piece")
	if err != nil {
		return nil, err
	}
	w := &pieceWriter{piece: piece{Start: start, End: start}, file: file, digest: sha256.New()}
	w.buffer = bufio.NewWriterSize(io.MultiWriter(file, w.digest), pieceBuffer)
	w.encoder = msgpack.NewEncoder(w.buffer)
	w.encoder.UseCompactInts(true)
	return w, nil
}

func (w *pieceWriter) add(e *logcopy.Entry) error {
	w.End, w.LastSum = e.End(), e.Sum
	return w.encoder.Encode(e)
}

func (w *pieceWriter) commit() (err error) {
	if err = w.buffer.Flush(); err == nil {
		w.Size, err = w.file.Seek(0, io.SeekCurrent)
	}
	if err != nil {
		return errors.Join(err, w.file.discard())
	}
	w.SHA256 = fmt.Sprintf("%x", w.digest.Sum(nil))
	return w.file.commit(w.name())
}

var errPiece = errors.New("it is missing, or fails its checksum")

// read visits the piece's entries, once all of the file has passed its checksum.
func (p *piece) read(dir string, visit func(store.Entry) error) error {
	path := filepath.Join(dir, p.name())
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", path, errPiece)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	digest := sha256.New()
	if _, err := io.Copy(digest, file); err != nil {
		return err
	}
	if fmt.Sprintf("%x", digest.Sum(nil)) != p.SHA256 {
		return fmt.Errorf("%s: %w", path, errPiece)
	}
	decoder := msgpack.NewDecoder(bufio.NewReaderSize(io.NewSectionReader(file, 0, p.Size), pieceBuffer))
	for at := p.Start; at != p.End; {
		var e logcopy.Entry
		raw, err := decoder.DecodeRaw() // Unlike Decode, it believes a length only as the bytes come.
		if err == nil {
			err = unpack.Unmarshal(raw, &e)
		}
		if err != nil {
			return fmt.Errorf("%s: %w: %w", path, errPiece, err)
		}
		if !continues(at, &e) {
			return fmt.Errorf("%s: %w at entry %d", path, errPiece, at.Index+1)
		}
		if err := visit(e.Stored()); err != nil {
			return err
		}
		at = e.End()
	}
	return nil
}

// continues reports whether an entry is sound, and follows a mark.
func continues(at store.Mark, e *logcopy.Entry) bool {
	return e.Index == at.Index+1 && e.Position == at.Position && e.Term >= at.Term && logcopy.Sum(e.Data) == e.Sum
}
