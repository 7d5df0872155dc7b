// Package fail lets the tools fail as the SDK does, so that one rule picks an exit code or an HTTP status.
package fail

import (
	"fmt"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
)

// With returns an error with a code of the SDK's, and that code's class. The code may be a class itself.
func With(code client.Code, format string, args ...any) error {
	class := client.ErrFinal
	switch {
	case code == client.ErrOutcomeUnknown:
		class = code
	case code == client.ErrRetriable, code == client.ErrIncomplete, remoting.Reason(code).Class() == remoting.ClassRetriable:
		class = client.ErrRetriable
	}
	return &client.Error{Code: code, Class: class, Message: fmt.Sprintf(format, args...)}
}
