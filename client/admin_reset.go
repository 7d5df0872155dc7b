package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// A Reset moves a consumer group within a topic. It needs exactly one of the To fields.
type Reset struct {
	Group, Topic string

	ToStart   bool            // The oldest message that is kept.
	ToEnd     bool            // Past every message stored so far.
	ToTime    time.Time       // The first message stored then or later.
	ToOffsets map[Queue]int64 // Those offsets, in those queues alone.

	// Queues limits the reset to some of the topic's queues.
	Queues []Queue
	// Note says why, in up to 200 bytes. [Admin.Trace] shows it for each message that the reset passes over.
	Note string
	// DryRun only reports what would be done.
	DryRun bool
}

// A ResetResult is what a [Reset] did, or would do.
type ResetResult struct {
	Moves []OffsetMove // By broker and id.
	// Undo moves the group back, in the queues where it had an offset.
	Undo Reset
}

// An OffsetMove is a reset in one queue. Going back repeats messages, and going forward skips them.
type OffsetMove struct {
	Queue    Queue
	From, To int64
	Unread   bool // The group had no offset here, and From is the queue's first.
}

// ResetOffset moves a consumer group, whether its members run or not. Running members change over
// at once, but finish the messages that their handlers hold. Waiting retries are not touched.
//
// A bad target changes nothing. After any other error the result lists the queues that may have moved.
// The error is [ErrIncomplete] if the reset is of the whole topic, and a broker group that holds it is down.
func (a *Admin) ResetOffset(ctx context.Context, reset Reset) (result ResetResult, err error) {
	if reset.DryRun || reset.ToOffsets != nil || len(reset.Queues) > 0 {
		return a.resetOffset(ctx, reset)
	}
	err = a.wholly(ctx, reset.Topic, func() (err error) {
		result, err = a.resetOffset(ctx, reset)
		return err
	})
	return result, err
}

func (a *Admin) resetOffset(ctx context.Context, reset Reset) (ResetResult, error) {
	moves, err := a.planReset(ctx, reset)
	if err != nil {
		return ResetResult{}, err
	}
	if !reset.DryRun {
		moves, err = a.applyReset(ctx, reset, moves)
	}
	result := ResetResult{Moves: moves, Undo: Reset{Group: reset.Group, Topic: reset.Topic, ToOffsets: map[Queue]int64{}}}
	for _, move := range moves {
		if !move.Unread {
			result.Undo.ToOffsets[move.Queue] = move.From
		}
	}
	return result, err
}

func (r Reset) validate() error {
	targets := 0
	for _, set := range []bool{r.ToStart, r.ToEnd, !r.ToTime.IsZero(), r.ToOffsets != nil} {
		if set {
			targets++
		}
	}
	if targets != 1 {
		return errorf(ErrInvalid, "a reset needs exactly one of ToStart, ToEnd, ToTime and ToOffsets; this one has %d", targets)
	}
	if len(r.Note) > remoting.MaxResetNote {
		return errorf(ErrInvalid, "a reset's note has at most %d bytes, and this one has %d", remoting.MaxResetNote, len(r.Note))
	}
	return nil
}

func (r Reset) covers(q Queue) bool {
	_, named := r.ToOffsets[q]
	return (named || r.ToOffsets == nil) && (len(r.Queues) == 0 || slices.Contains(r.Queues, q))
}

func (a *Admin) planReset(ctx context.Context, reset Reset) ([]OffsetMove, error) {
	if err := reset.validate(); err != nil {
		return nil, err
	}
	if _, _, err := a.existingGroup(ctx, reset.Group); err != nil {
		return nil, err
	}
	queues, err := a.Queues(ctx, reset.Topic)
	if err != nil {
		return nil, err
	}
	for _, named := range slices.AppendSeq(slices.Clone(reset.Queues), maps.Keys(reset.ToOffsets)) {
		if !slices.ContainsFunc(queues, func(q QueueStats) bool { return q.Queue == named }) {
			return nil, errorf(ErrQueueNotFound, "%v is not a queue of topic %q", named, reset.Topic)
		}
	}
	byBroker := map[string][]QueueStats{}
	for _, q := range queues {
		if reset.covers(q.Queue) {
			byBroker[q.Queue.Broker] = append(byBroker[q.Queue.Broker], q)
		}
	}
	return gather(slices.Sorted(maps.Keys(byBroker)), func(broker string) (moves []OffsetMove, _ error) {
		for _, q := range byBroker[broker] {
			move, err := a.planMove(ctx, reset, q)
			if err != nil {
				return nil, err
			}
			moves = append(moves, move)
		}
		return moves, nil
	})
}

