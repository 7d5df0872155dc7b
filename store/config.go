package store

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/store/vfs"
)

// Config says where and how a store is kept. Only Dir is required. Sizes may change between runs, and then hold for
// new files.
type Config struct {
	Dir      string
	FileSize int64 // Of a CommitLog file: from 4 KiB to 4 GiB, and 1 GiB by default.

	// SyncFlush appends even small entries by pwrite instead of through the mapping, which suits a sync after every append.
	SyncFlush bool

	// The shapes of the caches' files. By default they follow FileSize.
	QueueFileEntries, IndexSlots, IndexEntries int

	// SetAsideDamage makes Open move a damaged part of the log, and all after it, to damaged/ instead of failing.
	SetAsideDamage bool

	// Task marks the folder before anything else is written. Until [Store.FinishTask], it opens only with the same Task.
	Task string

	FS     vfs.FS // The operating system's by default.
	Logger zerolog.Logger
}

// MaxCacheEntries bounds the entries, and the slots, of a cache file.
const MaxCacheEntries = 1 << 27

const (
	defaultFileSize = 1 << 30
	minFileSize     = 4 << 10
	maxFileSize     = 4 << 30

	// By default a cache file has an entry for each so many bytes of a log file, within these bounds.
	logBytesPerEntry  = 512
	minDefaultEntries = 1 << 14
	maxDefaultEntries = 1 << 21
	entriesPerSlot    = 4
)

func (c Config) withDefaults() (Config, error) {
	c.FileSize = cmp.Or(c.FileSize, defaultFileSize)
	entries := int(min(max(c.FileSize/logBytesPerEntry, minDefaultEntries), maxDefaultEntries))
	c.QueueFileEntries = cmp.Or(c.QueueFileEntries, entries)
	c.IndexEntries = cmp.Or(c.IndexEntries, entries)
	c.IndexSlots = cmp.Or(c.IndexSlots, max(1, c.IndexEntries/entriesPerSlot))
	if c.FS == nil {
		c.FS = vfs.OS()
	}
	switch {
	case c.Dir == "":
		return c, errors.New("a store needs a folder")
	case c.FileSize < minFileSize || c.FileSize > maxFileSize:
		return c, fmt.Errorf("a CommitLog file of %d bytes is not from 4 KiB to 4 GiB", c.FileSize)
	case min(c.QueueFileEntries, c.IndexEntries, c.IndexSlots) < 1,
		max(c.QueueFileEntries, c.IndexEntries, c.IndexSlots) > MaxCacheEntries:
		return c, fmt.Errorf("the entries of a ConsumeQueue file (%d), and the entries (%d) and slots (%d) of an Index "+
			"file, must each be from 1 to %d", c.QueueFileEntries, c.IndexEntries, c.IndexSlots, MaxCacheEntries)
	}
	return c, nil
}
