//go:build long

package broker_test

import "testing"

func TestLongAPowerCutAtEachWriteAndSyncOfARunThatRollsCheckpointsAndTrims(t *testing.T) {
	cutPowerThroughAStory(t, 1, 4)
}
