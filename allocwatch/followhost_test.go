package allocwatch

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

func TestOnlyAWriteAfterAMinuteOfSilenceIsRoutine(t *testing.T) {
	var s saves
	now := drain.Instant(time.Hour)
	for i, write := range []struct {
		after   time.Duration
		routine bool
	}{
		{0, false}, {time.Minute, true}, {time.Second, true}, {time.Minute, true},
		{3 * time.Second, false}, {57 * time.Second, false}, {time.Minute, true}, {time.Hour, false},
	} {
		if now = now.Add(write.after); s.isRoutine(now) != write.routine {
			t.Errorf("write %d, after %s: want routine to be %t", i, write.after, write.routine)
		}
	}
}
