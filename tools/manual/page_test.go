package manual_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

const (
	checkout = "../.."
	readme   = checkout + "/README.md"
)

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

func pages(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob(checkout + "/docs/*.md")
	if err != nil || len(paths) == 0 {
		t.Fatalf("docs/ has no pages: %v", err)
	}
	return append(paths, readme)
}

// blocks returns a page's fenced code in one language.
func blocks(t *testing.T, page, language string) (code []string) {
	t.Helper()
	for _, match := range fenced.FindAllStringSubmatch(read(t, page), -1) {
		if match[1] == language {
			code = append(code, match[2])
		}
	}
	return code
}

// prose returns a page without its fenced code.
func prose(t *testing.T, page string) string {
	t.Helper()
	return fenced.ReplaceAllString(read(t, page), "")
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
