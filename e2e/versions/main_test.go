// Package versions runs the core scenarios on each supported Nomad, and with
// ACLs and mutual TLS.
package versions

import (
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

const stateKey = "unique.drainhold.state"

func slow() []lab.Task { return []lab.Task{{StopTakes: 500 * time.Millisecond}} }

func idsOf(allocs []*nomad.Allocation) (ids []string) {
	for _, alloc := range allocs {
		ids = append(ids, alloc.ID)
	}
	return ids
}

// wantClear waits for a drain with -json. It must end clear, rightly, and with
// the whole story of each allocation.
func wantClear(l *lab.Lab, node *lab.Client, command *lab.Process, allocs []*nomad.Allocation) observer.Timeline {
	l.Helper()
	shown := observer.ParseTimeline(l, command.Wait().WantExit(0).Stdout)
	observer.Observer{Lab: l, Node: node}.WantClear(shown.Last().Time)
	if flaws := shown.Flaws(idsOf(allocs)...); len(flaws) > 0 {
		l.Errorf("flaws %q in\n%s", flaws, shown)
	}
	for _, alloc := range allocs {
		if len(l.Events().Alloc(alloc.ID).Kind(lab.Exited)) != 1 {
			l.Errorf("%s did not exit cleanly:\n%s", alloc.Name, shown)
		}
	}
	return shown
}

// wantStoppedLast requires that a job was signalled only after all else on the node had exited.
func wantStoppedLast(l *lab.Lab, node *lab.Client, job string) {
	l.Helper()
	events := l.Events().Node(node.Name)
	signals := events.Job(job).Kind(lab.Signalled)
	if len(signals) == 0 {
		l.Fatalf("%s was not signalled", job)
	}
	for _, exit := range events.Kind(lab.Exited) {
		if exit.Job != job && exit.Time.After(signals[len(signals)-1].Time) {
			l.Errorf("%s was signalled before %s had exited", job, exit.Job)
		}
	}
}

// resume returns the node to service, and waits until its system job runs again.
func resume(l *lab.Lab, node *lab.Client) (system *nomad.Allocation) {
	l.Helper()
	node.Drainhold("resume").WantExit(0)
	if !node.Eligible() {
		l.Fatalf("the node is ineligible after resume")
	}
	l.Eventually("the system job to return", func() bool {
		for _, system = range node.LiveAllocs() {
			if *system.Job.Type == nomad.JobTypeSystem && system.ClientStatus == nomad.AllocClientStatusRunning &&
				len(l.Events().Alloc(system.ID).Kind(lab.Started)) > 0 {
				return true
			}
		}
		return false
	})
	return system
}
