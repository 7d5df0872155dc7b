package broker

import (
	"cmp"
	"os"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/monitor"
	"github.com/perigeemq/perigeemq/remoting/secure"
	"github.com/perigeemq/perigeemq/store/vfs"
)

// Config describes a broker. Start from [DefaultConfig].
type Config struct {
	BindAddress    string   `key:"bindAddress" help:"Address to listen on; 0.0.0.0 for every interface."`
	ListenPort     int      `key:"listenPort" help:"Port for clients; 0 for any free one."`
	BrokerIP       string   `key:"brokerIP1" shown:"bindAddress, or detected if that is 0.0.0.0" help:"IP address or name that clients are told to connect to."`
	AdvertisedPort int      `key:"advertisedPort" help:"Port that clients are told to connect to; 0 for listenPort."`
	Networks       Networks `key:"networks" help:"Further ports, for clients that reach the broker under another address, as name:port@host:port;name:port@host:port."`
	NameServers    []string `key:"namesrvAddr" env:"NAMESRV_ADDR" help:"Every NameServer, as host:port, separated by semicolons."`
	ClusterName    string   `key:"brokerClusterName" help:"The cluster that the broker belongs to."`
	BrokerName     string   `key:"brokerName" shown:"the host's name" help:"Name of the broker group; the same on all its replicas."`

	StoreDir          string        `key:"storePathRootDir" shown:"store in the home folder" help:"Folder for all data."`
	FlushDiskType     FlushType     `key:"flushDiskType" help:"SYNC_FLUSH answers once a message is on the disk; ASYNC_FLUSH once it is in the page cache."`
	FlushInterval     time.Duration `key:"flushIntervalCommitLog" unit:"ms" help:"Longest wait for a flush under ASYNC_FLUSH."`
	CommitLogFileSize int64         `key:"mappedFileSizeCommitLog" unit:"bytes" help:"Size of each new CommitLog file."`
	QueueFileEntries  int           `key:"consumeQueueFileEntries" help:"Entries in each new ConsumeQueue file; 0 suits it to the CommitLog's."`
	IndexSlots        int           `key:"maxHashSlotNum" help:"Hash slots in each new Index file; 0 suits it to the CommitLog's."`
	IndexEntries      int           `key:"maxIndexNum" help:"Keys in each new Index file; 0 suits it to the CommitLog's."`
	DiscardDamage     bool          `key:"discardDamagedLog" help:"Lets a lone broker start with a damaged log, by moving it from the damage on to the folder damaged. Those messages are lost; mqadmin store repair loses fewer."`

	Retention        time.Duration `key:"fileReservedTime" live:"true" unit:"h" help:"Age at which a CommitLog file is deleted, consumed or not."`
	MaxCommitLogSize int64         `key:"maxCommitLogSize" live:"true" unit:"bytes" help:"Size past which consumed files are deleted early, and sends are refused if none can be; 0 for no limit."`
	DiskCleanPercent int           `key:"diskSpaceCleanForciblyRatio" live:"true" unit:"percent" help:"Percent of the volume in use at which consumed files are deleted early."`
	DiskFullPercent  int           `key:"diskSpaceWarningLevelRatio" live:"true" unit:"percent" help:"Percent of the volume in use at which sends are refused."`
	DeleteUnconsumed bool          `key:"cleanFileForciblyEnable" live:"true" help:"Deletes early even what some group has not consumed."`
	MaxMessageSize   int           `key:"maxMessageSize" unit:"bytes" help:"Largest body of a message, and of a batch."`
	MaxParkedBytes   int64         `key:"maxParkedBytes" live:"true" unit:"bytes" help:"Size of all timers, waiting retries and undecided halves at which timers and halves are refused. Retries may take a quarter more. At least maxMessageSize and 256 KiB."`
	AutoCreateTopics bool          `key:"autoCreateTopicEnable" live:"true" help:"Creates a topic at its first send."`
	AutoCreateGroups bool          `key:"autoCreateSubscriptionGroup" live:"true" help:"Creates a consumer group at its first use."`
	DefaultQueues    int32         `key:"defaultTopicQueueNums" help:"Most queues of a topic that is created at its first send."`
	TraceTopicEnable bool          `key:"traceTopicEnable" help:"Creates the topic for the clients' traces at its first send, even without autoCreateTopicEnable."`
	TraceTopic       string        `key:"msgTraceTopicName" help:"That topic's name."`

	TransactionTimeout       time.Duration `key:"transactionTimeOut" live:"true" unit:"ms" help:"Wait for a decision before the first check-back."`
	TransactionCheckInterval time.Duration `key:"transactionCheckInterval" live:"true" unit:"ms" help:"Wait between check-backs."`
	TransactionCheckMax      int32         `key:"transactionCheckMax" live:"true" help:"Check-backs after which a half is only kept."`
	DelayLevels              DelayLevels   `key:"messageDelayLevel" help:"The delay of each level. Retries climb it from the third."`
	MaxDelay                 time.Duration `key:"timerMaxDelaySec" unit:"s" help:"How far ahead a message may be due."`

	Peers             Peers         `key:"raftPeers" alias:"dLegerPeers" help:"The replicas and their peer ports, as n0-host:port;n1-host:port. Empty for a lone broker."`
	SelfID            string        `key:"raftSelfId" alias:"dLegerSelfId" help:"This replica's name in raftPeers."`
	PeerListenPort    int           `key:"raftListenPort" help:"Port on which to listen for the other replicas; 0 for this one's in raftPeers."`
	UsePeers          bool          `key:"enableDLegerCommitLog" help:"False ignores raftPeers, as Apache's broker does."`
	PeerGroup         string        `key:"dLegerGroup" help:"Accepted from Apache's files. It has no effect, since brokerName names the group."`
	MinInSyncReplicas int           `key:"minInSyncReplicas" help:"Replicas that must hold a send before it is answered; 0, or anything less, is a majority."`
	ElectionTimeout   time.Duration `key:"raftElectionTimeout" unit:"ms" help:"Silence from the leader after which a replica stands, with a random wait of up to as much again."`
	StopLinger        time.Duration `key:"stopLinger" unit:"ms" help:"How long a stopping replica relays the stock clients whose routes still name it."`

	monitor.Monitoring
	acl.AccessControl
	secure.ClusterSecret
	secure.ServerTLS
	secure.ClientTLS

	// Now is the clock of store times, timers, check-backs and retention. A test may make it jump. Nil is the real one.
	Now func() time.Time
	// FS is where the store's files are. Nil is the operating system's.
	FS     vfs.FS
	Logger zerolog.Logger // The zero value logs nothing.
}

