package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
)

func maxSizeFlag() cli.Flag {
	return &cli.StringFlag{Name: "max-size", Value: "4MiB", Usage: "the largest body's `SIZE`; match the brokers' maxMessageSize"}
}

func sendCommand() command {
	return command{
		name: "send", args: "TOPIC [BODY...]", summary: "send each BODY, or a file, or else standard input", run: send,
		details: "A file is one message, byte for byte, unless --lines or --jsonl splits it. Then it is read through once before\n" +
			"anything is sent, so a malformed one sends nothing; a pipe is sent as it comes. Sending stops at a failure,\n" +
			"and the error says how many messages were stored.",
		flags: []cli.Flag{
			fileFlag("read this `FILE`"),
			toggle("lines", "send each line that is not blank as a message"),
			toggle("jsonl", "send each JSON object as a message; its fields beat the flags"),
			option("tag", "the `TAG` by which consumers filter"),
			repeatable("key", "a `KEY` by which the message can be found"),
			repeatable("property", "a property, as `NAME=VALUE`"),
			option("order-key", "messages with the same `KEY` stay in order"),
			option("dedup-key", "the topic drops a later message with this `KEY`, within its window"),
			option("delay", "deliver after this `DURATION`"),
			option("at", "deliver at this `DATE`"),
			maxSizeFlag(),
		},
		examples: []string{
			"orders hello --tag paid --key order-1042 --property region=eu", "reminders ping --delay 30m",
			"orders --lines --file orders.txt", "orders-copy --jsonl < orders.jsonl",
		},
	}
}

func send(s *session) error {
	f := s.flags()
	in := input{
		maxBody: value(f, "max-size", parseSize),
		template: client.Message{
			Topic: s.arg(0), Tag: s.cli.String("tag"), Keys: s.cli.StringSlice("key"), Properties: f.pairs("property"),
			OrderKey: s.cli.String("order-key"), DedupKey: s.cli.String("dedup-key"),
			Delay: value(f, "delay", parseDuration), DeliverAt: value(f, "at", parseDate),
		},
	}
	f.exclusive("lines", "jsonl")
	f.exclusive("delay", "at")
	if f.err != nil {
		return f.err
	}
	split, bulk := in.whole, s.cli.Bool("lines") || s.cli.Bool("jsonl")
	if s.cli.Bool("lines") {
		split = in.lines
	} else if bulk {
		split = in.objects
	}
	bodies := s.cli.Args().Tail()
	switch {
	case in.template.DedupKey != "" && (bulk || len(bodies) > 1):
		return usagef("with one --dedup-key, all but the first message would be dropped; give each a dedupKey with --jsonl")
	case len(bodies) > 0 && (bulk || s.cli.IsSet("file")):
		return usagef("give bodies as arguments, or --file, --lines and --jsonl, not both")
	case len(bodies) > 0:
		return s.sendAll(in.arguments(bodies), len(bodies), false)
	}

	source, file, err := s.openInput()
	if err != nil {
		return err
	}
	defer source.Close()
	total := 0
	if bulk && file != nil {
		if total, err = check(file, split); err != nil {
			return fmt.Errorf("%w; nothing was sent", err)
		}
	}
	return s.sendAll(split(source), total, bulk)
}

// openInput returns --file or standard input, and as the second result the same if it can be read twice.
func (s *session) openInput() (io.ReadCloser, io.ReadSeeker, error) {
	name := s.cli.String("file")
	if name == "" || name == "-" {
		if file, ok := s.stdin.(*os.File); ok && isRegular(file) {
			return io.NopCloser(file), file, nil
		}
		if s.terminal.stdin {
			s.notef("Reading from the terminal; Ctrl-D ends the input.")
		}
		return s.input(), nil, nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, nil, err
	}
	if !isRegular(file) {
		return file, nil, nil
	}
	return file, file, nil
}

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// check counts a file's messages, and rewinds it.
func check(file io.ReadSeeker, split func(io.Reader) outgoings) (total int, _ error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	for _, err := range split(file) {
		if total++; err != nil {
			return 0, err
		}
	}
	_, err = file.Seek(start, io.SeekStart)
	return total, err
}

type receiptView struct {
	Input     string `json:"input,omitempty"`
	ID        string `json:"id,omitempty"`
	Queue     string `json:"queue"`
	Offset    *int64 `json:"offset,omitempty"`
	Duplicate bool   `json:"duplicate,omitempty"`
}

func (s *session) printReceipt(origin string, r client.Receipt) error {
	view, where := receiptView{Input: origin, ID: r.ID, Queue: queueName(r.Queue), Duplicate: r.Duplicate}, "waiting for its time"
	if r.Offset != client.NoOffset {
		view.Offset, where = &r.Offset, "at "+placeName(r.Queue, r.Offset)
	}
	if r.Duplicate {
		return s.out.say(view, "Dropped as a duplicate of the message %s.", where)
	}
	return s.out.say(view, "Stored %s, %s.", r.ID, where)
}

// A ledger counts the outcomes of sends, which are reported from two goroutines.
type ledger struct {
	mu                         sync.Mutex
	stored, duplicates, failed int
	failure                    error // The first, unless a later one has an unknown outcome.
}

func (l *ledger) fail(err error) {
	if l.failure == nil || errors.Is(err, client.ErrOutcomeUnknown) && !errors.Is(l.failure, client.ErrOutcomeUnknown) {
		l.failure = err
	}
}

// sendAll sends without waiting for each answer. Total is zero if it is unknown. Quiet prints a sum instead of receipts.
func (s *session) sendAll(messages outgoings, total int, quiet bool) error {
	var l ledger
	bar := s.startProgress()
	begun := 0
	// An interrupt begins no more sends, but cuts none short: each has its own timeout, and the counts must be final.
	ctx := context.WithoutCancel(s.ctx)
	var stopped error
	for m, err := range messages {
		if s.ctx.Err() != nil {
			err = errInterrupted
		}
		if stopped = err; err != nil {
			break
		}
		s.client.SendAsync(ctx, m.Message, func(r client.Receipt, err error) {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.record(m.origin, r, err); err == nil && (!quiet || s.out.json) {
				l.fail(s.printReceipt(m.origin, r))
			}
		})
		if begun++; quiet {
			bar.count(begun, "message", share(begun, total))
		}
		if l.stopped() {
			break
		}
	}
	_ = s.client.Flush(ctx)
	bar.end()

	switch failure := cmp.Or(l.failure, stopped); {
	case failure != nil && (begun > 1 || l.stored > 0):
		return fmt.Errorf("%w; of the first %s, %s", failure, counted(begun, "message"), l.summary())
	case failure != nil:
		return failure
	case begun == 0:
		return errors.New("the input holds no message")
	case quiet && !s.out.json:
		return s.out.say(nil, "Sent %s: %s.", counted(begun, "message"), l.summary())
	}
	return nil
}

func share(done, total int) float64 {
	if total == 0 {
		return -1
	}
	return float64(done) / float64(total)
}

func (l *ledger) record(origin string, r client.Receipt, err error) {
	switch {
	case err != nil:
		if l.failed++; origin != "" {
			err = fmt.Errorf("%s: %w", origin, err)
		}
		l.fail(err)
	case r.Duplicate:
		l.duplicates++
	default:
		l.stored++
	}
}

func (l *ledger) stopped() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure != nil
}

func (l *ledger) summary() string {
	text := count(l.stored) + " stored"
	if l.duplicates > 0 {
		text += ", " + count(l.duplicates) + " dropped as duplicates"
	}
	if l.failed > 0 {
		text += ", " + count(l.failed) + " failed"
	}
	return text
}
