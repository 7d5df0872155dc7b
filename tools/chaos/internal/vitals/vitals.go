// Package vitals measures what a server holds, and tells whether that grows.
package vitals

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
	"github.com/perigeemq/perigeemq/tools/internal/load"
)

// A Figure is one thing that must not grow.
type Figure int

// The figures.
const (
	Private Figure = iota // RssAnon.
	Heap                  // What a collection leaves.
	Objects               // How many those are. A few large buffers come and go, and move this far less.
	Goroutines
	Descriptors
	Tables // The size of a broker's checkpoint.
	Store  // All of a broker's files.
	Figures
)

// collections is how many a heap is the least of. A pool keeps a buffer through one, and longer if it is used again.
const collections = 4

// A Reading is every figure at one moment, in bytes or as a count.
type Reading [Figures]float64

// Read measures a server that runs on Linux and serves profiles. It leaves that of the heap in a file.
func Read(ctx context.Context, p *servers.Process, heapFile string) (r Reading, err error) {
	var heap string
	r[Heap] = math.Inf(1)
	for range collections {
		var live float64
		profile, err := get(ctx, p, "/debug/pprof/heap?gc=1&debug=1")
		if err = cmp.Or(err, scan(profile, "# HeapAlloc = ", &live)); err != nil {
			return r, err
		}
		if live < r[Heap] {
			r[Heap], heap = live, profile
		}
	}
	metrics, err := get(ctx, p, "/metrics")
	if err != nil {
		return r, err
	}
	usages, err := load.ReadUsages([]int{p.PID()})
	if err != nil {
		return r, err
	}
	r[Private] = float64(usages[0].RssAnon)
	if p.Store != "" {
		r[Tables], r[Store] = size(filepath.Join(p.Store, "checkpoint")), size(p.Store)
	}
	return r, errors.Join(
		scan(heap, "# HeapObjects = ", &r[Objects]), scan(metrics, "go_goroutines ", &r[Goroutines]),
		scan(metrics, "process_open_fds ", &r[Descriptors]), os.WriteFile(heapFile, []byte(heap), 0o644),
	)
}

// direct heeds no proxy setting.
var direct = http.Client{Transport: &http.Transport{DisableCompression: true}}

func get(ctx context.Context, p *servers.Process, path string) (string, error) {
	address, err := netip.ParseAddrPort(p.Address)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("http://", netip.AddrPortFrom(address.Addr(), address.Port()+1), path), nil)
	if err != nil {
		return "", err
	}
	response, err := direct.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s with %s", p.Name, path, response.Status)
	}
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

// scan reads the number on the line that begins with prefix.
func scan(text, prefix string, number *float64) error {
	_, rest, _ := strings.Cut(text, "\n"+prefix)
	if _, err := fmt.Sscan(rest, number); err != nil {
		return fmt.Errorf("no number follows %q: %w", prefix, err)
	}
	return nil
}

// size sums the files at or under a path, less those that go meanwhile.
func size(path string) (bytes float64) {
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			bytes += float64(info.Size())
		}
		return nil
	})
	return bytes
}
