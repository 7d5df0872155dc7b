package main

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// A flagReader converts flags' values and keeps the first mistake, so that a command checks once for all of them.
type flagReader struct {
	*session
	err error
}

func (s *session) flags() *flagReader { return &flagReader{session: s} }

// optional returns a flag's value, or nil if the flag is absent or malformed.
func optional[T any](f *flagReader, flag string, parse func(string) (T, error)) *T {
	text := f.cli.String(flag)
	if text == "" {
		return nil
	}
	v, err := parse(text)
	if err != nil {
		f.refuse(flag, text, err)
		return nil
	}
	return &v
}

// value is [optional] with the zero value for nil.
func value[T any](f *flagReader, flag string, parse func(string) (T, error)) (v T) {
	if given := optional(f, flag, parse); given != nil {
		v = *given
	}
	return v
}

func (f *flagReader) refuse(flag, text string, err error) {
	if f.err == nil {
		f.err = usagef("--%s %q: %v", flag, text, err)
	}
}

// pairs reads a repeated flag of the form name=value.
func (f *flagReader) pairs(flag string) map[string]string {
	all := map[string]string{}
	for _, pair := range f.cli.StringSlice(flag) {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			f.refuse(flag, pair, errors.New("write NAME=VALUE"))
		}
		all[name] = value
	}
	return all
}

// period reads --since and --until.
func (f *flagReader) period() (since, until time.Time) {
	since, until = value(f, "since", parseMoment), value(f, "until", parseMoment)
	if !until.IsZero() && until.Before(since) {
		f.refuse("until", f.cli.String("until"), errors.New("that is before --since"))
	}
	return since, until
}

// exclusive refuses more than one of the flags.
func (f *flagReader) exclusive(flags ...string) {
	var given []string
	for _, flag := range flags {
		if f.cli.IsSet(flag) {
			given = append(given, "--"+flag)
		}
	}
	if len(given) > 1 && f.err == nil {
		f.err = usagef("%s cannot go together", strings.Join(given, " and "))
	}
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, errors.New("write a whole number, 1 or more")
	}
	return n, nil
}

func parseSize(text string) (int, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || n < 1 || n > 1<<30 {
		return 0, errors.New("write a size such as 512KiB or 8MiB")
	}
	return int(n), nil
}

const day = 24 * time.Hour

var leadingDays = regexp.MustCompile(`^(\d{1,4})d(\d.*)?$`)

// parseDuration is [time.ParseDuration] with days, and without negative values.
func parseDuration(text string) (time.Duration, error) {
	days := 0
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		days, _ = strconv.Atoi(match[1])
		text = "0s" + match[2]
	}
	rest, err := time.ParseDuration(text)
	if total := time.Duration(days)*day + rest; err == nil && total >= 0 {
		return total, nil
	}
	return 0, errors.New("write a duration such as 500ms, 30s, 15m, 1h30m or 7d")
}

// formatDuration undoes parseDuration.
func formatDuration(d time.Duration) string {
	if d >= day {
		return plain(int64(d/day)) + "d" + strings.TrimPrefix(formatDuration(d%day), "0s")
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

var errDate = errors.New("write 2026-01-31T09:30:00Z, or in local time 2026-01-31 09:30:00 or 2026-01-31")

func parseDate(text string) (time.Time, error) {
	for _, layout := range []string{"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z0700", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		// The zero time would mean that none was given.
		if t, err := time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), time.Local); err == nil && !t.IsZero() {
			return t, nil
		}
	}
	return time.Time{}, errDate
}

// parseMoment reads a date, or an age.
func parseMoment(text string) (time.Time, error) {
	// A bare 0 is more likely meant as an offset, or as the beginning, than as now.
	if age, err := parseDuration(strings.TrimPrefix(text, "-")); err == nil && text != "0" {
		return time.Now().Add(-age), nil
	}
	t, err := parseDate(text)
	if err != nil {
		err = errors.New(err.Error() + ", or an age such as 15m")
	}
	return t, err
}
