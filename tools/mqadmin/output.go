package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// A table is rows of cells that print as aligned columns.
type table [][]string

func newTable(heading ...string) table { return table{heading} }

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// output writes results for people or, with --json, for programs. Nothing reaches the terminal by another way, so
// that text from messages and from other clients cannot drive it.
type output struct {
	w    io.Writer
	json bool
}

// show prints data as one line of JSON, or else the tables with an empty line between them.
func (o output) show(data any, tables ...table) error {
	if o.json {
		return o.writeJSON(data)
	}
	var buffer bytes.Buffer // Writes to it cannot fail.
	w := tabwriter.NewWriter(&buffer, 0, 0, 2, ' ', 0)
	for i, t := range tables {
		if i > 0 {
			_, _ = fmt.Fprintln(w)
		}
		for _, row := range t {
			cells := make([]string, len(row))
			for j, cell := range row {
				cells[j] = printable(cell)
			}
			_, _ = fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
		}
	}
	_ = w.Flush()
	_, err := buffer.WriteTo(o.w)
	return err
}

// say prints data as one line of JSON, or else one line of text.
func (o output) say(data any, format string, args ...any) error {
	return o.show(data, table{{fmt.Sprintf(format, args...)}})
}

// batched returns an output that gathers its writes, for a long run of results.
func (o output) batched() (_ output, flush func() error) {
	buffer := bufio.NewWriter(o.w)
	return output{buffer, o.json}, buffer.Flush
}

// names prints one a line, for scripts.
func (o output) names(names []string) error {
	var t table
	for _, name := range names {
		t.add(name)
	}
	return o.show(nil, t)
}

// A row is an item of a list, which with --json prints as itself.
type row interface{ cells() []string }

// list prints items as they come: a line of JSON each, or else a table that is aligned a page at a time.
// The items before a failure are printed too.
func list[T row](o output, items iter.Seq2[T, error], heading ...string) error {
	const pageRows = 1000
	page := newTable(heading...)
	flush := func() (err error) {
		if !o.json {
			err, page = o.show(nil, page), page[:0]
		}
		return err
	}
	empty := true
	for item, err := range items {
		switch {
		case err != nil && empty:
		case err != nil:
			_ = flush() // The first failure is the one to report.
		case o.json:
			err = o.writeJSON(item)
		default:
			if page.add(item.cells()...); len(page) == pageRows {
				err = flush()
			}
		}
		if empty = false; err != nil {
			return err
		}
	}
	return flush()
}

// all is a source for [list] that cannot fail.
func all[T any](items []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}

// viewed converts a source's items, and ends it at its first error, or after limit items unless that is zero.
func viewed[T, V any](items iter.Seq2[T, error], limit int, view func(T) V) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) {
		n := 0
		for item, err := range items {
			if err != nil {
				yield(*new(V), err)
				return
			}
			if n++; !yield(view(item), nil) || n == limit {
				return
			}
		}
	}
}

// encodeJSON returns one line, in which <, > and & stand as they are.
func encodeJSON(data any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(data)
	return encoded.Bytes(), err
}

func (o output) writeJSON(data any) error {
	encoded, err := encodeJSON(data)
	if err != nil {
		return err
	}
	// JSON may hold DEL, C1 controls and direction marks raw; escaped, they decode to the same text.
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r != '\n' && isControl(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	_, err = o.w.Write(safe)
	return err
}

// printable writes control characters, and bytes that are not UTF-8, as Go escapes.
func printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, n := utf8.DecodeRuneInString(text)
		if isControl(r) || r == utf8.RuneError && n == 1 {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:n]), `"`))
		} else {
			b.WriteString(text[:n])
		}
		text = text[n:]
	}
	return b.String()
}

func isControl(r rune) bool {
	return (r < ' ' || r > '~') && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// preview shortens text to fit a table's cell.
func preview(text string) string {
	const width = 60
	if short := fmt.Sprintf("%.*s", width, text); short != text {
		return short + "..."
	}
	return orDash(text)
}

func orDash(text string) string { return cmp.Or(text, "-") }

func joined(names []string) string { return orDash(strings.Join(names, ", ")) }

func size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func count[N int | int64](n N) string { return humanize.Comma(int64(n)) }

// counted returns "1 queue" or "8 queues".
func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

// plain formats a number that users type back, such as an offset.
func plain[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func localTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime + ".000")
}
