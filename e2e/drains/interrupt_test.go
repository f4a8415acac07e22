package drains

import (
	"syscall"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestInterruptedDrainCarriesOnWithTheSameClock(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(endlessBatch, lab.Job{Name: "agent", Type: lab.System})

		first := node.StartDrainhold("drain", "-deadline", "10m")
		deadline := awaitDrain(l, node).ForceDeadline
		mark := node.Info().LastDrain.Meta["drainhold"]
		first.WaitLine("a batch job is still running")
		first.Signal(syscall.SIGINT)
		lab.WantText(l, first.Wait().WantExit(1).LastLine(), "not clear: interrupted", "ineligible and still draining", "`drainhold drain` carries on")
		lab.WantText(l, node.Drainhold("status").WantExit(0).Stdout, "a drain was interrupted")

		second := node.StartDrainhold("drain", "-deadline", "10m")
		second.WaitLine("carrying on")
		second.Kill()

		third := node.StartDrainhold("drain", "-json")
		third.WaitLine("carried_on")
		l.Consistently(time.Second, "the first deadline", func() bool { return node.Info().DrainStrategy.ForceDeadline.Equal(deadline) })
		stopJob(l, endlessBatch)
		result := third.Wait().WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
		story := l.ReadStory(result)
		if last := story.Want(drain.KindVerdict, "clear"); last.Drain != mark || last.Elapsed < result.Began.Sub(story.Events[0].Time).Seconds() {
			t.Errorf("want drain %s with its first clock, got %+v", mark, last)
		}
	})
}

func TestTwoCommandsAtOnceBecomeOneDrain(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(endlessBatch, lab.Job{Name: "agent", Type: lab.System})
		proxy := node.Proxy()

		commands := []*lab.Process{node.StartDrainhold("drain", "-json"), node.StartDrainhold("drain", "-json")}
		for _, command := range commands {
			command.WaitLine(`"found"`)
		}
		awaitDrain(l, node)
		if orders := proxy.Requests("PUT /v1/node/.*/drain"); len(orders) != 1 {
			t.Errorf("want one drain request, got %v", orders)
		}
		stopJob(l, endlessBatch)

		for _, command := range commands {
			verdict := l.ReadStory(command.Wait().WantExit(0)).Want(drain.KindVerdict, "clear")
			if mark := node.Info().LastDrain.Meta["drainhold"]; verdict.Drain != mark {
				t.Errorf("a command followed drain %s, and Nomad has %s", verdict.Drain, mark)
			}
		}
		node.WantVacated()
	})
}

func TestSecondCommandTakesOverWhenTheFirstIsKilled(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(endlessBatch, lab.Job{Name: "agent", Type: lab.System})
		first := node.StartDrainhold("drain")
		awaitDrain(l, node)
		second := node.StartDrainhold("drain", "-json")
		second.WaitLine(`"found"`)

		first.Kill()
		stopJob(l, endlessBatch)

		result := second.Wait().WantExit(0)
		l.ReadStory(result)
		node.WantVacated()
		node.WantCleanExits(result)
	})
}
