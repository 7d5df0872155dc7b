package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
)

// An alias is a command of Apache RocketMQ's mqadmin. It does nothing itself: it is translated to our command lines.
type alias struct {
	name  string
	runs  string // Our command. A word such as -t stands for that flag's value, as an argument.
	flags []aliasFlag
	// plan makes the lines, if they depend on more than the flags one by one. The default is one line.
	plan func(*translation) error
}

// An aliasFlag says what becomes of one of Apache's flags.
type aliasFlag struct {
	short, long string
	value       string // The word for its value in the help. A toggle has none.
	about       string
	required    bool
	standard    string // Apache's default, if ours is another.

	to      string                         // Our flag, which is given the value.
	convert func(string) ([]string, error) // To our values. The default is the same one.

	refusal string   // Why it cannot be honoured,
	allowed []string // unless it has one of these values.
}

func (f aliasFlag) name() string { return cmp.Or(f.short, f.long) }

func (f aliasFlag) String() string {
	if f.short == "" {
		return "--" + f.long
	}
	return "-" + f.short
}

func (f aliasFlag) declared() cli.Flag {
	usage, short := f.about, strings.Fields(f.short)
	switch {
	case f.allowed != nil:
		usage = "only " + strings.Join(f.allowed, " or ") + ": " + f.refusal
	case f.refusal != "":
		usage = "refused: " + f.refusal
	case f.required:
		usage += " (required)"
	}
	if f.value == "" {
		return &cli.BoolFlag{Name: f.long, Aliases: short, Usage: usage, DisableDefaultText: true}
	}
	return &cli.StringFlag{Name: f.long, Aliases: short, Usage: "`" + f.value + "`: " + usage, Value: f.standard}
}

// ours returns the name of the command that it runs.
func (a alias) ours() string {
	name, _, _ := strings.Cut(a.runs, " -")
	return name
}

// command declares the alias to the parser.
func (a alias) command() command {
	cmd := command{name: a.name, summary: "Apache RocketMQ's name for " + a.ours(), run: a.run, offline: true}
	for _, f := range a.flags {
		cmd.flags = append(cmd.flags, f.declared())
	}
	return cmd
}

// aliasNamed ignores the case, as Apache's mqadmin does.
func aliasNamed(name string) (alias, bool) {
	all := apacheAliases()
	if i := slices.IndexFunc(all, func(a alias) bool { return strings.EqualFold(a.name, name) }); i >= 0 {
		return all[i], true
	}
	return alias{}, false
}

// A translation is one use of an alias.
type translation struct {
	*session
	alias
	values map[string]string // By the flags' names, with Apache's defaults.
	own    []string          // Our flags, as the table makes them.
	lines  [][]string
}

func (a alias) run(s *session) error {
	t := &translation{session: s, alias: a, values: map[string]string{}}
	for _, f := range a.flags {
		if err := t.read(f); err != nil {
			return err
		}
	}
	if err := s.connect(); err != nil {
		return err
	}
	defer s.disconnect()
	if a.plan == nil {
		t.add()
	} else if err := a.plan(t); err != nil {
		return err
	}
	var incomplete error // The later lines are for the broker groups that run, too.
	for _, line := range t.lines {
		if err := t.carryOut(line); errors.Is(err, client.ErrIncomplete) {
			incomplete = err
		} else if err != nil {
			return err
		}
	}
	return incomplete
}

func (t *translation) read(f aliasFlag) error {
	text := strings.TrimSpace(t.cli.String(f.long))
	if f.value == "" && !t.cli.Bool(f.long) {
		return nil
	}
	switch {
	case text == "" && (f.required || t.cli.IsSet(f.long)):
		return usagef("%s needs %s %s", t.name, f, f.value)
	case text == "":
		return nil
	case f.refusal != "" && !slices.ContainsFunc(f.allowed, func(allowed string) bool { return strings.EqualFold(allowed, text) }):
		if f.allowed == nil {
			return usagef("%s %s cannot be honoured: %s", t.name, f, f.refusal)
		}
		return usagef("%s %s %s cannot be honoured: %s", t.name, f, text, f.refusal)
	}
	values := []string{text}
	if f.convert != nil {
		var err error
		if values, err = f.convert(text); err != nil {
			return usagef("%s %q: %v", f, text, err)
		}
	}
	t.values[f.name()] = strings.Join(values, ",")
	for _, value := range values {
		if f.to != "" && f.value == "" {
			t.own = append(t.own, "--"+f.to)
		} else if f.to != "" {
			t.own = append(t.own, "--"+f.to+"="+value)
		}
	}
	return nil
}

