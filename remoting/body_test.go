package remoting

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

func everyBody() []any {
	return []any{
		&ClusterInfo{}, &ConsumeStats{}, &ConsumerConnections{}, &FilterCheck{}, &GroupConfig{}, &GroupConfigs{},
		&GroupList{}, &GroupMembers{}, &Heartbeat{}, &LockRequest{}, &LockResult{}, &OffsetTable{}, &ProduceResult{},
		&ProducerConnections{}, &Registration{}, &Route{}, &RuntimeInfo{}, &TopicConfig{}, &TopicList{}, &TopicStats{},
	}
}

func TestEveryBodySurvivesEveryEncoding(t *testing.T) {
	for _, encoding := range encodings {
		for i, got := range everyBody() {
			want := everyBody()[i]
			if empty, err := EncodeBody(encoding, want); err != nil || strings.Contains(string(empty), "null") {
				t.Errorf("%v: an empty %T is %s, %v", encoding, want, empty, err)
			}
			fill(reflect.ValueOf(want), new(int))
			body, err := EncodeBody(encoding, want)
			if err != nil {
				t.Fatal(err)
			}
			err = (&Frame{Encoding: encoding, Body: body}).DecodeBody(got)
			clear(body)
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%v: got %+v, %v; want %+v", encoding, got, err, want)
			}
		}
	}
}

var (
	broker    = BrokerData{"c", "b", []BrokerAddress{{0, "h:1"}, {1, "h:2"}}}
	route     = Route{Brokers: []BrokerData{broker}, Queues: []QueueData{{"b", 8, 4, PermRead | PermWrite, 0}}}
	twoQueues = OffsetTable{[]QueueOffset{{Queue{"b", 0, "t"}, 5}, {Queue{"b", 1, "t"}, 7}}}
)

func TestJSONHasTheFormThatEveryStockClientReads(t *testing.T) {
	const brokerJSON = `{"brokerAddrs":{0:"h:1",1:"h:2"},"brokerName":"b","cluster":"c"}`
	const queueJSON = `{"brokerName":"b","queueId":0,"topic":"t"}`
	for _, tc := range []struct {
		body any
		want string
	}{
		{route, `{"brokerDatas":[` + brokerJSON + `],"filterServerTable":{},` +
			`"queueDatas":[{"brokerName":"b","readQueueNums":8,"writeQueueNums":4,"perm":6,"topicSysFlag":0}]}`},
		{ClusterInfo{route.Brokers}, `{"brokerAddrTable":{"b":` + brokerJSON + `},"clusterAddrTable":{"c":["b"]}}`},
		{twoQueues, `{"offsetTable":{` + queueJSON + `:5,{"brokerName":"b","queueId":1,"topic":"t"}:7}}`},
		{OffsetTable{}, `{"offsetTable":{}}`},
		{LockResult{}, `{"lockOKMQSet":[]}`},
		{
			TopicStats{Queues: []QueueStats{{Queue{"b", 0, "t"}, 1, 2, 3}}},
			`{"offsetTable":{` + queueJSON + `:{"minOffset":1,"maxOffset":2,"lastUpdateTimestamp":3}},"topicPutTps":0}`,
		},
		{
			Subscription{Topic: "t", Expression: "a || ab"},
			`{"topic":"t","subString":"a || ab","expressionType":"TAG","subVersion":0,"tagsSet":["a","ab"],"codeSet":[97,3105]}`,
		},
	} {
		if got, err := EncodeBody(JSON, tc.body); err != nil || string(got) != tc.want {
			t.Errorf("%T:\n got %s, %v\nwant %s", tc.body, got, err, tc.want)
		}
	}
}

func TestJSONFromStockPeersIsRead(t *testing.T) {
	olderGroup := DefaultGroupConfig("g")
	olderGroup.ConsumeBroadcastEnable = false
	for _, tc := range []struct {
		json string
		want any
	}{
		{`{"brokerDatas":[{"brokerAddrs":{"1":"h:2", 0 : "h:1"},"brokerName":"b","cluster":"c","enableActingMaster":false}],
		  "filterServerTable":null,"queueDatas":[{"brokerName":"b","perm":6,"readQueueNums":8,"writeQueueNums":4}]}`, &route},
		{`{"offsetTable":{ {"topic":"t", "queueId":1,"brokerName":"b"} : 7,{"brokerName":"b","queueId":0,"topic":"t"}:5}}`, &twoQueues},
		{`{"groupName":"g","consumeBroadcastEnable":false}`, &olderGroup},
		{
			`{"clientID":"@1","consumerDataSet":[{"groupName":"g","subscriptionDataSet":[
			  {"topic":"go","codeSet":["97"],"subVersion":1700000000123456789},{"topic":"java","codeSet":[97]}]}]}`,
			&Heartbeat{ClientID: "@1", Consumers: []ConsumerData{{Group: "g", Subscriptions: []Subscription{
				{Topic: "go", Version: 1700000000123456789}, {Topic: "java"},
			}}}},
		},
	} {
		got := reflect.New(reflect.TypeOf(tc.want).Elem()).Interface()
		if err := (&Frame{Body: []byte(tc.json)}).DecodeBody(got); err != nil || !reflect.DeepEqual(got, tc.want) {
			t.Errorf("got %+v, %v; want %+v", got, err, tc.want)
		}
	}
}

var badBodies = map[string]Frame{
	"none":                 {Encoding: Msgpack},
	"a billion items":      {Encoding: Msgpack, Body: []byte("\x81\xa9Consumers\xdd\x40\x00\x00\x00")},
	"a gigabyte string":    {Encoding: Msgpack, Body: []byte("\x81\xa8ClientID\xdb\x40\x00\x00\x00")},
	"many tiny items":      {Encoding: Msgpack, Body: []byte("\x81\xa9Consumers\xdd\x00\x20\x00\x00" + strings.Repeat("\xc0", 2<<20))},
	"deep nesting":         {Encoding: Msgpack, Body: []byte("\x81\xa1?" + strings.Repeat("\x91", 1<<20) + "\x00")},
	"map in an extension":  {Encoding: Msgpack, Body: []byte("\x81\xa5Table\xc7\x05\x01\xdf\x40\x00\x00\x00")},
	"bytes after the end":  {Encoding: Msgpack, Body: []byte("\x80\x80")},
	"JSON nested keys":     {Body: []byte(strings.Repeat("{", 1<<20))},
	"JSON many tiny items": {Body: []byte(`{"consumerDataSet":[` + strings.Repeat("{},", 1<<20+1) + `{}]}`)},
	"JSON cut short":       {Body: []byte(`{"clientID":"a\`)},
}

func TestBadBodyIsRefusedCheaply(t *testing.T) {
	for name, frame := range badBodies {
		for _, into := range []any{&Heartbeat{}, &RuntimeInfo{}} {
			var err error
			n := allocatedBy(func() { err = frame.DecodeBody(into) })
			if !errors.Is(err, Malformed) || n > uint64(2*len(frame.Body)+1<<20) {
				t.Errorf("%s: allocated %d bytes, error = %v", name, n, err)
			}
		}
	}
}
