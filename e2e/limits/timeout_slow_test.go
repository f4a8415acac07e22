//go:build slow

package limits

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestDelaysThatHaveBegunAreCutAsTheDryRunSays(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		const kill = 15 * time.Second
		node.Place(
			lab.Job{Name: "group", Register: lab.InNomad, ShutdownDelay: time.Hour, Tasks: []lab.Task{{KillTimeout: kill}}},
			lab.Job{Name: "task", Tasks: []lab.Task{{ShutdownDelay: time.Hour, KillTimeout: kill}}},
			lab.Job{Name: "batch", Type: lab.Batch, Tasks: []lab.Task{{ShutdownDelay: time.Hour, KillTimeout: kill}}})
		planned := plan(l, node, "-timeout", "30s")

		result := node.Drainhold("drain", "-json", "-timeout", "30s").WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
		story := l.ReadStory(result)
		for job, alloc := range planned {
			if waited := signalledAt(l, node.Node, job)[0].Sub(story.Events[0].Time); alloc.Delay != 11 || waited < 10*time.Second {
				t.Errorf("%s was signalled after %s, and the dry run said %v s:\n%s", job, waited, alloc.Delay, story)
			}
			// The second request must not place it once more.
			if allocs, _, err := l.Nomad.Jobs().Allocations(job, true, nil); err != nil || len(allocs) != 2 {
				t.Errorf("want one replacement of %s, got %d allocations (%v)", job, len(allocs), err)
			}
		}
		if cut := story.Find(drain.KindHarm, "delay_cut"); len(cut) != 3 {
			t.Errorf("want each cut reported:\n%s", story)
		}
	})
}

func TestNoTaskIsKilledWithoutACloudsLimit(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		l.NeedTaskCgroups()
		node.Place(lab.Job{Name: "db", Tasks: []lab.Task{{StopTakes: 15 * time.Second, KillTimeout: longestKill}}})

		node.Drainhold("drain", "-timeout", "10s").WantExit(1)

		l.Eventually("the task's own exit", func() bool { return len(l.Events().Node(node.Name).Kind(lab.Exited)) == 1 })
	})
}

func TestAStuckStopIsCarriedOutOnceTheOthersHaveEnded(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		l.NeedTaskCgroups()
		node := l.Clients[0]
		quick := []lab.Task{{KillTimeout: time.Second}}
		node.Place(
			lab.Job{Name: "stuck", Register: lab.InNomad, ShutdownDelay: time.Hour, Tasks: quick},
			lab.Job{Name: "late", Register: lab.InNomad, ShutdownDelay: 3 * time.Second, Tasks: quick})
		hideDelays(node)

		running := node.StartDrainhold("drain", "-json", "-force")
		running.WaitLine("stop_overdue")
		l.Eventually("the stuck task's exit", func() bool { return len(l.Events().Job("stuck").Kind(lab.Exited)) == 1 })
		running.Kill()

		if waited := signalledAt(l, node.Node, "stuck")[0].Sub(signalledAt(l, node.Node, "late")[0]); waited < 10*time.Second {
			t.Errorf("drainhold stepped in %s after Nomad's last progress", waited)
		}
	})
}
