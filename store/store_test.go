package store_test

import (
	"context"
	"testing"

	"go.uber.org/goleak"

	"github.com/perigeemq/perigeemq/store"
)

var background = context.Background()

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMessagesSurviveRestartsAcrossFileRolls(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		config.FS = nil
		o := start(t, config)
		sent := o.send(numbered(orders, 0, 60)...)
		must(t, o.checkpoint())
		checkpointed := o.applied
		sent = append(sent, o.send(numbered(orders, 60, 100)...)...)
		o.wantAll(orders, sent)

		o.restart()
		if got := o.Recovery(); got.Applied != checkpointed || string(got.State) != string(stateAt(checkpointed)) || got.Rebuilt {
			t.Errorf("Recovery() = %+v, want the checkpoint at %+v", got, checkpointed)
		}
		o.wantAll(orders, append(sent, o.send(numbered(orders, 100, 110)...)...))
	})
}
