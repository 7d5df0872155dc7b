package release

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const namesFile = "testdata/names.txt"

// A source is files that declare names on which programs, scripts or stored data depend.
// A name is what the first group of its pattern matches, and it belongs to the last scope before it.
type source struct {
	kind        string
	files       string // Patterns, separated by spaces.
	scope, name string
}

// Other tests generate the tables of these pages from the product.
var sources = []source{
	{"setting", "docs/settings.md", `^<!-- (\w+)`, "^\\| `([^|]*` \\| `PERIGEE_[^|]*)` \\|"},
	{"command", "docs/mqadmin.md", "", "^### `([a-z-]+(?: [a-z-]+)?)"},
	{"flag", "docs/mqadmin.md", "^### `([a-z-]+(?: [a-z-]+)?)", "^\\| `(--[\\w-]+(?:, -[\\w-]+)*)"},
	{"metric", "docs/monitoring.md", "", "^\\| `([a-z_]+(?:{.*?})?)` \\| (?:counter|gauge|histogram)"},
	{"route", "remoting/monitor/*.go tools/internal/console/*.go", `^package (\w+)`, `"((?:GET|POST) /[^"]*)"`},
	{"header", "remoting/*.go", `^func \(h \*(\w+)\) describe`, `"(\w+)", &h\.`},
	{"msgpack", "broker/internal/*/*.go client/*/*.go store/*.go store/internal/*/*.go", `^type (\w+) struct`, `msgpack:"(\w+)`},
	{"json", "remoting/*.go broker/offline/*.go client/*/*.go tools/mq*/*.go tools/internal/*/*.go", `^package (\w+)`, `json:"(\w+)`},
}

func (s source) names(t *testing.T) (names []string) {
	scopes, declared := regexp.MustCompile(s.scope), regexp.MustCompile(s.name)
	for pattern := range strings.FieldsSeq(s.files) {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		must(t, err)
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			text, err := os.ReadFile(path)
			must(t, err)
			scope := ""
			for line := range strings.Lines(string(text)) {
				if match := scopes.FindStringSubmatch(line); len(match) > 1 {
					scope = match[1] + " "
				}
				for _, match := range declared.FindAllStringSubmatch(line, -1) {
					names = append(names, s.kind+" "+scope+strings.NewReplacer("`", "", " |", ",").Replace(match[1])+"\n")
				}
			}
		}
	}
	if len(names) == 0 {
		t.Errorf("%s declares no %s", s.files, s.kind)
	}
	return names
}

func TestEveryReleasedNameIsKept(t *testing.T) {
	var now []string
	for _, s := range sources {
		now = append(now, s.names(t)...)
	}
	slices.Sort(now)
	now = slices.Compact(now)
	recorded, err := os.ReadFile(namesFile)
	must(t, err)
	then := slices.Collect(strings.Lines(string(recorded)))

	for _, name := range then {
		if !slices.Contains(now, name) {
			t.Errorf("%q is gone; if only its Go type or package was renamed, correct %s", name, namesFile)
		}
	}
	for _, name := range now {
		if !slices.Contains(then, name) && !*update {
			t.Errorf("%q is new; %s", name, howTo)
		}
	}
	if *update && !t.Failed() {
		must(t, os.WriteFile(namesFile, []byte(strings.Join(now, "")), 0o644))
	}
}
