package witnesses

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// These versions try a deregistration only once, so it is lost if no server answers.
func TestOldNomadsStaleRegistrationsAreDeletedOnThisNodeOnly(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.3.14"}, "1.6.3") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, NoDocker: true, ServerHCL: patientServers}, deleteStaleRegistrations)
		})
	}
}

func deleteStaleRegistrations(l *lab.Lab) {
	node, other := l.Clients[0], l.Clients[1]
	batch := func(name string) lab.Job {
		return lab.Job{Name: name, Type: lab.Batch, Count: 2, Register: lab.InNomad, Edit: onePerNode}
	}
	// The servers collect nothing of "kept" while its other allocation runs.
	ending := slices.DeleteFunc(l.Submit(batch("kept"), batch("collected")), func(a *nomad.Allocation) bool {
		return a.JobID == "kept" && a.NodeID == other.ID
	})
	node.Place(lab.Job{Name: "web", Register: lab.InNomad})
	l.Eventually("the registrations", func() bool { return len(registeredNodes(l, "kept"))+len(registeredNodes(l, "collected")) == 4 })

	l.Servers[0].Kill()
	for _, alloc := range ending {
		signalTask(l, alloc.ID, syscall.SIGTERM)
	}
	l.Eventually("the deregistrations to fail", func() bool {
		return !slices.ContainsFunc(ending, func(a *nomad.Allocation) bool {
			return !slices.ContainsFunc(strings.Split(node.Stdout()+other.Stdout(), "\n"), func(line string) bool {
				return strings.Contains(line, "failed to delete service registration") && strings.Contains(line, a.ID)
			})
		})
	})
	l.Servers[0].Start()
	l.Leader()
	l.Eventually("the servers to collect one job", func() bool {
		l.Must(l.Nomad.System().GarbageCollect())
		allocs := slices.Concat(node.Allocs(), other.Allocs())
		return len(node.LiveAllocs()) == 1 && !slices.ContainsFunc(allocs, func(a *nomad.Allocation) bool { return a.JobID == "collected" })
	})
	stale := []string{"kept", "collected"}
	for _, service := range stale {
		if nodes := registeredNodes(l, service); len(nodes) != 2 || len(node.Allocs()) != 2 {
			l.Fatalf("%s is registered on %q, and the node has %d allocations", service, nodes, len(node.Allocs()))
		}
	}

	result := wantClear(l, node.Drainhold("drain", "-deadline", "1m"))
	for _, service := range stale {
		if nodes := registeredNodes(l, service); !slices.Equal(nodes, []string{other.ID}) {
			l.Errorf("%s is registered on %q, want only %s", service, nodes, other.ID)
		}
	}
	if hostHasCgroupV1() {
		wantSaid(l, result.Stdout, "rests on Nomad's word")
	}
}
