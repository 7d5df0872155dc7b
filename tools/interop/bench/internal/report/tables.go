package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/perigeemq/perigeemq/tools/interop/bench/internal/product"
)

// peers are the columns of the table of ratios.
var peers = []product.Name{product.RocketMQ, product.Kafka, product.NATS, product.Limit}

// Text returns the tables, in Markdown that also reads well on a terminal.
func (r Results) Text() string {
	return paragraphs(r.preamble(), r.ratios(), r.ourselves(), r.details())
}

func paragraphs(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n")
}

func (r Results) preamble() string {
	var versions []string
	for _, name := range append([]product.Name{product.Perigee}, peers...) {
		if version := r.Versions[name]; version != "" {
			versions = append(versions, name.Title()+" "+version)
		}
	}
	text := fmt.Sprintf("%s, on %s, %s.\nRounds: %d, of up to %g s a run. A figure is their median, and in brackets their range.",
		strings.Join(versions, ", "), r.Machine, r.Started.Format("2 January 2006"), r.Method.Rounds, r.Method.Seconds)
	if r.Method.Smoke {
		text += "\n**This is a smoke run, at a throttled rate. Its figures mean nothing.**"
	}
	return text
}

func (r Results) ratios() string {
	t := table{{"PerigeeMQ over the peer"}}
	for _, peer := range peers {
		t[0] = append(t[0], peer.Title())
	}
	for _, row := range r.Rows {
		var lines table // One for each label.
		for _, v := range row.verdicts() {
			column := slices.Index(peers, v.Over.Product)
			if column < 0 {
				continue
			}
			title := row.Title
			if v.Label != "" {
				title += ": " + v.Label
			}
			i := slices.IndexFunc(lines, func(line []string) bool { return line[0] == title })
			if i < 0 {
				i, lines = len(lines), append(lines, append([]string{title}, make([]string, len(peers))...))
			}
			lines[i][1+column] = number(v.median) + "×" + v.bracket()
			if v.bounded() {
				lines[i][1+column] += fmt.Sprintf("; %s %s", v.bound(), v.outcome())
			}
		}
		t = append(t, lines...)
	}
	return t.String()
}

func (r Results) ourselves() string {
	t := table{{"Against itself", "Measured", "Goal", ""}}
	for _, row := range r.Rows {
		for _, v := range row.verdicts() {
			if !slices.Contains(peers, v.Over.Product) {
				t = append(t, []string{row.Title + ": " + v.Label, v.String(), v.bound(), v.outcome()})
			}
		}
	}
	return t.String()
}

var columns = []struct {
	title  string
	metric Metric
}{
	{"Thousand a second", Rate}, {"Broker CPU, µs", BrokerCPU}, {"Client CPU, µs", ClientCPU},
	{"p50, ms", P50}, {"p99, ms", P99}, {"p99.9, ms", P999}, {"Private MiB", Memory}, {"Device bytes", DeviceBytes},
}

func (r Results) details() string {
	var parts []string
	for _, row := range r.Rows {
		t := table{{""}}
		for _, column := range columns {
			t[0] = append(t[0], column.title)
		}
		var notes []string
		for _, cell := range row.Cells {
			line := []string{cell.String()}
			for _, column := range columns {
				figure := ""
				if values := cell.values(column.metric); len(values) > 0 && slices.Max(values) > 0 {
					figure = spreadOf(values).String()
				}
				line = append(line, figure)
			}
			t, notes = append(t, line), append(notes, cell.note())
		}
		parts = append(parts, "### "+row.Title, row.Durability, t.String(), paragraphs(notes...))
	}
	return paragraphs(parts...)
}

func (c Cell) note() string {
	var refused int64
	for _, run := range c.Runs {
		refused += run.Refused
	}
	switch cold := c.values(ColdRate); {
	case c.Error != "":
		return fmt.Sprintf("**%s failed:** %s", c.Key, c.Error)
	case refused > 0:
		return fmt.Sprintf("%s: %d sends were refused, and are not counted.", c.Key, refused)
	case len(cold) > 0 && cold[0] > 0:
		return fmt.Sprintf("%s: that reader took %s thousand messages a second.", c.Key, spreadOf(cold))
	}
	return ""
}

// A table is lines of cells, of which the first has the headings. All columns but the first are set to the right.
type table [][]string

func (t table) String() string {
	if len(t) < 2 {
		return ""
	}
	lines := make([]string, len(t)+1)
	for column := range t[0] {
		width := 3
		for _, line := range t {
			width = max(width, utf8.RuneCountInString(line[column]))
		}
		rule := strings.Repeat("-", width+1) + ":"
		if column == 0 {
			rule, width = strings.Repeat("-", width+2), -width
		}
		lines[1] += "|" + rule
		for i, line := range t {
			lines[i+min(i, 1)] += fmt.Sprintf("| %*s ", width, line[column])
		}
	}
	return strings.Join(lines, "|\n") + "|"
}
