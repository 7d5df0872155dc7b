package remoting

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestErrorKeepsItsIdentityAcrossTheWire(t *testing.T) {
	for _, encoding := range encodings {
		for reason := range catalogue {
			sent := fmt.Errorf("topic t: %w", Errorf(reason, "try %d", 2))
			err := parse(t, AppendFailure(nil, encoding, 1, sent)).Err()
			got := AsError(err)
			if !errors.Is(err, reason) || got.Status != reason.Status() || got.Class() != reason.Class() || err.Error() != "topic t: try 2" {
				t.Errorf("%v, %s: got %+v", encoding, reason, *got)
			}
		}
	}
}

func TestAnyErrorBecomesAFailureReply(t *testing.T) {
	for _, tc := range []struct {
		sent   error
		status Status
		reason Reason
	}{
		{io.EOF, StatusSystemError, Internal},
		{fmt.Errorf("wrapped: %w", Busy), StatusSystemBusy, Busy},
		{&Error{Reason: Forbidden}, StatusNoPermission, Forbidden},
		{Errorf(NotFound, "gone").WithStatus(StatusSystemError), StatusSystemError, NotFound},
		{Errorf("from the future", "%s", strings.Repeat("订", MaxHeaderSize)), StatusSystemError, "from the future"},
	} {
		reply := parse(t, AppendFailure(nil, JSON, 1, tc.sent))
		if reply.Status() != tc.status || !errors.Is(reply.Err(), tc.reason) || !utf8.Valid(reply.Remark) {
			t.Errorf("%s: status %d, error = %.40v", tc.reason, reply.Status(), reply.Err())
		}
	}
}

func TestApacheStatusGivesAReason(t *testing.T) {
	for status, want := range map[Status]error{
		0: nil, 19: nil, 20: nil, 21: nil, 1: Internal, 2: Busy, 10: OutcomeUnknown, 17: TopicNotFound, 22: NotFound, 777: Internal,
	} {
		if err := parse(t, encode(t, Envelope{Code: Code(status), Flags: FlagResponse}, nil, nil)).Err(); !errors.Is(err, want) {
			t.Errorf("status %d: error = %v, want %v", status, err, want)
		}
	}
}

func TestIllegalNameIsExplained(t *testing.T) {
	longestGroup := strings.Repeat("g", 120)
	if err := errors.Join(ValidateGroup(longestGroup), ValidateTopic(RetryTopic(longestGroup)), ValidateTopic([]byte("ns%Az09_-|"))); err != nil {
		t.Error(err)
	}
	for want, err := range map[string]error{
		"is empty":         ValidateTopic(""),
		"the limit is 127": ValidateTopic(strings.Repeat("t", 128)),
		"the limit is 120": ValidateGroup(longestGroup + "g"),
		`contains '.'`:     ValidateTopic("../x"),
		`contains '订'`:     ValidateGroup("a订"),
		`contains '\x1b'`:  ValidateTopic("a\x1b[0m"),
	} {
		if !errors.Is(err, Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}
