package cluster

import (
	"errors"
	"fmt"

	"github.com/perigeemq/perigeemq/remoting"
)

// Closed is the one reason that never comes from a server: the client has been closed.
const Closed remoting.Reason = "closed"

// ErrClosed returns the error for a call on a closed client.
func ErrClosed() error { return remoting.Errorf(Closed, "the client is closed") }

// Classify returns the outermost reason in err, and its class. An error without a reason, such
// as a context's, means that nothing was sent.
func Classify(err error) (remoting.Reason, remoting.Class) {
	reason := remoting.NotSent
	if failure, ok := errors.AsType[*remoting.Error](err); ok {
		reason = failure.Reason
	} else if bare, ok := errors.AsType[remoting.Reason](err); ok {
		reason = bare
	}
	if reason == Closed {
		return reason, remoting.ClassFinal
	}
	return reason, reason.Class()
}

// GiveUp returns the error that ends a series of attempts. The last attempt failed with last,
// the series was cut short by why, and either may be nil. If some attempt may have taken effect,
// the outcome is unknown whatever the last one said.
//
// For a context pass its Err, not its cause: that is often another call's failure, with a class of its own.
func GiveUp(last, why error, mayHaveHappened bool) error {
	err := last
	switch {
	case last == nil:
		err = why
	case why != nil && !errors.Is(last, why):
		err = fmt.Errorf("%w; the last attempt: %w", why, last)
	}
	reason, class := Classify(err)
	if mayHaveHappened && class != remoting.ClassUnknown {
		return remoting.Errorf(remoting.OutcomeUnknown, "outcome unknown: %w", err)
	}
	return remoting.Errorf(reason, "%w", err)
}
