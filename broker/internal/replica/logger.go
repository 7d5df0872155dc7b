package replica

import (
	"fmt"

	"github.com/rs/zerolog"
)

// raftLogger passes on Raft's own lines. They speak in hashed ids, so all but errors are for debugging.
type raftLogger struct{ log zerolog.Logger }

func (raftLogger) Debug(...any)          {}
func (raftLogger) Debugf(string, ...any) {}

func (l raftLogger) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLogger) Infof(format string, v ...any)    { l.log.Debug().Msgf("raft: "+format, v...) }
func (l raftLogger) Warning(v ...any)                 { l.Info(v...) }
func (l raftLogger) Warningf(format string, v ...any) { l.Infof(format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Errorf("%s", fmt.Sprint(v...)) }
func (l raftLogger) Errorf(format string, v ...any)   { l.log.Error().Msgf("raft: "+format, v...) }
func (l raftLogger) Fatal(v ...any)                   { l.Panic(v...) }
func (l raftLogger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (l raftLogger) Panic(v ...any)                   { l.Panicf("%s", fmt.Sprint(v...)) }
func (raftLogger) Panicf(format string, v ...any)     { panic(fmt.Sprintf("raft: "+format, v...)) }

// A throttle keeps a complaint from filling the log. It counts ticks, as a Replica has no clock for zerolog's samplers.
type throttle struct{ next int }

// allows reports whether the complaint may be made now, and if so holds it back for the next quiet ticks.
func (t *throttle) allows(now, quiet int) bool {
	if now < t.next {
		return false
	}
	t.next = now + quiet + 1
	return true
}
