package spool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/perigeemq/perigeemq/client"
)

// List yields the entries in a folder, oldest first, whether or not a process has it open. An error is the last item.
func List(dir string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		d := folder(dir)
		var files []file
		err := d.check()
		if err == nil {
			files, err = d.files()
		}
		if err != nil {
			yield(Entry{}, err)
			return
		}
		for _, f := range files {
			entry, err := d.read(f)
			if errors.Is(err, fs.ErrNotExist) { // It may have been set aside, or sent, since the listing.
				entry, err = d.read(f.in(setAside))
			}
			if !errors.Is(err, fs.ErrNotExist) && (!yield(entry, err) || err != nil) {
				return
			}
		}
	}
}

// A Result counts what became of the entries that a replay took up.
type Result struct {
	Sent     int
	SetAside int // Newly, or still. [List] has their errors.
	Waiting  int
}

// Replay sends what waits in a folder that no process has open, and fails with [ErrInUse] otherwise.
// It stops at the first failure that is not final, and the rest stays.
func Replay(ctx context.Context, c *client.Client, dir string) (Result, error) {
	return folder(dir).replay(ctx, c, waiting, nil)
}

// ReplaySetAside sends the set-aside entries with those ids, or all of them if none is given. A process may have
// the folder open. The messages come after whatever was sent meanwhile, also with the same OrderKey.
func ReplaySetAside(ctx context.Context, c *client.Client, dir string, ids ...string) (Result, error) {
	return folder(dir).replay(ctx, c, setAside, ids)
}

// Discard deletes the set-aside entries with those ids, or all of them if none is given, and returns
// their number. A process may have the folder open.
func Discard(dir string, ids ...string) (discarded int, _ error) {
	d := folder(dir)
	err := d.withFiles(setAside, ids, func(files []file) error {
		for _, f := range files {
			if err := d.remove(f); err != nil {
				return err
			}
			discarded++
		}
		return nil
	})
	return discarded, err
}

// withFiles runs work on the chosen files in one state, under that state's lock.
func (d folder) withFiles(s state, ids []string, work func([]file) error) error {
	if err := d.check(); err != nil {
		return err
	}
	lock, err := d.lock(s)
	if err != nil {
		return err
	}
	defer lock.Close()
	files, err := d.files()
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(f file) bool { return f.state != s && (s == waiting || !d.damaged(f)) })
	if len(ids) == 0 {
		return work(files)
	}
	missing := map[string]bool{}
	for _, id := range ids {
		missing[id] = true
	}
	files = slices.DeleteFunc(files, func(f file) bool {
		defer delete(missing, f.id())
		return !missing[f.id()]
	})
	if i := slices.IndexFunc(ids, func(id string) bool { return missing[id] }); i >= 0 {
		return fmt.Errorf("no set-aside entry in %q has the id %q: %w", string(d), ids[i], client.ErrNotFound)
	}
	return work(files)
}

func (d folder) replay(ctx context.Context, c *client.Client, s state, ids []string) (result Result, _ error) {
	if err := checkAcks(c); err != nil {
		return result, err
	}
	err := d.withFiles(s, ids, func(files []file) error {
		left := &result.Waiting
		if s == setAside {
			left = &result.SetAside
		}
		*left = len(files)
		lines, err := d.lines(files, s)
		if err != nil {
			return err
		}

		var mu sync.Mutex
		// A failure starts no more sends, but cuts none short: that would leave its outcome unknown.
		senders, failed := errgroup.WithContext(ctx)
		senders.SetLimit(resenders)
		for _, l := range lines {
			senders.Go(func() error {
				for _, f := range l.files {
					if failed.Err() != nil {
						return context.Cause(failed)
					}
					a := d.resend(ctx, c, f)
					mu.Lock()
					result.count(a.fate, left)
					mu.Unlock()
					if a.err != nil {
						return a.err
					}
				}
				return nil
			})
		}
		return senders.Wait()
	})
	return result, err
}

// count moves an entry from the number left to that of its fate.
func (r *Result) count(f fate, left *int) {
	if f != unchanged {
		*left--
	}
	switch f {
	case sent:
		r.Sent++
	case refused:
		r.SetAside++
	}
}
