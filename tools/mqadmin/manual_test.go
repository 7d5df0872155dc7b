package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

var update = flag.Bool("update", false, "write the reference in the manual anew")

const (
	manualFile = "../../docs/mqadmin.md"
	marker     = "<!-- The rest is made from the code: go test ./tools/mqadmin -run Manual -update -->\n"
)

// leaves returns the commands that run, with their whole names.
func leaves() (all []command) {
	for _, cmd := range commands() {
		if cmd.verbs == nil {
			all = append(all, cmd)
		}
		for _, verb := range cmd.verbs {
			verb.name = cmd.name + " " + verb.name
			all = append(all, verb)
		}
	}
	return all
}

func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func flagTable(flags []cli.Flag) string {
	table := "| Flag | Meaning |\n|---|---|\n"
	for _, f := range flags {
		described := f.(cli.DocGenerationFlag)
		form, meaning := "--"+strings.Join(f.Names(), ", -"), sentence(described.GetUsage())
		if parts := strings.Split(meaning, "`"); described.TakesValue() {
			form += " " + parts[1]
		}
		if _, repeats := f.(*cli.StringSliceFlag); repeats {
			meaning += " (repeatable)"
		} else if described.TakesValue() && described.GetValue() != "" {
			meaning += " (default " + described.GetValue() + ")"
		}
		table += fmt.Sprintf("| `%s` | %s |\n", form, meaning)
	}
	return table
}

func reference() string {
	var b strings.Builder
	fmt.Fprintf(&b, "\n## Reference\n\nEvery command takes these flags:\n\n%s", flagTable(globalFlags()))
	for _, cmd := range leaves() {
		details := regexp.MustCompile(`--[a-z-]+|%\S+[A-Z]`).ReplaceAllString(cmd.details, "`$0`")
		fmt.Fprintf(&b, "\n### `%s`\n\n%s\n", strings.TrimSpace(cmd.name+" "+cmd.args), strings.TrimSpace(sentence(cmd.summary)+".\n"+details))
		if len(cmd.flags) > 0 {
			fmt.Fprintf(&b, "\n%s", flagTable(cmd.flags))
		}
		if cmd.name == "apache" {
			b.WriteString(aliasTable())
		}
	}
	return b.String()
}

func aliasTable() string {
	table := "\n| Command | Runs | Flags | One value only | Refused |\n|---|---|---|---|---|\n"
	for _, a := range apacheAliases() {
		table += strings.ReplaceAll("| `"+strings.Join(viewAlias(a).cells(), "` | `")+"` |\n", " `-` ", " ")
	}
	return strings.ReplaceAll(table, " or ", "` or `")
}

func readManual(t *testing.T) (guide, rest string) {
	manual, err := os.ReadFile(manualFile)
	guide, rest, found := strings.Cut(string(manual), marker)
	if err != nil || !found {
		t.Fatalf("the manual lacks its marker: %v", err)
	}
	return guide, rest
}

func TestManualMatchesTheCode(t *testing.T) {
	guide, rest := readManual(t)
	if *update {
		if err := os.WriteFile(manualFile, []byte(guide+marker+reference()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if rest != reference() {
		t.Errorf("%s is out of date; run go test ./tools/mqadmin -run Manual -update", manualFile)
	}
}

// manualExamples returns what follows mqadmin in the shell commands of the README and of every page.
func manualExamples(t *testing.T) (examples []string) {
	pages, _ := filepath.Glob("../../docs/*.md")
	block, call := regexp.MustCompile("(?s)```sh\n.*?```"), regexp.MustCompile(`\bmqadmin ([^&\n]*)`)
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range call.FindAllSubmatch(bytes.Join(block.FindAll(text, -1), nil), -1) {
			examples = append(examples, string(match[1]))
		}
	}
	return examples
}

func TestExamplesInTheHelpAndTheManualParse(t *testing.T) {
	examples := manualExamples(t)
	for _, cmd := range leaves() {
		for _, example := range cmd.examples {
			examples = append(examples, cmd.name+" "+example)
		}
	}
	for _, example := range examples {
		args := words(example)
		if i := slices.IndexFunc(args, func(word string) bool { return slices.Contains([]string{"<", ">", "|", "#"}, word) }); i >= 0 {
			args = args[:i]
		}
		app := process{stdout: io.Discard, stderr: io.Discard}.newApp()
		cmd := splitLine(app, args).command
		if len(cmd.Subcommands) > 0 {
			t.Errorf("mqadmin %s names no command", example)
			continue
		}
		cmd.Action = checkArguments
		if err := app.Run(append([]string{"mqadmin"}, flagsFirst(app, args)...)); err != nil {
			t.Errorf("mqadmin %s: %v", example, err)
		}
	}
}

func TestEveryCommandHasHelp(t *testing.T) {
	r := newRig(t)
	r.run("").prints("^COMMANDS:")
	r.run("--version").prints("^mqadmin ")
	for _, cmd := range leaves() {
		if cmd.args != "" && cmd.examples == nil {
			t.Errorf("%s takes arguments, and has no example", cmd.name)
		}
		for _, line := range []string{"help " + cmd.name, cmd.name + " x --help"} {
			r.run("%s", line).prints("mqadmin "+cmd.name+" - "+regexp.QuoteMeta(cmd.summary), "--namesrvAddr")
		}
	}
}
