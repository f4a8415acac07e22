package agent

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
)

func TestTheHooksShareOneClockWithoutAJournal(t *testing.T) {
	options := Options{Paths: config.Paths{Socket: filepath.Join(t.TempDir(), "run", "agent.sock")}, Config: config.Default()}
	options.Config.Shutdown.Timeout = time.Minute
	first := ShutdownTimeLeft(options)
	options.Config.Shutdown.Timeout = time.Hour
	if second := ShutdownTimeLeft(options); first > time.Minute || second > first {
		t.Errorf("the first hook got %s and the second %s, want one minute between them", first, second)
	}

	clockAt(options.Paths).set(shutdownNote{Boot: "an earlier one", EndsAt: bootclock.Now()})
	if left := ShutdownTimeLeft(options); left < time.Minute {
		t.Errorf("another boot's clock left %s", left)
	}
}

func TestAReturnThatWasDueAtOnceWaitsForTheChecksAfterABoot(t *testing.T) {
	if !(returnNote{Now: true, Boot: bootclock.BootID()}).dueNow() || (returnNote{Now: true, Boot: "an earlier one"}).dueNow() {
		t.Error("a return is due at once in its own boot, and in no other")
	}
}
