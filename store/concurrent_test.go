package store_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

// Each of these reads near one end of the store, and returns an error if it is given anything wrong.
// The message at offset n has the number n.
var bystanders = map[string]func(s *store.Store) error{
	"Read": func(s *store.Store) error {
		first, end := s.Bounds(orders)
		offset := first + rand.Int64N(end-first+1)
		result, err := s.Read(background, store.ReadRequest{Queue: orders, Offset: offset}, nil)
		for rest := result.Records; len(rest) > 0 && err == nil; {
			var rec record.View
			if rec, rest, err = record.Parse(rest); err == nil {
				err = checkNumber(rec, rec.QueueOffset())
			}
		}
		return err
	},
	"Find": func(s *store.Store) error {
		first, end := s.Bounds(orders)
		n := first + rand.Int64N(end-first+1)
		found, err := s.Find(background, store.FindRequest{Topic: orders.Topic, Key: fmt.Sprint("key-", n)})
		if len(found) > 0 {
			return checkNumber(found[0], n)
		}
		return err
	},
	"ReadRecord": func(s *store.Store) error {
		_, err := s.ReadRecord(s.Log().End().Position-rand.Int64N(20000), nil)
		return err
	},
	"OffsetAtTime": func(s *store.Store) error {
		_, err := s.OffsetAtTime(orders, 0)
		return err
	},
	"Entries": func(s *store.Store) error {
		_, err := s.Log().Entries(s.Log().Start().Index+1, s.Log().End().Index+1, 1<<20)
		return err
	},
	"Verify": func(s *store.Store) error { return s.Log().Verify(background, store.Mark{}) },
	"Sync": func(s *store.Store) error {
		_, err := s.Log().Sync()
		return err
	},
}

func checkNumber(rec record.View, want int64) error {
	if got := strings.TrimSpace(string(rec.Body())); got != strconv.FormatInt(want, 10) {
		return fmt.Errorf("got message %q, want %d", got, want)
	}
	return nil
}

func TestReadersAreNeverMisledByTrimsCutsOrClose(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		o := start(t, config)
		var wg sync.WaitGroup
		var closed atomic.Bool
		defer wg.Wait()
		defer closed.Store(true)
		for name, use := range bystanders {
			wg.Go(func() {
				for !closed.Load() {
					err := use(o.Store)
					if errors.Is(err, store.ErrClosed) {
						return
					}
					if err != nil && !errors.Is(err, store.ErrTrimmed) && !errors.Is(err, store.ErrNotFound) {
						t.Errorf("%s: %v", name, err)
						return
					}
				}
			})
		}
		commits := make(chan func() error, 1)
		defer close(commits)
		wg.Go(func() {
			for commit := range commits {
				if err := commit(); err != nil && !errors.Is(err, store.ErrClosed) {
					t.Errorf("Commit: %v", err)
				}
			}
		})

		var sent []message
		for round := range 30 {
			sent = o.send(numbered(orders, 15*round, 15*round+15)...)
			for _, diverged := range numbered(refunds, 0, 25) {
				must(t, o.append(diverged))
			}
			must(t, o.Log().Truncate(o.applied.Index))
			must(t, o.trim(o.applied.Index-15))
			if round%10 == 5 {
				must(t, o.DiscardCaches())
				o.applied = o.Log().Start()
				must(t, o.apply(o.Log().End().Index))
			}
			commits <- o.beginCheckpoint()
		}
		o.wantAll(orders, sent)
		o.stop()
	})
}
