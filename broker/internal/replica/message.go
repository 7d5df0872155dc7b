package replica

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/vmihailenco/msgpack/v5"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/perigeemq/perigeemq/remoting"
)

// MaxEntrySize bounds the data of one entry.
const MaxEntrySize = 16 << 20

const (
	kindRaft   = 1
	kindStatus = 2

	maxHeadSize     = 64 << 10
	maxEntries      = 1 << 20
	prefixSize      = 1 + 3*8 + 4 + 4
	entryPrefixSize = 8 + 8 + 1 + 4
)

// A Message goes from one replica to another. It holds either Raft or Status. On the wire:
//
//	message = kind:1 group:8 life:8 admits:8 headLength:4 entryCount:4 head entry...
//	head    = Raft's message without its entries, in protobuf | a Status in msgpack
//	entry   = term:8 index:8 type:1 length:4 data
type Message struct {
	Group  uint64
	Life   uint64 // The sender's.
	Admits uint64 // From a leader: the recipient's life that its progress is about.
	Raft   *pb.Message
	Status *Status
}

// Append encodes m.
func (m *Message) Append(dst []byte) ([]byte, error) {
	start, entries := len(dst), m.Raft.GetEntries()
	dst = append(dst, kindRaft)
	for _, n := range []uint64{m.Group, m.Life, m.Admits} {
		dst = binary.BigEndian.AppendUint64(dst, n)
	}
	dst = binary.BigEndian.AppendUint64(dst, uint64(len(entries)))
	if m.Status != nil {
		head, err := msgpack.Marshal(m.Status)
		if err != nil {
			return dst[:start], err
		}
		dst = append(dst, head...)
		dst[start] = kindStatus
	} else {
		m.Raft.Entries = nil
		withHead, err := proto.MarshalOptions{}.MarshalAppend(dst, m.Raft)
		m.Raft.Entries = entries
		if err != nil {
			return dst[:start], err
		}
		dst = withHead
	}
	binary.BigEndian.PutUint32(dst[start+prefixSize-8:], uint32(len(dst)-start-prefixSize))
	for _, e := range entries {
		dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, e.GetTerm()), e.GetIndex())
		dst = binary.BigEndian.AppendUint32(append(dst, byte(e.GetType())), uint32(len(e.GetData())))
		dst = append(dst, e.GetData()...)
	}
	return dst, nil
}

var errMalformed = errors.New("malformed peer message")

// ReadMessage decodes the next message. r must buffer at least 64 KiB.
func ReadMessage(r *bufio.Reader) (*Message, error) {
	prefix, err := take(r, prefixSize)
	if err != nil {
		return nil, err
	}
	m := &Message{
		Group:  binary.BigEndian.Uint64(prefix[1:]),
		Life:   binary.BigEndian.Uint64(prefix[9:]),
		Admits: binary.BigEndian.Uint64(prefix[17:]),
	}
	kind, headSize, count := prefix[0], binary.BigEndian.Uint32(prefix[25:]), binary.BigEndian.Uint32(prefix[29:])
	if headSize > maxHeadSize || count > maxEntries {
		return nil, fmt.Errorf("%w: a head of %d bytes and %d entries", errMalformed, headSize, count)
	}
	head, err := take(r, int(headSize))
	switch {
	case err != nil:
		return nil, err
	case kind == kindStatus && count == 0:
		m.Status = &Status{}
		return m, remoting.UnmarshalMsgpack(head, m.Status)
	case kind != kindRaft:
		return nil, fmt.Errorf("%w: its kind is %d", errMalformed, kind)
	}
	m.Raft = &pb.Message{}
	if err := proto.Unmarshal(head, m.Raft); err != nil {
		return nil, err
	}
	m.Raft.Entries, err = readEntries(r, m.Raft.GetIndex(), int(count))
	return m, err
}

func readEntries(r *bufio.Reader, after uint64, count int) (entries []*pb.Entry, err error) {
	for total := 0; len(entries) < count; {
		prefix, err := take(r, entryPrefixSize)
		if err != nil {
			return nil, err
		}
		e := &pb.Entry{
			Term:  new(binary.BigEndian.Uint64(prefix)),
			Index: new(binary.BigEndian.Uint64(prefix[8:])),
			Type:  pb.EntryType(prefix[16]).Enum(),
		}
		size := int(binary.BigEndian.Uint32(prefix[17:]))
		if total += size; total > MaxEntrySize+maxAppendBytes || e.GetIndex() != after+1+uint64(len(entries)) {
			return nil, fmt.Errorf("%w: entry %d of %d bytes", errMalformed, e.GetIndex(), size)
		}
		e.Data = EntryBuffer(size)
		if _, err := io.ReadFull(r, e.Data); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// take returns the next n bytes, valid until r is read again.
func take(r *bufio.Reader, n int) ([]byte, error) {
	b, err := r.Peek(n)
	if err != nil {
		return nil, err
	}
	_, err = r.Discard(n)
	return b, err
}
