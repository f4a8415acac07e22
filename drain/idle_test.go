package drain_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// churn runs one short batch job a minute, and collects each in turn.
func (w *world) churn(minutes int, namespace string) {
	for range minutes {
		j := newJob("report", drain.Batch)
		j.runs, j.spec.Namespace, j.spec.NomadServices, j.spec.ConsulServices = 40*second, namespace, true, true
		w.submit(j, 1, 0)
		w.run(50*second, nil)
		w.collectGarbage()
		w.publish(false)
		w.run(10*second, nil)
	}
}

func idleWorld() *world {
	w := newWorld()
	w.submit(newJob("web", drain.Service), 3, 0)
	w.startAgent()
	w.run(time.Minute, nil)
	return w
}

func TestAnIdleNodeInServiceAsksTheServersNextToNothing(t *testing.T) {
	w := idleWorld()
	asked, steps := w.asked, w.steps
	w.run(time.Hour, nil)
	if w.asked != asked || w.steps-steps > 1000 {
		t.Errorf("a quiet hour took %d calls and %d steps", w.asked-asked, w.steps-steps)
	}
	// Nomad's registry, Consul and the plugin are each asked once about what has ended.
	w.churn(60, "default")
	if w.asked-asked > 3*60 || w.broken != "" {
		t.Errorf("an hour of batch jobs took %d calls; %s", w.asked-asked, w.broken)
	}
}

func TestAnIdleMachineForgetsWhatHasGone(t *testing.T) {
	for _, namespace := range []string{"default", "hidden"} {
		t.Run(namespace, func(t *testing.T) {
			w := idleWorld()
			w.hidden = "hidden"
			// Each witness has one entry from its first use.
			w.churn(1, "default")
			before := w.machine.Size()
			w.churn(60, namespace)
			j := newJob("leaky", drain.Batch)
			j.runs, j.leaks["docker"] = second, true
			w.submit(j, 20, 0)
			w.run(time.Minute, nil)
			w.machine.Tidy(w.now, 10*second)
			w.step()
			w.run(time.Minute, nil)
			w.collectGarbage()
			// A lower index counts only from a query that was sent after the last read.
			for range 2 {
				w.publish(false)
				w.run(time.Minute, nil)
			}
			if after := w.machine.Size(); after > before+2 || len(w.remembered) != 3 {
				t.Errorf("it held %d entries and now holds %d, with %d allocations in the journal", before, after, len(w.remembered))
			}
		})
	}
}

func TestAWitnessThatNeverAnswersDoesNotFillTheJournal(t *testing.T) {
	const bound = 5000
	w := idleWorld()
	w.down["balancer"], w.recording = failing, true
	j := newJob("report", drain.Batch)
	j.spec.Tasks[0].State, j.spec.Status = drain.TaskDead, drain.Complete
	w.crash()
	for i := range bound + 2 {
		a := &alloc{job: j, record: j.spec, tasks: j.spec.Tasks, collected: true}
		a.record.ID, a.record.Modified = fmt.Sprint("a", len(w.allocs)+1), int64(i)
		w.allocs, w.remembered[a.record.ID] = append(w.allocs, a), a.record
	}
	w.startAgent()
	w.run(second, nil)

	_, oldest := w.remembered["a4"]
	if told := strings.Count(strings.Join(w.lines, "\n"), "[warning/forgotten]"); len(w.remembered) != 3+bound || told != 2 || oldest {
		t.Errorf("the journal holds %d allocations, the oldest (%t) among them, and %d were told of", len(w.remembered), oldest, told)
	}
}

