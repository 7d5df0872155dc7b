package outbox

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting/unpack"
)

// An Entry is a message that waits in an outbox.
type Entry struct {
	ID        string // As [Outbox.Add] returned it.
	Message   client.Message
	AddedAt   time.Time
	Failures  int
	LastError string
}

// An id is idPrefix and 26 random letters and digits.
const (
	idPrefix = "outbox-"
	idLength = len(idPrefix) + 26
)

func newID() string { return (idPrefix + rand.Text())[:idLength] }

// idOf returns the id of a message that a relay has sent, or else "".
func idOf(m client.Message) string {
	if len(m.Keys) > 0 {
		if last := m.Keys[len(m.Keys)-1]; len(last) == idLength && strings.HasPrefix(last, idPrefix) {
			return last
		}
	}
	return ""
}

// A header is a message without its topic and body, which have columns. Its fields' names are the format.
type header struct {
	Tag        string            `msgpack:",omitempty"`
	Keys       []string          `msgpack:",omitempty"`
	Properties map[string]string `msgpack:",omitempty"`
	OrderKey   string            `msgpack:",omitempty"`
	DedupKey   string            `msgpack:",omitempty"`
	Delay      time.Duration     `msgpack:",omitempty"`
	DeliverAt  time.Time         `msgpack:",omitempty"`
}

func encodeHeader(m client.Message) ([]byte, error) {
	return msgpack.Marshal(header{m.Tag, m.Keys, m.Properties, m.OrderKey, m.DedupKey, m.Delay, m.DeliverAt})
}

// A row is a message with all that the table knows of it.
type row struct {
	seq, size, addedAt, now   int64
	id, topic, lastError      string
	unsure, failures, resends int
	header, body              []byte
}

const selectRows = "SELECT seq, size, added_at, {now}, id, topic, last_error, unsure, failures, resends, header, body FROM {table} {by seq} "

func (r *row) fields() []any {
	return []any{&r.seq, &r.size, &r.addedAt, &r.now, &r.id, &r.topic, &r.lastError, &r.unsure, &r.failures, &r.resends, &r.header, &r.body}
}

// message returns the message as it was added. With an error, it has only its topic and body.
func (r *row) message() (client.Message, error) {
	var h header
	if err := unpack.Unmarshal(r.header, &h); err != nil {
		return client.Message{Topic: r.topic, Body: r.body}, fmt.Errorf("the row's header is damaged, so it can only be discarded: %w", err)
	}
	return client.Message{
		Topic: r.topic, Body: r.body, Tag: h.Tag, Keys: h.Keys, Properties: h.Properties,
		OrderKey: h.OrderKey, DedupKey: h.DedupKey, Delay: h.Delay, DeliverAt: h.DeliverAt,
	}, nil
}

func (r *row) entry() Entry {
	m, _ := r.message() // A relay puts the damage in LastError.
	return Entry{ID: r.id, Message: m, AddedAt: time.UnixMilli(r.addedAt), Failures: r.failures, LastError: r.lastError}
}

// outgoing returns the message as it is sent. Every attempt has the same keys, and so goes to the same broker group.
// Each resend has a DedupKey of its own, or the topic would drop it.
func outgoing(id string, resends int, m client.Message) client.Message {
	m.Keys = append(slices.Clip(m.Keys), id)
	m.DedupKey = cmp.Or(m.DedupKey, id)
	if resends > 0 {
		m.DedupKey = fmt.Sprintf("%s-resend-%d", id, resends)
	}
	return m
}

// largestForm returns the message as it is sent first or sent again, whichever takes more room.
func largestForm(id string, m client.Message) client.Message {
	first, again := outgoing(id, 0, m), outgoing(id, math.MaxInt32, m)
	first.DedupKey += strings.Repeat("-", max(0, len(again.DedupKey)-len(first.DedupKey)))
	return first
}
