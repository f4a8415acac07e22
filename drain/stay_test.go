package drain_test

import (
	"slices"
	"testing"

	"github.com/drainhold/drainhold/drain"
)

// script plays a transcript's inputs, for a test of an outcome that is too long to read.
func script(t *testing.T, w *world, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if w.play(parse(t, line)); w.broken != "" {
			t.Fatalf("after %q: %s", line, w.broken)
		}
	}
}

func TestWorkThatMayNoLongerStayKeepsItsPaceIfRoomHasAppeared(t *testing.T) {
	for first, emptying := range map[string]string{
		"reboot allow-downtime no-deadline": "operator-drains deadline=1h",
		"shutdown timeout=10m":              "drain",
	} {
		w := newWorld()
		script(t, w, "settings keep_unmovable", "service db here=3 no-room", "service slow exits=100s kill_timeout=2m", first, "run for=10s")
		db := w.find("a1").job
		db.noRoom = false

		script(t, w, "run for=60s", emptying, "run for=1500ms")

		if running := len(slices.DeleteFunc(slices.Clone(db.allocs), func(a *alloc) bool { return !a.wanted() })); running < 2 {
			t.Errorf("%s: %d of 3 still run, with a max_parallel of 1", first, running)
		}
	}
}

func TestANewPlanDoesNotCutTheWaitForRoomShort(t *testing.T) {
	w := newWorld()
	script(t, w, "settings keep_unmovable", "cluster places=2", "token may-not-plan", "service db here=3 disk", "host list-takes=3s",
		"reboot no-deadline", "run for=14s", "shutdown timeout=10m", "call-off", "run for=7s")
	if !w.draining() {
		t.Errorf("given up less than 8 s after room was first lacking: %s", w.state.Verdict.Reason)
	}
}

func TestARebootGoesOnIfRoomAppearsInTime(t *testing.T) {
	w := newWorld()
	script(t, w, "settings keep_unmovable", "cluster places=2", "token may-not-plan", "service db here=3 disk",
		"reboot no-deadline", "run for=7s")
	w.places = 0

	script(t, w, "room-appears a1", "run for=40s")

	if v := w.state.Verdict; v == nil || v.Outcome != drain.OutcomeClear {
		t.Errorf("want a clear node, got %+v", v)
	}
}