func TestSettledHistoryCostsNothingUntilALeftoverShows(t *testing.T) {
	w := newWorld()
	w.growHistory()
	w.submit(newJob("web", drain.Service), 3, 0)
	w.startAgent()
	w.run(time.Minute, nil)
	asked := w.asked
	if w.run(time.Hour, nil); w.machine.Retired() != 12 || w.asked != asked {
		t.Fatalf("%d allocations are retired, and a quiet hour took %d calls", w.machine.Retired(), w.asked-asked)
	}

	first := w.allocs[0]
	first.leave("docker", "container", "exited", drain.Removed)
	w.drainToVerdict(drain.Request{Force: true})
	if !w.state.Verdict.Clear || len(first.traces) > 0 || w.broken != "" {
		t.Errorf("the drain left %v, with %+v; %s", first.traces, w.state.Verdict, w.broken)
	}

	w.operatorCancels(true)
	w.run(time.Minute, nil)
	w.collectGarbage()
	w.submit(newJob("api", drain.Service), 1, 0)
	if w.run(10*time.Minute, nil); w.machine.Retired() != 0 || len(w.remembered) != 1 {
		t.Errorf("after the collection %d are retired, and the journal has %d", w.machine.Retired(), len(w.remembered))
	}
}

func TestANewWitnessIsAskedAboutSettledHistory(t *testing.T) {
	w := newWorld()
	w.growHistory()
	w.startAgent()
	w.run(time.Minute, nil)
	sources := w.sources()
	if w.machine.Configure(w.settings, sources); w.machine.Retired() != 12 {
		t.Errorf("with the same witnesses %d stay retired", w.machine.Retired())
	}
	sources = append(sources, drain.Source{Name: "new", Confirms: []drain.Confirmation{drain.Deregistered}, Covers: func(drain.Alloc) bool { return true }})
	w.machine.Configure(w.settings, sources)
	if !slices.ContainsFunc(w.machine.Step(w.now).Actions, func(a drain.Action) bool { return a.Source == "new" && len(a.Query.Allocs) == 12 }) {
		t.Error("the new witness was not asked")
	}
}

func TestAnAllocationThatWasCollectedUnseenIsNotKeptAsRunning(t *testing.T) {
	w := newWorld()
	w.growHistory()
	w.startAgent()
	w.run(time.Minute, nil)
	w.submit(newJob("web", drain.Service), 1, 0)
	w.run(time.Minute, nil)

	// A purge and a collection, both between two looks.
	web := w.allocs[len(w.allocs)-1]
	w.unwant(web)
	web.collected = true
	if w.run(5*time.Minute, nil); len(w.machine.Present()) != 0 {
		t.Errorf("%v still counts as present", w.machine.Present())
	}
}

func TestAStopThatEndedWhileOthersWereWatchedIsNotOverdue(t *testing.T) {
	w := newWorld()
	w.growHistory()
	quick, slow := newJob("api", drain.Service), newJob("web", drain.Service)
	quick.exits, slow.exits = 4*second, time.Minute
	slow.spec.Tasks[0].KillTimeout = 2 * time.Minute
	w.submit(quick, 3, 0)
	w.submit(slow, 60, 0)
	w.startAgent()
	w.run(time.Minute, nil)
	w.drainToVerdict(drain.Request{Force: true})
	if i := slices.IndexFunc(w.events, func(e drain.Event) bool { return e.Code == "stop_overdue" }); i >= 0 {
		t.Errorf("%s: %s", w.events[i].Alloc, w.events[i].Message)
	}
	if !w.state.Verdict.Clear || w.broken != "" {
		t.Errorf("the verdict is %+v; %s", w.state.Verdict, w.broken)
	}
}

func TestAHeavyListIsBehindFromAChangeOfTheNodeUntilItIsRead(t *testing.T) {
	w := newWorld()
	w.growHistory()
	w.submit(newJob("web", drain.Service), 3, 0)
	w.startAgent()
	w.run(time.Minute, nil)
	w.down["read"] = failing
	w.setEligible(false)
	if w.run(second, nil); !w.machine.Freshness().Behind {
		t.Error("it is not behind with no read")
	}
	delete(w.down, "read")
	if w.run(5*second, nil); w.machine.Freshness().Behind {
		t.Error("it is still behind")
	}
}
