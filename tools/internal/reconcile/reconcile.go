// Package reconcile holds a list of business keys against what the brokers' logs say of their messages.
package reconcile

import (
	"context"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

// So many keys are in memory at once, and looked up in so many parts side by side.
const (
	batchKeys  = 8192
	batchBytes = 4 << 20
	partKeys   = 2048
)

// Options say where each key should be.
type Options struct {
	// Topics are one pool: a key should have one message in all of them together. One that was forwarded from one of
	// them to another is still one.
	Topics []string
	// Groups should each have consumed it, in those of the topics that they read. The default is all that read them.
	Groups []string
	// Progress, if set, hears the totals after each batch.
	Progress func(Totals)
}

// A Problem is what is wrong with a key.
type Problem string

// The problems. A key may be both repeated and unconsumed.
const (
	Missing    Problem = "missing"
	Repeated   Problem = "repeated"
	Unconsumed Problem = "unconsumed"
)

// A Finding is one problem of one key.
type Finding struct {
	Key     string  `json:"key"`
	Problem Problem `json:"problem"`
	Detail  string  `json:"detail"`
}

// Totals count keys. One that the list has twice counts twice.
type Totals struct {
	Keys       int `json:"keys"`
	Clean      int `json:"clean"`
	Missing    int `json:"missing"`
	Repeated   int `json:"repeated"`
	Unconsumed int `json:"unconsumed"`
}

func (t *Totals) add(findings []Finding) {
	if t.Keys++; len(findings) == 0 {
		t.Clean++
	}
	for _, f := range findings {
		switch f.Problem {
		case Missing:
			t.Missing++
		case Repeated:
			t.Repeated++
		case Unconsumed:
			t.Unconsumed++
		}
	}
}

// A job is one run.
type job struct {
	Options
	admin   *client.Admin
	readers map[string][]string // By topic.
	checked map[string][]string // Those of them that must have consumed a message.
}

// Run reports the findings in the order of the keys. It fails while a broker group that holds a topic is down,
// since any key may be there.
func Run(ctx context.Context, admin *client.Admin, options Options, keys iter.Seq2[string, error], report func(Finding) error) (totals Totals, _ error) {
	options.Topics = slices.Compact(slices.Sorted(slices.Values(options.Topics)))
	j := job{Options: options, admin: admin, readers: map[string][]string{}, checked: map[string][]string{}}
	if err := j.findGroups(ctx); err != nil {
		return totals, err
	}
	var batch []string
	bytes := 0
	for key, err := range keys {
		if err != nil {
			return totals, err
		}
		if batch, bytes = append(batch, key), bytes+len(key); len(batch) == batchKeys || bytes >= batchBytes {
			if err := j.check(ctx, batch, &totals, report); err != nil {
				return totals, err
			}
			batch, bytes = batch[:0], 0
		}
	}
	err := j.check(ctx, batch, &totals, report)
	return totals, err
}

func (j *job) findGroups(ctx context.Context) error {
	idle := slices.Clone(j.Groups)
	for _, topic := range j.Topics {
		down, err := j.admin.DownBrokers(ctx, topic)
		if err == nil && len(down) > 0 {
			err = fail.With(client.ErrIncomplete,
				"any key may be on %s, which holds topic %q and is down; start it, or see mqadmin cluster forget", down[0], topic)
		}
		if err != nil {
			return err
		}
		if j.readers[topic], err = j.admin.TopicGroups(ctx, topic); err != nil {
			return err
		}
		for _, group := range j.readers[topic] {
			if len(j.Groups) == 0 || slices.Contains(j.Groups, group) {
				j.checked[topic] = append(j.checked[topic], group)
			}
			idle = slices.DeleteFunc(idle, func(named string) bool { return named == group })
		}
	}
	if len(idle) > 0 {
		return fail.With(client.ErrGroupNotFound, "group %q has never read any of those topics", idle[0])
	}
	return nil
}

func (j *job) check(ctx context.Context, batch []string, totals *Totals, report func(Finding) error) error {
	findings := make([][]Finding, len(batch))
	group, ctx := errgroup.WithContext(ctx)
	for from := 0; from < len(batch); from += partKeys {
		to := min(from+partKeys, len(batch))
		group.Go(func() error { return j.checkPart(ctx, batch[from:to], findings[from:to]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, found := range findings {
		totals.add(found)
		for _, f := range found {
			if err := report(f); err != nil {
				return err
			}
		}
	}
	if j.Progress != nil {
		j.Progress(*totals)
	}
	return nil
}

// checkPart fills in the findings of each key.
func (j *job) checkPart(ctx context.Context, keys []string, findings [][]Finding) error {
	distinct := slices.Compact(slices.Sorted(slices.Values(keys)))
	lives := make(map[string][]client.Life, len(distinct))
	for _, topic := range j.Topics {
		trace, err := j.admin.Trace(ctx, client.TraceQuery{Keys: distinct, Topic: topic, Groups: j.readers[topic], NoEvents: true})
		if err != nil {
			return err
		}
		for _, life := range trace.Messages {
			lives[life.Key] = append(lives[life.Key], life)
		}
	}
	for i, key := range keys {
		findings[i] = j.judge(key, lives[key])
	}
	return nil
}