// DefaultConfig returns the settings of a lone broker on 127.0.0.1:10911, with a NameServer on the same machine.
func DefaultConfig() Config {
	host, _ := os.Hostname()
	home, _ := os.UserHomeDir() // Without one, the store is in the working folder.
	return Config{
		BindAddress: "127.0.0.1", ListenPort: 10911, NameServers: []string{"127.0.0.1:9876"},
		ClusterName: "DefaultCluster", BrokerName: cmp.Or(host, "broker-a"),

		StoreDir: filepath.Join(home, "store"), FlushDiskType: AsyncFlush, FlushInterval: 500 * time.Millisecond, CommitLogFileSize: 1 << 30,

		Retention: 72 * time.Hour, DiskCleanPercent: 85, DiskFullPercent: 90, MaxMessageSize: 4 << 20, MaxParkedBytes: 64 << 30,
		AutoCreateTopics: true, AutoCreateGroups: true, DefaultQueues: 8, TraceTopic: "RMQ_SYS_TRACE_TOPIC",

		TransactionTimeout: 6 * time.Second, TransactionCheckInterval: 30 * time.Second, TransactionCheckMax: 15,
		DelayLevels: defaultDelayLevels(), MaxDelay: 366 * 24 * time.Hour,

		SelfID: "n0", UsePeers: true, ElectionTimeout: 500 * time.Millisecond, StopLinger: 35 * time.Second,
	}
}
