package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/remoting/daemon"
	"github.com/perigeemq/perigeemq/tools/internal/keyflag"
	"github.com/perigeemq/perigeemq/tools/internal/tlsflag"
)

// A command is declared once. The parser, the help, the completion and the manual are all made from it.
type command struct {
	name     string
	args     string // Such as "TOPIC [KEY...]"; see checkArguments.
	summary  string
	details  string
	flags    []cli.Flag
	examples []string // What follows the command's name.

	verbs   []command // A noun has these instead of run.
	run     func(*session) error
	offline bool // It needs no cluster.
	stores  bool // Its verbs use a store's files, which cannot be done on Windows.
}

func commands() []command {
	return []command{
		doctorCommand(), clusterCommands(), replicaCommands(), configCommands(), topicCommands(), groupCommands(),
		sendCommand(), tailCommand(), readCommand(), findCommand(), getCommand(),
		traceCommand(), reconcileCommand(), forwardCommand(), exportCommand(), importCommand(),
		deadLetterCommands(), timerCommands(), txCommands(), spoolCommands(),
		consoleCommand(), storeCommands(), backupCommands(), migrateCommand(), contextCommands(), completionCommand(), apacheCommand(),
	}
}

// aliases are the longer names that people try for the common verbs.
var aliases = map[string][]string{"ls": {"list"}, "info": {"show"}, "add": {"create"}, "edit": {"update"}, "rm": {"remove", "delete"}}

const globalCategory = "Every command:"

func globalFlags() []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Category: globalCategory, Name: "namesrvAddr", Aliases: []string{"n"}, Usage: "the NameServers' `ADDRESSES`, separated by semicolons or commas"},
		&cli.StringFlag{Category: globalCategory, Name: "context", Usage: "use the cluster saved under that `NAME`"},
		&cli.StringFlag{Category: globalCategory, Name: "timeout", Value: "10s", Usage: "give up on a request or a send after this `DURATION`"},
		&cli.BoolFlag{Category: globalCategory, Name: "json", Usage: "print one JSON object a line", DisableDefaultText: true},
		&cli.BoolFlag{Category: globalCategory, Name: "help", Aliases: []string{"h"}, Usage: "describe the command, with examples", DisableDefaultText: true},
	}, slices.Concat(keyflag.Flags(globalCategory), tlsflag.Flags(globalCategory))...)
}

func (p process) newApp() *cli.App {
	app := &cli.App{
		Name:                      "mqadmin",
		Usage:                     "inspect and operate a PerigeeMQ cluster",
		UsageText:                 "mqadmin COMMAND [ARGUMENTS] [FLAGS]",
		Flags:                     append(globalFlags(), toggle("version", "print the version")),
		HideHelp:                  true, // The library's own help flag is shared by all apps, and changed by each.
		DisableSliceFlagSeparator: true, // A property's value may hold a comma.
		Writer:                    p.stdout,
		ErrWriter:                 p.stderr,
		ExitErrHandler:            func(*cli.Context, error) {},
		OnUsageError:              explainFlag,
		Action: func(c *cli.Context) error {
			if c.Bool("version") {
				_, err := fmt.Fprintln(p.stdout, "mqadmin", daemon.Version())
				return err
			}
			if err := unknownCommand(c); err != nil {
				return err
			}
			return cli.ShowAppHelp(c)
		},
	}
	for _, cmd := range commands() {
		app.Commands = append(app.Commands, p.build(app.Name, cmd))
	}
	for _, a := range apacheAliases() {
		built := p.build(app.Name, a.command())
		built.Hidden = true // The command apache lists them.
		app.Commands = append(app.Commands, built)
	}
	app.Commands = append(app.Commands, p.completer())
	return app
}

func (p process) build(parent string, cmd command) *cli.Command {
	path := parent + " " + cmd.name
	built := &cli.Command{
		Name: cmd.name, Aliases: aliases[cmd.name], Usage: cmd.summary, ArgsUsage: cmd.args, Description: cmd.help(path),
		Flags: append(cmd.flags, globalFlags()...), HideHelp: true, OnUsageError: explainFlag,
	}
	for _, verb := range cmd.verbs {
		verb.stores = cmd.stores
		built.Subcommands = append(built.Subcommands, p.build(path, verb))
	}
	built.Action = func(c *cli.Context) error {
		if cmd.run == nil {
			return cmp.Or(unknownCommand(c), usagef("%s needs one of %s", cmd.name, strings.Join(commandNames(built), ", ")))
		}
		if cmd.stores && p.system == "windows" {
			return errors.New("the files of stores and backups cannot be used on Windows; run this command on Linux or macOS")
		}
		if err := checkArguments(c); err != nil {
			return usagef("%v; the form is: %s %s", err, path, cmd.args)
		}
		if err := p.runSession(c, cmd); !errors.Is(err, errDryRun) {
			return err
		}
		return nil
	}
	return built
}

func (cmd command) help(path string) string {
	text := cmd.details
	if len(cmd.examples) > 0 {
		text += "\n\nExamples:"
	}
	for _, example := range cmd.examples {
		text += "\n  " + path + " " + example
	}
	return strings.TrimSpace(text)
}

func commandNames(parent *cli.Command) (names []string) {
	for _, child := range parent.VisibleCommands() {
		names = append(names, child.Name)
	}
	return names
}

func unknownCommand(c *cli.Context) error {
	if !c.Args().Present() {
		return nil
	}
	return usagef("unknown command %q; there is %s", c.Args().First(), strings.Join(commandNames(c.Command), ", "))
}

func explainFlag(c *cli.Context, err error, _ bool) error {
	name, undefined := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !undefined {
		return usageError(err.Error())
	}
	if len(c.Command.Subcommands) > 0 { // Most likely the command before the flag is what is mistyped.
		return usagef("unknown flag --%s, or no command before it; there is %s", name, strings.Join(commandNames(c.Command), ", "))
	}
	var own []string
	for _, flag := range c.Command.Flags {
		own = append(own, "--"+flag.Names()[0])
	}
	slices.Sort(own)
	return usagef("unknown flag --%s; there is %s, and -- before an argument that begins with a dash", name, strings.Join(own, ", "))
}

// In a flag's usage, the word in back quotes names its value.

func toggle(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

func option(name, usage string) cli.Flag { return &cli.StringFlag{Name: name, Usage: usage} }

func fileFlag(usage string) cli.Flag {
	return &cli.StringFlag{Name: "file", Aliases: []string{"f"}, Usage: usage, TakesFile: true}
}

func repeatable(name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, KeepSpace: true}
}
