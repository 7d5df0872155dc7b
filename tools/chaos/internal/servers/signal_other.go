//go:build !unix

package servers

import "os"

// Nil here, which makes Start refuse.
var pauseSignal, resumeSignal os.Signal
