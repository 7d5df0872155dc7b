package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"math"
	"net"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/client/internal/producer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// Acks says how safely a message is stored before its send succeeds.
type Acks uint8

// The levels, safest first.
const (
	// AcksAll waits until a majority of the broker group holds the message.
	AcksAll Acks = iota
	// AcksLeader waits for the leader alone, so a failover may lose the message or change its offset.
	AcksLeader
	// AcksNone waits until the message is handed to the connection. Nothing is retried.
	AcksNone
)

// Compression is a format for message bodies.
type Compression uint8

// The formats. This package and Apache's Java 5 client read them all; Apache's Go client reads only zlib.
const (
	CompressNone Compression = iota
	CompressZlib
	CompressLZ4
	CompressZstd
)

// Config describes a [Client]. Only NameServers is required: every other zero value is the default.
type Config struct {
	// NameServers lists their host:port addresses. One that answers is enough.
	NameServers []string
	// Credentials are for servers with access control. What the account lacks the right for fails with [ErrDenied].
	Credentials Credentials
	// Dial opens connections to NameServers and brokers. The default is plain TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// TLS, if set, encrypts those connections. An empty one verifies each server against the system's
	// authorities, and against the host that is dialled.
	TLS *tls.Config
	// StartOffline lets [Dial] succeed although no NameServer answers yet.
	StartOffline bool
	// Logger hears of reconnects, retries and failed one-way sends. Without one the client is silent.
	Logger *slog.Logger
	// Hooks feed metrics and tracing.
	Hooks Hooks

	// Acks defaults to AcksAll. The other levels need DisableIdempotence.
	Acks Acks
	// DisableIdempotence lets a retry store a message twice.
	DisableIdempotence bool
	// DeliveryTimeout bounds a send with all its retries. The default is 2 minutes, and the most is 1 hour.
	DeliveryTimeout time.Duration
	// RequestTimeout bounds the wait for one answer. The default is 30 s.
	RequestTimeout time.Duration
	// RetryBackoff is the pause before a retry, give or take a fifth. The default is 100 ms.
	RetryBackoff time.Duration
	// MaxAttempts limits how often a send is tried; 1 means no retry. The default is no limit.
	MaxAttempts int

	// BufferBytes bounds the memory of unfinished sends, give or take the last batch; further ones wait.
	// The default is 32 MiB.
	BufferBytes int
	// MaxMessageBytes bounds a body as stored, and should equal the brokers' maxMessageSize. The default is 4 MiB.
	MaxMessageBytes int
	// MaxExpandedBytes bounds a compressed body's real size, when sending and when reading. The default is 64 MiB.
	MaxExpandedBytes int
	// Compression applies to bodies of CompressAbove bytes or more. The default is none.
	Compression Compression
	// CompressAbove defaults to 4 KiB.
	CompressAbove int
	// DefaultQueues is the number of queues, per broker group, of a topic that a send creates. The default is 4.
	DefaultQueues int

	// TxGroup names the processes that can answer for one another's transactions. [Client.SendTx] needs it.
	TxGroup string
	// TxCheck tells a broker how a transaction ended when no decision reached it. It goes with TxGroup.
	TxCheck TxFunc
	// TxCheckConcurrency bounds the calls to TxCheck that run at once. The default is 8.
	TxCheckConcurrency int
}

const (
	maxDeliveryTimeout = time.Hour
	maxMessageBytes    = remoting.MaxFrameSize - 2*record.BatchAllowance
)

