package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/logcopy"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
)

const (
	retryPause = 50 * time.Millisecond
	// lagPatience is how long a replica that is behind is waited for, before another is tried.
	lagPatience = time.Second
)

// A setback is a failure that another replica, or a later try, may not have.
type setback struct{ error }

func (s setback) Unwrap() []error { return []error{s.error, ErrUnavailable} }

// ErrUnavailable means that no replica let a backup get further. Taking it again later continues it.
var ErrUnavailable = errors.New("the broker group is unavailable")

// persist copies from one replica after another, until the backup is done or gets no further.
func (t *taker) persist(ctx context.Context) error {
	for turn, moved := 0, time.Now(); ; turn++ {
		before := t.end
		err := t.try(ctx, turn)
		if t.end != before {
			moved = time.Now()
		}
		if _, passing := errors.AsType[setback](err); !passing || time.Since(moved) > t.Patience {
			return err
		}
		if !await.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}

func (t *taker) try(ctx context.Context, turn int) error {
	leader, sources, err := t.Locate(ctx)
	switch {
	case err != nil:
		return setback{err}
	case len(sources) == 0:
		return setback{remoting.Errorf(remoting.NotSent, "no replica of %s is there to copy from", t.manifest.Broker)}
	case t.target == nil && !t.Leaderless && leader == "":
		return setback{remoting.Errorf(remoting.NoMajority, "%s has no leader; --leaderless takes what a replica has", t.manifest.Broker)}
	case t.target == nil && !t.Leaderless:
		if err := t.using(ctx, leader, t.aim); err != nil {
			return err
		}
	}
	return t.using(ctx, sources[turn%len(sources)], t.copyFrom)
}

func (t *taker) using(ctx context.Context, address string, use func(context.Context, *remoting.Conn) error) error {
	conn, err := remoting.Dial(ctx, address, t.Conn)
	if err != nil {
		return setback{err}
	}
	defer conn.Close()
	return use(ctx, conn)
}

func (t *taker) ask(ctx context.Context, conn *remoting.Conn, request logcopy.Request) (page logcopy.Page, _ error) {
	ctx, cancel := context.WithTimeout(ctx, t.Patience/3) // A replica that hangs leaves time for the others.
	defer cancel()
	_, err := conn.Ask(ctx, remoting.CodeReadLog, nil, &request, &page)
	switch {
	case errors.Is(err, remoting.Denied), errors.Is(err, remoting.NotSupported):
		return page, fmt.Errorf("%s: %w", conn.Address(), err)
	case err != nil:
		return page, setback{fmt.Errorf("%s: %w", conn.Address(), err)}
	case page.Group == 0 || page.BrokerName != t.TakeConfig.Broker || t.target != nil && page.Group != t.Group:
		return page, setback{fmt.Errorf("%s is no replica of %s", conn.Address(), t.TakeConfig.Broker)}
	}
	return page, nil
}

// aim finds out how far the backup must reach.
func (t *taker) aim(ctx context.Context, conn *remoting.Conn) error {
	page, err := t.ask(ctx, conn, logcopy.Request{Confirm: !t.Leaderless})
	switch {
	case err != nil:
		return err
	case len(t.Pieces) > 0 && page.Group != t.Group:
		return fmt.Errorf("%s is the backup of another log than that of %s, which is new, or was forced, repaired or restored since. "+
			"Take this one into another folder", t.Dir, page.BrokerName)
	case page.Applied.Index < t.end.Index && t.Leaderless:
		return setback{fmt.Errorf("%s has less than the backup", conn.Address())}
	case page.Applied.Index < t.end.Index:
		return t.diverged()
	}
	t.Group, t.target = page.Group, &page.Applied
	return nil
}

// copyFrom begins with the last entry that the backup has, so that it never continues a log with another.
func (t *taker) copyFrom(ctx context.Context, conn *remoting.Conn) error {
	if t.target == nil {
		if err := t.aim(ctx, conn); err != nil {
			return err
		}
	}
	var part []byte // Of an entry that takes several pages.
	for matched, moved := t.end == t.period, time.Now(); !matched || !t.done(); {
		request := logcopy.Request{From: t.end.Index + 1, Skip: len(part)}
		if !matched {
			request.From--
		}
		page, err := t.ask(ctx, conn, request)
		if t.FileSize = max(t.FileSize, page.FileSize); err != nil {
			return err
		}
		switch {
		case page.Start.Index > t.end.Index:
			part, matched, err = nil, true, t.startOver(page.Start)
		case page.Start.Index == request.From && page.Start != t.end:
			return t.diverged()
		case page.Start.Index == request.From:
			part, matched = nil, true
		case len(page.Entries) == 0 && time.Since(moved) > lagPatience:
			return setback{fmt.Errorf("%s has not got past entry %d", conn.Address(), page.Applied.Index)}
		case len(page.Entries) == 0:
			await.Sleep(ctx, retryPause)
			err = ctx.Err()
		case page.Entries[0].More:
			part = append(part, page.Entries[0].Data...)
		default:
			if len(part) > 0 {
				page.Entries[0].Data = slices.Concat(part, page.Entries[0].Data)
			}
			err = t.addAll(page.Entries, matched)
			part, matched, moved = nil, true, time.Now()
		}
		if err != nil {
			return err
		}
		t.Progress.tell(t.added, t.added+t.target.Position-t.end.Position)
	}
	return nil
}

func (t *taker) addAll(entries []logcopy.Entry, matched bool) error {
	if !matched {
		if entries[0].End() != t.end || entries[0].Sum != t.lastSum {
			return t.diverged()
		}
		entries = entries[1:]
	}
	for i := range entries {
		if !continues(t.end, &entries[i]) {
			return setback{fmt.Errorf("%w: entry %d was changed on its way", store.ErrCorrupt, t.end.Index+1)}
		}
		if err := t.add(&entries[i]); err != nil {
			return err
		}
	}
	return nil
}
