package release

import (
	"bytes"
	"flag"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

var update = flag.Bool("update", false, "record what has been added, provided that nothing is broken")

const (
	root   = "../../.."
	module = "github.com/perigeemq/perigeemq"
	apiDir = "testdata/api" // One file for each package, with dots for the slashes of its path.
	howTo  = "record it with: go -C tools/interop test ./release -update"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// importable loads the packages that other modules can import.
func importable(t *testing.T, files *token.FileSet) (found []*types.Package) {
	config := &packages.Config{Context: t.Context(), Dir: root, Fset: files, Mode: packages.NeedName | packages.NeedFiles}
	all, err := packages.Load(config, "./...")
	must(t, err)
	var paths []string
	for _, p := range all {
		if p.Name != "main" && !strings.Contains(p.PkgPath+"/", "/internal/") {
			paths = append(paths, p.PkgPath)
		}
	}
	config.Mode = packages.NeedName | packages.NeedTypes
	config.BuildFlags = []string{"-trimpath"} // The record has the places of declarations.
	loaded, err := packages.Load(config, paths...)
	must(t, err)
	if packages.PrintErrors(loaded) > 0 {
		t.FailNow()
	}
	for _, p := range loaded {
		if slices.ContainsFunc(p.Types.Scope().Names(), token.IsExported) {
			found = append(found, p.Types)
		}
	}
	return found
}

func recorded(t *testing.T) (found []*types.Package) {
	names, err := os.ReadDir(apiDir)
	must(t, err)
	imports := map[string]*types.Package{}
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(apiDir, name.Name()))
		must(t, err)
		p, err := gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), imports, module+"/"+strings.ReplaceAll(name.Name(), ".", "/"))
		must(t, err)
		found = append(found, p)
	}
	return found
}

func record(t *testing.T, files *token.FileSet, p *types.Package) {
	var data bytes.Buffer
	must(t, gcexportdata.Write(&data, files, p))
	name := strings.ReplaceAll(strings.TrimPrefix(p.Path(), module+"/"), "/", ".")
	must(t, os.WriteFile(filepath.Join(apiDir, name), data.Bytes(), 0o644))
}

func TestTheGoAPIKeepsAllThatWasReleased(t *testing.T) {
	files := token.NewFileSet()
	now := importable(t, files)
	changes := apidiff.ModuleChanges(&apidiff.Module{Path: module, Packages: recorded(t)}, &apidiff.Module{Path: module, Packages: now}).Changes
	for _, change := range changes {
		if !change.Compatible {
			t.Errorf("this breaks released programs: %s", change.Message)
		} else if !*update {
			t.Errorf("%s; %s", change.Message, howTo)
		}
	}
	if len(changes) > 0 && !t.Failed() {
		for _, p := range now {
			record(t, files, p)
		}
	}
}
