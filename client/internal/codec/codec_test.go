package codec

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
)

func TestEveryCodec(t *testing.T) {
	text := bytes.Repeat([]byte("order 17 was paid. "), 20_000)
	noise := make([]byte, 8<<10)
	rand.Read(noise)
	var set Set
	for name, tc := range map[string]struct {
		codec int32
		magic string
	}{
		"zlib": {record.CodecZlib, "\x78"},
		"lz4":  {record.CodecLZ4, "\x04\x22\x4d\x18"},
		"zstd": {record.CodecZstd, "\x28\xb5\x2f\xfd"},
	} {
		t.Run(name, func(t *testing.T) {
			for range 3 { // Later rounds reuse the working memory, after a failure too.
				stored, flag, err := set.Compress(tc.codec, text)
				if err != nil || flag != record.FlagCompressed|tc.codec || !strings.HasPrefix(string(stored), tc.magic) {
					t.Fatalf("Compress() = %.8x, %#x, %v", stored, flag, err)
				}
				if got, err := set.Decompress(flag, stored, len(text)); err != nil || !bytes.Equal(got, text) {
					t.Errorf("Decompress() = %d bytes, %v; want the original", len(got), err)
				}
				if _, err := set.Decompress(flag, stored, len(text)-1); err == nil {
					t.Error("a body over the limit was accepted")
				}
				if _, err := set.Decompress(flag, stored[:len(stored)/2], len(text)); err == nil {
					t.Error("half a body was accepted")
				}
			}
			if stored, flag, _ := set.Compress(tc.codec, noise); flag != 0 || !bytes.Equal(stored, noise) {
				t.Errorf("a body that does not shrink was stored with SysFlag %#x", flag)
			}
		})
	}
}
