package leader

import (
	"context"
	"errors"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/server"
	"github.com/perigeemq/perigeemq/store"
)

// ErrNotLeader refuses a request that nothing was done for.
var ErrNotLeader = remoting.Errorf(remoting.NotLeader, "the broker group is changing its leader; try again")

var errBusy = remoting.Errorf(remoting.Busy, "the broker has %d pulls and look-ups open, which is the most; try again", maxTasks)

// An Answer is the means to answer one request, later too.
type Answer struct {
	server.Responder
	misread bool
	// skips is set where the client would take even a refusal for "no offset", and go on from the queue's end.
	skips bool
}

// AnswerTo returns the answer to a request.
func AnswerTo(r *server.Request) Answer {
	a := Answer{Responder: r.Responder}
	switch r.Code {
	case remoting.CodeGetOffset, remoting.CodeOffsetByTime, remoting.CodeMaxOffset, remoting.CodeGroupMembers, remoting.CodeLock:
		a.misread = r.Encoding != remoting.Msgpack
		a.skips = r.Code == remoting.CodeGetOffset && r.Language == remoting.LanguageJava && r.Version < version5
	}
	return a
}

// Fail answers with a failure. Stock clients would take some failures for "no offset", "no members" or "no locks",
// so where the cause will pass they get no answer, and ask again.
func (a Answer) Fail(err error) {
	failure := remoting.AsError(classified(err))
	if a.misread && failure.Class() != remoting.ClassFinal || a.skips && failure.Reason == remoting.Denied {
		a.Dismiss()
		return
	}
	a.Responder.Fail(failure)
}

// finish answers with err, or with a success that says nothing more.
func (a Answer) finish(err error) {
	if err != nil {
		a.Fail(err)
	} else {
		a.Reply(remoting.StatusSuccess, nil, nil)
	}
}

// classified gives the errors of lower layers their reasons.
func classified(err error) error {
	if _, has := errors.AsType[*remoting.Error](err); has {
		return err
	}
	switch {
	case errors.Is(err, store.ErrCorrupt):
		return remoting.Errorf(remoting.Corrupt, "%w", err)
	case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrTrimmed):
		return remoting.Errorf(remoting.NotFound, "%w", err)
	case errors.Is(err, store.ErrClosed), errors.Is(err, context.Canceled):
		return ErrNotLeader
	case errors.Is(err, record.ErrMalformed), errors.Is(err, record.ErrProperties):
		return illegal(remoting.Invalid, "%w", err)
	}
	return err
}

// illegal is a fault in a message, under the status that stock producers expect for one.
func illegal(reason remoting.Reason, format string, args ...any) error {
	return remoting.Errorf(reason, format, args...).WithStatus(remoting.StatusMessageIllegal)
}
