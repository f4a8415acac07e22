package drain_test

import (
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
	w.churn(60, "default")
	if w.asked-asked > 2 || w.broken != "" {
		t.Errorf("an hour of batch jobs took %d calls; %s", w.asked-asked, w.broken)
	}
}

func TestAnIdleMachineForgetsWhatHasGone(t *testing.T) {
	for _, namespace := range []string{"default", "hidden"} {
		t.Run(namespace, func(t *testing.T) {
			w := idleWorld()
			w.hidden = "hidden"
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
			// Each witness has one entry from its first use.
			if after := w.machine.Size(); after > before+2 || len(w.remembered) != 3 {
				t.Errorf("it held %d entries and now holds %d, with %d allocations in the journal", before, after, len(w.remembered))
			}
		})
	}
}