func (c Config) withDefaults() Config {
	c.NameServers = slices.Clone(c.NameServers)
	if c.Dial == nil {
		c.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.DeliveryTimeout = cmp.Or(c.DeliveryTimeout, 2*time.Minute)
	c.RequestTimeout = cmp.Or(c.RequestTimeout, 30*time.Second)
	c.RetryBackoff = cmp.Or(c.RetryBackoff, 100*time.Millisecond)
	c.BufferBytes = cmp.Or(c.BufferBytes, 32<<20)
	c.MaxMessageBytes = cmp.Or(c.MaxMessageBytes, 4<<20)
	c.MaxExpandedBytes = cmp.Or(c.MaxExpandedBytes, 64<<20)
	c.CompressAbove = cmp.Or(c.CompressAbove, 4<<10)
	c.DefaultQueues = cmp.Or(c.DefaultQueues, 4)
	c.TxCheckConcurrency = cmp.Or(c.TxCheckConcurrency, 8)
	return c
}

func (c *Config) validate() error {
	if len(c.NameServers) == 0 {
		return errorf(ErrInvalid, `Config.NameServers is empty; give an address such as "localhost:9876"`)
	}
	for _, address := range c.NameServers {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return errorf(ErrInvalid, "Config.NameServers needs one host:port in each element: %w", err)
		}
	}
	for _, setting := range []struct {
		name  string
		value int64
	}{
		{"DeliveryTimeout", int64(c.DeliveryTimeout)}, {"RequestTimeout", int64(c.RequestTimeout)},
		{"RetryBackoff", int64(c.RetryBackoff)}, {"BufferBytes", int64(c.BufferBytes)},
		{"MaxMessageBytes", int64(c.MaxMessageBytes)}, {"MaxExpandedBytes", int64(c.MaxExpandedBytes)},
		{"CompressAbove", int64(c.CompressAbove)}, {"DefaultQueues", int64(c.DefaultQueues)},
		{"TxCheckConcurrency", int64(c.TxCheckConcurrency)}, {"MaxAttempts", int64(c.MaxAttempts)},
	} {
		if setting.value < 0 {
			return errorf(ErrInvalid, "Config.%s is negative; leave it zero for the default", setting.name)
		}
	}
	switch {
	case (c.Credentials.AccessKey == "") != (c.Credentials.SecretKey == ""):
		return errorf(ErrInvalid, "Config.Credentials needs both an AccessKey and a SecretKey, or neither")
	case c.Acks > AcksNone:
		return errorf(ErrInvalid, "Config.Acks is %d; use AcksAll, AcksLeader or AcksNone", c.Acks)
	case c.Acks != AcksAll && !c.DisableIdempotence:
		return errorf(ErrInvalid, "idempotence needs AcksAll; set Config.DisableIdempotence to accept lost or repeated messages")
	case c.Compression > CompressZstd:
		return errorf(ErrInvalid, "Config.Compression is %d; use one of the Compress constants", c.Compression)
	case c.DeliveryTimeout > maxDeliveryTimeout:
		return errorf(ErrInvalid, "Config.DeliveryTimeout is %v; brokers recognise a retry for at most %v", c.DeliveryTimeout, maxDeliveryTimeout)
	case c.MaxMessageBytes > maxMessageBytes:
		return errorf(ErrInvalid, "Config.MaxMessageBytes is %d; the protocol carries at most %d", c.MaxMessageBytes, maxMessageBytes)
	case (c.TxGroup == "") != (c.TxCheck == nil):
		return errorf(ErrInvalid, "Config.TxGroup and Config.TxCheck go together; set both or neither")
	case c.DefaultQueues > math.MaxInt32:
		return errorf(ErrInvalid, "Config.DefaultQueues is %d; a handful is usual", c.DefaultQueues)
	case c.TxGroup != "":
		return publicError(remoting.ValidateGroup(c.TxGroup))
	}
	return nil
}

func (c *Config) forProducer(cluster *cluster.Cluster) producer.Config {
	return producer.Config{
		Cluster: cluster, Logger: c.Logger, Group: c.TxGroup,
		Acks:       [...]remoting.Acks{AcksAll: remoting.AcksAll, AcksLeader: remoting.AcksLeader, AcksNone: remoting.AcksNone}[c.Acks],
		Idempotent: !c.DisableIdempotence, DeliveryTimeout: c.DeliveryTimeout, RequestTimeout: c.RequestTimeout,
		MaxAttempts: c.MaxAttempts, BufferBytes: c.BufferBytes, DefaultQueues: int32(c.DefaultQueues),
		Sent: adaptHook(c.Hooks.Sent), Retried: adaptHook(c.Hooks.Retried),
	}
}
