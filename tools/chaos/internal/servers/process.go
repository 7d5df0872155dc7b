package servers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const stopTimeout = 45 * time.Second

// A Process is a server or a client that can be stopped and started again. One goroutine at a time may use it.
type Process struct {
	Name    string
	Address string // For clients.
	Store   string // A broker's folder.

	program string
	args    []string
	logFile string
	crashed func(error)
	life    *life // Nil while it is down.
}

type life struct {
	*os.Process
	doomed atomic.Bool
	ended  chan error
}

// Revive starts the process if it is down, and lets it go on if it is paused.
func (p *Process) Revive() error {
	if p.life != nil {
		return p.life.Signal(resumeSignal)
	}
	log, err := os.OpenFile(p.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.program, p.args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	// The user's own settings could point the server at a real cluster.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "PERIGEE_") || strings.HasPrefix(variable, "NAMESRV_ADDR=")
	})
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w; run `make build`, or set --bin", err)
	}
	l := &life{Process: cmd.Process, ended: make(chan error, 1)}
	p.life = l
	go func() {
		err := cmd.Wait()
		if !l.doomed.Load() {
			p.crashed(fmt.Errorf("%s ended by itself (%v); see %s", p.Name, cmd.ProcessState, p.logFile))
		}
		l.ended <- err
	}()
	return nil
}

// PID is for a process that runs.
func (p *Process) PID() int { return p.life.Pid }

// Pause freezes the process, with its connections open.
func (p *Process) Pause() error { return p.life.Signal(pauseSignal) }

// Kill ends the process at once, if it runs.
func (p *Process) Kill() {
	if p.life != nil {
		_ = p.end(os.Kill) // It only says that the process was killed.
	}
}

// Stop asks the process to end, and fails unless it does so cleanly.
func (p *Process) Stop() error {
	if err := p.end(syscall.SIGTERM); err != nil {
		return fmt.Errorf("%s did not stop cleanly: %w; see %s", p.Name, err, p.logFile)
	}
	return nil
}

func (p *Process) end(signal os.Signal) error {
	l := p.life
	p.life = nil
	l.doomed.Store(true)
	defer time.AfterFunc(stopTimeout, func() { _ = l.Kill() }).Stop()
	return errors.Join(l.Signal(signal), <-l.ended)
}

// Wipe kills a broker and deletes its store.
func (p *Process) Wipe() error {
	p.Kill()
	return os.RemoveAll(p.Store)
}
