package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

func exportCommand() command {
	return command{
		name: "export", args: "TOPIC", summary: "write a range of a topic as JSON Lines, for import", run: export,
		details: "It writes one queue after another, each in order. It fails while a broker group that has the topic is down,\n" +
			"and a file appears only once it is complete.",
		flags: append(periodFlags("stored"),
			fileFlag("write this `FILE`, and not standard output"),
			repeatable("from", "only the queues of such places, from this `PLACE` on"),
			repeatable("to", "only the queues of such places, up to but without this `PLACE`"),
			repeatable("queue", "only this `QUEUE`"),
			repeatable("tag", "only messages with this `TAG`"),
			option("sql", "only messages that meet this SQL92 `CONDITION`"),
			toggle("force", "replace the file without asking"),
		),
		examples: []string{`orders --since "2026-01-31 09:00" --until "2026-01-31 09:30" --file lost.jsonl`, "orders --from broker-a/0@12 --to broker-a/0@40"},
	}
}

// A stretch is the offsets of a queue that an export covers.
type stretch struct {
	queue     client.Queue
	from, end int64
}

type exportView struct {
	Topic    string `json:"topic"`
	File     string `json:"file"`
	Messages int    `json:"messages"`
}

func export(s *session) error {
	f := s.flags()
	r := client.Range{Topic: s.arg(0), Tags: s.cli.StringSlice("tag"), SQL: s.cli.String("sql")}
	r.Since, r.Until = f.period()
	f.exclusive("since", "from")
	f.exclusive("until", "to")
	f.exclusive("queue", "from")
	f.exclusive("queue", "to")
	f.exclusive("tag", "sql")
	if f.err != nil {
		return f.err
	}
	stretches, err := s.stretchesOf(r)
	if err != nil {
		return err
	}
	view := exportView{Topic: r.Topic, File: s.cli.String("file")}
	var damage error // A body that cannot be decompressed, or a message that has gone, must not hide the rest.
	write := func(w io.Writer) (err error) {
		view.Messages, err = s.writeStretches(w, r, stretches, func(err error) { damage = cmp.Or(damage, err) })
		return err
	}
	if view.File == "" || view.File == "-" {
		return cmp.Or(write(s.stdout), damage)
	}
	if err := s.replaceFile(view.File, write); err != nil {
		return err
	}
	return cmp.Or(s.out.say(view, "Exported %s to %s.", counted(view.Messages, "message"), view.File), damage)
}

// stretchesOf fixes the ends of all queues before any is read.
func (s *session) stretchesOf(r client.Range) (stretches []stretch, _ error) {
	set, err := s.queuesOf(r.Topic)
	if err != nil {
		return nil, err
	}
	chosen, badQueue := set.named(s.cli.StringSlice("queue"))
	from, badFrom := set.places(s.cli.StringSlice("from")...)
	to, badTo := set.places(s.cli.StringSlice("to")...)
	down, err := s.admin.DownBrokers(s.ctx, r.Topic)
	if err = cmp.Or(err, badQueue, badFrom, badTo); err != nil {
		return nil, err
	}
	if chosen = slices.AppendSeq(slices.AppendSeq(chosen, maps.Keys(from)), maps.Keys(to)); len(down) > 0 && len(chosen) == 0 {
		return nil, fail.With(client.ErrRetriable, "the export would be incomplete; start %s, or choose the other queues with --queue", joined(down))
	}
	for _, q := range set.queues {
		share, _ := shareOn(set.topic, q.Queue.Broker)
		if !slices.Contains(chosen, q.Queue) && (len(chosen) > 0 || q.Queue.ID >= share.ReadQueues) {
			continue
		}
		part := stretch{q.Queue, from[q.Queue], q.End}
		if end, given := to[q.Queue]; given {
			if part.end = min(end, q.End); end < part.from {
				return nil, usagef("--to %s is before its --from", placeName(q.Queue, end))
			}
		}
		if !r.Since.IsZero() {
			part.from, err = s.admin.OffsetAt(s.ctx, q.Queue, r.Since)
		}
		if err == nil && !r.Until.IsZero() {
			part.end, err = s.admin.OffsetAt(s.ctx, q.Queue, r.Until)
		}
		if err != nil {
			return nil, err
		}
		if _, given := from[q.Queue]; q.First > 0 && (given && part.from < q.First || !r.Since.IsZero() && part.from <= q.First) {
			s.notef("Retention has removed what %s held before offset %d.", queueName(q.Queue), q.First)
		}
		if part.from, part.end = max(part.from, q.First), min(part.end, q.End); part.from < part.end {
			stretches = append(stretches, part)
		}
	}
	return stretches, nil
}

func (s *session) writeStretches(w io.Writer, r client.Range, stretches []stretch, damaged func(error)) (written int, _ error) {
	var total, passed int64
	for _, part := range stretches {
		total += part.end - part.from
	}
	buffer, bar := bufio.NewWriterSize(w, 64<<10), s.startProgress()
	defer bar.end()
	watched := w == s.stdout && s.terminal.stdout
	for _, part := range stretches {
		r.Queues, r.Offsets = []client.Queue{part.queue}, map[client.Queue]int64{part.queue: part.from}
		lacking := part.from // The first offset that is not written.
		for d, err := range s.client.Read(s.ctx, r) {
			if d == nil {
				return written, err
			}
			if d.Offset >= part.end {
				break
			}
			if damaged(err); d.Offset == lacking {
				lacking++
			}
			if err := (output{w: buffer}).writeJSON(viewDelivery(d)); err != nil {
				return written, err
			}
			if written++; !watched {
				bar.count(written, "message", float64(passed+d.Offset-part.from)/float64(total))
			}
		}
		if passed += part.end - part.from; lacking < part.end {
			damaged(s.stillKept(part.queue, lacking))
		}
	}
	return written, buffer.Flush()
}

// stillKept fails if retention has removed an offset, since a read passes over those without a word.
func (s *session) stillKept(q client.Queue, offset int64) error {
	first, err := s.admin.OffsetAt(s.ctx, q, time.UnixMilli(1))
	if err == nil && first > offset {
		err = fmt.Errorf("retention removed what %s held before offset %d while it was read, so the export may be incomplete", queueName(q), first)
	}
	return err
}

// replaceFile gives a file its name once all of it is on the disk, so that a part cannot pass for the whole.
func (s *session) replaceFile(name string, write func(io.Writer) error) error {
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return usagef("%s is no ordinary file; leave out --file, and redirect the output", name)
	default:
		if err := s.confirm(fmt.Sprintf("replace %s, which has %s", name, size(info.Size()))); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(fmt.Sprintf("%s.%d.part", name, os.Getpid()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
