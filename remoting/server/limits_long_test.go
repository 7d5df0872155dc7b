//go:build long

package server

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// Pipes reach the limit whatever the machine's limit on open files.
func TestLongConnectionsAtTheirLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{MaxConnections: maxConnections}, recognizing)
		first := f.pipe().ask(1)
		for range maxConnections - 1 {
			<-f.conns
			f.pipe().ask(1)
		}
		late := f.pipe()
		late.send(requestOf(t, remoting.CodeHeartbeat))
		if err := late.expect(int(remoting.CodeHeartbeat)).Err(); !errors.Is(err, remoting.Busy) {
			t.Errorf("error = %v", err)
		}
		time.Sleep(turnAwayPeriod)
		first.ask(2)
	})
}
