package spool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

const (
	// resenders is how many spooled messages are sent at once.
	resenders = 16
	// resendPause follows an attempt that failed, though the client had retried it as far as its settings allow.
	resendPause = 500 * time.Millisecond
)

// A fate is what an attempt made of a file.
type fate uint8

const (
	unchanged fate = iota
	sent
	refused  // It is set aside.
	vanished // Somebody deleted it.
)

// An attempt is one try at a file. Unless the fate is unchanged, err is about the folder.
type attempt struct {
	fate    fate
	entry   Entry
	receipt client.Receipt
	err     error
}

// resend sends a file's message, and then removes the file or sets it aside.
func (d folder) resend(ctx context.Context, c *client.Client, f file) attempt {
	entry, err := d.read(f)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return attempt{fate: vanished}
	case err != nil:
		return attempt{err: err}
	case entry.Damaged:
		return attempt{fate: refused, entry: entry, err: d.putAside(f)}
	}

	receipt, err := c.Send(ctx, entry.Message)
	switch {
	case err == nil:
		if err = d.remove(f); err != nil {
			err = fmt.Errorf("entry %s was sent, and will be sent again unless its file is deleted: %w", entry.ID, err)
		}
		return attempt{sent, entry, receipt, err}
	case !isFinal(err):
		return attempt{entry: entry, err: err}
	}
	entry.Error, entry.SetAside = err.Error(), true
	data, noteErr := encode(entry)
	if noteErr == nil {
		noteErr = d.write(f, data)
	}
	return attempt{fate: refused, entry: entry, err: errors.Join(noteErr, d.putAside(f))} // Even on a full disk, with the old error.
}

// resendLoop belongs to the Spool. The client's own retries notice when the cluster is back.
func (s *Spool) resendLoop() {
	for l, f := s.backlog.take(); l != nil; l, f = s.backlog.take() {
		a := s.folder.resend(s.ctx, s.client, f)
		if a.err != nil && s.ctx.Err() == nil {
			s.config.Logger.Warn("trouble with a spooled message", "id", f.id(), "error", a.err)
		}
		switch a.fate {
		case unchanged:
			select {
			case <-time.After(resendPause):
			case <-s.backlog.closing:
			}
		case sent:
			s.space.release(f)
			if s.config.Resent != nil {
				s.config.Resent(a.entry, a.receipt)
			}
		case refused:
			s.tellSpooled(a.entry)
		}
		s.backlog.putBack(l, a.fate != unchanged)
	}
}
