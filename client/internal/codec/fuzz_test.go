package codec

import (
	"bytes"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
	"github.com/perigeemq/perigeemq/remoting/record"
)

func FuzzDecompress(f *testing.F) {
	const limit = 64 << 10
	var set Set
	text := bytes.Repeat([]byte("order 17 was paid. "), 20)
	codecs := []int32{record.CodecZlib, record.CodecLZ4, record.CodecZstd}
	var sound [][]byte
	for i, codec := range codecs {
		for _, body := range [][]byte{make([]byte, limit+1), text} {
			stored, _, err := set.Compress(codec, body)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(uint8(i), stored)
			sound = append(sound[:i], stored)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, stored []byte) {
		i := int(which) % len(codecs)
		flag := record.FlagCompressed | codecs[i]
		fuzztest.Bounded(t, 2*maxZstdWindow, func() {
			if body, err := set.Decompress(flag, stored, limit); len(body) > limit {
				t.Errorf("Decompress() = %d bytes, %v", len(body), err)
			}
		})
		if body, err := set.Decompress(flag, sound[i], limit); err != nil || !bytes.Equal(body, text) {
			t.Errorf("the next message is read as %q, %v", body, err)
		}
	})
}
