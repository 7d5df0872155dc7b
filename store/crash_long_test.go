//go:build long

package store_test

import (
	"testing"

	"github.com/perigeemq/perigeemq/store"
)

func TestLongEveryKindOfCrashAtEachWriteAndSync(t *testing.T) {
	inBothModes(t, func(t *testing.T, config store.Config) {
		for _, how := range crashes {
			for seed := range uint64(5) {
				crashEverywhere(t, config, how, 1+seed)
			}
		}
	})
}
