package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/spool"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func spoolCommands() command {
	return command{name: "spool", summary: "list and replay the sends that an application has spooled", verbs: []command{{
		name: "ls", args: "FOLDER", summary: "list a spool's entries, oldest first", run: listSpool, offline: true,
		details: "The application may be running. With --json it prints the whole messages.",
		flags:   []cli.Flag{limitFlag()}, examples: []string{"/var/lib/shop/spool"},
	}, {
		name: "replay", args: "FOLDER [ENTRY...]", summary: "send the entries that wait, or those set aside", run: replaySpool,
		details: "A running application sends its waiting entries itself, so that is refused. Those that met a final error are\n" +
			"set aside, and go only when named or with --set-aside, after whatever was sent meanwhile.",
		flags:    []cli.Flag{toggle("set-aside", "send all the entries that are set aside, instead of those that wait"), maxSizeFlag()},
		examples: []string{"/var/lib/shop/spool --set-aside"},
	}, {
		name: "rm", args: "FOLDER [ENTRY...]", summary: "delete the entries that are set aside, or the named ones among them",
		flags: guarded(), run: discardSpooled, offline: true, examples: []string{"/var/lib/shop/spool --dry-run"},
	}}}
}

type entryView struct {
	messageView
	Entry string `json:"entry"`
	State string `json:"state"`
}

func viewEntry(e spool.Entry) entryView {
	view := entryView{viewMessage(e.Message), e.ID, "waiting"}
	view.SentAt, view.LastError = e.Time, e.Error
	if e.Damaged {
		view.State = "damaged"
	} else if e.SetAside {
		view.State = "set aside"
	}
	return view
}

func (v entryView) cells() []string {
	return []string{v.Entry, localTime(v.SentAt), v.State, orDash(v.Topic), preview(joined(v.Keys)), size(int64(len(v.body))), orDash(v.LastError)}
}

func listSpool(s *session) error {
	f := s.flags()
	limit := value(f, "limit", parseCount)
	if f.err != nil {
		return f.err
	}
	return list(s.out, viewed(spool.List(s.arg(0)), limit, viewEntry), "ENTRY", "SENT", "STATE", "TOPIC", "KEYS", "SIZE", "LAST ERROR")
}

type replayView struct {
	Sent     int `json:"sent"`
	SetAside int `json:"setAside"`
	Waiting  int `json:"waiting"`
}

func replaySpool(s *session) (err error) {
	var result spool.Result
	folder, entries := s.arg(0), s.cli.Args().Tail()
	stop := s.showBusy("Sending")
	if len(entries) > 0 || s.cli.Bool("set-aside") {
		result, err = spool.ReplaySetAside(s.ctx, s.client, folder, entries...)
	} else {
		result, err = spool.Replay(s.ctx, s.client, folder)
	}
	if stop(); err != nil && result == (spool.Result{}) {
		return err
	}
	if err == nil && result.SetAside > 0 {
		err = fmt.Errorf("%s met a final error; see it with: %s", counted(result.SetAside, "message"), shellLine("mqadmin", "spool", "ls", folder))
	}
	return cmp.Or(err, s.out.say(replayView(result), "Sent %s; %s set aside, %s still waiting.",
		counted(result.Sent, "message"), count(result.SetAside), count(result.Waiting)))
}

func discardSpooled(s *session) error {
	folder, named := s.arg(0), s.cli.Args().Tail()
	var chosen []string // By id, so that what is set aside while the question stands is kept.
	for e, err := range spool.List(folder) {
		if err != nil {
			return err
		}
		if e.SetAside && (len(named) == 0 || slices.Contains(named, e.ID)) {
			chosen = append(chosen, e.ID)
		}
	}
	for _, id := range named {
		if !slices.Contains(chosen, id) {
			return fail.With(client.ErrNotFound, "%s has no entry %q that is set aside", folder, id)
		}
	}
	if len(chosen) == 0 {
		return s.out.say(tally{}, "No entry is set aside.")
	}
	if err := s.approve(fmt.Sprintf("delete %s that never reached a broker", counted(len(chosen), "message"))); err != nil {
		return err
	}
	n, err := spool.Discard(folder, chosen...)
	if err != nil {
		return fmt.Errorf("stopped after %s: %w", counted(n, "message"), err)
	}
	return s.out.say(tally{n}, "Deleted %s.", counted(n, "message"))
}
