package broker_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/broker"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/daemon"
)

// tune changes settings as Apache's mqadmin does.
func (r *rig) tune(lines ...string) error {
	_, err := r.dial(remoting.JSON).call(remoting.Request{Code: remoting.CodeUpdateBrokerConfig, Body: []byte(strings.Join(lines, "\n"))})
	return err
}

func (r *rig) settings() string {
	r.t.Helper()
	reply, err := r.dial(remoting.JSON).call(remoting.Request{Code: remoting.CodeBrokerConfig})
	must(r.t, err)
	return string(reply.Body)
}

func (r *rig) routed(topic string) bool {
	r.t.Helper()
	err := dial(r.t, r.nameServer.Addr(), remoting.JSON).try(remoting.CodeRoute, &remoting.TopicHeader{Topic: topic}, nil)
	if !errors.Is(err, remoting.TopicNotFound) {
		must(r.t, err)
	}
	return err == nil
}

// effects has, for each setting that may change, a scene that only its new value explains.
var effects = map[string]func(t *testing.T, r *rig){
	"fileReservedTime": func(t *testing.T, r *rig) {
		end := r.closeFile()
		r.advance(2 * time.Hour)
		must(t, r.tune("fileReservedTime=1"))
		r.awaitTrim(end)
	},
	"maxCommitLogSize": func(t *testing.T, r *rig) {
		must(t, r.tune("maxCommitLogSize=128KiB"))
		r.sendUntilRefused(0, "maxCommitLogSize")
		must(t, r.tune("maxCommitLogSize=0"))
		r.sendWhenTaken(order("next"))
	},
	"cleanFileForciblyEnable": func(t *testing.T, r *rig) {
		must(t, r.tune("maxCommitLogSize=128KiB"))
		r.sendUntilRefused(0, "maxCommitLogSize")
		must(t, r.tune("cleanFileForciblyEnable=true"))
		r.awaitTrim(1)
	},
	"diskSpaceCleanForciblyRatio": func(t *testing.T, r *rig) {
		must(t, r.commit(0, int64(len(r.sendAll(numbered(0, 200))))))
		r.disk.SetCapacity(4 * r.disk.Used())
		must(t, r.tune("diskSpaceCleanForciblyRatio=0.05"))
		r.awaitTrim(1)
	},
	"diskSpaceWarningLevelRatio": func(t *testing.T, r *rig) {
		r.disk.SetCapacity(4 * r.disk.Used())
		must(t, r.tune("diskSpaceWarningLevelRatio=10", "diskSpaceCleanForciblyRatio=10"))
		eventually(t, "a send is refused", func() bool { _, err := r.trySend(order("small")); return errors.Is(err, remoting.DiskFull) })
		must(t, r.tune("diskSpaceWarningLevelRatio=90"))
		r.sendWhenTaken(order("next"))
	},
	"maxParkedBytes": func(t *testing.T, r *rig) {
		wantRefusal(t, r.tune("maxParkedBytes=4MiB"), remoting.Invalid, "maxMessageSize")
		must(t, r.tune("maxParkedBytes=5MiB"))
		r.fillParkedBytes()
	},
	"autoCreateTopicEnable": func(t *testing.T, r *rig) {
		must(t, r.tune("autoCreateTopicEnable=false"))
		wantRefusal(t, r.sendCreating("fresh"), remoting.TopicNotFound)
		eventually(t, "the template has no route", func() bool { return !r.routed(remoting.DefaultTopic) })
		must(t, r.tune("autoCreateTopicEnable=true"))
		must(t, r.sendCreating("fresh"))
		eventually(t, "the template has a route", func() bool { return r.routed(remoting.DefaultTopic) })
	},
	"autoCreateSubscriptionGroup": func(t *testing.T, r *rig) {
		must(t, r.tune("autoCreateSubscriptionGroup=false"))
		wantRefusal(t, r.commit(0, 0), remoting.GroupNotFound)
	},
	"transactionTimeOut": func(t *testing.T, r *rig) {
		must(t, r.tune("transactionTimeOut=1000"))
		r.checkedAfter(time.Second)
	},
	"transactionCheckInterval": func(t *testing.T, r *rig) {
		must(t, r.tune("transactionCheckInterval=2s"))
		h := r.checkedAfter(checkTimeout)
		r.advance(2*time.Second + tick)
		r.wantCheck(h, 2)
	},
	"transactionCheckMax": func(t *testing.T, r *rig) {
		must(t, r.tune("transactionCheckMax=1"))
		r.checkedAfter(checkTimeout)
		r.advance(checkInterval + tick)
		r.awaitFigure("exhaustedHalves", 1)
	},
}

func (r *rig) checkedAfter(wait time.Duration) half {
	r.t.Helper()
	h := r.sendHalf(order("undecided"), "A")
	r.advance(wait + tick)
	r.wantCheck(h, 1)
	r.awaitChecks(h, 1)
	return h
}

