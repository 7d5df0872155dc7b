// Package console serves a cluster's web console. Its manual is docs/console.md.
//
// Pages are rendered on the server from typed views, so users' text is escaped by construction. Everything on a
// page was asked of the cluster under the viewer's own account: the console has no rights of its own to lend.
package console

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

// The defaults of a [Config].
const (
	DefaultPort     = 9880
	DefaultInterval = 5 * time.Second
)

// DefaultAddress is DefaultPort on loopback.
var DefaultAddress = fmt.Sprint("127.0.0.1:", DefaultPort)

const (
	pageTimeout = 30 * time.Second
	stopGrace   = 2 * time.Second
)

// Config describes a console. Only Cluster.NameServers is required.
type Config struct {
	// Address is the host:port to listen on.
	Address string
	// Cluster says how to reach the cluster. Its Credentials are used only if users do not log in.
	Cluster client.Config
	// Login has users log in on loopback too. Hosts, BehindProxy and any other Address imply it.
	Login bool
	// Hosts are the names under which users reach the console, beside localhost, its Address and its certificate's.
	Hosts []string
	// Certificate turns on HTTPS.
	Certificate *tls.Certificate
	// BehindProxy is the operator's word that a proxy ends TLS, and appends to X-Forwarded-For.
	BehindProxy bool
	// Interval is the time between the charts' samples, and between a page's refreshes.
	Interval time.Duration
	// Logger hears of logins and redrives.
	Logger *slog.Logger

	now func() time.Time // The clock of sessions and of the login throttle.
}

// ErrUnsafe marks a refusal to start in a way that would expose the cluster or its secrets.
var ErrUnsafe = errors.New("refusing to start")

// A Console is a running web server.
type Console struct {
	config   Config
	url      string
	shared   *account // Everyone's, or nil if users log in.
	sessions *sessions
	guesses  throttle

	server  *http.Server
	served  chan struct{}
	failure error // Set before served is closed.
}

// Start listens, and serves until [Console.Close]. The context bounds only the start.
func Start(ctx context.Context, config Config) (*Console, error) {
	config.Address, config.Interval = cmp.Or(config.Address, DefaultAddress), cmp.Or(config.Interval, DefaultInterval)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.Cluster.StartOffline = true // A cluster that is down is something to show.
	if config.now == nil {
		config.now = time.Now
	}
	address, err := net.ResolveTCPAddr("tcp", config.Address)
	if err != nil {
		return nil, fmt.Errorf("%w; give the console an address such as %s", err, DefaultAddress)
	}
	c := &Console{config: config, sessions: newSessions(config), served: make(chan struct{})}
	login, err := config.needsLogin(ctx, address.IP.IsLoopback())
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, err
	}
	if !login {
		if c.shared, err = openAccount(ctx, config, config.Cluster.Credentials); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	c.serve(listener)
	return c, nil
}

// needsLogin decides whether users log in, and fails if they should but could not do so safely.
func (c Config) needsLogin(ctx context.Context, loopback bool) (bool, error) {
	if !loopback && c.Certificate == nil && !c.BehindProxy {
		return false, fmt.Errorf("%w: on %s, secret keys would cross the network in the clear; "+
			"give --https-cert and --https-key, or --behind-proxy if a proxy ends TLS", ErrUnsafe, c.Address)
	}
	if loopback && !c.Login && !c.BehindProxy && len(c.Hosts) == 0 {
		return c.Cluster.Credentials == client.Credentials{} && checkGuarded(ctx, c.Cluster) == nil, nil
	}
	err := checkGuarded(ctx, c.Cluster)
	if errors.Is(err, errUnguarded) {
		return false, fmt.Errorf("%w: users must log in, but %w", ErrUnsafe, err)
	}
	if err != nil {
		return false, fmt.Errorf("cannot tell whether the cluster has access control: %w", err)
	}
	return true, nil
}

func (c *Console) serve(listener net.Listener) {
	c.server = &http.Server{
		Handler: c.guard(c.routes()), ErrorLog: slog.NewLogLogger(c.config.Logger.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: 2 * pageTimeout, IdleTimeout: time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	listener = limitConnections(c.server, listener)
	c.url = "http://" + listener.Addr().String()
	if c.config.Certificate != nil {
		c.url = "https://" + listener.Addr().String()
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{*c.config.Certificate}})
	}
	go func() {
		defer close(c.served)
		if err := c.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			c.failure = err
		}
	}()
}

func (c *Console) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"GET /{$}":          overview,
		"GET /topics":       listTopics,
		"GET /topic":        showTopic,
		"GET /groups":       listGroups,
		"GET /group":        showGroup,
		"GET /search":       search,
		"GET /message":      showMessage,
		"GET /message/body": downloadBody,
		"GET /dead-letters": listDeadLetters,
		"GET /redrive":      confirmRedrive,
		"POST /redrive":     redrive,
		"GET /transactions": listTransactions,
		"GET /":             func(*visit) (view, error) { return nil, errNoPage },
	} {
		mux.Handle(pattern, c.page(handle))
	}
	mux.Handle("GET /static/{file}", http.FileServerFS(staticFiles))
	if c.shared == nil {
		mux.HandleFunc("GET /login", c.showLogin)
		mux.HandleFunc("POST /login", c.logIn)
		mux.HandleFunc("POST /logout", c.logOut)
	}
	return mux
}

// URL returns where the console listens.
func (c *Console) URL() string { return c.url }

// Login reports whether users log in.
func (c *Console) Login() bool { return c.shared == nil }

// Done is closed once the console has stopped serving. [Console.Close] then says why.
func (c *Console) Done() <-chan struct{} { return c.served }

// Close gives the requests under way a moment to finish, and ends every session.
func (c *Console) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	if c.server.Shutdown(ctx) != nil {
		_ = c.server.Close() // The listener is closed already.
	}
	<-c.served
	c.sessions.close()
	if c.shared != nil {
		c.shared.close()
	}
	return c.failure
}

func (c Config) clusterName() string { return strings.Join(c.Cluster.NameServers, ", ") }
