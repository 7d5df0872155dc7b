//go:build long

package manual_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/tools/internal/loopback"
)

// A newcomer types commands outside the checkout, and has a module cache and a folder of programs to themselves.
type newcomer struct {
	t    *testing.T
	home string
	env  []string
}

func newNewcomer(t *testing.T) *newcomer {
	n := &newcomer{t: t, home: t.TempDir()}
	goEnv := func(name string) string { return strings.TrimSpace(n.run(".", "go env "+name)) }
	// The dependencies come from the machine's cache if it has them, and git reaches no other host.
	n.env = []string{
		"GOPROXY=file://" + goEnv("GOMODCACHE") + "/cache/download," + strings.TrimSuffix(goEnv("GOPROXY"), ",direct"), "GIT_ALLOW_PROTOCOL=file",
		"GOMODCACHE=" + n.path("modules"), "GOFLAGS=" + goEnv("GOFLAGS") + " -modcacherw", "GOBIN=" + n.path("bin"), "CGO_ENABLED=0",
		"REPOSITORY=file://" + n.path("repository"),
	}
	// The checkout as it is now, committed or not.
	source, err := filepath.Abs(checkout)
	must(t, err)
	n.run("repository", fmt.Sprintf(`git init -q
		git --work-tree=%q add --all
		git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -q -m test
		git clone -q "$REPOSITORY" ../perigeemq`, source))
	return n
}

func (n *newcomer) path(name string) string { return filepath.Join(n.home, name) }

// run runs a script that must succeed in a folder of the home, and returns what it printed.
func (n *newcomer) run(folder, script string) string {
	n.t.Helper()
	must(n.t, os.MkdirAll(n.path(folder), 0o755))
	shell := exec.Command("sh", "-ec", script)
	shell.Dir, shell.Env, shell.Stderr = n.path(folder), append(os.Environ(), n.env...), n.t.Output()
	printed, err := shell.Output()
	if err != nil {
		n.t.Fatalf("%s\n%v", script, err)
	}
	return string(printed)
}

// serve starts an installed server on a free port, and returns its address.
func (n *newcomer) serve(program string, args ...string) string {
	addresses, err := loopback.Addresses(1)
	must(n.t, err)
	server := exec.Command(n.path("bin/"+program), append(args, "--metricsPort=off", fmt.Sprint("--listenPort=", addresses[0].Port()))...)
	server.Env, server.Stderr = append(os.Environ(), n.env...), n.t.Output()
	must(n.t, server.Start())
	n.t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	return addresses[0].String()
}

func (n *newcomer) awaitBroker(nameServer string) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		said, err := exec.Command(n.path("bin/mqadmin"), "topic", "add", "hello", "-n", nameServer).CombinedOutput()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			n.t.Fatalf("the broker does not serve: %s", said)
		}
	}
}

// commands returns the README's first block of shell commands that has the text.
func commands(t *testing.T, text string) string {
	all := blocks(t, readme, "sh")
	i := slices.IndexFunc(all, func(block string) bool { return strings.Contains(block, text) })
	if i < 0 {
		t.Fatalf("the README has no commands with %q", text)
	}
	return all[i]
}

func TestLongTheReadmesCommandsInstallTheProgramsAndBuildAnotherModule(t *testing.T) {
	n := newNewcomer(t)
	install := commands(t, "go install")
	n.run(".", install)

	nameServer := n.serve("nameserver")
	n.env = append(n.env, "NAMESRV_ADDR="+nameServer)
	n.serve("broker", "--storePathRootDir="+n.path("store"), "--mappedFileSizeCommitLog=64MiB", "--diskSpaceWarningLevelRatio=100")
	n.awaitBroker(nameServer)
	// Without the last command, which waits for ever.
	sendAndFind, _, _ := strings.Cut(commands(t, "mqadmin send"), "bin/mqadmin tail")
	if printed := n.run(".", sendAndFind); !strings.Contains(printed, "my first message") {
		t.Errorf("the installed mqadmin printed %q", printed)
	}

	exports, _, _ := strings.Cut(install, "\n\n")
	for folder, script := range map[string]string{
		"by-url":     exports + "\n" + commands(t, "go mod init shop\ngo mod tidy"),
		"by-replace": commands(t, "-replace"),
	} {
		must(t, os.Mkdir(n.path(folder), 0o755))
		must(t, os.WriteFile(n.path(folder+"/main.go"), []byte(blocks(t, readme, "go")[0]), 0o644))
		if printed := n.run(folder, script); printed != "billed for a teapot\n" {
			t.Errorf("%s: the README's program printed %q", folder, printed)
		}
	}
}

func TestLongTheSDKAndMqadminBuildForWindows(t *testing.T) {
	for _, verb := range []string{"build", "vet"} {
		tool := exec.Command("go", verb, "./client/...", "./tools/mqadmin")
		tool.Dir, tool.Env = checkout, append(os.Environ(), "GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0")
		if said, err := tool.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", tool, err, said)
		}
	}
}
