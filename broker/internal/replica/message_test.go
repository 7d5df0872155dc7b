package replica

import (
	"bufio"
	"bytes"
	"reflect"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/perigeemq/perigeemq/store"
)

func appendOf(indexes ...uint64) *Message {
	m := &pb.Message{Type: pb.MsgApp.Enum(), Term: new(uint64(3)), Index: new(uint64(7))}
	for _, index := range indexes {
		m.Entries = append(m.Entries, &pb.Entry{Term: new(uint64(3)), Index: new(index), Type: pb.EntryNormal.Enum(), Data: []byte("facts")})
	}
	return &Message{Group: 1, Life: 2, Admits: 3, Raft: m}
}

func samples() []*Message {
	members := Members{Group: 1, Index: 5, Logged: true, List: []Member{{Name: "n0", Address: "a:1", Number: 1}, {Name: "n1", Learner: true}}}
	return []*Message{
		appendOf(),
		appendOf(8, 9),
		{Status: &Status{Name: "n0", Seeds: []string{"n0"}, Members: members, Round: 4, End: store.Mark{Position: 90, Index: 2, Term: 1}, Doubt: true}},
	}
}

func encoded(t testing.TB, m *Message) []byte {
	t.Helper()
	data, err := m.Append(nil)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decoded(data []byte) (*Message, error) {
	return ReadMessage(bufio.NewReaderSize(bytes.NewReader(data), maxHeadSize))
}

func TestAMessageArrivesWholeOrNotAtAll(t *testing.T) {
	for _, want := range samples() {
		data := encoded(t, want)
		got, err := decoded(data)
		if err != nil || !proto.Equal(got.Raft, want.Raft) || !reflect.DeepEqual(got.Status, want.Status) ||
			got.Group != want.Group || got.Life != want.Life || got.Admits != want.Admits {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
		for size := range data {
			if _, err := decoded(data[:size]); err == nil {
				t.Errorf("%d of %d bytes passed for a message", size, len(data))
			}
		}
	}
}

func TestEntriesThatDoNotFollowEachOtherAreRefused(t *testing.T) {
	for _, m := range []*Message{appendOf(9), appendOf(8, 10), appendOf(8, 8)} {
		if _, err := decoded(encoded(t, m)); err == nil {
			t.Errorf("%v passed", m.Raft)
		}
	}
}
