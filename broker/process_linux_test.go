package broker_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
)

func buildBroker(t *testing.T) (program string) {
	t.Helper()
	program = filepath.Join(t.TempDir(), "broker")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./cmd/broker")
	build.Env = append(build.Environ(), "CGO_ENABLED=0") // As it ships.
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// A process is the real program on real files. Its methods from conn use a connection that each start renews.
type process struct {
	*conn
	t       *testing.T
	command []string
	dir     string
	running *exec.Cmd
	log     *journal // Of the latest start.
}

// startProcess returns a running broker that has the topic orders, with four queues.
func startProcess(t *testing.T, program string, flags ...string) *process {
	t.Helper()
	p := &process{t: t, dir: t.TempDir()}
	p.command = append([]string{
		program, "--listenPort=0", "--namesrvAddr=" + startNameServer(t, 0).Addr(), "--storePathRootDir=" + p.dir, "--brokerName=broker-a",
		"--diskSpaceWarningLevelRatio=100", "--diskSpaceCleanForciblyRatio=100",
	}, flags...)
	t.Cleanup(func() {
		if p.running != nil {
			p.kill()
		}
	})
	p.start()
	p.createTopic(orders, 4, "")
	return p
}

var servingLine = regexp.MustCompile(`"address":"([^"]+)".*broker is serving`)

func (p *process) start() {
	p.t.Helper()
	log := newJournal(p.t)
	cmd := exec.Command(p.command[0], p.command[1:]...)
	// The user's own settings stay out, and no broker outlives the test.
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = []string{}, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(p.t, cmd.Start())
	p.running, p.log = cmd, log
	eventually(p.t, "the broker serves", func() bool { return servingLine.MatchString(log.String()) })
	p.conn = dial(p.t, servingLine.FindStringSubmatch(log.String())[1], remoting.Msgpack)
}

func (p *process) signal(signal os.Signal) error {
	cmd := p.running
	p.running = nil
	return errors.Join(cmd.Process.Signal(signal), cmd.Wait())
}

func (p *process) kill() { _ = p.signal(os.Kill) } // The error says that it was killed.

func (p *process) stop() {
	p.t.Helper()
	must(p.t, p.signal(syscall.SIGTERM))
}

// killUnderLoad ends the broker so many times, each after a random amount of up to so many bytes. Every fourth end is a SIGTERM,
// so that there are checkpoints to start from.
func killUnderLoad(t *testing.T, ends int, bytes int64) {
	program := buildBroker(t)
	eachFlushType(t, func(t *testing.T, flush broker.FlushType) {
		p := startProcess(t, program, "--flushDiskType="+string(flush), "--mappedFileSizeCommitLog=65536", "--consumeQueueFileEntries=1024")
		ledgers := map[remoting.Encoding]*ledger{remoting.JSON: {queue: 0}, remoting.Binary: {queue: 1}, remoting.Msgpack: {queue: 2, idempotent: true}}
		for _, l := range ledgers {
			must(t, p.commit(l.queue, 0))
		}
		for end := range ends {
			var clients sync.WaitGroup
			for encoding, l := range ledgers {
				c := dial(t, p.Address(), encoding)
				clients.Go(func() { l.loadUntilFailure(c) })
			}
			goal := p.figure("commitLogMaxOffset") + fileSize + rand.Int64N(bytes)
			eventually(t, "the log has grown", func() bool { return p.figure("commitLogMaxOffset") > goal })
			if end%4 == 2 {
				p.stop()
			} else {
				p.kill()
			}
			clients.Wait()
			p.start()
			for _, l := range ledgers {
				l.audit(p.conn)
			}
		}
		t.Logf("%d ends, %d messages", ends, len(ledgers[remoting.JSON].sent)+len(ledgers[remoting.Binary].sent)+len(ledgers[remoting.Msgpack].sent))
	})
}

func TestKillUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	killUnderLoad(t, 6, 4*fileSize)
}
