package front

import (
	"context"
	"errors"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/logcopy"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting/server"
)

const (
	pageBytes   = 1 << 20
	pageEntries = 8192    // Empty ones take room too.
	partBytes   = 4 << 20 // An entry may be larger than a frame.
)

// serveLog answers a backup before the connection's next request is read, which bounds what backups make it hold.
func (f *Front) serveLog(conn *server.Conn, r *server.Request) error {
	var request logcopy.Request
	if err := r.DecodeBody(&request); err != nil {
		return err
	}
	conn.WillBlock()
	ctx, cancel := context.WithTimeout(conn.Context(), f.config.Patience)
	defer cancel()
	page, err := f.readLog(ctx, request)
	if err == nil {
		r.ReplyBody(nil, page)
	}
	return err
}

func (f *Front) readLog(ctx context.Context, request logcopy.Request) (logcopy.Page, error) {
	e, brokerName := f.engine, f.config.Leader.BrokerName
	if request.Confirm {
		if !e.View().Leading {
			return logcopy.Page{}, remoting.Errorf(remoting.NotLeader, "this replica does not lead %s", brokerName)
		}
		if err := e.Inbox.Do(ctx, func(*decide.Draft) error { return nil }); err != nil {
			return logcopy.Page{}, err
		}
	}
	log := e.State.Store.Log()
	page := logcopy.Page{BrokerName: brokerName}
	err := e.Call(func(r *replica.Replica) error {
		page.Group, page.Start, page.Applied = r.Members().Group, log.Start(), e.State.Applied()
		if files := log.Files(); len(files) > 0 {
			page.FileSize = files[len(files)-1].Size
		}
		return nil
	})
	if err != nil || request.From <= page.Start.Index || request.From > page.Applied.Index {
		return page, err
	}
	entries, err := log.Entries(request.From, min(page.Applied.Index+1, request.From+pageEntries), pageBytes)
	switch e.Damaged(err); {
	case errors.Is(err, store.ErrTrimmed):
		page.Start = log.Start()
		return page, nil
	case errors.Is(err, store.ErrCorrupt):
		return page, remoting.Errorf(remoting.Corrupt, "%w", err)
	case err != nil:
		return page, err
	case request.Skip < 0 || request.Skip > len(entries[0].Data):
		return page, remoting.Errorf(remoting.Invalid, "entry %d has %d bytes, so %d cannot be skipped", request.From, len(entries[0].Data), request.Skip)
	}
	page.Entries = make([]logcopy.Entry, len(entries))
	for i, entry := range entries {
		page.Entries[i] = logcopy.Entry{Term: entry.Term, Index: entry.Index, Kind: entry.Kind, Position: entry.Position, Sum: logcopy.Sum(entry.Data), Data: entry.Data}
	}
	first := &page.Entries[0]
	if first.Data = first.Data[request.Skip:]; len(first.Data) > partBytes {
		first.Data, first.More = first.Data[:partBytes], true
	}
	return page, nil
}
