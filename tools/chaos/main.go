// Chaos runs a broker group as real processes on loopback, under load and seeded faults, and then
// checks all that its clients saw against PerigeeMQ's promises. Its transfers mode kills the clients too,
// and its soak mode runs for long, with retention, and watches the servers for leaks.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/bank"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newApp(os.Stdout).RunContext(ctx, os.Args)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

// options are a run's flags.
type options struct {
	bin                              string
	seed                             uint64
	replicas, faults, messages, rate int
	transfers                        int
	only, settings                   []string
	resumeWithin, failOverWithin     time.Duration
	duration                         time.Duration // Of a soak.
}

const maxRate = 100_000

// flags returns those of all modes, and the mode's own.
func (o *options) flags(own ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Name: "bin", Value: "bin", Destination: &o.bin, Usage: "`FOLDER` with the nameserver and broker programs"},
		&cli.Uint64Flag{Name: "seed", Value: rand.Uint64N(1e9), DefaultText: "random", Destination: &o.seed, Usage: "picks the faults, their victims and their lengths"},
		&cli.IntFlag{Name: "replicas", Value: 3, Destination: &o.replicas, Usage: "3 or 5"},
		&cli.StringSliceFlag{Name: "only", Usage: "use just these `FAULTS`, separated by commas"},
		&cli.StringSliceFlag{Name: "set", Usage: "a broker `SETTING`, such as flushDiskType=SYNC_FLUSH"},
	}, own...)
}

// finish reads and checks what all modes have.
func (o *options) finish(c *cli.Context) error {
	o.only, o.settings = c.StringSlice("only"), c.StringSlice("set")
	early := c.Lineage()[1].LocalFlagNames()
	switch {
	case len(early) > 0:
		return fmt.Errorf("--%s stands before %s; put the flags after it", early[0], c.Command.Name)
	case c.Args().Present():
		return fmt.Errorf("unexpected argument %q; --help lists the flags", c.Args().First())
	case o.replicas != 3 && o.replicas != 5:
		return fmt.Errorf("--replicas is %d; use 3 or 5", o.replicas)
	case o.rate < 100 || o.rate > maxRate:
		return fmt.Errorf("--rate is %d; use 100 to %d", o.rate, maxRate)
	}
	return nil
}

func plainError(_ *cli.Context, err error, _ bool) error { return err }

func newApp(stdout io.Writer) *cli.App {
	var o options
	return &cli.App{
		Name:            "chaos",
		Usage:           "check a broker group's promises under faults",
		UsageText:       "chaos [transfers | soak] [--flag value ...]",
		Description:     "It starts servers of its own on loopback, and touches no others. The faults are " + faultNames(faults) + ".",
		Writer:          stdout,
		HideHelpCommand: true,
		ExitErrHandler:  func(*cli.Context, error) {},
		OnUsageError:    plainError,
		Commands: []*cli.Command{
			transfersCommand(stdout), soakCommand(stdout),
			workerCommand(producerRole, bank.Worker.Produce), workerCommand(processorRole, bank.Worker.Process),
		},
		Flags: o.flags(
			&cli.IntFlag{Name: "faults", Value: 200, Destination: &o.faults, Usage: "least number of faults"},
			&cli.IntFlag{Name: "messages", Destination: &o.messages, Usage: "go on until so many messages are acknowledged"},
			&cli.IntFlag{Name: "rate", Value: 2000, Destination: &o.rate, Usage: "keyed messages a second; timers, transactions and plain messages add a tenth"},
			&cli.DurationFlag{Name: "resume-within", Value: 5 * time.Second, Destination: &o.resumeWithin, Usage: "longest wait for a send after a heal"},
			&cli.DurationFlag{Name: "fail-over-within", Value: 2 * time.Second, Destination: &o.failOverWithin, Usage: "longest wait for a send after " + killLeader},
		),
		Action: func(c *cli.Context) error {
			if err := o.finish(c); err != nil {
				return err
			}
			if o.faults < 1 {
				return fmt.Errorf("--faults is %d; use 1 or more", o.faults)
			}
			return chaos(c.Context, o, stdout, faults, &run{options: o, out: stdout})
		},
	}
}

