package store_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/perigeemq/perigeemq/store"
)

const (
	volumeVariable = "STORE_TEST_VOLUME"
	noVolume       = "this machine lets a test mount no volume of its own"
)

// smallVolume returns a folder on a real volume of 4 MiB. Mounting one takes a process with private namespaces, so at
// first it runs the test again in such a process, and returns false.
func smallVolume(t *testing.T) (dir string, ok bool) {
	if dir := os.Getenv(volumeVariable); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); err != nil {
			t.Skipf("%s: %v", noVolume, err)
		}
		return dir, true
	}
	self, err := os.Executable()
	must(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), volumeVariable+"="+t.TempDir())
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := child.CombinedOutput()
	if child.ProcessState == nil || strings.Contains(string(output), noVolume) {
		t.Skipf("%s: %v\n%s", noVolume, err, output)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return "", false
}

// fillVolume takes every free block, as another program might.
func fillVolume(t *testing.T, path string) {
	f, err := os.Create(path)
	must(t, err)
	defer f.Close()
	for block := make([]byte, 4096); err == nil; {
		_, err = f.Write(block)
	}
	wantError(t, err, syscall.ENOSPC)
}

// Only a real volume answers a write into a mapping that has no blocks with SIGBUS.
func TestARealVolumeFilledFromOutsideHarmsNothing(t *testing.T) {
	dir, ok := smallVolume(t)
	if !ok {
		return
	}
	for _, syncFlush := range []bool{false, true} {
		o := start(t, store.Config{
			Dir: dir + "/store", FileSize: 256 << 10, QueueFileEntries: 1024, IndexEntries: 1024, SyncFlush: syncFlush,
		})
		sent := o.send(numbered(orders, 2000, 2001)...)
		fillVolume(t, o.path("..", "other"))
		if sent = append(sent, o.sendUntilFull()...); len(sent) < 300 {
			t.Errorf("only %d messages fitted the files that were there", len(sent))
		}
		must(t, o.checkpoint())
		must(t, o.SaveReplica([]byte("vote")))
		fillVolume(t, o.path("..", "another"))
		o.restart()
		o.wantAll(orders, sent)

		must(t, errors.Join(os.Remove(o.path("..", "other")), os.Remove(o.path("..", "another"))))
		o.wantAll(orders, append(sent, o.send(numbered(orders, 1000, 2000)...)...))
		o.stop()
		must(t, os.RemoveAll(o.config.Dir))
	}
}
