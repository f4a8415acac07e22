package drain_test

import (
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

func heavyWorld(t *testing.T) *world {
	t.Helper()
	w := newWorld()
	w.growHistory()
	t.Cleanup(func() {
		if w.broken != "" {
			t.Error(w.broken)
		}
	})
	return w
}

func TestADiskThatCameAndFailedBetweenTwoRollsIsNotRetired(t *testing.T) {
	for _, fetched := range []bool{false, true} {
		w := heavyWorld(t)
		w.startAgent()
		w.run(61*second, nil)
		j := newJob("db", drain.Service)
		j.spec.MigratesDisk, j.spec.StickyDisk, j.fails = true, true, true
		w.submit(j, 1, 0)
		a := j.allocs[0]
		w.run(5*second, nil)
		a.stopping = true
		w.endTask(a, false)
		w.run(2*time.Minute, nil)
		if fetched {
			a.record.Next, a.record.Unwanted = "r13", true
			a.leave("disk", "disk", "being copied", drain.Released)
			w.write(a)
			w.after(20*second, func() { a.erase("disk") })
			w.run(second, nil)
		}
		w.drainToVerdict(drain.Request{})
		lost := slices.ContainsFunc(w.state.Verdict.Harms, func(h drain.Harm) bool { return h.Code == "disk_lost" })
		if !w.state.Verdict.Clear || lost == fetched {
			t.Errorf("fetched: %t; the verdict is %+v", fetched, w.state.Verdict)
		}
	}
}

func TestAnAllocationThatItsClientTakesUpAgainIsReadAgain(t *testing.T) {
	w := heavyWorld(t)
	j := newJob("agent", drain.System)
	w.submit(j, 1, 0)
	a := j.allocs[0]
	w.startAgent()
	w.run(time.Minute, nil)
	w.giveUp(a)
	w.run(5*second, nil)
	w.drainToVerdict(drain.Request{})
	w.run(time.Minute, nil)

	// The driver is back, and the client pulls the image.
	a.runner, a.pulling, a.tasks[0].State, a.unwantedAt = true, true, drain.TaskPending, 0
	w.takeStatus(a)
	w.writeNode()
	w.later(a, 90*second, func() { w.endPull(a) })
	// The oracle holds the first moments against any reader.
	for end := w.now.Add(30 * second); w.now < end; w.broken = "" {
		w.run(end.Sub(w.now), nil)
	}
	if w.machine.Snapshot(w.now).Clear {
		t.Error("the node still passes for clear")
	}
	w.drainToVerdict(drain.Request{})
}

func TestANodeWhoseRecordChangesDuringEachReadIsCalledClear(t *testing.T) {
	w := heavyWorld(t)
	w.submit(newJob("web", drain.Service), 1, 0)
	w.startAgent()
	w.run(time.Minute, nil)
	w.searchTakes = 8 * second
	var touch func()
	touch = func() { w.writeNode(); w.after(7500*time.Millisecond, touch) }
	touch()
	if w.drainToVerdict(drain.Request{Force: true, Timeout: 10 * time.Minute}); !w.state.Verdict.Clear {
		t.Errorf("the verdict is %+v", w.state.Verdict)
	}
}
