package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
)

// A Foreign is a key that the files of Apache RocketMQ's servers may have, and whose promise needs a look.
type Foreign[T any] struct {
	Key string
	// Check returns nil if a server with cfg keeps the promise of a value, which is never empty. It returns
	// errNoEffect if nothing rests on the value, and otherwise says what to write instead.
	// A key without a Check has no effect, and is listed so that it is not taken for a misspelling.
	Check func(cfg T, value string) error
	// Unless names a setting that settles the matter if it is given, in whichever way and with whatever value.
	Unless string
}

// errNoEffect has a key named in the warning about those that are ignored.
var errNoEffect = errors.New("no effect")

// Refused describes a switch that must not be true, and says what to do instead.
func Refused[T any](key, cure string) Foreign[T] {
	return Switch(key, func(T) error { return errors.New(cure) }, nil)
}

// Required describes a switch that must not be false, and says what to do instead.
func Required[T any](key, cure string) Foreign[T] {
	return Switch(key, nil, func(T) error { return errors.New(cure) })
}

// AlwaysOn describes a switch for something that the server does anyway, and that harms nobody who did not ask for it.
func AlwaysOn[T any](key string) Foreign[T] {
	return Switch(key, nil, func(T) error { return errNoEffect })
}

// Switch describes a key that is true or false. A nil check accepts its value.
func Switch[T any](key string, whenTrue, whenFalse func(T) error) Foreign[T] {
	return Foreign[T]{Key: key, Check: func(cfg T, value string) error {
		on, err := parseBool(value)
		switch {
		case err == nil && on && whenTrue != nil:
			return whenTrue(cfg)
		case err == nil && !on && whenFalse != nil:
			return whenFalse(cfg)
		}
		return err
	}}
}

// review returns the file's keys that have no effect, and the first whose promise would be broken.
func (p Program[T]) review(cfg T, settings []setting, f file) (ignored []string, broken error) {
	names, kept := namesOf(settings), map[string]bool{}
	for _, foreign := range p.Foreign {
		if settling, ok := settingNamed(settings, foreign.Unless); foreign.Check == nil || ok && *settling.given {
			continue
		}
		names = append(names, foreign.Key)
		for _, e := range f.entries {
			if e.key != foreign.Key || e.value == "" {
				continue
			}
			err := e.checkValue()
			if err != nil {
				err = fmt.Errorf("%s (from %s) %w", e.key, f.path, err)
			} else if err = foreign.Check(cfg, e.value); err != nil {
				err = fmt.Errorf("%s=%s (from %s): %w", e.key, e.value, f.path, err)
			}
			if kept[e.key] = !errors.Is(err, errNoEffect); kept[e.key] {
				broken = cmp.Or(broken, err)
			}
		}
	}
	secrets := namesOf(slices.DeleteFunc(slices.Clone(settings), func(s setting) bool { return !s.secret }))
	// An editor may wrap a secret's line, and people give each of two secrets a line of its own.
	belowSecret, unfinished := false, false
	for _, e := range f.entries {
		_, known := settingNamed(settings, e.key)
		spilt := false
		switch {
		case known || kept[e.key]:
		case slices.ContainsFunc(p.Foreign, func(foreign Foreign[T]) bool { return foreign.Key == e.key }):
			ignored = append(ignored, e.key)
		case belowSecret && (unfinished || strings.Trim(e.value, "=") == ""): // Base64 may end in that sign.
			ignored, spilt = append(ignored, hidden), true
		default:
			ignored = append(ignored, withSuggestion(e.key, names))
		}
		secret := withSuggestion(e.key, secrets) != e.key // Misspelt or not.
		belowSecret, unfinished = secret || spilt, secret && (e.value == "" || strings.HasSuffix(e.value, ";"))
	}
	return ignored, broken
}

// withSuggestion adds to an unknown name the one that it nearly spells, if there is one.
func withSuggestion(unknown string, names []string) string {
	plain := strings.NewReplacer("-", "", "_", "", ".", "")
	letters := func(name string) string { return plain.Replace(strings.ToLower(name)) }
	nearest, limit := "", min(max(1, len(letters(unknown))/5), 3)
	for _, name := range names {
		if edits := smetrics.WagnerFischer(letters(unknown), letters(name), 1, 1, 1); edits <= limit {
			nearest, limit = name, edits-1
		}
	}
	if nearest == "" {
		return unknown
	}
	return fmt.Sprintf("%s (did you mean %s?)", unknown, nearest)
}
