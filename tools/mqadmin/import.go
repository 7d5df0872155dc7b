package main

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/backlog"
)

// maxExpanded is the SDK's bound on a body that is stored compressed.
const maxExpanded = 64 << 20

func importCommand() command {
	return command{
		name: "import", args: "TOPIC", summary: "send the messages of an export, each once and with its id", run: runImport,
		details: "It takes what send --jsonl takes, and checks all of it before anything is sent. The topic remembers how far it\n" +
			"has come, so the same command finishes an import that was interrupted, and after that sends nothing.",
		flags: []cli.Flag{
			fileFlag("read this `FILE`, and not standard input"),
			orderFlag(),
			option("name", "count it as an import of its own under this `NAME`, to send a file once more"),
			maxSizeFlag(), dryRunFlag(),
		},
		examples: []string{"orders --file lost.jsonl --dry-run", "orders --context standby < lost.jsonl"},
	}
}

type importView struct {
	Topic  string `json:"topic"`
	DryRun bool   `json:"dryRun"`
	backlog.Counts
}

func runImport(s *session) error {
	f := s.flags()
	job := backlog.Import{
		To: s.topicHere(s.arg(0)), Name: s.cli.String("name"),
		Order: value(f, "order-by", backlog.ParseOrder), MaxBody: value(f, "max-size", parseSize),
	}
	if f.err != nil {
		return f.err
	}
	source, file, err := s.openInput()
	if err != nil {
		return err
	}
	defer source.Close()
	if file == nil { // A pipe cannot be read twice.
		kept, err := keep(source)
		if err != nil {
			return err
		}
		defer kept.Close()
		file = kept
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}

	view := importView{Topic: job.To.Name, DryRun: s.cli.Bool("dry-run")}
	checking, sending := s.startProgress(), copyProgress{}
	in := input{maxBody: max(job.MaxBody, maxExpanded), template: client.Message{Properties: map[string]string{}}}
	job.Messages = in.imported(file, start, func(read int) {
		if sending.bar == nil {
			checking.count(read, "checked message", -1)
		}
	})
	job.Progress = sending.show
	job.Approve = func(plan backlog.Counts) error {
		checking.end()
		if view.Counts = plan; view.DryRun {
			return cmp.Or(s.out.say(view, "This would send %s of %s to %s.",
				count(plan.Messages-plan.Earlier), counted(plan.Messages, "message"), view.Topic), errDryRun)
		}
		sending.start(s)
		return nil
	}
	view.Counts, err = job.Run(s.ctx)
	checking.end()
	if sending.end(); err != nil {
		return copyFailure(err, view.Counts)
	}
	return s.out.show(view, countsSummary("Imported", view.Topic, view.Counts))
}

// keep copies a stream into a file that has no name, so that nothing is left of it however the program ends.
func keep(r io.Reader) (*os.File, error) {
	file, err := os.CreateTemp("", "mqadmin-import-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // Windows refuses, and the file stays.
	if _, err = io.Copy(file, r); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// imported reads a file's objects from the start each time.
func (in input) imported(file io.ReadSeeker, start int64, progress func(read int)) iter.Seq2[backlog.Message, error] {
	return func(yield func(backlog.Message, error) bool) {
		if _, err := file.Seek(start, io.SeekStart); err != nil {
			yield(backlog.Message{}, err)
			return
		}
		read := 0
		for m, err := range in.objects(file) {
			message := backlog.Message{Message: m.Message, Origin: m.origin, ID: m.was.id, Flag: m.was.flag, SentAt: m.was.sentAt}
			if err == nil && m.was.queue != "" {
				slash := strings.LastIndexByte(m.was.queue, '/')
				number, malformed := strconv.ParseUint(m.was.queue[slash+1:], 10, 31)
				if message.Queue = (client.Queue{Broker: m.was.queue[:max(slash, 0)], ID: int(number)}); slash < 1 || malformed != nil {
					err = fmt.Errorf("%s: queue is %q; write one such as broker-a/0, or leave it out", m.origin, m.was.queue)
				}
			}
			read++
			if progress(read); !yield(message, err) || err != nil {
				return
			}
		}
	}
}
