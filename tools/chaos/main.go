// Chaos runs a broker group as real processes on loopback, under load and seeded faults, and then
// checks all that its clients saw against PerigeeMQ's promises.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"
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
	only, settings                   []string
	resumeWithin, failOverWithin     time.Duration
}

const maxRate = 100_000

func newApp(stdout io.Writer) *cli.App {
	var o options
	return &cli.App{
		Name:            "chaos",
		Usage:           "check a broker group's promises under faults",
		UsageText:       "chaos [--flag value ...]",
		Description:     "It starts servers of its own on loopback, and touches no others. The faults are " + faultNames() + ".",
		Writer:          stdout,
		HideHelpCommand: true,
		ExitErrHandler:  func(*cli.Context, error) {},
		OnUsageError:    func(_ *cli.Context, err error, _ bool) error { return err },
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "bin", Value: "bin", Destination: &o.bin, Usage: "`FOLDER` with the nameserver and broker programs"},
			&cli.Uint64Flag{Name: "seed", Value: rand.Uint64N(1e9), DefaultText: "random", Destination: &o.seed, Usage: "picks the faults, their victims and their lengths"},
			&cli.IntFlag{Name: "replicas", Value: 3, Destination: &o.replicas, Usage: "3 or 5"},
			&cli.IntFlag{Name: "faults", Value: 200, Destination: &o.faults, Usage: "least number of faults"},
			&cli.IntFlag{Name: "messages", Destination: &o.messages, Usage: "go on until so many messages are acknowledged"},
			&cli.IntFlag{Name: "rate", Value: 2000, Destination: &o.rate, Usage: "keyed messages a second; timers, transactions and plain messages add a tenth"},
			&cli.StringSliceFlag{Name: "only", Usage: "use just these `FAULTS`, separated by commas"},
			&cli.StringSliceFlag{Name: "set", Usage: "a broker `SETTING`, such as flushDiskType=SYNC_FLUSH"},
			&cli.DurationFlag{Name: "resume-within", Value: 5 * time.Second, Destination: &o.resumeWithin, Usage: "longest wait for a send after a heal"},
			&cli.DurationFlag{Name: "fail-over-within", Value: 2 * time.Second, Destination: &o.failOverWithin, Usage: "longest wait for a send after " + killLeader},
		},
		Action: func(c *cli.Context) error {
			o.only, o.settings = c.StringSlice("only"), c.StringSlice("set")
			switch {
			case c.Args().Present():
				return fmt.Errorf("unexpected argument %q; --help lists the flags", c.Args().First())
			case o.replicas != 3 && o.replicas != 5:
				return fmt.Errorf("--replicas is %d; use 3 or 5", o.replicas)
			case o.faults < 1:
				return fmt.Errorf("--faults is %d; use 1 or more", o.faults)
			case o.rate < 100 || o.rate > maxRate:
				return fmt.Errorf("--rate is %d; use 100 to %d", o.rate, maxRate)
			}
			return chaos(c.Context, o, stdout)
		},
	}
}

func chaos(ctx context.Context, o options, out io.Writer) error {
	blows, err := newDealer(o.seed, o.replicas, o.only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "perigeemq-chaos-")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "seed %d, %d replicas, stores and logs in %s\n", o.seed, o.replicas, dir)
	r := run{options: o, out: out}
	err = r.execute(ctx, dir, blows)
	if err = errors.Join(err, r.result.judge(out, o)); err == nil {
		fmt.Fprintln(out, "every promise held")
	} else if r.cluster != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\n%s is kept; --seed %d repeats the faults, though not the timing", err, dir, o.seed)
	}
	return errors.Join(err, os.RemoveAll(dir))
}
