package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/remoting"
)

const offsetsAtOnce = 4096

// copy does its steps in an order that may be cut short anywhere: no position ever points past its messages.
func (r *run) copy(ctx context.Context, s *survey) error {
	if err := each(ctx, s.shares, r.createTopic); err != nil {
		return err
	}
	for _, p := range s.pairs {
		if err := each(ctx, maps.Values(p.groups), func(ctx context.Context, g remoting.GroupConfig) error { return r.createGroup(ctx, p, g) }); err != nil {
			return err
		}
	}
	var total int64
	for q := range s.queues {
		total += q.lacking()
	}
	r.tally.begin(Copying, total)
	if err := each(ctx, s.queues, func(ctx context.Context, q *queue) error { return r.blame(q, r.copyQueue(ctx, q)) }); err != nil {
		return err
	}
	if err := each(ctx, s.shares, r.copyPositions); err != nil {
		return err
	}
	if err := r.tally.verdict(ErrIncomplete); err != nil || !r.Final {
		return err
	}
	return each(ctx, slices.Values(s.pairs), r.handOver)
}

// wanted returns the settings that the topic gets at the target.
func (sh *share) wanted() remoting.TopicConfig {
	config := sh.config.TopicConfig
	if _, owned := remoting.OwnerOf(sh.name); owned { // Apache 4 closes dead letters to readers.
		config.Perm = remoting.PermRead | remoting.PermWrite
	}
	config.Perm &= remoting.PermRead | remoting.PermWrite | remoting.PermInherit
	return config
}

// createTopic creates a topic, or gives it the queues that it has gained at the source.
func (r *run) createTopic(ctx context.Context, sh *share) error {
	config, fresh := sh.wanted(), sh.there == nil
	header := remoting.UpsertTopicHeader{Topic: sh.name, ReadQueues: config.ReadQueues, WriteQueues: config.WriteQueues, CreateOnly: fresh}
	if fresh {
		var changes []string
		for key, value := range config.Attributes {
			changes = append(changes, "+"+key+"="+value)
		}
		header.Attributes = strings.Join(changes, ",")
	} else if config = *sh.there; config.ReadQueues == header.ReadQueues && config.WriteQueues == header.WriteQueues {
		return nil
	}
	header.Perm, header.SysFlag, header.Order = config.Perm, config.SysFlag, config.Order
	_, err := r.target.Call(ctx, sh.to, remoting.Request{Code: remoting.CodeUpsertTopic, Header: &header})
	if err = except(err, remoting.TopicExists); err != nil {
		return fmt.Errorf("create topic %s: %w", sh.name, err)
	}
	return nil
}

func (r *run) createGroup(ctx context.Context, p *pair, config remoting.GroupConfig) error {
	if _, exists := p.groupsThere[config.Name]; exists {
		return nil
	}
	changes := map[string]string{}
	for key, value := range config.Attributes {
		changes["+"+key] = value
	}
	config.Attributes = changes
	if err := r.target.Tell(ctx, p.to, remoting.CodeUpsertGroup, config); err != nil {
		return fmt.Errorf("create group %s: %w", config.Name, err)
	}
	return nil
}

// copyQueue asks the target where it stands whenever that is not where it was thought to: after an answer was lost,
// or beside another run.
func (r *run) copyQueue(ctx context.Context, q *queue) error {
	for !q.closed() && q.there.Copied < q.end {
		conflict := r.stream(ctx, q)
		if !errors.Is(conflict, remoting.Conflict) {
			return conflict
		}
		report, err := r.importReport(ctx, q.share)
		if err != nil {
			return err
		}
		if int(q.target.Number) >= len(report.Queues) || report.Queues[q.target.Number] == q.there {
			return conflict
		}
		before := q.lacking()
		q.there = report.Queues[q.target.Number]
		if err := r.checkQueue(ctx, q); err != nil {
			return err
		}
		r.gained(q, before-q.lacking())
	}
	return nil
}

func (r *run) gained(q *queue, messages int64) {
	r.tally.add(q.topic(), func(t *TopicReport) { t.Copied += messages })
	r.tally.advance(messages)
}

func (r *run) copyPositions(ctx context.Context, sh *share) error {
	var offsets []remoting.ImportedOffset
	for at, offset := range sh.positions {
		if q := sh.queues[at.number]; !q.failed {
			offsets = append(offsets, remoting.ImportedOffset{Group: at.group, QueueID: at.number, Offset: min(offset, q.there.Copied)})
		}
	}
	slices.SortFunc(offsets, func(a, b remoting.ImportedOffset) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.QueueID, b.QueueID))
	})
	for some := range slices.Chunk(offsets, offsetsAtOnce) {
		if err := r.target.Tell(ctx, sh.to, remoting.CodeImportOffsets, remoting.OffsetImport{Topic: sh.name, Offsets: some}); err != nil {
			return fmt.Errorf("set the positions in topic %s: %w", sh.name, err)
		}
		r.tally.add(sh.name, func(t *TopicReport) { t.Positions += int64(len(some)) })
	}
	return nil
}
