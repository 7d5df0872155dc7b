package manual_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/client"
)

// This one needs a database driver, which the module lacks. tools/interop/outbox runs the same calls.
const cannotRun = "client/outbox/example_test.go: Example"

// An example is an Example or Test function in one of the files example*_test.go.
type example struct {
	file, name string
	code       string
	runs       bool
}

func examples(t *testing.T) (all []example) {
	must(t, filepath.WalkDir(checkout, func(path string, _ fs.DirEntry, err error) error {
		if name := filepath.Base(path); strings.HasPrefix(name, "example") && strings.HasSuffix(name, "_test.go") {
			all = append(all, examplesIn(t, path)...)
		}
		return err
	}))
	return all
}

func examplesIn(t *testing.T, path string) (found []example) {
	source := read(t, path)
	file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.ParseComments)
	must(t, err)
	checked := doc.Examples(file)
	for _, declared := range file.Decls {
		f, isFunc := declared.(*ast.FuncDecl)
		if !isFunc {
			continue
		}
		name := f.Name.Name
		isTest := strings.HasPrefix(name, "Test")
		if isTest || strings.HasPrefix(name, "Example") {
			found = append(found, example{
				file: strings.TrimPrefix(path, checkout+"/"), name: name, code: source[f.Pos()-file.FileStart : f.End()-file.FileStart],
				runs: isTest || slices.ContainsFunc(checked, func(e *doc.Example) bool { return "Example"+e.Name == name && e.Output != "" }),
			})
		}
	}
	return found
}

func TestEveryExampleRuns(t *testing.T) {
	for _, e := range examples(t) {
		if name := e.file + ": " + e.name; !e.runs && name != cannotRun {
			t.Errorf("%s has no Output comment, so it is only compiled", name)
		}
	}
}

func TestEveryMethodOfTheClientIsInAnExample(t *testing.T) {
	all := examples(t)
	for method := range reflect.TypeFor[*client.Client]().Methods() {
		shown := slices.ContainsFunc(all, func(e example) bool { return e.runs && strings.Contains(e.code, "c."+method.Name+"(") })
		if !shown && method.Name != "ID" && method.Name != "Config" {
			t.Errorf("no example calls Client.%s", method.Name)
		}
	}
}

// A block may leave lines out, such as checks of errors, but may not add or change any.
func TestTheManualsGoCodeIsCutFromExamplesThatRun(t *testing.T) {
	all := examples(t)
	program := read(t, checkout+"/tools/hello/main.go")
	for _, page := range pages(t) {
		for _, block := range blocks(t, page, "go") {
			whole := strings.HasPrefix(block, "package main") && strings.HasSuffix(program, block)
			if !whole && !slices.ContainsFunc(all, func(e example) bool { return e.runs && isCutFrom(block, e.code) }) {
				t.Errorf("%s has code that is in no example*_test.go, and is not tools/hello/main.go:\n%s", filepath.Base(page), block)
			}
		}
	}
}

// isCutFrom reports whether source has all of the block's lines, in their order.
func isCutFrom(block, source string) bool {
	rest := lines(source)
	for _, line := range lines(block) {
		i := slices.Index(rest, line)
		if i < 0 {
			return false
		}
		rest = rest[i+1:]
	}
	return true
}

func lines(code string) (filled []string) {
	for line := range strings.Lines(code) {
		if line = strings.TrimSpace(line); line != "" {
			filled = append(filled, line)
		}
	}
	return filled
}
