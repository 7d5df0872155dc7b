package broker_test

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
)

// limitRows names, for each row of docs/limits.md, the constants or the defaults behind the figures in its value.
var limitRows = map[string]string{
	"Body":                                  "maxMessageSize broker.maxMessageSize",
	"Batch":                                 "remoting/record.BatchAllowance",
	"Tag, keys and properties of a message": "broker/internal/leader.maxProperties",
	"Delay":                                 "timerMaxDelaySec",
	"Timers, halves and waiting retries":    "maxParkedBytes",
	"Timers that the disk has yet to index": "broker/internal/decide.maxUnwrittenParks",

	"Pairs of an idempotent producer and a queue":     "broker/internal/decide.MaxStreams",
	"Deduplication keys":                              "broker/internal/decide.MaxDedupKeys",
	"Deduplication window":                            "broker/internal/decide.maxDedupWindow",
	"Queues that one [step](processing.md) writes to": "remoting.MaxOutputs",
	"Imports and forwarded queues":                    "broker/internal/decide.maxImports",

	"Name of a topic; of a group":        "remoting.MaxTopicLength remoting.MaxGroupLength",
	"Topics":                             "broker/internal/decide.MaxTopics",
	"Groups":                             "broker/internal/decide.MaxGroups",
	"Topics of retries and dead letters": "broker/internal/decide.MaxCopyTopics",
	"Queues of a topic":                  "broker/internal/decide.MaxQueues",
	"Queues in all":                      "broker/internal/decide.MaxAllQueues",
	"Attributes of a topic or a group":   "broker/internal/decide.maxAttributesSize",
	"Delays in a group's back-off":       "broker/internal/decide.maxRetryDelays",

	"Pairs of a group and a queue with an offset": "broker/internal/decide.MaxOffsets",
	"Locked queues":                                       "broker/internal/decide.MaxLocks",
	"Queues in one request for locks":                     "broker/internal/leader.maxLockCount",
	"Client id":                                           "broker/internal/clients.maxIDLength",
	"Groups of a connection; its subscriptions":           "broker/internal/clients.maxGroups broker/internal/clients.maxSubscriptions",
	"Subscriptions of all members, and producers' groups": "broker/internal/clients.maxAllSubscriptions",
	"Filters of all members":                              "broker/internal/clients.maxAllFilterBytes",
	"Filter; its nesting":                                 "broker/internal/filter.maxLength broker/internal/filter.maxDepth",
	"Held pulls":                                          "broker/internal/leader.maxHeldPulls broker/internal/leader.heldPullBytes",

	"Answer to a pull":  "broker/internal/leader.maxPullMessages broker/internal/leader.maxPullBytes broker/internal/leader.maxHold",
	"Connections":       "remoting/server.maxConnections",
	"Frame; its header": "remoting.MaxFrameSize remoting.MaxHeaderSize remoting.maxFields",
	"Structured body":   "remoting/unpack.maxDepth remoting.maxMsgpackItems",

	"Large requests that arrive at once":               "remoting/server.intakeBytes remoting.busyReadSize remoting/server.strangersIntakeBytes",
	"Unanswered requests of a connection":              "remoting/server.maxUnanswered",
	"Its unwritten output; its pull answers under way": "remoting/server.maxOutput remoting/server.answerBudget",
	"No frame from a client; no output taken":          "remoting/server.idleTimeout remoting/server.writeTimeout",

	"Replicas of a broker group":                        "broker/internal/replica.MaxMembers",
	"Broker groups that a NameServer knows":             "nameserver.maxGroups",
	"Pairs of a topic and a broker group that it knows": "nameserver.maxRoutes",
	"Its key-value entries; each":                       "nameserver.maxValues nameserver.maxValueSize",

	"`DeliveryTimeout`; `BatchSize`":                    "client.maxDeliveryTimeout client.maxBatchSize",
	"The console's connections":                         "tools/internal/console.maxConnections",
	"Its accounts that are logged in; sessions of each": "tools/internal/console.maxAccounts tools/internal/console.sessionsPerAccount",
}

