// Package codec compresses message bodies in the formats that Apache RocketMQ's clients read.
package codec

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/perigeemq/perigeemq/remoting/record"
)

// A Set holds the working memory of every codec, for reuse. The zero value is ready, and safe for concurrent use.
type Set struct {
	zlibWriters, lz4Writers, zstdWriters sync.Pool
	lz4Readers, zstdReaders              sync.Pool
}

// maxZstdWindow bounds the memory that a frame's header can make a reader allocate.
const maxZstdWindow = 64 << 20

type writer interface {
	io.WriteCloser
	Reset(io.Writer)
}

// Compress returns body in one of the record.Codec formats, with the SysFlag bits that say so.
// A body that does not shrink is returned as it is, with no bits.
func (s *Set) Compress(codec int32, body []byte) (stored []byte, sysFlag int32, err error) {
	out := bytes.NewBuffer(make([]byte, 0, len(body)/2))
	w, pool, err := s.writer(codec)
	if err != nil {
		return nil, 0, err
	}
	defer pool.Put(w)
	if encoder, ok := w.(*zstd.Encoder); ok {
		encoder.ResetContentSize(out, int64(len(body))) // Lets readers size their window to the body.
	} else {
		w.Reset(out)
	}
	if _, err := w.Write(body); err != nil {
		return nil, 0, err
	}
	if err := w.Close(); err != nil {
		return nil, 0, err
	}
	if out.Len() >= len(body) {
		return body, 0, nil
	}
	return out.Bytes(), record.FlagCompressed | codec, nil
}

func (s *Set) writer(codec int32) (writer, *sync.Pool, error) {
	switch codec {
	case record.CodecLZ4:
		if w, ok := s.lz4Writers.Get().(writer); ok {
			return w, &s.lz4Writers, nil
		}
		w := lz4.NewWriter(nil)
		return w, &s.lz4Writers, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
	case record.CodecZstd:
		if w, ok := s.zstdWriters.Get().(writer); ok {
			return w, &s.zstdWriters, nil
		}
		w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		return w, &s.zstdWriters, err
	default:
		if w, ok := s.zlibWriters.Get().(writer); ok {
			return w, &s.zlibWriters, nil
		}
		return zlib.NewWriter(nil), &s.zlibWriters, nil
	}
}

// Decompress returns the body that a record's SysFlag and stored bytes stand for, unless it is over limit bytes.
func (s *Set) Decompress(sysFlag int32, stored []byte, limit int) ([]byte, error) {
	if sysFlag&record.FlagCompressed == 0 {
		return stored, nil
	}
	source := bytes.NewReader(stored)
	switch codec := sysFlag & record.CodecMask; codec {
	case 0, record.CodecZlib:
		r, err := zlib.NewReader(source)
		if err != nil {
			return nil, err
		}
		return readAtMost(r, limit)
	case record.CodecLZ4:
		r, ok := s.lz4Readers.Get().(*lz4.Reader)
		if !ok {
			r = lz4.NewReader(nil)
		}
		defer s.lz4Readers.Put(r)
		r.Reset(source)
		return readAtMost(r, limit)
	case record.CodecZstd:
		return s.decompressZstd(source, limit)
	default:
		return nil, fmt.Errorf("codec %d is unknown", codec>>8)
	}
}

func (s *Set) decompressZstd(source io.Reader, limit int) ([]byte, error) {
	r, ok := s.zstdReaders.Get().(*zstd.Decoder)
	if !ok {
		var err error
		// With a concurrency of 1 the decoder starts no goroutine, so dropping it needs no Close.
		r, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
	}
	defer s.zstdReaders.Put(r)
	if err := r.Reset(source); err != nil {
		return nil, err
	}
	return readAtMost(r, limit)
}

func readAtMost(r io.Reader, limit int) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(body) > limit {
		return nil, fmt.Errorf("it expands to more than %d bytes", limit)
	}
	return body, nil
}
