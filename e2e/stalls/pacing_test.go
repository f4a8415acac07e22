package stalls

import (
	"os"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// slowToBeHealthy leaves more time between its turns than a stall takes to be seen.
var slowToBeHealthy = lab.Job{Name: "web", Count: 2, MinHealthy: 7 * time.Second}

func wantPacingKept(l *lab.Lab, node *lab.Client) {
	l.Helper()
	replaced, signalled := l.Events().Node(l.Clients[1].Name).Kind(lab.Started), l.Events().Node(node.Name).Kind(lab.Signalled)
	if wait := signalled[1].Time.Sub(l.LaunchedAt(replaced[0])); wait < slowToBeHealthy.MinHealthy-time.Second {
		l.Errorf("the second allocation was stopped %s after the first replacement started", wait)
	}
}

func TestWaitingForAJobsPacingIsNoStall(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(slowToBeHealthy)
		proxy := node.Proxy()

		story := wantClear(l, node, node.StartDrainhold("drain", "-json"))

		wantPacingKept(l, node)
		wantNoRequest(l, proxy, cureRequests)
		// Nomad may be slow to close its drain, which concerns no allocation.
		if slices.ContainsFunc(story.Find(drain.KindStall, ""), func(e drain.Event) bool { return e.Alloc != nil }) {
			t.Errorf("want no stall:\n%s", story)
		}
	})
}

func TestCuresKeepAJobsPacing(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(slowToBeHealthy)
		proxy := node.Proxy()
		withholdDrains(l, node, proxy, nil)
		showComplete(l, proxy)

		story := wantClear(l, node, node.StartDrainhold("drain", "-json"))

		wantPacingKept(l, node)
		if stops := story.Find(drain.KindCure, "stop"); len(stops) != 2 {
			t.Errorf("want each allocation stopped by a cure:\n%s", story)
		}
	})
}

func TestLackOfRoomIsNamedAndCapacityWaitBoundsIt(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		hungry := func(memoryMB int) func(*nomad.Job) {
			return func(job *nomad.Job) { job.TaskGroups[0].Tasks[0].Resources.MemoryMB = &memoryMB }
		}
		l.Clients[1].Place(lab.Job{Name: "ballast", Edit: hungry(99_000)})
		node.Place(lab.Job{Name: "web", Count: 3, Edit: hungry(2_000)})

		running := node.StartDrainhold("drain")
		lab.WantText(l, running.WaitLine("stall: "), "web.group", "no other node has room", "memory is exhausted on 1 node")
		lab.WantText(l, node.Drainhold("status").WantExit(0).Stdout, "memory is exhausted")
		l.Consistently(pastStall, "two instances to stay", func() bool { return len(l.Events().Kind(lab.Signalled)) == 1 })
		running.Kill()

		node.Configure(`drain { capacity_wait = "1s" }`)
		story := wantClear(l, node, node.StartDrainhold("drain", "-json"))

		story.Want(drain.KindCure, "stop", "no room was found in 1s")
		if harms := story.Find(drain.KindHarm, "no_replacement"); len(harms) != 3 {
			t.Errorf("want three allocations with nowhere to go:\n%s", story)
		}
	})
}

func TestUnhealthyReplacementIsNamedAndHoldsTheRest(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		l.Must(os.Symlink(l.Path("bin", "labtask"), l.Path("bin", "only-on-"+node.Name)))
		node.Place(lab.Job{Name: "web", Count: 2, Edit: func(job *nomad.Job) {
			group := job.TaskGroups[0]
			group.Tasks[0].SetConfig("command", l.Path("bin", "only-on-${node.unique.name}"))
			group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
			group.ReschedulePolicy = &nomad.ReschedulePolicy{Delay: new(time.Hour), Unlimited: new(true)}
		}})
		awaitEvents(l, node, lab.Started, 2)

		running := node.StartDrainhold("drain", "-json")
		running.WaitLine("unhealthy_replacement")
		l.Consistently(pastStall, "the last instance to stay", func() bool { return len(l.Events().Kind(lab.Signalled)) == 1 })
		stopJob(l, "web")

		wantClear(l, node, running).Want(drain.KindStall, "unhealthy_replacement", "pacing holds the rest back")
	})
}
