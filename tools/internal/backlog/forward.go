package backlog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
	"github.com/perigeemq/perigeemq/tools/internal/remote"
)

const queuesAtOnce = 8

// ErrAbandoned means that a run has copied everything, and that somebody has ended its forward meanwhile.
var ErrAbandoned = errors.New("the backlog is copied, but the group is not past it: the forward was abandoned, or the group deleted, meanwhile")

// A Forward moves a group's backlog of one topic into another.
//
// The source's brokers fix its bounds when it begins, and keep the group paused until it is finished or abandoned. So
// all runs copy the same messages, and the group handles none of them.
type Forward struct {
	Group    string
	From, To Topic
	Order    Order

	// Approve sees the plan before anything is changed. Its error ends the run.
	Approve func(Report) error
	// Progress is called by one goroutine at a time. It may be nil.
	Progress func(Counts)
}

// A Report describes a forward.
type Report struct {
	Counts
	Resumed      bool   `json:"resumed"`
	Handled      int64  `json:"handled"` // By a member that the brokers had not seen, and forwarded too.
	TargetQueues int    `json:"targetQueues"`
	Spans        []Span `json:"queues"`
}

// A Span is the backlog in one queue.
type Span struct {
	Broker string `json:"broker"`
	Queue  int32  `json:"queueId"`
	From   int64  `json:"from"`
	End    int64  `json:"end"`

	next int64 // The target has all before it.
	feed *feed // Nil until the forward has begun.
}

// A source is the backlog on one broker group.
type source struct {
	broker string
	remoting.ForwardResult
}

// A forwarding is one run of a [Forward].
type forwarding struct {
	Forward
	cluster *remote.Cluster
	sources []*source // By name, which is the order in which two runs must come to them.
	target  target
}

func (f Forward) open(ctx context.Context) (*forwarding, error) {
	if _, err := f.From.Admin.Group(ctx, f.Group); err != nil {
		return nil, err
	}
	cluster, shares, err := f.From.open(ctx, "source")
	if err != nil {
		return nil, err
	}
	r := &forwarding{Forward: f, cluster: cluster}
	for _, s := range shares {
		r.sources = append(r.sources, &source{broker: s.Broker})
	}
	if err := r.step(ctx, remoting.ForwardLook); err != nil {
		cluster.Close()
		return nil, err
	}
	return r, nil
}

// Run forwards what is left. The report is valid beside an error too.
func (f Forward) Run(ctx context.Context) (Report, error) {
	r, err := f.open(ctx)
	if err != nil {
		return Report{}, err
	}
	defer r.cluster.Close()
	if r.target, err = openTarget(ctx, f.To, f.Order); err != nil {
		return Report{}, err
	}
	defer r.target.cluster.Close()
	if err := r.check(); err != nil {
		return Report{}, err
	}
	if begun := r.begun(); begun != nil { // The others follow it: those that have yet to begin, or have finished.
		if r.target, err = r.targetOf(ctx, begun); err != nil {
			return Report{}, err
		}
	}
	plan, err := r.survey(ctx)
	if err != nil || plan.Messages == 0 && !plan.Resumed {
		return plan, err
	}
	if err := f.Approve(plan); err != nil {
		return plan, err
	}
	if err := f.From.Admin.PauseGroup(ctx, f.Group); err != nil && !errors.Is(err, client.ErrIncomplete) { // The topic's own are up.
		return plan, err
	}
	if err := r.step(ctx, remoting.ForwardBegin); err != nil {
		return plan, fmt.Errorf("%w; the group is left paused", err)
	}
	report, err := r.survey(ctx)
	if err != nil {
		return plan, err
	}
	report.Resumed = plan.Resumed
	if report.Counts, err = r.copy(ctx, report); err != nil {
		return report, err
	}
	if err := r.checkCopy(ctx, report.Spans); err != nil {
		return report, err
	}
	err = r.finish(ctx, &report)
	return report, err
}

// checkCopy makes sure that the target is still the topic that took the messages. A feed that is done cannot tell.
func (r *forwarding) checkCopy(ctx context.Context, spans []Span) (err error) {
	ids := map[string]string{} // By broker group.
	for _, span := range spans {
		if span.feed == nil {
			continue
		}
		for broker, l := range span.feed.lanes {
			if ids[broker] == "" {
				if ids[broker], err = r.target.idOn(ctx, broker); err != nil {
					return err
				}
			}
			if ids[broker] != l.topicID {
				return fmt.Errorf("topic %q on %s was deleted meanwhile, so the group keeps its backlog; --abandon gives the forward up", r.To.Name, broker)
			}
		}
	}
	return nil
}

func (r *forwarding) finish(ctx context.Context, report *Report) error {
	if err := r.step(ctx, remoting.ForwardFinish); err != nil {
		return err
	}
	for _, s := range r.sources {
		report.Handled += s.Handled
	}
	for _, span := range report.Spans {
		s := r.sources[slices.IndexFunc(r.sources, func(s *source) bool { return s.broker == span.Broker })]
		if int(span.Queue) < len(s.From) && s.From[span.Queue] < span.End {
			return ErrAbandoned
		}
	}
	return nil
}

