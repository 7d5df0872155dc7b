package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"github.com/urfave/cli/v2"
	"github.com/xrash/smetrics"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// load applies the file, then the environment, then the flags. It returns the file's unknown keys.
func load(settings []setting, flags *cli.Context, getenv func(string) string) (unknown []string, err error) {
	if flags.IsSet("configFile") {
		if unknown, err = loadFile(settings, flags.String("configFile")); err != nil {
			return nil, err
		}
	}
	for _, s := range settings {
		if flags.IsSet(s.key) {
			err = s.assign(s.key, flags.String(s.key), "the command line")
		} else if i := slices.IndexFunc(s.variables(), func(name string) bool { return getenv(name) != "" }); i >= 0 {
			// An empty variable counts as unset: that is what Compose and Helm make of a missing value.
			err = s.assign(s.key, getenv(s.variables()[i]), "$"+s.variables()[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return unknown, nil
}

func loadFile(settings []setting, path string) (unknown []string, err error) {
	file, err := readProperties(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings in %s: %w", path, err)
	}
	setBy := map[string]string{} // A setting's key, and the name under which the file has set it.
	for _, name := range file.Keys() {
		i := slices.IndexFunc(settings, func(s setting) bool { return slices.Contains(s.names(), name) })
		if i < 0 {
			unknown = append(unknown, withSuggestion(name, settings))
			continue
		}
		s, before := settings[i], settings[i].format()
		text, _ := file.Get(name)
		if strings.ContainsRune(text, utf8.RuneError) {
			return nil, fmt.Errorf("%s (from %s) is not valid text: save the file as UTF-8", name, path)
		}
		if err := s.assign(name, text, path); err != nil {
			return nil, err
		}
		if other, ok := setBy[s.key]; ok && s.format() != before {
			return nil, fmt.Errorf("%s and %s in %s are one setting with two values: remove one", other, name, path)
		}
		setBy[s.key] = name
	}
	return unknown, nil
}

func readProperties(path string) (*properties.Properties, error) {
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), saved)
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it holds NUL bytes: save it as UTF-8 text")
	}
	// The parser ends a continued line at the LF of a CRLF, and would cut the value short.
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	return loader.LoadBytes(text)
}

// withSuggestion adds to an unknown name the setting that it nearly spells, if there is one.
func withSuggestion(unknown string, settings []setting) string {
	plain := strings.NewReplacer("-", "", "_", "", ".", "").Replace(strings.ToLower(unknown))
	nearest, limit := "", max(1, len(plain)/5)
	for _, s := range settings {
		for _, name := range s.names() {
			if edits := smetrics.WagnerFischer(plain, strings.ToLower(name), 1, 1, 1); edits <= limit {
				nearest, limit = name, edits-1
			}
		}
	}
	if nearest == "" {
		return unknown
	}
	return fmt.Sprintf("%s (did you mean %s?)", unknown, nearest)
}
