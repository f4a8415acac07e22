package lives

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// drainForBoot leaves a return that waits for the next boot, and no agent.
func drainForBoot(l *lab.Lab, node *lab.Client, flags ...string) {
	l.Helper()
	agent := startAgent(l, node)
	node.Drainhold(append([]string{"drain", "-resume-after-boot"}, flags...)...).WantExit(0)
	agent.Stop()
}

func TestANodeMadeFromAnothersDiskImageLeavesThatNodesRecordsAlone(t *testing.T) {
	lab.Run(t, twoClients, func(l *lab.Lab) {
		original, clone := l.Clients[0], l.Clients[1]
		drainForBoot(l, original, "-fleet")
		l.Exec("cp", "-a", original.StateDir+"/.", clone.StateDir).WantExit(0)

		newBoot(l)
		agent := startAgent(l, clone)
		if now := statusOf(l, clone); now.LastDrain != nil || now.Fleet != nil {
			l.Errorf("the new node claims a drain: %t; a slot: %t", now.LastDrain != nil, now.Fleet != nil)
		}
		l.Consistently(settle, "the original to keep its slot and stay out, and the new node to stay in", func() bool {
			return slices.Equal(holders(l), []string{original.ID}) && !original.Eligible() && clone.Eligible()
		})
		if log := agent.Stderr(); strings.Contains(log, "the node is eligible") {
			l.Errorf("the new node tells of a return:\n%s", log)
		}
	})
}

func TestANodeThatTheServersCollectedStaysOutUntilItsChecksPass(t *testing.T) {
	opts := oneClient
	opts.ServerHCL = "server {\n min_heartbeat_ttl = \"2s\"\n heartbeat_grace = \"4s\"\n}"
	lab.Run(t, opts, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Configure(checkFor(l.Path("mounted")))
		drainForBoot(l, node)
		node.Kill()
		l.Eventually("the servers to collect the node", func() bool {
			l.Must(l.Nomad.System().GarbageCollect())
			nodes, _, err := l.Nomad.Nodes().List(nil)
			return err == nil && len(nodes) == 0
		})

		newBoot(l)
		node.Start()
		node.WaitReady()
		info := node.Info()
		l.Logf("Nomad has registered it anew: %s, last drain %+v, events %q", info.SchedulingEligibility, info.LastDrain, nodeEvents(node.Node))
		startAgent(l, node)
		l.Within(15*time.Second, "the node to be out of service while its check fails", func() bool { return !node.Eligible() })
		awaitCheck(l, func() status { return statusOf(l, node) })
		l.Consistently(settle, "the node to stay out", func() bool { return !node.Eligible() })

		l.WriteFile("mounted", "")
		l.Eventually("the node's return", node.Eligible)
	})
}

func nodeEvents(node *lab.Node) (messages []string) {
	for _, event := range node.Info().Events {
		messages = append(messages, event.Message)
	}
	return messages
}

func TestADrainThatBeginsDuringTheReturnKeepsTheNodeOut(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		node := l.Clients[0]
		proxy := node.Proxy()
		drainForBoot(l, node)
		// The check says when it runs, and passes when told to.
		node.Configure(fmt.Sprintf("boot {\n check \"disk\" {\n timeout = \"5m\"\n command = [\"sh\", \"-c\", %q]\n }\n}\n",
			fmt.Sprintf("touch %s; until test -e %s; do sleep 0.1; done", l.Path("checking"), l.Path("mounted"))))
		newBoot(l)
		startAgent(l, node)
		l.Eventually("the check to run", func() bool { _, err := os.Stat(l.Path("checking")); return err == nil })

		// The return's last look at the node is held up. The watch of the node goes on.
		var looking atomic.Bool
		detain, release := lab.Detain()
		proxy.On("GET /v1/node/"+node.ID+"$", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !r.URL.Query().Has("index") && looking.CompareAndSwap(false, true) {
				detain(w, r, next)
				return
			}
			next.ServeHTTP(w, r)
		})
		l.WriteFile("mounted", "")
		l.Eventually("the return to read the node", looking.Load)
		before := len(nodeEvents(node.Node))
		operator := node.StartDrainhold("drain", "-m", "disk-swap")
		l.Eventually("the drain to begin", func() bool { return !operator.Running() || statusOf(l, node).Drain != nil })
		release()

		if result := operator.Wait(); result.ExitCode != 0 {
			l.Errorf("the drain exits %d: %s", result.ExitCode, result.LastLine())
		}
		l.Consistently(settle, "the node to stay out", func() bool { return !node.Eligible() })
		if since := nodeEvents(node.Node)[before:]; slices.Contains(since, "Node marked as eligible for scheduling") {
			l.Errorf("the node was made eligible after the drain had begun: %q", since)
		}
	})
}

// forgetful is a Nomad that does not place a system job again on a node that comes back.
const forgetful = "1.11.2"

// wantSystemJobOrNoRoll passes if the job is back by the time the slot is free, or if the slot is kept.
func wantSystemJobOrNoRoll(l *lab.Lab, node *lab.Node, patience time.Duration) {
	l.Helper()
	began := time.Now()
	l.Within(patience+time.Minute, "the system job, a free slot or the end of the wait", func() bool {
		return runs(node, logs) || len(holders(l)) == 0 || time.Since(began) > patience
	})
	if len(holders(l)) == 0 && !runs(node, logs) {
		l.Fatalf("after %s the slot is free for the next node, but the system job is not back", time.Since(began).Round(time.Second))
	}
	if info := node.Info(); runs(node, logs) && info.SchedulingEligibility == nomad.NodeSchedulingEligible {
		awaitFree(l)
	}
}

func TestSystemJobsComeBackAfterResumeOrTheSlotIsKept(t *testing.T) {
	opts := oneClient
	opts.Nomad = forgetful
	lab.Run(t, opts, func(l *lab.Lab) {
		node := l.Clients[0]
		startAgent(l, node)
		node.Place(logs)
		node.Drainhold("drain", "-fleet").WantExit(0)
		node.Drainhold("resume")
		wantSystemJobOrNoRoll(l, node.Node, 15*time.Second)
	})
}
