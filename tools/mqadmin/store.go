package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/broker/offline"
	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func storeCommands() command {
	return command{name: "store", summary: "verify, dump and repair the store of a stopped broker", stores: true, verbs: []command{{
		name: "verify", args: "STORE", summary: "check every file of a store, and change none", run: verifyStore, offline: true,
		details:  "It exits with 0 if the store is sound or has only a torn tail, 6 if caches are damaged, and 7 if the log is.",
		examples: []string{"/var/lib/perigeemq/store"},
	}, {
		name: "dump", args: "STORE", summary: "print the entries and facts of a store's log", run: dumpStore, offline: true,
		details: "It goes on past damage, which it always prints, and then exits with 7. With --json it prints whole bodies, as stored.\n" +
			"The kinds are " + strings.Join(offline.Kinds(), ", ") + ".",
		flags: []cli.Flag{
			option("from", "begin at this `POSITION` in the log"), option("to", "end before this `POSITION`"),
			option("topic", "only the facts about this `TOPIC`"), repeatable("kind", "only the items of this `KIND`"), limitFlag(),
		},
		examples: []string{"/var/lib/perigeemq/store --from 1048576 --limit 20", "/var/lib/perigeemq/store --topic orders --kind message --json"},
	}, {
		name: "repair", args: "STORE", summary: "rebuild caches, cut a torn tail, and keep all that is sound of a damaged log", run: repairStore, offline: true,
		details: "It asks before it touches a damaged log, and copies what it removes to the store's folder damaged. Run it as the\n" +
			"broker's user. If it is cut short, run it again. A replica with a damaged log is refused: empty its store instead.",
		flags:    guarded(toggle("alone", "repair a replica's log all the same, and make it a lone broker's")),
		examples: []string{"/var/lib/perigeemq/store --dry-run"},
	}}}
}

// missing gives the error of a folder that is not there its exit code.
func missing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fail.With(client.ErrNotFound, "%v", err)
	}
	return err
}

// bytes shows how many bytes of a job are done.
func (p *progress) bytes(done, total int64) {
	if p.due() {
		p.draw(float64(done)/float64(max(total, 1)), size(done)+" of "+size(total))
	}
}

// findingTables returns no table if there is no finding.
func findingTables(r offline.Report) []table {
	if len(r.Findings) == 0 {
		return nil
	}
	t := newTable("FOUND", "FILE", "POSITION", "BYTES", "WHAT")
	for _, f := range r.Findings {
		t.add(f.Severity.String(), f.File, plain(f.Position), count(f.Bytes), f.What)
	}
	if r.Omitted > 0 {
		t.add("and " + count(r.Omitted) + " more")
	}
	return []table{t}
}

func logSettings(r offline.Report) []setting {
	return []setting{
		{"Log", fmt.Sprintf("positions %d to %d, %s", r.Start, r.End, size(r.End-r.Start))},
		{"Entries", count(r.Entries)}, {"Messages", count(r.Messages)}, {"Last written", localTime(r.Last)},
	}
}

func verifyStore(s *session) error {
	bar, dir := s.startProgress(), s.arg(0)
	report, err := offline.Verify(s.ctx, dir, bar.bytes)
	if bar.end(); err != nil {
		return missing(err)
	}
	summary := settingsTable(append(logSettings(report), setting{"Verdict", report.Verdict.String()})...)
	if err := s.out.show(report, append(findingTables(report), summary)...); err != nil {
		return err
	}
	repair := shellLine("mqadmin", "store", "repair", dir)
	switch {
	case report.Verdict == offline.DamagedCaches:
		return exitError{exitDamagedCaches, "no message is lost; to put it right, run: " + repair}
	case report.Verdict == offline.DamagedLog && report.Replicas > 1:
		return exitError{exitDamagedLog, "the log is damaged; empty the store and start the broker, which then copies the leader's"}
	case report.Verdict == offline.DamagedLog:
		return exitError{exitDamagedLog, "the log is damaged; to see what that costs, run: " + repair + " --dry-run"}
	case report.Verdict == offline.Incomplete:
		return exitError{exitIncomplete, report.Findings[0].What}
	}
	return nil
}

type itemView struct {
	offline.Item
	Text       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"bodyBase64,omitempty"` // For a body that is not UTF-8.
}

func parsePosition(text string) (int64, error) {
	position, err := strconv.ParseInt(text, 10, 64)
	if err != nil || position < 0 {
		return 0, errors.New("write a position in the log, such as 1048576")
	}
	return position, nil
}

func (s *session) selection() (_ offline.Selection, limit int, _ error) {
	f := s.flags()
	selection := offline.Selection{From: value(f, "from", parsePosition), To: value(f, "to", parsePosition), Topic: s.cli.String("topic")}
	if s.cli.IsSet("to") && selection.To <= selection.From {
		f.refuse("to", s.cli.String("to"), errors.New("that is not after --from"))
	}
	for _, kinds := range s.cli.StringSlice("kind") {
		for kind := range strings.SplitSeq(kinds, ",") {
			if selection.Kinds = append(selection.Kinds, kind); !slices.Contains(offline.Kinds(), kind) {
				f.refuse("kind", kind, errors.New("there is "+strings.Join(offline.Kinds(), ", ")))
			}
		}
	}
	limit = value(f, "limit", parseCount)
	return selection, limit, f.err
}

func dumpStore(s *session) (err error) {
	selection, limit, err := s.selection()
	if err != nil {
		return err
	}
	out, flush := s.out.batched()
	defer func() { err = errors.Join(err, flush()) }()
	var damage error
	for item, err := range viewed(offline.Dump(s.ctx, s.arg(0), selection), limit, viewItem) {
		if err == nil {
			err = item.print(out)
		}
		if err != nil {
			return missing(err)
		}
		if item.Damage {
			damage = exitError{exitDamagedLog, "the log is damaged; see: " + shellLine("mqadmin", "store", "verify", s.arg(0))}
		}
	}
	return damage
}

func viewItem(item offline.Item) itemView {
	switch {
	case item.Body == nil:
		return itemView{Item: item}
	case utf8.Valid(item.Body):
		return itemView{Item: item, Text: new(string(item.Body))}
	}
	return itemView{Item: item, BodyBase64: item.Body}
}

func (v itemView) print(out output) error {
	if out.json {
		return out.writeJSON(v)
	}
	line := fmt.Appendf(nil, "%-12d %-23s %-13s", v.Position, localTime(v.Time), v.Kind)
	if v.Deleted {
		line = append(line, " deleted"...)
	}
	if v.Salvaged {
		line = append(line, " salvaged"...)
	}
	for _, field := range v.Fields {
		line = fmt.Appendf(line, " %s=%s", field.Name, field.Value)
	}
	if v.Body != nil {
		line = fmt.Appendf(line, " body=%s", preview(string(v.Body)))
	}
	return out.show(nil, table{{string(line)}})
}
