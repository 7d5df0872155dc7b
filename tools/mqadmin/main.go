// Mqadmin inspects and operates a PerigeeMQ cluster. Its manual is docs/mqadmin.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/term"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/tlsflag"
)

// A process is what the operating system gives the program.
type process struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	terminal       terminals
	getenv         func(string) string
	system         string // As runtime.GOOS names it.
	configDir      string // Empty if the user has none.
	drawAlways     bool   // A progress bar shows every step, for tests.
	unaskFlag      string // What stands for --force in the command that was typed, if another flag does.
}

// terminals says which of the standard streams have a person at their end.
type terminals struct{ stdin, stdout, stderr bool }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the program at once.
	isTerminal := func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
	configDir, _ := os.UserConfigDir()
	p := process{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv, configDir: configDir, system: runtime.GOOS,
		terminal: terminals{isTerminal(os.Stdin), isTerminal(os.Stdout), isTerminal(os.Stderr)},
	}
	os.Exit(int(p.run(ctx, os.Args[1:])))
}

// run carries out one command line.
func (p process) run(ctx context.Context, args []string) exitCode {
	err := p.execute(ctx, args)
	if err == nil {
		return exitOK
	}
	p.notef("mqadmin: %v%s", err, tlsflag.Hint(err))
	return exitCodeOf(err)
}

func (p process) execute(ctx context.Context, args []string) error {
	app := p.newApp()
	if line := splitLine(app, args); len(line.path) == 0 && len(line.operands) > 0 {
		if err := refuseLacking(line.operands[0]); err != nil { // Or else the parser would stumble over its flags.
			return err
		}
	}
	return app.RunContext(ctx, append([]string{app.Name}, flagsFirst(app, args)...))
}

// notef writes a line that is no result, so it goes to standard error.
func (p process) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(p.stderr, printable(fmt.Sprintf(format, args...))) // There is nowhere left to report a failure.
}

// An exitCode tells a script what to do next.
type exitCode int

const (
	exitOK exitCode = iota
	exitFailed
	exitUsage
	exitNotFound
	exitRetriable
	exitUnknown
	exitDamagedCaches
	exitDamagedLog
	exitIncomplete
	exitWarnings
	exitProblems
)

func exitCodeOf(err error) exitCode {
	_, misused := errors.AsType[usageError](err)
	found, hasCode := errors.AsType[exitError](err)
	switch {
	case hasCode:
		return found.code
	case errors.Is(err, client.ErrOutcomeUnknown):
		return exitUnknown
	case errors.Is(err, client.ErrRetriable):
		return exitRetriable
	case misused, errors.Is(err, client.ErrInvalid), errors.Is(err, client.ErrBadFilter):
		return exitUsage
	case errors.Is(err, client.ErrNotFound), errors.Is(err, client.ErrTopicNotFound),
		errors.Is(err, client.ErrGroupNotFound), errors.Is(err, client.ErrQueueNotFound):
		return exitNotFound
	default:
		return exitFailed
	}
}

// A usageError is a mistake in the command line.
type usageError string

func (e usageError) Error() string { return string(e) }

func usagef(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }

// An exitError gives the exit code of what a check has found.
type exitError struct {
	code exitCode
	text string
}

func (e exitError) Error() string { return e.text }
