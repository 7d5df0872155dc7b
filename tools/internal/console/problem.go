package console

import (
	"context"
	"errors"
	"net/http"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

var errNoPage = errors.New("the console has no page at this address")

func invalidf(format string, args ...any) error {
	return fail.With(client.ErrInvalid, format, args...)
}

// A problem is a failure, with what to do about it.
type problem struct {
	Title, Cause, Advice string

	status  int
	passing bool // It may go away, so its page keeps trying.
}

func (p problem) heading() heading {
	return heading{template: "problem", Title: p.Title, Live: p.passing}
}

func explain(err error) problem {
	as := func(status int, title, advice string) problem {
		return problem{Title: title, Cause: err.Error(), Advice: advice, status: status, passing: status >= http.StatusInternalServerError}
	}
	switch {
	case errors.Is(err, client.ErrDenied):
		return as(http.StatusForbidden, "Your account may not do this",
			"Have the right added to the access rules, or use an account that has it.")
	case errors.Is(err, errNoPage), isMissing(err):
		return as(http.StatusNotFound, "Not found", "Check the spelling. It may also have been deleted, or have expired.")
	case errors.Is(err, client.ErrInvalid):
		return as(http.StatusBadRequest, "That cannot be asked", "Go back and correct it.")
	case errors.Is(err, client.ErrIncomplete):
		return as(http.StatusServiceUnavailable, "A broker group is down", "What is shown comes from the broker groups that run.")
	case errors.Is(err, client.ErrNoLeader), errors.Is(err, client.ErrNoMajority):
		return as(http.StatusServiceUnavailable, "No broker is in charge",
			"A broker group needs most of its replicas running. Start those that are down; mqadmin doctor names the cause.")
	case errors.Is(err, client.ErrUnreachable):
		return as(http.StatusServiceUnavailable, "The cluster does not answer",
			"Check that its NameServers and brokers run, and that the console was given the right addresses.")
	case errors.Is(err, context.DeadlineExceeded):
		return as(http.StatusGatewayTimeout, "The cluster took too long", "Narrow the request, or make it with mqadmin, which can wait longer.")
	}
	return as(http.StatusBadGateway, "The cluster could not do this", "Try again. If it lasts, mqadmin doctor may name the cause.")
}

func isMissing(err error) bool {
	return errors.Is(err, client.ErrNotFound) || errors.Is(err, client.ErrTopicNotFound) ||
		errors.Is(err, client.ErrGroupNotFound) || errors.Is(err, client.ErrQueueNotFound)
}

// unlessOutOfSight drops the failures that are usual in a list: an item has just gone, or is not the viewer's to see.
func unlessOutOfSight(err error) error {
	if isMissing(err) || errors.Is(err, client.ErrDenied) {
		return nil
	}
	return err
}
