package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/tools/internal/reconcile"
)

func reconcileCommand() command {
	return command{
		name: "reconcile", args: "TOPIC...", summary: "check a list of keys for those missing, repeated or not consumed", run: reconcileKeys,
		details: "Each key should have one message in all the topics together; one that was forwarded among them counts once.\n" +
			"The exit code is 10 if any key has not, or if a group has not consumed it.",
		flags: []cli.Flag{
			fileFlag("read the keys from this `FILE`, and not from standard input"),
			option("column", "the input is CSV, and its header has this `NAME` above the keys; without a header, give a number from 1"),
			repeatable("group", "check only this consumer `GROUP`, and not all that read the topics; may be repeated"),
		},
		examples: []string{"orders --file keys.txt", "orders orders-wide --group billing --file paid.csv --column order_id"},
	}
}

func reconcileKeys(s *session) error {
	source, file, err := s.openInput()
	if err != nil {
		return err
	}
	defer source.Close()
	column, total := s.cli.String("column"), 0
	if file != nil {
		if total, err = countKeys(file, column); err != nil {
			return err
		}
	}
	bar := s.startProgress()
	out, flush := s.out.batched()
	options := reconcile.Options{Topics: splitLists(s.cli.Args().Slice()), Groups: splitLists(s.cli.StringSlice("group"))}
	options.Progress = func(t reconcile.Totals) {
		share := -1.0
		if total > 0 {
			share = float64(t.Keys) / float64(total)
		}
		if t.Clean < t.Keys {
			bar.end()
			_ = flush() // A failure stays, and the last flush reports it.
		}
		bar.count(t.Keys, "key", share)
	}
	totals, err := reconcile.Run(s.ctx, s.admin, options, reconcile.Keys(text(source), column), func(f reconcile.Finding) error {
		bar.end()
		return out.say(f, "%-10s  %s  %s", f.Problem, f.Key, f.Detail)
	})
	bar.end()
	if err := cmp.Or(err, flush()); err != nil {
		return err
	}
	if totals.Keys == 0 { // An export that failed must not pass for a clean bill.
		return usagef("the input has no keys")
	}
	err = s.out.say(totals, "%s: %s clean, %s missing, %s repeated, %s unconsumed.",
		counted(totals.Keys, "key"), count(totals.Clean), count(totals.Missing), count(totals.Repeated), count(totals.Unconsumed))
	if err == nil && totals.Clean < totals.Keys {
		return exitError{exitProblems, fmt.Sprintf("%s of the keys did not reconcile; mqadmin trace tells the story of each", count(totals.Keys-totals.Clean))}
	}
	return err
}

// countKeys reads a file through, so that a mistake in it shows at once, and then goes back.
func countKeys(file io.ReadSeeker, column string) (n int, _ error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	for _, err := range reconcile.Keys(text(file), column) {
		if n++; err != nil {
			return 0, err
		}
	}
	_, err = file.Seek(start, io.SeekStart)
	return n, err
}
