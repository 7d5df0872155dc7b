package grouptest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
)

// spoil changes the log of a replica where it holds a text, as a bad disk would.
func (r *replica) spoil(text string, change func(from []byte)) {
	r.Helper()
	paths, err := filepath.Glob(filepath.Join(r.dir, "commitlog", "*"))
	r.must(err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		r.must(err)
		if at := bytes.Index(data, []byte(text)); at >= 0 {
			change(data[at:])
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			r.must(err)
			_, err = file.WriteAt(data[at:at+len(text)], int64(at))
			r.must(errors.Join(err, file.Close()))
			return
		}
	}
	r.Fatalf("the log of %s does not hold %q", r.name, text)
}

func flipBit(from []byte) { from[0] ^= 1 }

func (r *replica) hasSetAside() bool {
	_, err := os.Stat(filepath.Join(r.dir, "damaged"))
	return !errors.Is(err, fs.ErrNotExist)
}

func TestADamagedReplicaDoesNotLeadUntilItIsRepaired(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j := g.newJournal()
	j.send(120)
	g.settle()
	old, followers := g.roles()
	damaged, sound := followers[0], followers[1]
	damaged.stop()
	damaged.spoil("message 0030", flipBit)
	damaged.spoil("message 0031", flipBit)
	damaged.eachLink(func(l *link) { l.noRepairs.Store(true) })
	damaged.start()
	g.eventually("it has found the damage", func() bool { return strings.Contains(damaged.state().Unfit, "damaged") })

	if _, err := g.admin.MoveLeader(g.ctx, g.name, damaged.name); !errors.Is(err, client.ErrConflict) {
		t.Errorf("MoveLeader() = %v, want a refusal", err)
	}
	old.crash()
	if leader := g.leader(); leader != sound {
		t.Errorf("%s leads, want %s", leader.name, sound.name)
	}
	j.send(1) // It still counts towards the majority.

	damaged.eachLink(func(l *link) { l.noRepairs.Store(false) })
	damaged.promote()
	j.verify(0)
	if damaged.hasSetAside() {
		t.Error("a part of its log was removed")
	}
}

func TestDamageThatAReadFindsOnTheLeaderIsRepaired(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j := g.newJournal()
	j.send(120)
	g.settle()
	leader := g.leader()
	leader.spoil("message 0030", flipBit)

	s := leader.stock()
	if _, err := s.Call(g.ctx, pullFrom(30)); !errors.Is(err, remoting.Corrupt) {
		t.Errorf("the pull that met the damage ended with %v, want it named", err)
	}
	g.eventually("the entry is repaired", func() bool { return g.logged("repaired a damaged entry") })
	leader.promote()
	j.verify(0)
}

func TestAFollowerWhoseLogLostAcknowledgedEntriesCopiesThemAgain(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*replica){
		"zeroed last record":         func(r *replica) { r.spoil("message 0119", func(from []byte) { clear(from) }) },
		"damage past its checkpoint": func(r *replica) { r.spoil("message 0070", flipBit) },
		"missing log":                func(r *replica) { r.must(os.RemoveAll(filepath.Join(r.dir, "commitlog"))) },
	} {
		t.Run(name, func(t *testing.T) {
			g := startGroup(t, 3, syncFlush)
			j := g.newJournal()
			j.send(120)
			g.settle()
			_, followers := g.roles()
			followers[0].crash()
			harm(followers[0])
			followers[0].start()
			followers[0].promote()
			j.verify(0)
		})
	}
}

func TestAReplicaThatLostItsVoteCatchesUpBeforeItVotes(t *testing.T) {
	g := startGroup(t, 3, asItIs)
	j := g.newJournal()
	for name, harm := range map[string]func(path string, size int64) error{
		"missing": func(path string, _ int64) error { return os.Remove(path) },
		"empty":   func(path string, _ int64) error { return os.Truncate(path, 0) },
		"zeroed":  func(path string, size int64) error { return os.WriteFile(path, make([]byte, size), 0o600) },
		"halved":  func(path string, size int64) error { return os.Truncate(path, size/2) },
	} {
		_, followers := g.roles()
		r := followers[0]
		r.stop()
		j.send(3)
		path := filepath.Join(r.dir, "replica")
		info, err := os.Stat(path)
		g.must(err)
		g.must(harm(path, info.Size()))

		r.isolate()
		r.start()
		if !r.state().InDoubt {
			t.Errorf("it is not in doubt when its file is %s", name)
		}
		r.rejoin()
		r.promote()
		j.verify(0)
		g.settle()
	}
}
