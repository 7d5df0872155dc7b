package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
)

// A messageView is a message in JSON: what the reading commands print, and what send --jsonl takes.
type messageView struct {
	ID         string            `json:"id,omitempty"`
	Topic      string            `json:"topic"`
	Queue      string            `json:"queue,omitempty"`
	Offset     *int64            `json:"offset,omitempty"`
	SentAt     time.Time         `json:"sentAt,omitzero"`
	StoredAt   time.Time         `json:"storedAt,omitzero"`
	DeliverAt  time.Time         `json:"deliverAt,omitzero"`
	Tag        string            `json:"tag,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	OrderKey   string            `json:"orderKey,omitempty"`
	DedupKey   string            `json:"dedupKey,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Attempt    int               `json:"attempt,omitempty"`
	LastError  string            `json:"lastError,omitempty"`
	Body       json.RawMessage   `json:"body,omitempty"`       // A string; on input, any other value stands for its own JSON.
	BodyBase64 []byte            `json:"bodyBase64,omitempty"` // For a body that is not UTF-8.

	body []byte
}

func viewMessage(m client.Message) messageView {
	view := messageView{
		Topic: m.Topic, Tag: m.Tag, Keys: m.Keys, OrderKey: m.OrderKey, DedupKey: m.DedupKey, Properties: m.Properties,
		DeliverAt: m.DeliverAt, body: m.Body,
	}
	if utf8.Valid(m.Body) {
		view.Body, _ = encodeJSON(string(m.Body)) // A string always encodes.
	} else {
		view.BodyBase64 = m.Body
	}
	return view
}

func viewDelivery(d *client.Delivery) messageView {
	view := viewMessage(d.Message)
	view.ID, view.Queue, view.Offset, view.SentAt, view.StoredAt = d.ID, queueName(d.Queue), &d.Offset, d.SentAt, d.StoredAt
	if view.LastError = d.LastError; d.Attempt > 1 {
		view.Attempt = d.Attempt
	}
	return view
}

func rawFlag() cli.Flag { return toggle("raw", "print only the bodies, each followed by a newline") }

// printMessage prints a line about a message, and then its body.
func (s *session) printMessage(d *client.Delivery) error {
	if s.cli.Bool("raw") {
		return s.printBody(d.Body, "\n")
	}
	if s.out.json {
		return s.out.writeJSON(viewDelivery(d))
	}
	about := []string{localTime(d.StoredAt), placeName(d.Queue, d.Offset), "id=" + d.ID}
	add := func(name, value string) {
		if value != "" {
			about = append(about, name+"="+value)
		}
	}
	if d.Topic != d.Queue.Topic {
		add("topic", d.Topic)
	}
	add("tag", d.Tag)
	add("keys", strings.Join(d.Keys, ","))
	add("order-key", d.OrderKey)
	add("dedup-key", d.DedupKey)
	for _, name := range slices.Sorted(maps.Keys(d.Properties)) {
		add(name, d.Properties[name])
	}
	add("error", d.LastError)
	lines := table{{strings.Join(about, "  ")}}
	for line := range strings.Lines(string(d.Body)) { // Indented, so that a body cannot pose as another message.
		lines.add("  " + strings.TrimSuffix(line, "\n"))
	}
	return s.out.show(nil, lines)
}

// printBody writes the very bytes, except to a terminal.
func (s *session) printBody(body []byte, end string) error {
	if !s.terminal.stdout {
		_, err := fmt.Fprintf(s.out.w, "%s%s", body, end)
		return err
	}
	var lines table
	for line := range strings.Lines(string(body)) {
		lines.add(strings.TrimSuffix(line, "\n"))
	}
	return s.out.show(nil, lines)
}
