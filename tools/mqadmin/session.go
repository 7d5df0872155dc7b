package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/secure"
	"github.com/perigeemq/perigeemq/tools/internal/keyflag"
	"github.com/perigeemq/perigeemq/tools/internal/tlsflag"
)

const maxTimeout = time.Hour // The SDK's limit for a send.

// A session is one run of one command.
type session struct {
	process
	ctx     context.Context
	cli     *cli.Context
	out     output
	timeout time.Duration

	// An offline command has these only after connect.
	client      *client.Client
	admin       *client.Admin
	nameServers []string
	dialer      secure.Dialer
	signer      *remoting.Signer
}

func (p process) runSession(c *cli.Context, cmd command) error {
	if err := checkFlags(c); err != nil {
		return err
	}
	s := &session{process: p, ctx: c.Context, cli: c, out: output{p.stdout, c.Bool("json")}}
	f := s.flags()
	if s.timeout = value(f, "timeout", parseDuration); s.timeout == 0 || s.timeout > maxTimeout {
		f.refuse("timeout", c.String("timeout"), errors.New("it must be above zero, and at most 1h"))
	}
	f.exclusive("namesrvAddr", "context")
	f.exclusive("json", "names", "raw")
	if f.err != nil {
		return f.err
	}
	if !cmd.offline {
		if err := s.connect(); err != nil {
			return err
		}
		defer s.disconnect()
	}
	return cmd.run(s)
}

// namedCluster is the chosen cluster, with what the flags and variables say of TLS and keys.
func (s *session) namedCluster() (savedContext, error) {
	cluster, err := s.chooseCluster()
	if err != nil {
		return cluster, err
	}
	if cluster.TLS, err = tlsflag.Read(s.cli, s.getenv, cluster.TLS); err == nil {
		cluster.Keys, err = keyflag.Read(s.cli, s.getenv, cluster.Keys)
	}
	if err != nil {
		return cluster, usageError(err.Error())
	}
	return cluster, nil
}

func (s *session) connect() error {
	cluster, err := s.namedCluster()
	if err != nil {
		return err
	}
	err = s.connectTo(cluster)
	if errors.Is(err, client.ErrUnreachable) && tlsflag.Hint(err) == "" {
		return fmt.Errorf("%w; name the cluster with -n or NAMESRV_ADDR, or start its NameServer", err)
	}
	return err
}

// visit returns a second session, with a saved cluster. It takes nothing from the flags and variables that describe the first.
func (s *session) visit(name string) (*session, error) {
	cluster, err := s.savedCluster(name)
	if err != nil {
		return nil, err
	}
	other := *s
	return &other, other.connectTo(cluster)
}

func (s *session) connectTo(cluster savedContext) (err error) {
	f := s.flags()
	maxSize := value(f, "max-size", parseSize)
	if f.err != nil {
		return f.err
	}
	s.nameServers = cluster.NameServers
	if s.dialer, err = cluster.TLS.Dialer(); err != nil {
		return usageError(err.Error())
	}
	s.signer = remoting.NewSigner(cluster.AccessKey, cluster.SecretKey)
	ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
	defer cancel()
	s.client, err = client.Dial(ctx, client.Config{
		NameServers: s.nameServers, Dial: s.dialer.Dial, RequestTimeout: s.timeout, DeliveryTimeout: s.timeout, MaxMessageBytes: maxSize,
		Credentials: client.Credentials(cluster.Keys),
	})
	if err == nil {
		s.admin = s.client.Admin()
	}
	return err
}

func (s *session) disconnect() {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	_ = s.client.Close(ctx) // Every send has been waited for.
}

func (s *session) arg(i int) string { return s.cli.Args().Get(i) }

// input returns standard input, in a form whose reads end when the program is interrupted.
func (s *session) input() io.ReadCloser {
	r, w := io.Pipe()
	stop := context.AfterFunc(s.ctx, func() { w.CloseWithError(errInterrupted) })
	go func() { // A read of a terminal cannot be cancelled, so this may last until the program exits.
		defer stop()
		_, err := io.Copy(w, s.stdin)
		w.CloseWithError(err)
	}()
	return r
}

var errInterrupted = errors.New("interrupted")

// describeAll describes some topics or groups at a time, and leaves out those that have been deleted meanwhile.
func describeAll[N, T any](ctx context.Context, names []N, describe func(context.Context, N) (T, error)) ([]T, error) {
	const atOnce = 8
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	described := make([]*T, len(names))
	for i, name := range names {
		group.Go(func() error {
			item, err := describe(ctx, name)
			if err == nil {
				described[i] = &item
			} else if exitCodeOf(err) != exitNotFound {
				return err
			}
			return nil
		})
	}
	err := group.Wait()
	var items []T
	for _, item := range described {
		if item != nil {
			items = append(items, *item)
		}
	}
	return items, err
}

// forThisCluster keeps a pasted command from going to another cluster than this one.
func (s *session) forThisCluster(command string) string {
	for _, flag := range []string{"namesrvAddr", "context"} {
		if command != "" && s.cli.IsSet(flag) {
			return command + " " + shellLine("--"+flag, s.cli.String(flag))
		}
	}
	return command
}
