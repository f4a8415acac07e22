package stalls

import (
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestDrainGoesOnWhenTheServerReturns(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		node, server := l.Clients[0], l.Servers[0]
		node.Place(lab.Job{Name: "web", Tasks: []lab.Task{{StopTakes: 2 * time.Second}}}, lab.Job{Name: "agent", Type: lab.System})
		running := node.StartDrainhold("drain", "-json")
		awaitEvents(l, node, lab.Signalled, 1)

		server.Kill()
		l.Consistently(5*time.Second, "no verdict without the server", running.Running)
		running.WaitLine("source_unknown")
		server.Start()

		wantClear(l, node, running).Want(drain.KindNotice, "source_back", "nomad")
	})
}

func wantUnknownOnTime(l *lab.Lab, result lab.Result, timeout time.Duration, source string) {
	l.Helper()
	story := l.ReadStory(result.WantExit(1))
	unknown := func(item drain.Outstanding) bool { return item.Source == source && item.State == drain.Unknown }
	if story.Verdict.Outcome != drain.OutcomeTimedOut || !slices.ContainsFunc(story.Verdict.Outstanding, unknown) {
		l.Errorf("want it timed out with %s unknown, got %+v", source, story.Verdict)
	}
	if took := result.Took(); took < timeout || took > timeout+lateness {
		l.Errorf("it took %s, with a timeout of %s", took, timeout)
	}
	l.Logf("it took %s, with a timeout of %s", result.Took(), timeout)
}

func TestFrozenClientEndsTheDrainOnTime(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Tasks: []lab.Task{{StopTakes: 12 * time.Second}}})
		running := node.StartDrainhold("drain", "-json", "-timeout", "10s")
		awaitEvents(l, node, lab.Signalled, 1)

		node.Freeze()

		wantUnknownOnTime(l, running.Wait(), 10*time.Second, "nomad")
		// With the client frozen from the start, nothing can begin.
		lab.WantText(l, node.Drainhold("drain", "-timeout", "1s").WantExit(2).Stderr, "did not answer in time")
		node.Thaw()
		wantClear(l, node, node.StartDrainhold("drain", "-json"))
	})
}

func TestFrozenDockerEndsTheDrainOnTime(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Tasks: []lab.Task{{KillTimeout: 30 * time.Second}}})
		l.Docker.Freeze()

		result := node.Drainhold("drain", "-json", "-timeout", "8s")

		wantUnknownOnTime(l, result, 8*time.Second, "docker")
		l.Docker.Thaw()
		wantClear(l, node, node.StartDrainhold("drain", "-json"))
	})
}

func TestOverdueStopIsCarriedOutButOnlyTheClientCanReportIt(t *testing.T) {
	// The client must not be marked down while it is frozen.
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true, ServerHCL: `server { heartbeat_grace = "5m" }`}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Tasks: []lab.Task{{KillTimeout: 2 * time.Second}}})
		bypassClient(l, node)
		node.Freeze()

		running := node.StartDrainhold("drain", "-json")
		awaitEvents(l, node, lab.Exited, 1)
		l.Consistently(2*time.Second, "no verdict without the client's report", running.Running)
		node.Thaw()

		story := wantClear(l, node, running)
		if stall := story.Want(drain.KindStall, "stop_overdue"); l.Events().Kind(lab.Signalled)[0].Time.Before(stall.Time) {
			t.Errorf("the task was signalled before its stop was overdue:\n%s", story)
		}
	})
}

func TestHostDecidesAboutLostAllocations(t *testing.T) {
	const quickToGiveUp = `server {
		min_heartbeat_ttl = "3s"
		heartbeat_grace   = "5s"
	}`
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true, ServerHCL: quickToGiveUp}, func(l *lab.Lab) {
		node := l.Clients[0]
		quick := []lab.Task{{KillTimeout: 2 * time.Second}}
		allocs := node.Place(lab.Job{Name: "web", Tasks: quick}, lab.Job{Name: "process", Driver: lab.RawExec, Tasks: quick})
		bypassClient(l, node)
		node.Freeze()
		defer node.Thaw()
		for _, alloc := range allocs {
			l.Eventually(alloc.Name+" to be lost", func() bool { return l.Alloc(alloc.ID).ClientStatus == "lost" })
		}

		status := node.Drainhold("status").WantExit(0).Stdout
		for _, alloc := range allocs {
			lab.WantText(l, status, alloc.ID[:8]+": disagreement: the servers say lost, but")
		}
		if signals := l.Events().Kind(lab.Signalled); len(signals) > 0 {
			t.Errorf("status signalled %v", signals)
		}

		story := wantClear(l, node, node.StartDrainhold("drain", "-json"))
		if harms := story.Find(drain.KindHarm, "lost"); len(harms) != 2 {
			t.Errorf("want both named as lost:\n%s", story)
		}
	})
}
