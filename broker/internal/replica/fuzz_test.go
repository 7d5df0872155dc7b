package replica

import (
	"bytes"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
)

// FuzzReplicaInput reads its input as a peer's message, as the replica file and as a change of members.
func FuzzReplicaInput(f *testing.F) {
	for _, m := range samples() {
		f.Add(encoded(f, m))
	}
	members := samples()[2].Status.Members
	for _, value := range []any{saved{Self: "n0", Term: 3, Members: members}, change{Previous: members, Next: members}} {
		data, err := msgpack.Marshal(value)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzztest.Proportionate(t, len(data), func() {
			_, _ = ReadIdentity(data)
			entry, _ := proto.Marshal(&pb.ConfChange{Context: data})
			_, _ = decodeChange(entry)
		})

		var m *Message
		var err error
		// A peer has proven the cluster secret, so lengths are believed up to a limit, and buffers are rounded up.
		fuzztest.Bounded(t, 3*MaxEntrySize+1024*len(data), func() { m, err = decoded(data) })
		if err != nil {
			return
		}
		if (m.Raft == nil) == (m.Status == nil) {
			t.Fatalf("decoded %+v, which is not one of the two kinds", m)
		}
		first := encoded(t, m)
		if again, err := decoded(first); len(first) <= maxHeadSize && (err != nil || !bytes.Equal(encoded(t, again), first)) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
