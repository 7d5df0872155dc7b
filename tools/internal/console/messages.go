package console

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

// A messageRow is a message in a table. It keeps nothing large.
type messageRow struct {
	Link, ID, Topic, Tag, Keys string
	Preview, LastError         string
	StoredAt                   time.Time
}

func rowOf(d *client.Delivery) messageRow {
	return messageRow{
		Link: messageLink(d.Topic, d.ID, d.Queue, d.Offset), ID: d.ID, Topic: d.Topic, Tag: preview(d.Tag), Keys: preview(strings.Join(d.Keys, " ")),
		Preview: previewBody(d.Body), LastError: preview(d.LastError), StoredAt: d.StoredAt,
	}
}

// messageLink names the place of a copy too, if it has one, since an id may have been stored twice.
func messageLink(topic, id string, q client.Queue, offset int64) string {
	if offset < 0 {
		return link("/message", "topic", topic, "id", id)
	}
	return link("/message", "topic", topic, "id", id, "in", q.Topic, "broker", q.Broker, "queue", strconv.Itoa(q.ID), "offset", strconv.FormatInt(offset, 10))
}

type searchView struct {
	Key, Topic string
	Topics     []string
	Found      paged[life]
	Gaps       []string
	Untraced   bool // The account is no admin.
	Failed     bool
}

func (searchView) heading() heading {
	return heading{template: "search", Title: "Messages", Section: "search"}
}

func search(v *visit) (view, error) {
	page := searchView{Key: v.param("key"), Topic: v.param("topic")}
	var err error
	if page.Topics, err = v.suggestTopics(); err != nil || page.Key == "" {
		return page, err
	}
	trace, err := v.trace(page.Topic, page.Key)
	if page.Untraced = errors.Is(err, client.ErrDenied); page.Untraced {
		trace, err = v.findUntraced(page.Topic, page.Key)
	}
	page.Failed = v.note(err) // The form stays, for the next try.
	lives := each(trace.Messages, viewLife)
	slices.SortStableFunc(lives, func(a, b life) int { return b.Began.Compare(a.Began) })
	page.Found, page.Gaps = pageOf(v, lives, func(l life) life { return l }), trace.Gaps
	return page, nil
}

func (v *visit) trace(topic, key string) (trace client.Trace, err error) {
	err = v.asAdmin(func() (err error) {
		trace, err = v.admin.Trace(v.ctx, client.TraceQuery{Keys: []string{key}, Topic: topic})
		return err
	})
	return trace, err
}

// findUntraced is the search of an account that may not trace, but may read the topic.
func (v *visit) findUntraced(topic, key string) (trace client.Trace, _ error) {
	if topic == "" {
		return trace, nil
	}
	found, err := v.admin.Find(v.ctx, client.Query{Topic: topic, Key: key, Max: pageSize})
	if len(found) == pageSize {
		trace.Gaps = []string{"only the newest " + plural(pageSize, "message") + " are shown"}
	}
	for _, d := range found {
		trace.Messages = append(trace.Messages, client.Life{
			ID: d.ID, Topic: d.Topic, Tag: d.Tag, Keys: d.Keys, State: client.EventStored, Queue: d.Queue, Offset: d.Offset,
			Events: []client.TraceEvent{{Kind: client.EventStored, Time: d.StoredAt}},
		})
	}
	return trace, err
}

type messageView struct {
	ID, Topic string
	Message   *client.Delivery // Nil if only its story can be had. Its Offset is -1 unless it is in a queue.
	Body      body
	Download  string
	Lives     []life
	Gaps      []string
	Untraced  bool // The account is no admin.
}

func (m messageView) heading() heading {
	return heading{template: "message", Title: "Message " + m.ID, Section: "search", Live: true}
}

func showMessage(v *visit) (view, error) {
	page := messageView{ID: v.param("id"), Topic: v.param("topic"), Download: "/message/body?" + v.request.Form.Encode()}
	d, unread := v.message()
	if d != nil {
		page.Message, page.Body, page.ID, page.Topic = d, viewBody(d.Body), d.ID, d.Topic
	}
	trace, untraced := v.trace(page.Topic, page.ID)
	if d == nil && len(trace.Messages) == 0 {
		return nil, unread
	}
	v.note(unlessOutOfSight(unread))
	v.note(unlessOutOfSight(untraced))
	page.Untraced = errors.Is(untraced, client.ErrDenied)
	if i := slices.IndexFunc(trace.Messages, func(l client.Life) bool { return d != nil && l.Queue == d.Queue && l.Offset == d.Offset }); i >= 0 {
		trace.Messages = trace.Messages[i : i+1]
	}
	page.Lives, page.Gaps = each(trace.Messages, viewLife), trace.Gaps
	return page, nil
}

// message returns the message that a [messageLink] names.
func (v *visit) message() (*client.Delivery, error) {
	topic, id := v.param("topic"), v.param("id")
	if v.param("offset") != "" {
		queue, badQueue := strconv.Atoi(v.param("queue"))
		offset, badOffset := strconv.ParseInt(v.param("offset"), 10, 64)
		if cmp.Or(badQueue, badOffset) != nil {
			return nil, invalidf("a queue and an offset are whole numbers")
		}
		// A dead letter that was redriven has left its place, and the id still finds the message.
		d, err := v.admin.MessageAt(v.ctx, client.Queue{Topic: v.param("in"), Broker: v.param("broker"), ID: queue}, offset)
		if err == nil && d.ID == id || err != nil && !isMissing(err) {
			return d, err
		}
	}
	found, err := v.admin.FindByID(v.ctx, topic, id)
	if len(found) > 0 { // Also if some other broker group is down.
		return found[0], nil
	}
	if errors.Is(err, client.ErrNotFound) {
		if halves, _ := v.admin.FindTransactions(v.ctx, topic, id); len(halves) > 0 { // Or else it is not found.
			return &client.Delivery{Message: halves[0].Message, ID: halves[0].ID, Queue: halves[0].Queue, Offset: -1}, nil
		}
	}
	return nil, err
}

// downloadBody serves the very bytes, as a file that no browser will open as a page.
func downloadBody(v *visit) (view, error) {
	d, err := v.message()
	if err != nil {
		return nil, err
	}
	v.w.Header().Set("Content-Type", "application/octet-stream")
	v.w.Header().Set("Content-Disposition", `attachment; filename="body.bin"`)
	v.w.WriteHeader(http.StatusOK)
	_, _ = v.w.Write(d.Body) // The browser has gone.
	return nil, nil
}
