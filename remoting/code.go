package remoting

// A Code says what a request asks for.
type Code int32

// Requests to a broker. Each comment reads: request header, body → reply header, body.
const (
	CodeSend           Code = 10  // SendHeader, message → SendResultHeader
	CodePull           Code = 11  // PullHeader → PullResultHeader, records
	CodeQuery          Code = 12  // QueryHeader → QueryResultHeader, records
	CodeGetOffset      Code = 14  // GetOffsetHeader → OffsetHeader
	CodeCommitOffset   Code = 15  // CommitOffsetHeader
	CodeOffsetByTime   Code = 29  // OffsetByTimeHeader → OffsetHeader
	CodeMaxOffset      Code = 30  // QueueHeader → OffsetHeader
	CodeMinOffset      Code = 31  // QueueHeader → OffsetHeader
	CodeEarliestTime   Code = 32  // QueueHeader → TimestampHeader
	CodeViewMessage    Code = 33  // ViewHeader → record
	CodeHeartbeat      Code = 34  // Heartbeat
	CodeUnregister     Code = 35  // UnregisterHeader
	CodeSendBack       Code = 36  // SendBackHeader
	CodeEndTransaction Code = 37  // EndTransactionHeader; answered unless sent one-way
	CodeGroupMembers   Code = 38  // GroupHeader → GroupMembers
	CodeLock           Code = 41  // LockRequest → LockResult
	CodeUnlock         Code = 42  // LockRequest
	CodeCheckFilter    Code = 46  // FilterCheck
	CodeSendV2         Code = 310 // As CodeSend, with one-letter field names
	CodeSendBatch      Code = 320 // As CodeSendV2, with a batch for a body
	CodeReply          Code = 324 // As CodeSend
	CodeReplyV2        Code = 325 // As CodeSendV2
	CodeLitePull       Code = 361 // As CodePull
	CodeRecall         Code = 370 // RecallHeader → RecallResultHeader
)

// Requests that administer a broker.
const (
	CodeUpsertTopic         Code = 17  // UpsertTopicHeader
	CodeUpdateBrokerConfig  Code = 25  // Settings
	CodeBrokerConfig        Code = 26  // → ConfigVersionHeader, Settings
	CodeRuntimeInfo         Code = 28  // → RuntimeInfo; a NameServer answers it too
	CodeUpsertGroup         Code = 200 // GroupConfig
	CodeListGroups          Code = 201 // → GroupConfigs
	CodeTopicStats          Code = 202 // TopicHeader → TopicStats
	CodeConsumerConnections Code = 203 // GroupHeader → ConsumerConnections
	CodeProducerConnections Code = 204 // ProducerGroupHeader → ProducerConnections
	CodeDeleteGroup         Code = 207 // DeleteGroupHeader
	CodeConsumeStats        Code = 208 // ConsumeStatsHeader → ConsumeStats
	CodeDeleteTopic         Code = 215 // TopicHeader
	CodeResetOffset         Code = 222 // ResetOffsetHeader → OffsetTable
	CodeMemberOffsets       Code = 223 // MemberOffsetsHeader → MemberOffsets
	CodeTopicConsumers      Code = 300 // TopicHeader → GroupList
	CodeRunningInfo         Code = 307 // MemberHeader → what the member answers to the same
	CodeConsumeDirectly     Code = 309 // MemberHeader → what the member answers to the same with the record
	CodeTopicConfig         Code = 351 // TopicHeader → TopicConfig
)

// Requests from a broker to a client.
const (
	CodeCheckTransaction  Code = 39  // CheckTransactionHeader, record; one-way
	CodeMembersChanged    Code = 40  // GroupHeader; one-way
	CodeResetClientOffset Code = 220 // ResetOffsetHeader, OffsetTable; one-way
	CodeClientOffsets     Code = 221 // MemberOffsetsHeader → ClientOffsets
	CodePushReply         Code = 326 // PushReplyHeader, message
)

// Requests to a NameServer.
const (
	CodePutKV       Code = 100 // KVHeader
	CodeGetKV       Code = 101 // KVHeader → ValueHeader
	CodeDeleteKV    Code = 102 // KVHeader
	CodeRoute       Code = 105 // TopicHeader → Route
	CodeClusterInfo Code = 106 // → ClusterInfo
	CodeListTopics  Code = 206 // → TopicList
	CodeDeleteRoute Code = 216 // DeleteRouteHeader

	CodeUpdateNameServerConfig Code = 318 // Settings
	CodeNameServerConfig       Code = 319 // → ConfigVersionHeader, Settings
)

