package sequencer

import (
	"context"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting"
)

// A Wait says how safe a command's facts must be before it is answered.
type Wait uint8

// The waits.
const (
	Committed Wait = iota // By a majority, and applied here.
	Held                  // The same, and held by the least number of replicas that the operator set.
	Appended              // On the leader, under its flush mode.
)

// A Command is one decision.
type Command interface {
	// Size is the memory that the command holds, and the bytes that Decide may add without calling [Draft.Need].
	Size() int
	Wait() Wait
	// Decide adds the command's facts, or adds none and returns why not. If that error came from
	// [Draft.Need] it may be called again, for a later batch. It must not block.
	Decide(d *Draft) error
	// Done is called exactly once: with Decide's result when that is safe to tell, or with why it never will be.
	// It must not block.
	Done(err error)
}

// A Func is a [Command] made of functions. Its Decider calls [Draft.Need] before it adds anything,
// so one that only reads is answered even when the disk is full.
type Func struct {
	Bytes   int // Zero: one small row.
	Until   Wait
	Decider func(*Draft) error
	Then    func(error) // May be nil.
}

// Size implements [Command].
func (f *Func) Size() int { return max(f.Bytes, fact.RowSize) }

// Wait implements [Command].
func (f *Func) Wait() Wait { return f.Until }

// Decide implements [Command].
func (f *Func) Decide(d *Draft) error { return f.Decider(d) }

// Done implements [Command].
func (f *Func) Done(err error) {
	if f.Then != nil {
		f.Then(err)
	}
}

// Do runs a small decision and waits until it is committed.
func (in *Inbox) Do(ctx context.Context, decide func(*Draft) error) error {
	return in.Run(ctx, Func{Decider: decide})
}

// Run submits f and waits for its result. The context bounds only the wait for room: what was
// submitted is always answered, at the latest when this replica stops leading.
func (in *Inbox) Run(ctx context.Context, f Func) error {
	done := make(chan error, 1)
	f.Then = func(err error) { done <- err }
	in.Submit(ctx, &f, nil)
	return <-done
}

// maxAtOnce keeps a long list of decisions that add nothing from holding up all others.
const maxAtOnce = 8192

// Each decides for every item, in as many batches as it takes, and waits until all are committed.
// It stops at the first error.
func Each[T any](ctx context.Context, in *Inbox, items []T, decide func(*Draft, T) error) error {
	for len(items) > 0 {
		var refused error
		err := in.Do(ctx, func(d *Draft) error {
			for done := 0; len(items) > 0 && (done == 0 || !d.filled() && done < maxAtOnce); done++ {
				if err := decide(d, items[0]); err != nil {
					if done == 0 {
						return err
					}
					if err != errNextBatch { //nolint:errorlint // Need's error is never wrapped.
						refused = err
					}
					break
				}
				items = items[1:]
			}
			return nil
		})
		if err != nil {
			return err
		}
		if refused != nil {
			return refused
		}
	}
	return nil
}

var (
	errNotLeader = remoting.Errorf(remoting.NotLeader, "this broker no longer leads its group; nothing was stored, so try again")
	errDeposed   = remoting.Errorf(remoting.OutcomeUnknown, "the broker stopped leading before a majority confirmed the request")
)
