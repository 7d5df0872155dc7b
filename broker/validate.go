package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store"
)

const (
	minFileSize = 64 << 10
	maxFileSize = 4 << 30
	// A message must fit in one frame, and in one entry, with its header and properties.
	maxMessageSize = 15 << 20
	maxDuration    = 100 * 365 * 24 * time.Hour
)

// Stock clients split routes and recall handles at the characters that this leaves out.
var legalName = regexp.MustCompile(`^[A-Za-z0-9_.%|@-]{1,127}$`)

// Validate names the first setting that cannot work.
func (c Config) Validate() error {
	leastParked := int64(c.MaxMessageSize) + record.BatchAllowance
	return cmp.Or(
		c.validateAddresses(),
		named("brokerClusterName", c.ClusterName),
		named("brokerName", c.BrokerName),
		unless(c.StoreDir != "", "storePathRootDir is empty: name a folder"),
		unless(!strings.ContainsFunc(c.StoreDir, unicode.IsControl),
			fmt.Sprintf(`storePathRootDir is %q: in a properties file, write each \ of a path as / or \\`, c.StoreDir)),
		unless(c.FlushDiskType == AsyncFlush || c.FlushDiskType == SyncFlush, "flushDiskType must be ASYNC_FLUSH or SYNC_FLUSH"),
		within("flushIntervalCommitLog", c.FlushInterval, time.Millisecond, time.Hour),
		within("mappedFileSizeCommitLog", c.CommitLogFileSize, minFileSize, maxFileSize),
		within("consumeQueueFileEntries", c.QueueFileEntries, 0, store.MaxCacheEntries),
		within("maxHashSlotNum", c.IndexSlots, 0, store.MaxCacheEntries),
		within("maxIndexNum", c.IndexEntries, 0, store.MaxCacheEntries),
		within("fileReservedTime", c.Retention, time.Millisecond, maxDuration),
		unless(c.MaxCommitLogSize == 0 || c.MaxCommitLogSize >= 2*c.CommitLogFileSize,
			"maxCommitLogSize must be 0, or at least twice mappedFileSizeCommitLog: whole files are deleted"),
		within("diskSpaceWarningLevelRatio", c.DiskFullPercent, 10, 100),
		within("diskSpaceCleanForciblyRatio", c.DiskCleanPercent, 1, c.DiskFullPercent),
		within("maxMessageSize", c.MaxMessageSize, 1, maxMessageSize),
		unless(c.MaxParkedBytes >= leastParked,
			fmt.Sprintf("maxParkedBytes is %d: it must be at least %d, so that a message of maxMessageSize can wait", c.MaxParkedBytes, leastParked)),
		within("defaultTopicQueueNums", c.DefaultQueues, 1, decide.MaxQueues),
		setting("msgTraceTopicName", remoting.ValidateTopic(c.TraceTopic)),
		within("transactionTimeOut", c.TransactionTimeout, time.Millisecond, maxDuration),
		within("transactionCheckInterval", c.TransactionCheckInterval, time.Millisecond, maxDuration),
		within("transactionCheckMax", c.TransactionCheckMax, 1, math.MaxInt32),
		within("timerMaxDelaySec", c.MaxDelay, time.Second, maxDuration),
		unless(len(c.DelayLevels) > 0 && slices.Min(c.DelayLevels) >= time.Millisecond && slices.Max(c.DelayLevels) <= c.MaxDelay,
			"messageDelayLevel needs at least one delay, and each from 1ms to timerMaxDelaySec"),
		c.validateGroup(),
		c.validateMonitoring(),
		c.validateStore(),
		c.CheckRules(),
		c.validateSecurity(),
	)
}

func (c Config) validateAddresses() error {
	switch {
	case c.BindAddress == "":
		return errors.New("bindAddress is empty: use 127.0.0.1 for this machine alone, or 0.0.0.0 for every interface")
	case len(c.NameServers) == 0:
		return errors.New("namesrvAddr is empty: list every NameServer as host:port, with semicolons between them")
	}
	for _, address := range c.NameServers {
		if err := validateAddress(address); err != nil {
			return fmt.Errorf("namesrvAddr: %w; list every NameServer, with semicolons between them", err)
		}
	}
	return cmp.Or(within("listenPort", c.ListenPort, 0, math.MaxUint16), c.validateAdvertised())
}

func (c Config) validateGroup() error {
	_, listed := c.Peers.find(c.SelfID)
	return cmp.Or(
		setting("raftPeers", c.Peers.validate()),
		setting("raftSelfId", replica.ValidateName(c.SelfID)),
		unless(listed || len(c.Peers) == 0, fmt.Sprintf("raftSelfId is %q, which raftPeers does not list", c.SelfID)),
		within("minInSyncReplicas", c.MinInSyncReplicas, 0, max(len(c.Peers), 1)),
		within("raftElectionTimeout", c.ElectionTimeout, 20*time.Millisecond, time.Minute),
		within("stopLinger", c.StopLinger, 0, time.Hour),
	)
}

func within[T cmp.Ordered](key string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %v: it must be from %v to %v", key, value, least, most)
	}
	return nil
}

func named(key, name string) error {
	return unless(legalName.MatchString(name), fmt.Sprintf("%s is %q: use 1 to 127 ASCII letters, digits, dots, hyphens and underscores", key, name))
}

func unless(ok bool, complaint string) error {
	if ok {
		return nil
	}
	return errors.New(complaint)
}

func setting(key string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}
