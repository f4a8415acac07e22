package drains

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/control"
)

func TestIgnoredSystemJobsRunOnAndResumeBringsStoppedOnesBack(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		system := node.Place(lab.Job{Name: "agent", Type: lab.System}, lab.Job{Name: "web"})[0]

		const message = `kernel "6.1" <b> & $HOME`
		result := node.Drainhold("drain", "-self", "--enable", "-yes", "-ignore-system", "-m", message, "-meta", "ticket=a=b").WantExit(0)

		lab.WantText(l, result.LastLine(), "clear: 1 allocation", "system jobs ignored")
		wantUntouched(l, system)
		if live := node.LiveAllocs(); len(live) != 1 || node.Eligible() {
			t.Errorf("want an ineligible node with the system job alone, got %d allocations", len(live))
		}
		if meta := node.Info().LastDrain.Meta; meta["message"] != message || meta["ticket"] != "a=b" || meta["drainhold"] == "" {
			t.Errorf("the drain's metadata is %v", meta)
		}

		node.Drainhold("drain").WantExit(0)
		node.WantVacated()

		node.Drainhold("resume").WantExit(0)
		if !node.Eligible() {
			t.Error("the node is still ineligible")
		}
		l.Eventually("both jobs to return", func() bool { return len(l.Events().Kind(lab.Started)) == 4 })
	})
}

func TestForceSkipsThePacing(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		// With nowhere to go, the pacing would hold two of these for an hour.
		node.Place(lab.Job{Name: "web", Count: 3}, endlessBatch)

		result := node.Drainhold("drain", "-force").WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
	})
}

func TestDisableEndsADrainThatHasNoDeadline(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		batch := node.Place(endlessBatch)[0]

		for _, keep := range []bool{true, false} {
			running := node.StartDrainhold("drain", "-json", "-no-deadline")
			if strategy := awaitDrain(l, node); strategy.Deadline != 0 || !strategy.ForceDeadline.IsZero() {
				t.Errorf("Nomad's drain has a deadline: %+v", strategy)
			}
			args := []string{"drain", "-disable", "-m", "called off"}
			if keep {
				args = append(args, "-keep-ineligible")
			}
			node.Drainhold(args...).WantExit(0)

			info := node.Info()
			if info.DrainStrategy != nil || node.Eligible() == keep || info.LastDrain.Meta["message"] != "called off" {
				t.Errorf("after %v the node is %s, with drain %+v", args, info.SchedulingEligibility, info.LastDrain)
			}
			if story := l.ReadStory(running.Wait().WantExit(1)); story.Verdict.Outcome != drain.OutcomeCancelled {
				t.Errorf("want it cancelled:\n%s", story)
			}
		}
		wantUntouched(l, batch)
	})
}

func TestStatusShowsWhatIsLeftAndChangesNothing(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		node := l.Clients[0]
		batch := node.Place(endlessBatch)[0]
		proxy := node.Proxy()
		status := func() (status control.Status) {
			l.Must(json.Unmarshal([]byte(node.Drainhold("status", "-json").WantExit(0).Stdout), &status))
			return status
		}

		lab.WantText(l, node.Drainhold("status").WantExit(0).Stdout, node.Name, "in service with 1 allocation", "crunch.group "+batch.ID[:8])
		if s := status(); !s.Node.Eligible || s.Node.ID != node.ID || len(s.Rows) != 1 || s.Rows[0].Confirmations[drain.Stopped] != drain.Left {
			t.Errorf("before the drain: %+v", s)
		}
		if writes := proxy.Requests("^(PUT|POST|DELETE)"); len(writes) > 0 {
			t.Errorf("status sent %v", writes)
		}

		running := node.StartDrainhold("drain")
		running.WaitLine("a batch job is still running")
		lab.WantText(l, node.Drainhold("status").WantExit(0).Stdout, "draining (workloads), 1 allocation(s) left", "batch")
		if s := status(); s.Drain == nil || !s.Node.Draining || s.Rows[0].TimeLeft == nil {
			t.Errorf("during the drain: %+v", s)
		}
		wantUntouched(l, batch)

		stopJob(l, endlessBatch)
		running.Wait().WantExit(0)
		lab.WantText(l, node.Drainhold("status").WantExit(0).Stdout, "out of service, with nothing left", "last drain: clear")
	})
}

func TestBudgetCoversShutdownDelayAndKillTimeout(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "slow", Tasks: []lab.Task{{ShutdownDelay: 3 * time.Second, StopTakes: 3 * time.Second, KillTimeout: 20 * time.Second}}})

		result := node.Drainhold("drain", "-json", "-deadline", "1s").WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
		// The deadline, 23 s for the task, 8 s of margins and 30 s for retries.
		l.ReadStory(result).Want(drain.KindNotice, "budget", "timeout in 1m")
	})
}

func TestRunningOutOfTimeIsForetoldAndListsWhatIsLeft(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		node := l.Clients[0]
		alloc := node.Place(lab.Job{Name: "slow", Tasks: []lab.Task{{ShutdownDelay: time.Second, IgnoreSignals: true, KillTimeout: 30 * time.Second}}})[0]

		result := node.Drainhold("drain", "-deadline", "1s", "-timeout", "5s").WantExit(1)

		name := "slow.group " + alloc.ID[:8]
		lab.WantText(l, result.Stdout, "the time budget does not fit", "the slowest is "+name+", with 31s", "raise -timeout", "\nleft (nomad): "+name)
		lab.WantText(l, result.LastLine(), "not clear: out of time")
		if len(node.LiveAllocs()) != 1 || node.Eligible() {
			t.Error("want the task still running on an ineligible node")
		}
	})
}