func TestLimitsPageMatchesTheCode(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/limits.md")
	must(t, err)
	_, table, _ := strings.Cut(string(page), "|---|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	code, rows := newSource(t), 0
	for line := range strings.Lines(table) {
		cells := strings.Split(line, "|")
		name := strings.TrimSpace(cells[1])
		if strings.HasPrefix(name, "**") {
			continue
		}
		var want []int64
		for _, limit := range strings.Fields(limitRows[name]) {
			want = append(want, code.value(limit))
		}
		if rows++; len(want) == 0 || !slices.Equal(figuresIn(cells[2]), want) {
			t.Errorf("the row %q says %q, and the code %v", name, cells[2], want)
		}
	}
	if rows != len(limitRows) {
		t.Errorf("the page has %d rows, want %d", rows, len(limitRows))
	}
}

var figurePattern = regexp.MustCompile(`(\d[\d,]*)(?: (KiB|MiB|GiB|s|h|days)\b)?`)

func figuresIn(text string) (figures []int64) {
	units := map[string]int64{"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "s": int64(time.Second), "h": int64(time.Hour), "days": int64(24 * time.Hour)}
	for _, match := range figurePattern.FindAllStringSubmatch(text, -1) {
		number, _ := strconv.ParseInt(strings.ReplaceAll(match[1], ",", ""), 10, 64)
		figures = append(figures, number*units[match[2]])
	}
	return figures
}

// A source reads constants from the code, so that no package need export one for a test.
type source struct {
	t        *testing.T
	files    *token.FileSet
	packages map[string]*types.Package
}

const modulePath = "github.com/perigeemq/perigeemq/"

func newSource(t *testing.T) source {
	return source{t, token.NewFileSet(), map[string]*types.Package{}}
}

// value returns a setting's default, or a constant named as folder.name.
func (s source) value(name string) int64 {
	s.t.Helper()
	config := broker.DefaultConfig()
	defaults := map[string]int64{"maxMessageSize": int64(config.MaxMessageSize), "timerMaxDelaySec": int64(config.MaxDelay), "maxParkedBytes": config.MaxParkedBytes}
	if value, ok := defaults[name]; ok {
		return value
	}
	folder, identifier, _ := strings.Cut(name, ".")
	found, ok := s.load(folder).Scope().Lookup(identifier).(*types.Const)
	if !ok || found.Val().Kind() != constant.Int {
		s.t.Fatalf("%s is no whole constant", name)
	}
	value, _ := constant.Int64Val(found.Val())
	return value
}

// standard has what limits take from the standard library.
var standard = map[string]string{
	"time": fmt.Sprintf("package time; const Second, Minute, Hour = %d, %d, %d", time.Second, time.Minute, time.Hour),
	"math": fmt.Sprintf("package math; const MaxInt16 = %d", math.MaxInt16),
}

// Import reads only the packages from which limits take their constants.
func (s source) Import(path string) (*types.Package, error) {
	if text, ok := standard[path]; ok {
		file, err := parser.ParseFile(s.files, path, text, 0)
		return s.check(path, file), err
	}
	if folder, _ := strings.CutPrefix(path, modulePath); folder == "remoting/record" {
		return s.load(folder), nil
	}
	return nil, os.ErrNotExist
}

func (s source) load(folder string) *types.Package {
	if s.packages[folder] == nil {
		paths, err := filepath.Glob("../" + folder + "/*.go")
		must(s.t, err)
		var files []*ast.File
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := parser.ParseFile(s.files, path, nil, parser.SkipObjectResolution)
			must(s.t, err)
			files = append(files, file)
		}
		s.packages[folder] = s.check(folder, files...)
	}
	return s.packages[folder]
}

func (s source) check(path string, files ...*ast.File) *types.Package {
	checker := types.Config{Importer: s, IgnoreFuncBodies: true, Error: func(error) {}}
	p, _ := checker.Check(path, s.files, files, nil) // What it cannot import does not matter.
	return p
}
