package proofs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func allocDir(node *lab.Client, id string) string { return filepath.Join(node.DataDir, "alloc", id) }

// awaitDropped waits until the client, too, has no trace of a collected allocation.
func awaitDropped(l *lab.Lab, node *lab.Client, alloc *nomad.Allocation) {
	l.Helper()
	l.Eventually("the client to drop "+alloc.Name, func() bool {
		// A removal alone may not wake the client's watch. Nomad sends no body with this success.
		if err := node.API.Nodes().GC(node.ID, nil); !errors.Is(err, io.EOF) {
			l.Must(err)
		}
		return !exists(allocDir(node, alloc.ID))
	})
}

// erase purges and collects the jobs one after the other, so that each wakes a watcher of the one before.
func erase(l *lab.Lab, node *lab.Client, allocs ...*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		// A purge alone would drop the record before the client has reported the end.
		_, _, err := l.Nomad.Jobs().Deregister(alloc.JobID, false, nil)
		l.Must(err)
		l.Eventually(alloc.Name+" to end", func() bool { return l.Alloc(alloc.ID).ClientTerminalStatus() })
		purge(l, alloc.JobID)
		collect(l, node, alloc)
		awaitDropped(l, node, alloc)
	}
}

// An interlude is what the agent goes through between a collection and the drain.
type interlude struct {
	name string
	pass func(l *lab.Lab, node *lab.Client, agent *lab.Process)
}

var (
	// Forgetting shows nowhere, so this outlasts the 30 s between the agent's looks at the host.
	idling = interlude{"idle", func(l *lab.Lab, _ *lab.Client, agent *lab.Process) {
		l.Consistently(35*time.Second, "the agent runs", agent.Running)
	}}
	restarting = interlude{"restart", func(l *lab.Lab, node *lab.Client, agent *lab.Process) {
		restartAgent(agent)
		// A new job proves that the new agent has read the servers' list.
		awaitKnown(l, node, node.Place(lab.Job{Name: "later", Tasks: brisk})...)
	}}
)

func TestLeftoversOfCollectedAllocationsAreRemembered(t *testing.T) {
	t.Parallel()
	for _, between := range []interlude{idling, restarting} {
		t.Run(between.name, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ConsulACL: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				// The first job has no Consul service, so only the plugin is a reason to remember it.
				allocs := append(node.Place(lab.Job{Name: "scraped"}), placeInConsul(l, node, "first", "second")...)
				for _, alloc := range []*nomad.Allocation{allocs[0], allocs[2]} {
					l.WriteFile("targets/"+alloc.ID+".json", "")
				}
				node.Configure(fmt.Sprintf("plugin \"targets\" {\n path = %q\n settings = { dir = %q }\n}\n", l.Build("witness/example"), l.Path("targets")))
				agent := startAgent(node)
				awaitKnown(l, node, allocs...)
				revokeNomadsToken(l, node)
				erase(l, node, allocs...)
				if left := inCatalog(l, node); len(left) != 2 {
					l.Fatalf("the catalog has %q, want both services", left)
				}
				between.pass(l, node, agent)

				awaitClear(l, startDrain(node, ample, "-force"))

				wantDeregistered(l, node)
				if left, err := os.ReadDir(l.Path("targets")); len(left) > 0 || err != nil {
					l.Errorf("the plugin's leftovers %v are still there: %v", left, err)
				}
			})
		})
	}
}

func TestConsulServiceOfAnAllocationThatNobodyRemembersIsDeregistered(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ConsulACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		web := placeInConsul(l, node, "web")[0]
		revokeNomadsToken(l, node)
		erase(l, node, web)
		if left := inCatalog(l, node); len(left) != 1 {
			l.Fatalf("the catalog has %q, want the service", left)
		}

		awaitClear(l, startDrain(node, ample, "-force"))

		wantDeregistered(l, node)
	})
}

func TestClaimOfACollectedAllocationHoldsTheNode(t *testing.T) {
	t.Parallel()
	for _, between := range lab.Matrix([]interlude{restarting}, idling) {
		t.Run(between.name, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: 1, NeedDocker: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				plugin := labcsi.Start(l, labcsi.Options{Controller: lab.System})
				plugin.Register("scratch", "data")
				// An idle agent may ask a witness about the first allocation to end, and about no later one.
				allocs := node.Place(
					labcsi.Claim(lab.Job{Name: "cache"}, "scratch"), labcsi.Claim(lab.Job{Name: "db"}, "data"), lab.Job{Name: "web", Driver: lab.RawExec})
				agent := startAgent(node)
				awaitKnown(l, node, allocs...)
				plugin.SetFault(labcsi.ControllerUnpublish, labcsi.Fault{Fail: true, Spare: "scratch"})
				erase(l, node, allocs...)
				between.pass(l, node, agent)
				if claims := plugin.Claims("data"); len(claims) != 1 {
					l.Fatalf("the volume has the claims %q, want one", claims)
				}

				running := startDrain(node, "2m", "-force")
				wantHeldByCSI(l, node, plugin, running)
				plugin.SetFault(labcsi.ControllerUnpublish, labcsi.Fault{})
				// This has the servers try again now, which saves the wait for a detach.
				l.Must(l.Nomad.System().GarbageCollect())

				awaitClear(l, running)
				if claims := plugin.Claims("data"); len(claims) > 0 {
					l.Errorf("the volume still has the claims %q", claims)
				}
			})
		})
	}
}
