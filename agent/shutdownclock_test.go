package agent

import (
	"testing"

	"github.com/drainhold/drainhold/internal/bootclock"
)

func TestAReturnThatWasDueAtOnceWaitsForTheChecksAfterABoot(t *testing.T) {
	if !(returnNote{Now: true, Boot: bootclock.BootID()}).dueNow() || (returnNote{Now: true, Boot: "an earlier one"}).dueNow() {
		t.Error("a return is due at once in its own boot, and in no other")
	}
}
