package decide

import (
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

const (
	readWrite      = int32(remoting.PermRead | remoting.PermWrite)
	maxDedupWindow = 30 * 24 * time.Hour
)

// NoTopic is the error for a topic that does not exist.
func NoTopic(name string) error {
	return remoting.Errorf(remoting.TopicNotFound, "topic %q does not exist on this broker; create it with `mqadmin topic add`", name)
}

// QueueOf returns a topic's queue, if it has one of that number.
func QueueOf(t fact.Topic, number int32) (fact.Queue, error) {
	if number < 0 || number >= t.Queues() {
		return fact.Queue{}, remoting.Errorf(remoting.QueueNotFound, "topic %q has queues 0 to %d on this broker, and no queue %d", t.Name, t.Queues()-1, number)
	}
	return t.Queue(number), nil
}

// ensureTopic returns the topic, created with so many queues if need be.
func ensureTopic(d *Draft, name string, queues int32) (fact.Topic, error) {
	if t, ok := d.State.Topics.Latest(name); ok {
		return t, nil
	}
	return putTopic(d, fact.Topic{Name: name, ReadQueues: queues, WriteQueues: queues, Perm: readWrite})
}

func putTopic(d *Draft, t fact.Topic) (fact.Topic, error) {
	if err := roomForTopic(d, t); err != nil {
		return t, err
	}
	if t.ID == 0 {
		t.ID, t.Created = d.Position(), d.Time()
	}
	if err := d.Need(fact.SizeOf(t)); err != nil {
		return t, err
	}
	d.State.Topics.Put(d.Batch, t)
	return t, nil
}

// UpsertTopic creates or changes a topic.
func UpsertTopic(d *Draft, h remoting.UpsertTopicHeader) error {
	if min(h.ReadQueues, h.WriteQueues) < 0 || max(h.ReadQueues, h.WriteQueues) < 1 || max(h.ReadQueues, h.WriteQueues) > MaxQueues {
		return remoting.Errorf(remoting.Invalid, "a topic has from 1 to %d queues on a broker, not %d to read and %d to write", MaxQueues, h.ReadQueues, h.WriteQueues)
	}
	if h.Perm < 0 || h.Perm > remoting.PermRead|remoting.PermWrite|remoting.PermInherit {
		return remoting.Errorf(remoting.Invalid, "perm is %d; use 2 for write, 4 for read or 6 for both", h.Perm)
	}
	t, exists := d.State.Topics.Latest(h.Topic)
	if exists && h.CreateOnly {
		return remoting.Errorf(remoting.TopicExists, "topic %q exists already", h.Topic)
	}
	t.Name, t.ReadQueues, t.WriteQueues, t.Perm, t.SysFlag, t.Ordered = h.Topic, h.ReadQueues, h.WriteQueues, int32(h.Perm), h.SysFlag, h.Order
	changes := map[string]string{}
	for change := range strings.SplitSeq(h.Attributes, ",") {
		if key, value, _ := strings.Cut(change, "="); change != "" {
			changes[key] = value
		}
	}
	var err error
	if t.Attributes, err = changeAttributes(t.Attributes, changes); err != nil {
		return err
	}
	if t.DedupWindow, err = dedupWindow(t.Attributes); err != nil {
		return err
	}
	_, err = putTopic(d, t)
	return err
}

// changeAttributes returns a copy of old with each "+key" set and each "-key" removed.
func changeAttributes(old, changes map[string]string) (map[string]string, error) {
	attributes := map[string]string{}
	maps.Copy(attributes, old)
	for key, value := range changes {
		switch {
		case len(key) > 1 && key[0] == '+':
			attributes[key[1:]] = value
		case len(key) > 1 && key[0] == '-':
			delete(attributes, key[1:])
		default:
			return nil, remoting.Errorf(remoting.Invalid, "attribute change %.64q must be +key=value or -key", key)
		}
	}
	if size := fact.SizeOf(attributes); size > maxAttributesSize {
		return nil, remoting.Errorf(remoting.TooLarge, "the attributes would take %d bytes; the limit is %d, so remove some", size, maxAttributesSize)
	}
	return attributes, nil
}

func dedupWindow(attributes map[string]string) (int64, error) {
	text, ok := attributes[remoting.AttributeDedupWindow]
	if !ok {
		return 0, nil
	}
	window, err := strconv.ParseInt(text, 10, 64)
	if err != nil || window < 0 || window > maxDedupWindow.Milliseconds() {
		return 0, remoting.Errorf(remoting.Invalid, "%s is %.64q; it must be from 0 to %d milliseconds, which is 30 days",
			remoting.AttributeDedupWindow, text, maxDedupWindow.Milliseconds())
	}
	return window, nil
}

// DeleteTopic deletes a topic, if there is one. What refers to it is swept up later.
func DeleteTopic(d *Draft, name string) error {
	t, ok := d.State.Topics.Latest(name)
	if !ok {
		return nil
	}
	if err := d.Need(fact.RowSize); err != nil {
		return err
	}
	if err := noteCopiesGone(d, name); err != nil {
		return err
	}
	d.DropTopic(t)
	return nil
}
