package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/client"
)

func editTopic(s *session) error {
	f := s.flags()
	edit := client.TopicChange{
		Queues: optional(f, "queues", parseCount), ReadQueues: optional(f, "read-queues", parseCount),
		DedupWindow: optional(f, "dedup-window", parseDuration),
		Brokers:     splitLists(s.cli.StringSlice("broker")), Forget: splitLists(s.cli.StringSlice("forget")),
	}
	if s.cli.IsSet("read-only") {
		edit.ReadOnly = new(s.cli.Bool("read-only"))
	}
	if f.err != nil {
		return f.err
	}
	if edit.Queues == nil && edit.ReadQueues == nil && edit.ReadOnly == nil && edit.DedupWindow == nil && edit.Forget == nil {
		return usagef("give a setting to change; --help lists them")
	}

	before, err := s.admin.Topic(s.ctx, s.arg(0))
	if err != nil {
		return err
	}
	after, err := s.admin.PreviewTopic(s.ctx, before.Name, edit)
	if err != nil {
		return err
	}
	if !s.cli.Bool("dry-run") {
		if err := s.confirmHiding(before, after); err != nil {
			return err
		}
		if err := s.admin.UpdateTopic(s.ctx, before.Name, edit); err != nil {
			return err
		}
	}
	var changes []change
	for _, old := range before.Shares {
		if share, kept := shareOn(after, old.Broker); kept {
			changes = append(changes, difference(old.Broker, viewShare(old).settings(), viewShare(share).settings())...)
		} else {
			changes = append(changes, change{Broker: old.Broker, Setting: "queues", From: plain(old.Queues), To: "forgotten"})
		}
	}
	return s.showChanges(changes)
}

func shareOn(topic client.TopicInfo, broker string) (client.TopicShare, bool) {
	i := slices.IndexFunc(topic.Shares, func(share client.TopicShare) bool { return share.Broker == broker })
	if i < 0 {
		return client.TopicShare{}, false
	}
	return topic.Shares[i], true
}

// confirmHiding asks before an edit that puts messages out of the consumers' reach.
func (s *session) confirmHiding(before, after client.TopicInfo) error {
	queues, err := s.admin.Queues(s.ctx, before.Name)
	if err != nil {
		return err
	}
	var steps []string
	for _, old := range before.Shares {
		share, kept := shareOn(after, old.Broker)
		if !kept {
			steps = append(steps, fmt.Sprintf("forget %s and move its order keys", old.Broker))
			continue
		}
		var hidden int64
		for _, q := range queues {
			if q.Queue.Broker == old.Broker && share.ReadQueues <= q.Queue.ID && q.Queue.ID < old.ReadQueues {
				hidden += q.End - q.First
			}
		}
		if hidden > 0 {
			steps = append(steps, fmt.Sprintf("hide %s on %s from consumers", counted(hidden, "message"), old.Broker))
		}
	}
	if len(steps) == 0 {
		return nil
	}
	return s.confirm(strings.Join(steps, ", and "))
}