// sendCreating sends as a stock producer does to a topic that has no route.
func (r *rig) sendCreating(topic string) error {
	header := &remoting.SendHeader{Topic: []byte(topic), DefaultTopic: []byte(remoting.DefaultTopic), DefaultQueues: 4}
	_, err := r.call(remoting.Request{Code: remoting.CodeSendV2, Header: header, Body: []byte("body")})
	return err
}

func TestEverySettingThatMayChangeTakesEffectAtOnce(t *testing.T) {
	t.Parallel()
	var settings remoting.Settings
	start(t).dial(remoting.Msgpack).ask(remoting.CodeBrokerConfig, nil, nil, &settings)
	changeable := slices.DeleteFunc(settings.Settings, func(s remoting.Setting) bool { return !s.Changeable })
	if len(changeable) != len(effects) {
		t.Fatalf("these may change, and each needs a scene: %v", changeable)
	}
	for _, setting := range changeable {
		t.Run(setting.Key, func(t *testing.T) {
			t.Parallel()
			effects[setting.Key](t, start(t, fewChecks))
		})
	}
}

func TestNoPathNorAnyOtherSettingOffTheListCanBeChanged(t *testing.T) {
	t.Parallel()
	r := start(t)
	before, elsewhere := r.settings(), t.TempDir()
	keys := []string{"brokerConfigPath", "storePathCommitLog", "rocketmqHome", "filterServerNums", "configBlackList", "FILERESERVEDTIME"}
	for line := range strings.Lines(daemon.Properties(r.config)) {
		if key, _, _ := strings.Cut(line, "="); effects[key] == nil {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		wantRefusal(t, r.tune("fileReservedTime=1", key+"="+filepath.Join(elsewhere, "planted")), remoting.Forbidden, key, "these can: fileReservedTime, ")
	}
	if files, _ := os.ReadDir(elsewhere); len(files) > 0 || r.settings() != before {
		t.Errorf("the folder has %v, and the settings are\n%s", files, r.settings())
	}
}

func TestServersHaveNoMeansToStartAProgram(t *testing.T) {
	t.Parallel()
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./cmd/broker", "../nameserver/cmd/nameserver").Output()
	must(t, err)
	packages := strings.Fields(string(listed))
	if !slices.Contains(packages, "net") || slices.Contains(packages, "os/exec") || slices.Contains(packages, "plugin") {
		t.Errorf("the servers are built from %v", packages)
	}
}

func TestAChangeIsValidatedWholeAndLastsUntilTheStop(t *testing.T) {
	t.Parallel()
	r := start(t)
	before := r.settings()
	wantRefusal(t, r.tune("fileReservedTime=1", "transactionCheckMax=many"), remoting.Invalid, "transactionCheckMax", "whole number")
	wantRefusal(t, r.tune("fileReservedTime=1", "diskSpaceCleanForciblyRatio=95"), remoting.Invalid, "from 1 to 90")
	wantRefusal(t, r.tune("# nothing"), remoting.Invalid, "no setting")
	wantRefusal(t, r.tune("fileReservedTime=1", strings.Repeat("#", 1<<20)), remoting.TooLarge)
	if r.settings() != before {
		t.Fatalf("refused changes left\n%s", r.settings())
	}

	must(t, r.tune("diskSpaceCleanForciblyRatio=95", "diskSpaceWarningLevelRatio=98"))
	if !strings.Contains(r.settings(), "diskSpaceCleanForciblyRatio=95\n") || !r.log.has(`"key":"diskSpaceWarningLevelRatio","from":"90","to":"98"`) {
		t.Errorf("the change is not shown or not logged:\n%s", r.settings())
	}
	r.restart()
	if !strings.Contains(r.settings(), "diskSpaceCleanForciblyRatio=85\n") {
		t.Errorf("after a restart the settings are\n%s", r.settings())
	}
}

func TestTheTraceTopicComesAboutWhereNoOtherDoes(t *testing.T) {
	t.Parallel()
	r := start(t, func(c *broker.Config) { c.AutoCreateTopics, c.TraceTopicEnable = false, true })
	eventually(t, "the trace topic has a route", func() bool { return r.routed("RMQ_SYS_TRACE_TOPIC") })
	must(t, r.sendCreating("RMQ_SYS_TRACE_TOPIC"))
	r.wantQueue("RMQ_SYS_TRACE_TOPIC", 0, "body")
	wantRefusal(t, r.sendCreating("fresh"), remoting.TopicNotFound)
}

func TestNoReplyAboutTheSettingsShowsASecret(t *testing.T) {
	t.Parallel()
	const secret = "a secret that is long enough"
	r := start(t, func(c *broker.Config) { c.Secrets, c.SecretOptional = []string{secret}, true })
	for _, encoding := range []remoting.Encoding{remoting.JSON, remoting.Msgpack} {
		reply, err := r.dial(encoding).call(remoting.Request{Code: remoting.CodeBrokerConfig})
		must(t, err)
		if shown := string(reply.Body); strings.Contains(shown, secret) || !strings.Contains(shown, "<hidden>") {
			t.Errorf("in %v the settings are %q", encoding, shown)
		}
	}
}
