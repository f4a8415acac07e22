package clouds

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var slowWeb = lab.Job{Name: "web", Register: lab.InNomad, Tasks: []lab.Task{{StopTakes: 3 * time.Second}}}

func TestTheHookIsCompletedOnceAndOnlyWhenClearThroughACrash(t *testing.T) {
	lab.Run(t, twoClients, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(slowWeb, logs)
		f, agent := watch(l, node, "aws", `lifecycle_hook = "drain"`)
		f.with(func() { f.onRelease = node.WantVacated })

		f.set(ec2+"autoscaling/target-lifecycle-state", "Terminated")
		l.Eventually("a heartbeat, and the service's signal", func() bool {
			return f.heard("Heartbeat") > 0 && len(l.Events().Job("web").Kind(lab.Signalled)) > 0
		})
		mark := node.Info().LastDrain.Meta["drainhold"]
		agent.Kill()
		agent = startAgent(l, node)
		awaitNotice(l, node, "scale_in", "told")

		agent.Stop()
		startAgent(l, node)
		l.Consistently(settle, "one completion", func() bool { return f.heard("CompleteLifecycleAction CONTINUE") == 1 })
		if now := node.Info().LastDrain.Meta["drainhold"]; now != mark {
			l.Errorf("drain %s has followed %s", now, mark)
		}
		lab.WantText(l, node.Drainhold("report").Stdout, mark+" (cloud)")
	})
}

func TestAzureIsAcknowledgedOnlyForAnEventOfThisVMAlone(t *testing.T) {
	lab.Run(t, twoClients, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(slowWeb, logs)
		f, _ := watch(l, node, "azure", "")
		f.with(func() { f.onRelease = node.WantVacated })

		f.azure("Terminate", 5*time.Minute, vm+"0")
		l.Consistently(settle, "another VM's event to change nothing", node.Eligible)
		f.azure("Redeploy", 5*time.Minute, vm, "workers_4")
		awaitEmpty(l, node.Node)
		l.Eventually("a clear verdict", func() bool { return statusOf(l, node).Clear })
		l.Consistently(settle, "no acknowledgement for two VMs", func() bool { return f.heard("id-") == 0 })

		f.azure("Terminate", 5*time.Minute, vm)
		l.Eventually("the acknowledgement", func() bool { return f.heard(`{"StartRequests":[{"EventId":"id-Terminate"}]}`) == 1 })
		if node.Eligible() {
			l.Errorf("the node was put back between the two events")
		}
	})
}
