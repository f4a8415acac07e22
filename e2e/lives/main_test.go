// Package lives follows a node out of service and back, through reboots, upgrades and other people's drains.
package lives

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	configFile = "/etc/drainhold/drainhold.hcl"
	// settle is how long a wrong change to the node gets to show itself.
	settle = 3 * time.Second
)

var (
	oneClient  = lab.Options{Clients: 1, NoDocker: true}
	twoClients = lab.Options{NoDocker: true}
	guestsOnly = lab.Options{Clients: lab.None}

	// endless keeps a drain open until its deadline.
	endless = lab.Job{Name: "report", Type: lab.Batch}
	logs    = lab.Job{Name: "logs", Type: lab.System}
)

// status is the part of `drainhold status -json` that the scenarios read.
type status struct {
	Version, Summary string
	Agent            bool
	Node             *struct{ Eligible bool }
	Drain            *struct{}
	LastDrain        *struct {
		ID      string
		Verdict *drain.Verdict
	} `json:"last_drain"`
	Fleet *struct{ Held bool }
}

func parse[Document any](l *lab.Lab, result lab.Result) (document Document) {
	l.Helper()
	l.Must(json.Unmarshal([]byte(result.WantExit(0).Stdout), &document))
	return document
}

func statusOf(l *lab.Lab, node *lab.Client) status {
	l.Helper()
	return parse[status](l, node.Drainhold("status", "-json"))
}

func guestStatus(l *lab.Lab, g *lab.Guest) status {
	l.Helper()
	return parse[status](l, g.Exec("drainhold", "status", "-json"))
}

// startAgent returns once the agent has read the node.
func startAgent(l *lab.Lab, node *lab.Client) *lab.Process {
	l.Helper()
	agent := node.StartDrainhold("agent")
	agent.WaitLine("the agent has started")
	l.Eventually("the agent to read the node", func() bool { return statusOf(l, node).Node != nil })
	return agent
}

// newBoot gives the sandbox another boot ID, which to a plain client's next agent is a reboot.
func newBoot(l *lab.Lab) {
	l.Helper()
	l.NeedRoot("a boot ID of its own")
	id, err := os.ReadFile("/proc/sys/kernel/random/uuid")
	l.Must(err)
	l.Must(syscall.Mount(l.WriteFile("boot-"+string(id[:8]), string(id)), "/proc/sys/kernel/random/boot_id", "", syscall.MS_BIND, ""))
}

// checkFor is a boot check that passes once a file exists.
func checkFor(file string) string {
	return fmt.Sprintf("boot {\n check \"disk\" {\n command = [\"test\", \"-e\", %q]\n }\n}\n", file)
}

func awaitCheck(l *lab.Lab, read func() status) {
	l.Helper()
	l.Eventually("the return to wait for its check", func() bool { return strings.Contains(read().Summary, `check "disk"`) })
}

// holders reads from Nomad which nodes hold the default group's slots.
func holders(l *lab.Lab) (ids []string) {
	l.Helper()
	variable, _, err := l.Nomad.Variables().Peek("drainhold/fleet/default", nil)
	if l.Must(err); variable != nil {
		for key := range variable.Items {
			if id, ok := strings.CutPrefix(key, "node_"); ok {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

func awaitFree(l *lab.Lab) {
	l.Helper()
	l.Eventually("the slot to be free", func() bool { return len(holders(l)) == 0 })
}

func runs(node *lab.Node, job lab.Job) bool {
	return slices.ContainsFunc(node.Allocs(), func(a *nomad.Allocation) bool {
		return a.JobID == job.Name && a.ClientStatus == nomad.AllocClientStatusRunning && !a.ServerTerminalStatus()
	})
}

// wantDrained checks that each allocation's task was left to exit, and that the servers have heard of it.
func wantDrained(l *lab.Lab, allocs []*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		events, state := l.Events().Alloc(alloc.ID), l.Alloc(alloc.ID).ClientStatus
		if len(events.Kind(lab.Exited)) != 1 || state != nomad.AllocClientStatusComplete {
			l.Errorf("%s was not drained: the servers show it as %s, and it recorded %v", alloc.Name, state, events)
		}
	}
}
