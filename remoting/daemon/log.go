package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/rs/zerolog"
	"golang.org/x/term"
)

// logSettings are the settings that every program has.
type logSettings struct {
	Level  logLevel  `key:"logLevel" help:"Least level that is logged: debug, info, warn or error."`
	Format logFormat `key:"logFormat" help:"Form of the log on standard error: console, json, or auto for console on a terminal and json elsewhere."`
}

func defaultLogSettings() logSettings {
	return logSettings{Level: logLevel{zerolog.InfoLevel}, Format: formatAuto}
}

type logLevel struct{ zerolog.Level }

func (l *logLevel) UnmarshalText(text []byte) error {
	for level := zerolog.DebugLevel; level <= zerolog.ErrorLevel; level++ {
		if strings.EqualFold(string(text), level.String()) {
			l.Level = level
			return nil
		}
	}
	return errors.New("want debug, info, warn or error")
}

type logFormat string

const (
	formatAuto    logFormat = "auto"
	formatConsole logFormat = "console"
	formatJSON    logFormat = "json"
)

func (f logFormat) MarshalText() ([]byte, error) { return []byte(f), nil }

func (f *logFormat) UnmarshalText(text []byte) error {
	switch *f = logFormat(strings.ToLower(string(text))); *f {
	case formatAuto, formatConsole, formatJSON:
		return nil
	}
	return errors.New("want auto, console or json")
}

func (s logSettings) logger(out io.Writer) zerolog.Logger {
	file, isFile := out.(*os.File)
	onTerminal := isFile && term.IsTerminal(int(file.Fd()))
	out = zerolog.SyncWriter(wideControlEscaper{out})
	if s.Format == formatConsole || s.Format == formatAuto && onTerminal {
		out = zerolog.NewConsoleWriter(func(w *zerolog.ConsoleWriter) {
			w.Out, w.NoColor, w.TimeFormat = out, !onTerminal, time.TimeOnly+".000"
			// The console writer quotes fields, but prints the message as it is.
			w.FormatPrepare = func(event map[string]any) error {
				if message, ok := event[zerolog.MessageFieldName].(string); ok {
					event[zerolog.MessageFieldName] = printable(message)
				}
				return nil
			}
		})
	}
	return zerolog.New(out).Level(s.Level.Level).Hook(zerolog.HookFunc(stampMilliseconds))
}

// stampMilliseconds is finer than zerolog's own timestamp, whose format is a global. An election takes less than a second.
func stampMilliseconds(e *zerolog.Event, _ zerolog.Level, _ string) {
	e.Str(zerolog.TimestampFieldName, time.Now().Format("2006-01-02T15:04:05.000Z07:00"))
}

// A wideControlEscaper escapes the control characters that JSON leaves as they are and terminals obey.
type wideControlEscaper struct{ out io.Writer }

func (w wideControlEscaper) Write(line []byte) (int, error) {
	_, err := io.WriteString(w.out, escapeControls(string(line), unicode.MaxASCII))
	return len(line), err
}

// printable makes text safe for one line of a terminal.
func printable(text string) string { return escapeControls(text, 0) }

func escapeControls(text string, lowest rune) string {
	var escaped strings.Builder
	for _, r := range text {
		if r >= lowest && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
