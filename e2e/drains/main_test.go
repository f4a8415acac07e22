// Package drains holds the scenarios of a manual drain on a healthy cluster.
package drains

import (
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// oneNode is the cheapest lab: nothing can move, and tasks are plain processes.
var oneNode = lab.Options{Clients: 1, NoDocker: true}

// endlessBatch runs until it is stopped, so it holds a drain until the deadline.
var endlessBatch = lab.Job{Name: "crunch", Type: lab.Batch}

func stopsIn(d time.Duration) []lab.Task { return []lab.Task{{StopTakes: d}} }

// timeOf is when the first of these events happened.
func timeOf(l *lab.Lab, events lab.Events) time.Time {
	l.Helper()
	if len(events) == 0 {
		l.Fatalf("the event is missing from %v", l.Events())
	}
	return events[0].Time
}

func awaitDrain(l *lab.Lab, node *lab.Client) (strategy *nomad.DrainStrategy) {
	l.Helper()
	l.Eventually("Nomad's drain", func() bool {
		strategy = node.Info().DrainStrategy
		return strategy != nil
	})
	return strategy
}

func wantUntouched(l *lab.Lab, allocs ...*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		now, events := l.Alloc(alloc.ID), l.Events().Alloc(alloc.ID)
		if now.ClientStatus != "running" || now.DesiredStatus != "run" || len(events) != len(events.Kind(lab.Started)) {
			l.Errorf("%s is %s, desired %s, with events %v", alloc.Name, now.ClientStatus, now.DesiredStatus, events)
		}
	}
}

func stopJob(l *lab.Lab, job lab.Job) {
	l.Helper()
	_, _, err := l.Nomad.Jobs().Deregister(job.Name, false, nil)
	l.Must(err)
}
