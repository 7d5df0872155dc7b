package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/store"
)

const entryTimeout = 10 * time.Second

// Wanted names an entry. Raft makes two entries of one group with the same index and term identical.
type Wanted struct {
	Group uint64 `msgpack:"g"`
	Index uint64 `msgpack:"i"`
	Term  uint64 `msgpack:"t"`
}

type copied struct {
	Kind    uint8  `msgpack:"k"`
	Data    []byte `msgpack:"d"`
	Failure string `msgpack:"f,omitempty"`
}

// FetchEntry returns the copy of an entry that the replica at address has.
func (t *Transport) FetchEntry(ctx context.Context, address string, wanted Wanted) (store.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, entryTimeout)
	defer cancel()
	conn, err := t.dial(ctx, address, hello{Purpose: forEntry, Wanted: wanted})
	if err != nil {
		return store.Entry{}, err
	}
	defer guard(ctx, conn)()
	var c copied
	encoded, err := io.ReadAll(io.LimitReader(conn, replica.MaxEntrySize+maxHelloSize))
	if err == nil {
		err = remoting.UnmarshalMsgpack(encoded, &c)
	}
	if err == nil && c.Failure != "" {
		err = errors.New(c.Failure)
	}
	if err != nil {
		return store.Entry{}, fmt.Errorf("fetch entry %d from %s: %w", wanted.Index, address, err)
	}
	return store.Entry{Term: wanted.Term, Index: wanted.Index, Kind: c.Kind, Data: c.Data}, nil
}

func (t *Transport) serveEntry(conn net.Conn, wanted Wanted) error {
	e, err := t.config.Entry(wanted)
	c := copied{Kind: e.Kind, Data: e.Data}
	if err != nil {
		c.Failure = err.Error()
	}
	encoded, err := remoting.EncodeBody(remoting.Msgpack, c)
	if err == nil {
		err = conn.SetWriteDeadline(time.Now().Add(entryTimeout))
	}
	if err == nil {
		_, err = conn.Write(encoded)
	}
	return err
}