// PerigeeMQ's own requests take codes from 20000 to 20999, which Apache does not use.
const (
	CodeRegisterBroker  Code = 20000 // Registration, to a NameServer
	CodeProduce         Code = 20001 // ProduceHeader, batch → ProduceResultHeader, ProduceResult or nothing
	CodeStep            Code = 20002 // Step → OffsetHeader
	CodeEndTransactions Code = 20003 // Decisions → DecisionsLeft

	CodeReplicaReport  Code = 20010 // → ReplicaReport, from the replica that is asked
	CodeChangeReplicas Code = 20011 // ReplicaChange
	CodeForceReplica   Code = 20012 // ForceRequest, to the replica itself

	CodeListParked       Code = 20020 // ParkedQuery → ParkedPage
	CodeRecallByKey      Code = 20021 // RecallRequest → Count
	CodeClearDeadLetters Code = 20022 // DeadLetterRequest → Count
	CodeGroupReport      Code = 20023 // GroupHeader → GroupReport

	CodeFindTransactions  Code = 20024 // TransactionQuery → ParkedPage
	CodeDecideTransaction Code = 20025 // TransactionDecision → TransactionResult
	CodeDownBrokers       Code = 20026 // DownHeader → BrokerNames, from a NameServer
	CodeForgetBroker      Code = 20027 // DownHeader, to a NameServer

	// By these a broker and a NameServer prove the cluster secret to each other, once on each connection.
	CodeChallenge Code = 20035 // Challenge → Challenge
	CodeProve     Code = 20036 // Proofs → Proof

	CodeReadLog Code = 20050 // A page of the committed log, from the replica that is asked; see broker/internal/logcopy

	CodeCheckup Code = 20080 // → Checkup

	CodeTrace Code = 20060 // TraceQuery → TracePage

	CodeImport        Code = 20045 // Import
	CodeImportTimers  Code = 20046 // TimerImport
	CodeImportOffsets Code = 20047 // OffsetImport
	CodeImportReport  Code = 20048 // TopicHeader → ImportReport

	CodeFeed    Code = 20070 // Feed → FeedResult
	CodeForward Code = 20071 // Forward → ForwardResult
)

// A Status is the outcome in a reply's envelope. The numbers are Apache's.
type Status int32

// The statuses. Success and the three of a pull are not failures.
const (
	StatusSuccess               Status = 0
	StatusSystemError           Status = 1
	StatusSystemBusy            Status = 2
	StatusNotSupported          Status = 3
	StatusFlushDiskTimeout      Status = 10
	StatusReplicaNotAvailable   Status = 11
	StatusFlushReplicaTimeout   Status = 12
	StatusMessageIllegal        Status = 13
	StatusServiceNotAvailable   Status = 14
	StatusNoPermission          Status = 16
	StatusTopicNotExist         Status = 17
	StatusPullNotFound          Status = 19
	StatusPullRetryImmediately  Status = 20
	StatusPullOffsetMoved       Status = 21
	StatusQueryNotFound         Status = 22
	StatusSubscriptionInvalid   Status = 23
	StatusSubscriptionNotExist  Status = 24
	StatusSubscriptionNotLatest Status = 25
	StatusGroupNotExist         Status = 26
	StatusInvalidParameter      Status = 29
	StatusConsumerNotOnline     Status = 206
	StatusConsumerTimeout       Status = 207
	StatusFlowControl           Status = 215
	StatusIllegalOperation      Status = 604
	StatusGoAway                Status = 1500
)

// Version is the Apache release that every frame claims to come from: 5.5.0, as an ordinal of
// Apache's list. Java consumers refuse SQL92 filters on a broker that claims none.
const Version = 513

// A Language is what a peer says it is written in.
type Language uint8

// The languages that change an answer, or that PerigeeMQ writes.
const (
	LanguageJava  Language = 0
	LanguageOther Language = 7
	LanguageGo    Language = 9
)

var languageNames = [...]string{
	"JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST", "NODE_JS",
}

// String returns Apache's name for the language.
func (l Language) String() string {
	if int(l) >= len(languageNames) {
		l = LanguageOther
	}
	return languageNames[l]
}

func languageNamed(name []byte) Language {
	for i, known := range &languageNames {
		if string(name) == known {
			return Language(i)
		}
	}
	return LanguageOther
}
