package acl

import (
	"strconv"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	traceTopic = "RMQ_SYS_TRACE_TOPIC"
)

// A Need is one right that a request takes. The zero value is [Admin].
type Need struct {
	kind kind
	name string
}

type kind uint8

const (
	needAdmin kind = iota
	needPub
	needSub
	needUse
	needReply
	needGroup
	needProducerGroup
)

// Admin is the need of whatever changes or shows the cluster itself.
func Admin() Need { return Need{} }

// Pub is the need to send to a topic. A retry or dead-letter topic goes with its group, here and below.
func Pub(topic string) Need { return Need{needPub, topic} }

// Sub is the need to read a topic.
func Sub(topic string) Need { return Need{needSub, topic} }

// Use is the need to know about a topic, which either [Pub] or [Sub] meets.
func Use(topic string) Need { return Need{needUse, topic} }

// Reply is the need to answer a request message under a topic's name.
func Reply(topic string) Need { return Need{needReply, topic} }

// Group is the need to act as a consumer group.
func Group(group string) Need { return Need{needGroup, group} }

// ProducerGroup is the need to take part in a producer group's transactions. Apache's files do not list
// producer groups, so only a DENY that names one withholds it.
func ProducerGroup(group string) Need { return Need{needProducerGroup, group} }

// A perm is a set of pub and sub. The empty one is DENY.
type perm uint8

const (
	pub perm = 1 << iota
	sub
)

// rights are what one account may do. Nil is nothing at all.
type rights struct {
	admin          bool
	topics, groups perms
}

var everything = rights{admin: true}

// perms are an account's rights to all topics, or to all groups.
type perms struct {
	named  map[string]perm
	others perm
	union  perm
}

func (p *perms) of(name string) perm {
	if named, ok := p.named[name]; ok {
		return named
	}
	return p.others
}

func (r *rights) none() bool { return !r.admin && r.topics.union|r.groups.union == 0 }

// lack returns the first need that is not met.
func (r *rights) lack(needs []Need) (_ Need, lacking bool) {
	for _, need := range needs {
		if r == nil || !r.admin && !r.meet(need) {
			return need, true
		}
	}
	return Need{}, false
}

func (r *rights) meet(need Need) bool {
	switch need.kind {
	case needPub, needReply:
		return r.onTopic(need)&pub != 0
	case needSub:
		return r.onTopic(need)&sub != 0
	case needUse:
		return r.onTopic(need) != 0
	case needGroup:
		return r.groups.of(need.name)&sub != 0
	case needProducerGroup:
		named, ok := r.groups.named[need.name]
		return !ok || named != 0
	default:
		return false
	}
}

func (r *rights) onTopic(need Need) perm {
	if named, ok := r.topics.named[need.name]; ok {
		return named
	}
	switch group, owned := remoting.OwnerOf(need.name); {
	case owned && r.meet(Group(group)):
		return pub | sub
	case owned:
		return 0
	case need.name == traceTopic, need.kind == needReply && strings.HasSuffix(need.name, remoting.ReplyTopic("")) && r.topics.union&sub != 0:
		return r.topics.others | pub
	}
	return r.topics.others
}

// describe names a need as the file would grant it.
func (r *rights) describe(need Need) string {
	_, named := r.topics.named[need.name]
	if group, owned := remoting.OwnerOf(need.name); owned && !named && need.kind < needGroup {
		need = Group(group)
	}
	right := [...]string{
		needPub: "PUB on topic ", needSub: "SUB on topic ", needUse: "PUB or SUB on topic ", needReply: "PUB on topic ",
		needGroup: "SUB on group ", needProducerGroup: "PUB on producer group ",
	}[need.kind]
	if need.kind == needAdmin {
		return "the admin right"
	}
	return right + strconv.Quote(need.name[:min(len(need.name), remoting.MaxTopicLength)])
}

func (r *rights) serves(requester *rights) bool {
	switch {
	case r == nil || requester == nil:
		return false
	case r.admin:
		return requester.admin || requester.topics.union&pub != 0
	case requester.admin:
		return r.topics.union&sub != 0
	}
	for _, named := range [...]map[string]perm{r.topics.named, requester.topics.named} {
		for topic := range named {
			if topic != traceTopic && r.topics.of(topic)&sub != 0 && requester.topics.of(topic)&pub != 0 {
				return true
			}
		}
	}
	return r.topics.others&sub != 0 && requester.topics.others&pub != 0
}
