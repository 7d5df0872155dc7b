package remoting

import (
	"maps"
	"slices"

	"github.com/perigeemq/perigeemq/remoting/internal/fastjson"
)

// Perm is a set of rights on a topic.
type Perm int32

// The rights.
const (
	PermInherit Perm = 1 << iota // The topic is a template for topics created on first use.
	PermWrite
	PermRead
)

// LeaderID is the broker id under which a group's leader appears.
const LeaderID = 0

// A Route says where a topic's queues are.
type Route struct {
	Brokers        []BrokerData
	Queues         []QueueData
	OrderTopicConf string
}

// BrokerData lists the replicas that share a broker name.
type BrokerData struct {
	Cluster    string
	BrokerName string
	Addresses  []BrokerAddress
}

// A BrokerAddress is where one replica listens.
type BrokerAddress struct {
	ID      int64
	Address string
}

// Leader returns the address of the group's leader, or "" if it has none.
func (b BrokerData) Leader() string {
	for _, replica := range b.Addresses {
		if replica.ID == LeaderID {
			return replica.Address
		}
	}
	return ""
}

// QueueData is a topic's share on one broker name.
type QueueData struct {
	BrokerName  string `json:"brokerName"`
	ReadQueues  int32  `json:"readQueueNums"`
	WriteQueues int32  `json:"writeQueueNums"`
	Perm        Perm   `json:"perm"`
	SysFlag     int32  `json:"topicSysFlag"`
}

type apacheBroker struct {
	Addresses  map[int64]string `json:"brokerAddrs"`
	BrokerName string           `json:"brokerName"`
	Cluster    string           `json:"cluster"`
}

func (b BrokerData) apache() apacheBroker {
	form := apacheBroker{map[int64]string{}, b.BrokerName, b.Cluster}
	for _, replica := range b.Addresses {
		form.Addresses[replica.ID] = replica.Address
	}
	return form
}

func plainBrokers(forms []apacheBroker) (brokers []BrokerData) {
	for _, form := range forms {
		broker := BrokerData{Cluster: form.Cluster, BrokerName: form.BrokerName}
		for _, id := range slices.Sorted(maps.Keys(form.Addresses)) {
			broker.Addresses = append(broker.Addresses, BrokerAddress{id, form.Addresses[id]})
		}
		brokers = append(brokers, broker)
	}
	return brokers
}

type apacheRoute struct {
	Brokers        []apacheBroker      `json:"brokerDatas"`
	FilterServers  map[string][]string `json:"filterServerTable"` // Always empty, but Java 5 throws without it.
	OrderTopicConf string              `json:"orderTopicConf,omitempty"`
	Queues         []QueueData         `json:"queueDatas"`
}

func (r Route) toApache() any {
	form := apacheRoute{OrderTopicConf: r.OrderTopicConf, Queues: r.Queues}
	for _, broker := range r.Brokers {
		form.Brokers = append(form.Brokers, broker.apache())
	}
	return form
}

func (r *Route) fromApache(data []byte) error {
	var form apacheRoute
	err := fastjson.Unmarshal(data, &form)
	*r = Route{plainBrokers(form.Brokers), form.Queues, form.OrderTopicConf}
	return err
}

// ClusterInfo lists every broker that a NameServer knows.
type ClusterInfo struct{ Brokers []BrokerData }

type apacheClusterInfo struct {
	Brokers  map[string]apacheBroker `json:"brokerAddrTable"`
	Clusters map[string][]string     `json:"clusterAddrTable"`
}

func (c ClusterInfo) toApache() any {
	form := apacheClusterInfo{map[string]apacheBroker{}, map[string][]string{}}
	for _, broker := range c.Brokers {
		form.Brokers[broker.BrokerName] = broker.apache()
		form.Clusters[broker.Cluster] = append(form.Clusters[broker.Cluster], broker.BrokerName)
	}
	return form
}

func (c *ClusterInfo) fromApache(data []byte) error {
	var form apacheClusterInfo
	err := fastjson.Unmarshal(data, &form)
	c.Brokers = plainBrokers(inKeyOrder(form.Brokers))
	return err
}

// A TopicList names topics.
type TopicList struct {
	Topics []string `json:"topicList"`
}

// A Registration is a replica's account of itself to a NameServer.
type Registration struct {
	Cluster    string
	BrokerName string
	ReplicaID  string
	BrokerID   int64 // LeaderID for the leader, else the replica's own number.
	Address    string
	Networks   []NetworkAddress // Its addresses for clients that cannot use that one.
	GroupID    uint64           // The Raft group's random id.
	Term       uint64
	Topics     []RegisteredTopic // Only from the leader.

	// More says that the next registration on the connection continues Topics. Only the last one counts otherwise.
	More bool
	// Partial says that the topics are those of the last registration on the connection, without Deleted and then with Topics.
	Partial bool
	Deleted []string
}

// A RegisteredTopic is a topic's share on the registering broker.
type RegisteredTopic struct {
	Name        string
	ReadQueues  int32
	WriteQueues int32
	Perm        Perm
	SysFlag     int32
}

// A DeleteRouteHeader makes a NameServer forget a topic.
type DeleteRouteHeader struct {
	Topic   string
	Cluster string // Empty: in every cluster.
}

func (h *DeleteRouteHeader) describe(c *fieldCodec) {
	c.text("topic", &h.Topic, required)
	c.text("clusterName", &h.Cluster, optional)
}

// A KVHeader names an entry of a NameServer's key-value table.
type KVHeader struct {
	Namespace string
	Key       string
	Value     string // Only for CodePutKV.
}

func (h *KVHeader) describe(c *fieldCodec) {
	c.text("namespace", &h.Namespace, required)
	c.text("key", &h.Key, required)
	c.text("value", &h.Value, optional)
}

// A ValueHeader answers [CodeGetKV].
type ValueHeader struct{ Value string }

func (h *ValueHeader) describe(c *fieldCodec) { c.text("value", &h.Value, always) }