func transfersCommand(stdout io.Writer) *cli.Command {
	var o options
	return &cli.Command{
		Name:            "transfers",
		Usage:           "kill producers, processors and leaders under a flow of transactions, and audit the books",
		Description:     "The faults are " + faultNames(transferFaults) + ". It goes on until each has fallen while transfers were flowing.",
		HideHelpCommand: true,
		OnUsageError:    plainError,
		Flags: o.flags(
			&cli.IntFlag{Name: "transfers", Value: 100_000, Destination: &o.transfers, Usage: "go on until so many have committed"},
			&cli.IntFlag{Name: "rate", Value: 500, Destination: &o.rate, Usage: "transfers a second, at most"},
		),
		Action: func(c *cli.Context) error {
			if err := o.finish(c); err != nil {
				return err
			}
			if o.transfers < 1 {
				return fmt.Errorf("--transfers is %d; use 1 or more", o.transfers)
			}
			return chaos(c.Context, o, stdout, transferFaults, &transferRun{options: o, out: stdout})
		},
	}
}

func soakCommand(stdout io.Writer) *cli.Command {
	o := options{rate: soakRate, resumeWithin: 2 * patience, failOverWithin: 2 * patience} // So only not resuming at all fails.
	return &cli.Command{
		Name:            "soak",
		Usage:           "send every kind of message through faults and retention, and watch the servers for leaks",
		Description:     "It needs Linux. The faults are " + faultNames(faults) + ".",
		HideHelpCommand: true,
		OnUsageError:    plainError,
		Flags:           o.flags(&cli.DurationFlag{Name: "duration", Value: 30 * time.Minute, Destination: &o.duration, Usage: "how long the faults go on"}),
		Action: func(c *cli.Context) error {
			if err := o.finish(c); err != nil {
				return err
			}
			if o.duration < shortestSoak || o.duration > longestSoak {
				return fmt.Errorf("--duration is %v; use %v to %v", o.duration, shortestSoak, longestSoak)
			}
			o.settings = slices.Concat(soakSettings, o.settings)
			return chaos(c.Context, o, stdout, faults, &soakRun{run: run{options: o, out: stdout}})
		},
	}
}

// The transfers mode starts this program again in these roles.
const (
	producerRole  = "producer"
	processorRole = "processor"
)

func workerCommand(role string, work func(bank.Worker, context.Context) error) *cli.Command {
	return &cli.Command{
		Name: role, Hidden: true,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "name", Required: true}, &cli.StringFlag{Name: "ledger", Required: true},
			&cli.StringSliceFlag{Name: "nameservers", Required: true}, &cli.DurationFlag{Name: "pace", Required: true},
		},
		Action: func(c *cli.Context) error {
			return work(bank.Worker{
				Name: c.String("name"), NameServers: c.StringSlice("nameservers"), Ledger: bank.Ledger(c.String("ledger")), Pace: c.Duration("pace"),
			}, c.Context)
		},
	}
}

// A mode is one kind of run.
type mode interface {
	// execute returns an error if the run could not be brought to its end.
	execute(ctx context.Context, dir string, blows *dealer) error
	// judge prints the result, and returns an error if a promise was broken.
	judge() error
	started() bool
}

func chaos(ctx context.Context, o options, out io.Writer, faults []fault, m mode) error {
	blows, err := newDealer(o.seed, o.replicas, faults, o.only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "perigeemq-chaos-")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "seed %d, %d replicas, stores and logs in %s\n", o.seed, o.replicas, dir)
	err = m.execute(ctx, dir, blows)
	if err = errors.Join(err, m.judge()); err == nil {
		fmt.Fprintln(out, "every promise held")
	} else if m.started() && ctx.Err() == nil {
		return fmt.Errorf("%w\n%s is kept; --seed %d repeats the faults, though not the timing", err, dir, o.seed)
	}
	return errors.Join(err, os.RemoveAll(dir))
}
