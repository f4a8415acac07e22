// Package stalls holds the scenarios of drains that get stuck, and of those that others start or end.
package stalls

import (
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// The cheapest labs: their tasks are plain processes.
var (
	oneNode  = lab.Options{Clients: 1, NoDocker: true}
	twoNodes = lab.Options{NoDocker: true}
)

// endlessBatch runs until it is stopped, so it holds a drain until the deadline.
var endlessBatch = lab.Job{Name: "crunch", Type: lab.Batch}

const (
	// pastStall is longer than drainhold waits before it acts on a stall.
	pastStall = 4 * time.Second
	// lateness is what a loaded machine may add to a timeout.
	lateness = 10 * time.Second

	drainRequests = "PUT /v1/node/.*/drain"
	cureRequests  = "PUT .*/(stop|evaluate)$"
)

func wantUntouched(l *lab.Lab, allocs ...*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		now, events := l.Alloc(alloc.ID), l.Events().Alloc(alloc.ID)
		if now.ClientStatus != "running" || now.DesiredStatus != "run" || len(events) != len(events.Kind(lab.Started)) {
			l.Errorf("%s is %s, desired %s, with events %v", alloc.Name, now.ClientStatus, now.DesiredStatus, events)
		}
	}
}

func wantNoRequest(l *lab.Lab, proxy *lab.Proxy, pattern string) {
	l.Helper()
	if sent := proxy.Requests(pattern); len(sent) > 0 {
		l.Errorf("drainhold sent %v", sent)
	}
}

// wantClear waits for a drain, and checks its verdict against Nomad, Docker and the tasks.
func wantClear(l *lab.Lab, node *lab.Client, running *lab.Process) lab.Story {
	l.Helper()
	result := running.Wait().WantExit(0)
	node.WantVacated()
	node.WantCleanExits(result)
	return l.ReadStory(result)
}

// finish has a batch task exit with success, unasked as far as Nomad knows.
func finish(l *lab.Lab, alloc *nomad.Allocation) {
	l.Helper()
	l.Must(l.Nomad.Allocations().Signal(alloc, nil, "task", "SIGTERM"))
}

func stopJob(l *lab.Lab, name string) {
	l.Helper()
	_, _, err := l.Nomad.Jobs().Deregister(name, false, nil)
	l.Must(err)
}

func awaitEvents(l *lab.Lab, node *lab.Client, kind lab.EventKind, count int) {
	l.Helper()
	l.Eventually("tasks that have "+string(kind), func() bool { return len(l.Events().Node(node.Name).Kind(kind)) >= count })
}