func (a *Admin) planMove(ctx context.Context, reset Reset, q QueueStats) (move OffsetMove, err error) {
	move.Queue = q.Queue
	switch {
	case reset.ToStart:
		move.To = q.First
	case reset.ToEnd:
		move.To = q.End
	case reset.ToOffsets != nil:
		if move.To = reset.ToOffsets[q.Queue]; move.To < q.First || move.To > q.End {
			return move, remoting.Errorf(remoting.Invalid, "offset %d is outside queue %v, which runs from %d to %d", move.To, q.Queue, q.First, q.End)
		}
	default:
		if move.To, err = a.offsetAt(ctx, q.Queue, reset.ToTime); err != nil {
			return move, err
		}
	}
	header := remoting.GetOffsetHeader{Group: reset.Group, Topic: reset.Topic, QueueID: int32(q.Queue.ID)}
	move.From, err = a.askOffset(ctx, q.Queue.Broker, remoting.CodeGetOffset, &header)
	if errors.Is(err, remoting.NotFound) {
		move.Unread, err = true, nil
	}
	move.From = max(move.From, q.First)
	return move, err
}

// applyReset makes the moves, and returns those that may have been made.
func (a *Admin) applyReset(ctx context.Context, reset Reset, moves []OffsetMove) ([]OffsetMove, error) {
	byBroker := map[string][]OffsetMove{}
	for _, move := range moves {
		byBroker[move.Queue.Broker] = append(byBroker[move.Queue.Broker], move)
	}
	return gather(slices.Sorted(maps.Keys(byBroker)), func(broker string) (made []OffsetMove, _ error) {
		for _, move := range byBroker[broker] {
			header := remoting.ResetOffsetHeader{
				Group: reset.Group, Topic: move.Queue.Topic, Force: true, Note: reset.Note,
				QueueID: remoting.Some(int32(move.Queue.ID)), Offset: remoting.Some(move.To),
			}
			_, err := a.ask(ctx, broker, remoting.CodeResetOffset, &header, nil, nil)
			if err == nil || mayHaveHappened(err) {
				made = append(made, move)
			}
			if err != nil {
				return made, err
			}
		}
		return made, nil
	})
}

// OffsetAt returns the offset of the first message that a queue stored at t or later, or else the queue's end.
func (a *Admin) OffsetAt(ctx context.Context, q Queue, t time.Time) (int64, error) {
	if err := a.checkQueue(ctx, q); err != nil {
		return 0, err
	}
	offset, err := a.offsetAt(ctx, q, t)
	return offset, publicError(err)
}

func (a *Admin) offsetAt(ctx context.Context, q Queue, t time.Time) (int64, error) {
	header := remoting.OffsetByTimeHeader{Topic: q.Topic, QueueID: int32(q.ID), Timestamp: max(t.UnixMilli(), 0)}
	return a.askOffset(ctx, q.Broker, remoting.CodeOffsetByTime, &header)
}

// checkQueue spares a caller the wait for a broker group that will never answer.
func (a *Admin) checkQueue(ctx context.Context, q Queue) error {
	held, err := a.existingTopic(ctx, q.Topic, q.Broker)
	if err != nil {
		return err
	}
	if queues := int(max(held[0].ReadQueues, held[0].WriteQueues)); q.ID < 0 || q.ID >= queues {
		return errorf(ErrQueueNotFound, "topic %q has no queue %d on %s; they run from 0 to %d", q.Topic, q.ID, q.Broker, queues-1)
	}
	return nil
}

func (a *Admin) askOffset(ctx context.Context, broker string, code remoting.Code, header remoting.Header) (int64, error) {
	reply, err := a.ask(ctx, broker, code, header, nil, nil)
	if err != nil {
		return 0, err
	}
	var result remoting.OffsetHeader
	err = reply.DecodeHeader(&result)
	return result.Offset, err
}
