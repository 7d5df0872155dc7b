package main

import (
	"io"
	"os"
	"strings"
	"testing"
)

func TestOnWindowsStoresAndBackupsAreRefusedBeforeAnyFileIsMade(t *testing.T) {
	r := newRig(t)
	dir := t.TempDir()
	for _, line := range []string{"store verify A", "store dump A", "store repair A", "backup take A", "backup verify A", "backup restore A A/new"} {
		var said strings.Builder
		p := r.piping("").process(io.Discard, &said)
		p.system = "windows"
		if code := p.run(t.Context(), words(strings.ReplaceAll(line, "A", dir))); code != exitFailed || !strings.Contains(said.String(), "Linux or macOS") {
			t.Errorf("%s exits with %d, and says %q", line, code, said.String())
		}
	}
	if made, err := os.ReadDir(dir); err != nil || len(made) > 0 {
		t.Errorf("the folder has %v: %v", made, err)
	}
}