func (t *translation) has(flag string) bool { return t.values[flag] != "" }

// add adds the alias's own line, with more flags.
func (t *translation) add(flags ...string) {
	var words, operands []string
	for _, word := range strings.Fields(t.runs) {
		if name, isValue := strings.CutPrefix(word, "-"); isValue && name[0] != '-' {
			operands = append(operands, t.values[name])
		} else {
			words = append(words, word)
		}
	}
	t.addLine(strings.Join(words, " "), slices.Concat(t.own, flags), operands...)
}

// addLine adds any of our commands. Flags are written --name=value.
func (t *translation) addLine(name string, flags []string, operands ...string) {
	if slices.ContainsFunc(operands, func(operand string) bool { return strings.HasPrefix(operand, "-") }) {
		operands = append([]string{"--"}, operands...)
	}
	t.lines = append(t.lines, slices.Concat(strings.Fields(name), flags, operands))
}

func (t *translation) carryOut(line []string) error {
	shown := shellLine(append([]string{"mqadmin"}, line...)...)
	if t.terminal.stderr {
		t.notef("Running: %s", shown)
	}
	var globals []string
	for _, flag := range globalFlags() {
		if name := flag.Names()[0]; t.cli.IsSet(name) {
			globals = append(globals, "--"+name+"="+t.cli.String(name))
		}
	}
	p := t.process
	p.unaskFlag = yes.String()
	err := p.execute(t.ctx, append(globals, line...))
	if exitCodeOf(err) == exitUsage && !t.terminal.stderr && !strings.HasSuffix(err.Error(), p.unaskFlag) { // It speaks of our flags.
		return fmt.Errorf("%w; %s stands for: %s", err, t.name, shown)
	}
	return err
}

// refuseLacking fails for a command of Apache's that has no alias.
func refuseLacking(name string) error {
	for _, l := range apacheLacks() {
		for _, lacked := range strings.Fields(l.names) {
			if strings.EqualFold(lacked, name) {
				return usagef("Apache RocketMQ's command %s has no equivalent; %s", lacked, l.instead)
			}
		}
	}
	return nil
}

func aliasNames() (names []string) {
	for _, a := range apacheAliases() {
		names = append(names, a.name)
	}
	return names
}

func apacheCommand() command {
	return command{
		name: "apache", summary: "list the commands of Apache RocketMQ's mqadmin that work here, such as updateTopic", offline: true,
		details: "Each is translated to the command beside it, and prints what that prints. Its --help describes its flags.",
		flags:   []cli.Flag{namesFlag()},
		run: func(s *session) error {
			if s.cli.Bool("names") {
				return s.out.names(aliasNames())
			}
			return list(s.out, viewed(all(apacheAliases()), 0, viewAlias), "COMMAND", "RUNS", "FLAGS", "ONE VALUE ONLY", "REFUSED")
		},
	}
}

type aliasView struct {
	Name    string   `json:"name"`
	Runs    string   `json:"runs"`
	Flags   []string `json:"flags,omitempty"`
	Limited []string `json:"limited,omitempty"`
	Refused []string `json:"refused,omitempty"`
}

func viewAlias(a alias) aliasView {
	view := aliasView{Name: a.name, Runs: a.ours()}
	for _, f := range a.flags {
		kind := &view.Flags
		if f.allowed != nil {
			kind = &view.Limited
		} else if f.refusal != "" {
			kind = &view.Refused
		}
		*kind = append(*kind, f.String())
	}
	return view
}

func (v aliasView) cells() []string {
	spaced := func(flags []string) string { return orDash(strings.Join(flags, " ")) }
	return []string{v.Name, v.Runs, spaced(v.Flags), spaced(v.Limited), spaced(v.Refused)}
}
