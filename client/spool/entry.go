package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting/unpack"
)

// An Entry is a message in a spool.
type Entry struct {
	ID      string // Its name in the folder. A message gets its own id when it is sent.
	Message client.Message
	Time    time.Time // When the application sent it.
	Error   string    // Why it was spooled, or set aside.
	// SetAside means that it met a final error, and is not sent again unless someone asks.
	SetAside bool
	// Damaged means that its file cannot be understood. It has only an ID and an Error, and is set aside.
	Damaged bool
}

// A file is: magic, the CRC-32C of the rest in 4 bytes, a record in msgpack.
const magic = "PerigeeMQ spool, format 1\n"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A record is an entry on disk.
type record struct {
	Message storedMessage `msgpack:"m"`
	Time    time.Time     `msgpack:"t"`
	Error   string        `msgpack:"e"`
}

// A storedMessage converts to a [client.Message], so a field that is added there must be given a name here.
type storedMessage struct {
	Topic      string            `msgpack:"t"`
	Body       []byte            `msgpack:"b"`
	Tag        string            `msgpack:"g,omitempty"`
	Keys       []string          `msgpack:"k,omitempty"`
	Properties map[string]string `msgpack:"p,omitempty"`
	OrderKey   string            `msgpack:"o,omitempty"`
	DedupKey   string            `msgpack:"d,omitempty"`
	Delay      time.Duration     `msgpack:"w,omitempty"`
	DeliverAt  time.Time         `msgpack:"a,omitempty"`
}

func encode(e Entry) ([]byte, error) {
	payload, err := msgpack.Marshal(record{storedMessage(e.Message), e.Time, e.Error})
	if err != nil {
		return nil, err
	}
	return append(binary.BigEndian.AppendUint32([]byte(magic), crc32.Checksum(payload, castagnoli)), payload...), nil
}

func decode(data []byte) (Entry, error) {
	data, ours := bytes.CutPrefix(data, []byte(magic))
	if !ours || len(data) < crc32.Size {
		return Entry{}, errors.New("the file is damaged, or from a later release")
	}
	sum, payload := binary.BigEndian.Uint32(data), data[crc32.Size:]
	if sum != crc32.Checksum(payload, castagnoli) {
		return Entry{}, errors.New("the file is damaged: its checksum is wrong")
	}
	var r record
	if err := unpack.Unmarshal(payload, &r); err != nil {
		return Entry{}, fmt.Errorf("the file is damaged: %w", err)
	}
	return Entry{Message: client.Message(r.Message), Time: r.Time, Error: r.Error}, nil
}
