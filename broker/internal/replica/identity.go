package replica

import (
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
)

// An Identity is whose store the replica file says that it is.
type Identity struct {
	Self    string
	Members Members // Its Group is 0 before the first start.
	Former  uint64
}

// ReadIdentity decodes a replica file.
func ReadIdentity(data []byte) (Identity, error) {
	var s saved
	if err := unpack.Unmarshal(data, &s); err != nil {
		return Identity{}, fmt.Errorf("read the replica's term and vote: %w", err)
	}
	return Identity{Self: s.Self, Members: s.Members, Former: s.Former}, nil
}

// Estranged returns the replica file for a log that has left its group. Under any name, and alone or with any peers,
// such a replica helps to found a new group, and it never joins the former one.
func Estranged(former uint64) ([]byte, error) {
	return msgpack.Marshal(&saved{Amnesia: true, Former: former})
}

// MembersIn returns the membership that an entry states, if it is a change of members.
func MembersIn(e store.Entry) (m Members, is bool, _ error) {
	if e.Kind != uint8(pb.EntryConfChange) {
		return m, false, nil
	}
	c, err := decodeChange(e.Data)
	return c.Next, true, err
}
