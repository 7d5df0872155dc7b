package faultfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/perigeemq/perigeemq/store/vfs"
)

const pageSize = 4096

// A node is a file, whatever its name.
type node struct {
	path   string // Its latest name.
	size   int64
	synced contents
	syncs  int // Begun so far.

	// The pages of a failed sync, by offset. As on Linux, they read as written, but later syncs pass over them until
	// they are written again.
	dropped map[int][pageSize]byte
}

func (n *node) drop(begun contents) {
	if n.dropped == nil {
		n.dropped = map[int][pageSize]byte{}
	}
	for at := 0; at < len(begun.data); at += pageSize {
		if page := begun.page(at); page != n.synced.page(at) {
			n.dropped[at] = page
		}
	}
}

func (n *node) rewritten(offset, length int) {
	maps.DeleteFunc(n.dropped, func(at int, _ [pageSize]byte) bool { return at < offset+length && offset < at+pageSize })
}

// keep makes the contents that a sync began with durable.
func (n *node) keep(begun contents) {
	if begun.sync < n.synced.sync {
		return
	}
	for at, page := range n.dropped {
		if old := n.synced.page(at); page == begun.page(at) && at < len(begun.data) {
			copy(begun.data[at:], old[:])
		}
	}
	n.synced = begun
}

type contents struct {
	data []byte // Zeros follow, up to size.
	size int64
	sync int // The number of the sync that captured it.
}

func (c contents) page(at int) (page [pageSize]byte) {
	copy(page[:], c.data[min(at, len(c.data)):])
	return page
}

func readContents(f vfs.File) (contents, error) {
	size, err := f.Size()
	if err != nil {
		return contents{}, err
	}
	written, err := f.Written()
	if err != nil {
		return contents{}, err
	}
	c := contents{data: make([]byte, written), size: size}
	if _, err := f.ReadAt(c.data, 0); err != nil && !errors.Is(err, io.EOF) {
		return contents{}, err
	}
	return c, nil
}

func (f *FS) readPath(path string) (contents, error) {
	handle, err := f.underlying.Open(path)
	if err != nil {
		return contents{}, err
	}
	c, err := readContents(handle)
	return c, errors.Join(err, handle.Close())
}

// A change is a creation (no from), a removal (no to) or a rename. It survives a power loss whole or not at all.
type change struct {
	node     *node
	from, to string
}

func (c change) apply(entries map[string]*node) {
	maps.DeleteFunc(entries, func(_ string, n *node) bool { return n == c.node })
	if c.to != "" {
		entries[c.to] = c.node
	}
}

func (f *FS) record(c change) {
	c.apply(f.files)
	if c.to != "" {
		c.node.path = c.to
	}
	f.pending = append(f.pending, c)
}

// adopt returns the file at a path. One that is met for the first time counts as synced.
func (f *FS) adopt(path string) (*node, error) {
	if n := f.files[path]; n != nil {
		return n, nil
	}
	c, err := f.readPath(path)
	if err != nil {
		return nil, err
	}
	n := &node{path: path, size: c.size, synced: c}
	f.files[path], f.durable[path] = n, n
	return n, nil
}

// An outage is what will be on the disk when the power is back.
type outage struct {
	survivors map[string]contents
	err       error
}

// PowerLoss makes every operation fail from this instant. Once the store is closed, or at once if none is open, the
// folder is put back to what was synced, plus a random subset of the pages, sizes and folder entries that were not.
// With a nil rng none of those survives. The FS then works again. Release any [FS.Hold] before closing the store.
// If the folder cannot be put back, closing the store fails, or with none open PowerLoss panics.
func (f *FS) PowerLoss(rng *rand.Rand) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.outage != nil {
		return
	}
	f.outage = f.foresee(rng)
	if err := f.restoreIfIdle(); err != nil {
		panic(err)
	}
}

// Survivors returns the files, by path, that [FS.PowerLoss] would leave at this instant. The power stays on.
func (f *FS) Survivors(rng *rand.Rand) (map[string][]byte, error) {
	files := map[string][]byte{}
	err := f.powered(func() error {
		o := f.foresee(rng)
		for path, c := range o.survivors {
			files[path] = append(c.data, make([]byte, c.size-int64(len(c.data)))...)
		}
		return o.err
	})
	return files, err
}

func (f *FS) foresee(rng *rand.Rand) *outage {
	// The odds vary, so that losing almost all and almost nothing are both tried.
	survives := func() bool { return false }
	if rng != nil {
		odds := rng.Float64()
		survives = func() bool { return rng.Float64() < odds }
	}
	entries := maps.Clone(f.durable)
	for _, c := range f.pending {
		if survives() {
			c.apply(entries)
		}
	}
	o := &outage{survivors: map[string]contents{}}
	for _, path := range slices.Sorted(maps.Keys(entries)) {
		n := entries[path]
		latest := n.synced
		if f.files[n.path] == n {
			var err error
			if latest, err = f.readPath(n.path); errors.Is(err, fs.ErrNotExist) {
				continue // The test removed it.
			}
			o.err = errors.Join(o.err, err)
		}
		o.survivors[path] = mix(n.synced, latest, survives)
	}
	return o
}

// mix returns the synced contents with some of the latest pages. It draws only for those that differ, so that a seed
// gives the same outcome whatever the page cache holds.
func mix(synced, latest contents, survives func() bool) contents {
	length := max(len(synced.data), len(latest.data))
	mixed := contents{data: make([]byte, length), size: synced.size}
	copy(mixed.data, synced.data)
	if latest.size != synced.size && survives() {
		mixed.size = latest.size
	}
	newer := make([]byte, length)
	copy(newer, latest.data)
	for from := 0; from < length; from += pageSize {
		to := min(from+pageSize, length)
		if !bytes.Equal(mixed.data[from:to], newer[from:to]) && survives() {
			copy(mixed.data[from:to], newer[from:to])
		}
	}
	mixed.data = mixed.data[:min(int64(length), mixed.size)]
	return mixed
}

// restoreIfIdle ends a power loss unless a store is open. It writes new files, out of reach of any old mapping.
func (f *FS) restoreIfIdle() error {
	if f.outage == nil || f.locks > 0 {
		return nil
	}
	err := f.outage.err
	for path := range f.files {
		if removeErr := f.underlying.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	for path, c := range f.outage.survivors {
		err = errors.Join(err, f.writePath(path, c))
	}
	clear(f.files)
	clear(f.durable)
	f.pending, f.outage = nil, nil
	return err
}

func (f *FS) writePath(path string, c contents) error {
	handle, err := f.underlying.Create(path)
	if err != nil {
		return err
	}
	_, err = handle.WriteAt(c.data, 0)
	return errors.Join(err, handle.Truncate(c.size), handle.Close())
}
