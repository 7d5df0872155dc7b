package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

// A queue is written broker-a/0, and a place in it broker-a/0@12. What is printed can be typed back.

func queueName(q client.Queue) string { return fmt.Sprintf("%s/%d", q.Broker, q.ID) }

func placeName(q client.Queue, offset int64) string {
	return fmt.Sprintf("%s@%d", queueName(q), offset)
}

// A queueSet reads the names of a topic's queues.
type queueSet struct {
	topic  client.TopicInfo
	queues []client.QueueStats
}

// queuesOf also warns of the queues that are missing from the set, lest a part pass for the whole.
func (s *session) queuesOf(name string) (queueSet, error) {
	if err := s.noteDown(name); err != nil {
		return queueSet{}, err
	}
	topic, err := s.admin.Topic(s.ctx, name)
	if err != nil {
		return queueSet{}, err
	}
	queues, err := s.admin.Queues(s.ctx, name)
	return queueSet{topic, queues}, err
}

// queue takes a bare number too, where that is unambiguous.
func (set queueSet) queue(name string) (client.Queue, error) {
	var found []client.Queue
	for _, q := range set.queues {
		if name == queueName(q.Queue) || name == plain(q.Queue.ID) {
			found = append(found, q.Queue)
		}
	}
	switch len(found) {
	case 0:
		return client.Queue{}, fail.With(client.ErrQueueNotFound, "topic %q has no queue %q; mqadmin topic info lists them", set.topic.Name, name)
	case 1:
		return found[0], nil
	default:
		return client.Queue{}, usagef("several broker groups have a queue %s; name one, as in %s", name, queueName(found[0]))
	}
}

// named reads lists of queues, separated by commas.
func (set queueSet) named(lists []string) (queues []client.Queue, _ error) {
	for _, name := range splitLists(lists) {
		q, err := set.queue(name)
		if err != nil {
			return nil, err
		}
		queues = append(queues, q)
	}
	return queues, nil
}

func (set queueSet) place(name string) (client.Queue, int64, error) {
	at := strings.LastIndexByte(name, '@')
	offset, err := strconv.ParseInt(name[at+1:], 10, 64)
	if at < 1 || err != nil || offset < 0 {
		return client.Queue{}, 0, usagef("%q is not a place; write QUEUE@OFFSET, as in broker-a/0@12", name)
	}
	q, err := set.queue(name[:at])
	return q, offset, err
}

// places reads lists of places, separated by commas.
func (set queueSet) places(lists ...string) (map[client.Queue]int64, error) {
	offsets := map[client.Queue]int64{}
	for _, name := range splitLists(lists) {
		q, offset, err := set.place(name)
		if err != nil {
			return nil, err
		}
		if _, twice := offsets[q]; twice {
			return nil, usagef("queue %s is given two offsets", queueName(q))
		}
		offsets[q] = offset
	}
	return offsets, nil
}

func splitLists(lists []string) (items []string) {
	for _, list := range lists {
		items = slices.AppendSeq(items, strings.SplitSeq(list, ","))
	}
	for i, item := range items {
		items[i] = strings.TrimSpace(item)
	}
	return items
}
