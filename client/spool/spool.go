// Package spool keeps the sends that fail in a local folder, and sends them when the cluster is back.
//
//	s, err := spool.Open(c, spool.Config{Dir: "/var/lib/shop/spool"})
//	...
//	receipt, err := s.Send(ctx, m) // Nil: a broker has the message, or the disk has.
//
// A spooled message outlives the process. It may already be stored when it is sent again, because an
// answer was lost or the process died just then, so give messages a DedupKey and their topic a window.
// Messages with one OrderKey keep their order: while one of them waits, later ones are spooled behind it.
//
// A message that meets a final error is set aside, and holds up nothing. It stays until [ReplaySetAside]
// or [Discard] is called, or mqadmin does so.
package spool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/semaphore"

	"github.com/perigeemq/perigeemq/client"
)

var (
	// ErrFull means that a message was not spooled, because the folder holds [Config.MaxBytes].
	ErrFull = errors.New("the spool is full")
	// ErrInUse means that another process, or another call, is doing the same work in the folder.
	ErrInUse = errors.New("the spool is in use")
)

// Config describes a [Spool]. Only Dir is required.
type Config struct {
	// Dir is the folder, which is created if need be. Each process needs its own, and the same one after a restart.
	Dir string
	// Timeout is how long a send is tried before it is spooled. The default is 10 s, which outlasts a failover.
	Timeout time.Duration
	// MaxBytes bounds the folder, counting each message in blocks of 4 KiB. The default is 1 GiB.
	MaxBytes int64

	// Spooled runs when a message has been written to the folder, and when one that waited there is set aside.
	// Both hooks are called concurrently, and must not call the spool's methods, apart from Waiting.
	Spooled func(Entry)
	// Resent runs when a broker has acknowledged a message that waited.
	Resent func(Entry, client.Receipt)
	// Logger hears of trouble with the folder. Without one the spool is silent.
	Logger *slog.Logger
}

const (
	// closeGrace lets the sends under way finish if the cluster is up: one that is cut short may be stored twice.
	closeGrace = time.Second
	// asyncBytes bounds the memory of unfinished calls to SendAsync.
	asyncBytes = 32 << 20
)

// A Spool is safe for concurrent use.
type Spool struct {
	config  Config
	client  *client.Client
	folder  folder
	lock    *flock.Flock
	space   space
	backlog *backlog
	turns   turns
	async   *semaphore.Weighted

	ctx    context.Context // Ends when Close has run out of patience.
	cancel context.CancelFunc

	mu        sync.Mutex // Orders new sends against Close.
	closed    bool
	work      sync.WaitGroup // Sends and resenders.
	closeOnce sync.Once
	closeErr  error
}

// Open takes over a folder, and starts to send what waits there through c. So that a process can
// start during an outage, dial c with [client.Config.StartOffline]. Close the spool before c.
func Open(c *client.Client, config Config) (*Spool, error) {
	if config.Dir == "" || config.Timeout < 0 || config.MaxBytes < 0 {
		return nil, errors.New("spool.Config needs a Dir, and neither Timeout nor MaxBytes can be negative")
	}
	if err := checkAcks(c); err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, 10*time.Second)
	config.MaxBytes = cmp.Or(config.MaxBytes, 1<<30)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))

	s := &Spool{config: config, client: c, folder: folder(config.Dir), backlog: newBacklog(), async: semaphore.NewWeighted(asyncBytes)}
	err := s.folder.create()
	if err == nil {
		s.lock, err = s.folder.lock(waiting)
	}
	if err != nil {
		return nil, err
	}
	if err := s.load(); err != nil {
		return nil, errors.Join(err, s.lock.Unlock())
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for range resenders {
		s.work.Go(s.resendLoop)
	}
	return s, nil
}

func checkAcks(c *client.Client) error {
	if c.Config().Acks != client.AcksAll {
		return errors.New("a spool needs a client with AcksAll: with less, a message whose file is deleted could be lost")
	}
	return nil
}

func (s *Spool) load() error {
	if err := s.folder.removeUnfinished(); err != nil {
		return err
	}
	files, err := s.folder.files()
	if err != nil {
		return err
	}
	s.space.init(s.folder, s.config.MaxBytes, files)
	lines, err := s.folder.lines(files, waiting)
	for _, l := range lines {
		for _, f := range l.files {
			s.backlog.add(l.key, f)
		}
	}
	return err
}

// Waiting returns the number of messages that are yet to be sent again. Those set aside do not count.
func (s *Spool) Waiting() int { return s.backlog.len() }

// begin registers a send that Close waits for.
func (s *Spool) begin() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return &client.Error{Code: client.ErrClosed, Class: client.ErrFinal, Message: "the spool is closed"}
	}
	s.work.Add(1)
	return nil
}

// Close refuses new sends, gives those under way a second, spools the rest and waits for their callbacks.
// What waits in the folder stays there for the next [Open]. It may be called twice.
func (s *Spool) Close() error {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.closed = true
		s.mu.Unlock()
		s.backlog.close()
		impatience := time.AfterFunc(closeGrace, s.cancel)
		s.work.Wait()
		impatience.Stop()
		s.cancel()
		if err := s.lock.Unlock(); err != nil {
			s.closeErr = fmt.Errorf("cannot unlock the spool: %w", err)
		}
	})
	return s.closeErr
}