// Abandon ends an unfinished forward, and leaves the group where it is. It needs no target. Approve is told where the
// forward went.
func (f Forward) Abandon(ctx context.Context, approve func(to string) error) error {
	r, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer r.cluster.Close()
	begun := r.begun()
	if begun == nil {
		return fail.With(client.ErrNotFound, "group %q has no unfinished forward of topic %q", f.Group, f.From.Name)
	}
	if err := approve(begun.To); err != nil {
		return err
	}
	return r.step(ctx, remoting.ForwardAbandon)
}

// begun returns the first source whose forward is unfinished, or nil.
func (r *forwarding) begun() *source {
	for _, s := range r.sources {
		if s.ID != "" {
			return s
		}
	}
	return nil
}

// step takes a step on every broker group. After a beginning it stops at the first that is under way to elsewhere.
func (r *forwarding) step(ctx context.Context, step remoting.ForwardStep) error {
	for _, s := range r.sources {
		request := remoting.Forward{Group: r.Group, Topic: r.From.Name, Step: step, ID: s.ID, To: r.To.Name, Terms: r.target.terms.String()}
		reply, err := r.cluster.Post(ctx, s.broker, remoting.CodeForward, request)
		if s.ForwardResult = (remoting.ForwardResult{}); err == nil {
			err = reply.DecodeBody(&s.ForwardResult)
		}
		if err == nil && step == remoting.ForwardBegin {
			_, err = r.targetOf(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *forwarding) check() error {
	if !slices.ContainsFunc(r.sources, func(s *source) bool { return s.Read }) {
		return fail.With(client.ErrNotFound, "group %q has no offset in topic %q; mqadmin group info shows what it reads", r.Group, r.From.Name)
	}
	for _, s := range r.sources {
		if r.From.Name == r.To.Name && s.broker == r.target.terms.Shares[0].Broker && s.TopicID == r.target.terms.TopicID {
			return fail.With(client.ErrInvalid, "a topic cannot be forwarded to itself; create a wider one with mqadmin topic add")
		}
		if s.ID == "" && len(s.Members) > 0 {
			return fmt.Errorf("group %q has members on topic %q, such as %s, which may have fetched what would be forwarded; stop them first",
				r.Group, r.From.Name, s.Members[0])
		}
	}
	return nil
}

// targetOf returns the target as it was when a source's forward began.
func (r *forwarding) targetOf(ctx context.Context, s *source) (t target, err error) {
	if s.To != r.To.Name {
		err = fmt.Errorf("finish that with --to %s", s.To)
	} else {
		t, err = r.target.under(ctx, s.Terms)
	}
	if err != nil {
		err = fmt.Errorf("a forward of this backlog to %s is unfinished: %w; --abandon gives it up", s.To, err)
	}
	return t, err
}

// survey finds out how far each queue has come.
func (r *forwarding) survey(ctx context.Context) (report Report, err error) {
	report.TargetQueues = len(r.target.queues)
	for _, s := range r.sources {
		var t target
		if s.ID != "" {
			if t, err = r.targetOf(ctx, s); err != nil {
				return report, err
			}
			report.Resumed, report.TargetQueues = true, len(t.queues)
		}
		for i, from := range s.From {
			span := Span{Broker: s.broker, Queue: int32(i), From: from, End: s.End[i], next: from}
			if s.ID != "" && from < span.End {
				if span.feed, err = t.openFeed(ctx, fmt.Sprintf("forward %s %s %s/%d %s", r.Group, r.From.Name, s.broker, i, s.ID)); err != nil {
					return report, err
				}
				span.next = max(from, span.feed.marks()[0].Number)
			}
			report.Spans = append(report.Spans, span)
			report.Messages, report.Earlier = report.Messages+span.End-from, report.Earlier+span.next-from
		}
	}
	return report, nil
}

func (r *forwarding) copy(ctx context.Context, report Report) (Counts, error) {
	t := &tally{counts: report.Counts, progress: r.Progress}
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(queuesAtOnce)
	for _, span := range report.Spans {
		if span.next < span.End {
			work.Go(func() error { return span.feed.run(ctx, t, r.read(ctx, t, span)) })
		}
	}
	err := work.Wait()
	return t.counts, err
}

// read numbers each message with the offset after it.
func (r *forwarding) read(ctx context.Context, t *tally, span Span) iter.Seq2[item, error] {
	return func(yield func(item, error) bool) {
		next := span.next
		skipTo := func(offset int64) {
			if offset > next {
				t.add(Counts{Expired: offset - next})
			}
			next = offset + 1
		}
		for rec, err := range r.cluster.Queue(span.Broker, r.From.Name, span.Queue).Scan(ctx, next, span.End) {
			if err != nil {
				yield(item{}, err)
				return
			}
			if skipTo(rec.QueueOffset()); !yield(item{record: withID(rec), from: queue{span.Broker, span.Queue}, number: next}, nil) {
				return
			}
		}
		skipTo(span.End)
	}
}

// withID keeps the id of a message that has had none but its place.
func withID(rec record.View) record.View {
	if len(rec.Properties().Get(record.PropertyUniqueKey)) > 0 {
		return rec
	}
	m := rec.Message()
	id := record.AppendOffsetID(nil, m.StoreHost, m.Position)
	if m.Properties = rec.Properties().Without(record.PropertyUniqueKey).AppendBytes(record.PropertyUniqueKey, id); len(m.Properties) > record.MaxPropertiesSize {
		return rec
	}
	return record.Append(nil, &m)
}
