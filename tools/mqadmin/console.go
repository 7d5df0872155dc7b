package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/console"
)

func consoleCommand() command {
	return command{
		name: "console", summary: "serve the web console", run: serveConsole, offline: true,
		details: "On loopback it acts with this command's keys. Anywhere else the cluster must have access control, and each user\n" +
			"logs in with their own. It runs until it is interrupted. See docs/console.md.",
		flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Value: console.DefaultAddress, Usage: "listen on this `ADDRESS`"},
			toggle("login", "have users log in on loopback too"),
			repeatable("host", "also answer to this host `NAME`; users then log in"),
			option("https-cert", "serve HTTPS with the certificate in this PEM `FILE`"),
			option("https-key", "that certificate's key is in this PEM `FILE`"),
			toggle("behind-proxy", "a proxy ends TLS, and appends to X-Forwarded-For; users then log in"),
			&cli.StringFlag{Name: "interval", Value: formatDuration(console.DefaultInterval), Usage: "sample and refresh once in this `DURATION`"},
		},
		examples: []string{"-n localhost:9876", "--listen :9880 --https-cert console.pem --https-key console.key"},
	}
}

func serveConsole(s *session) error {
	f := s.flags()
	config := console.Config{
		Address: s.cli.String("listen"), Login: s.cli.Bool("login"), Hosts: s.cli.StringSlice("host"), BehindProxy: s.cli.Bool("behind-proxy"),
		Interval: value(f, "interval", parseDuration), Logger: slog.New(slog.NewTextHandler(s.stderr, nil)),
	}
	if config.Interval < 100*time.Millisecond {
		f.refuse("interval", s.cli.String("interval"), errors.New("it must be 100ms or more"))
	}
	if f.err != nil {
		return f.err
	}
	if cert, key := s.cli.String("https-cert"), s.cli.String("https-key"); cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return usagef("%v; see --https-cert and --https-key", err)
		}
		config.Certificate = &pair
	}
	cluster, err := s.namedCluster()
	if err != nil {
		return err
	}
	dialer, err := cluster.TLS.Dialer()
	if err != nil {
		return usageError(err.Error())
	}
	config.Cluster = client.Config{NameServers: cluster.NameServers, Dial: dialer.Dial, Credentials: client.Credentials(cluster.Keys), RequestTimeout: s.timeout}
	served, err := console.Start(s.ctx, config)
	if errors.Is(err, console.ErrUnsafe) {
		return usageError(err.Error())
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; a console may be there already, or choose another address with --listen", err)
	}
	if err != nil {
		return err
	}
	view := struct {
		URL   string `json:"url"`
		Login bool   `json:"login"`
	}{served.URL(), served.Login()}
	if err = s.out.show(view, table{{fmt.Sprintf("The console is at %s until Ctrl-C.", view.URL)}}); err == nil {
		select {
		case <-s.ctx.Done():
		case <-served.Done():
		}
	}
	return errors.Join(err, served.Close())
}
