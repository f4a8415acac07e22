package shutdowns

import (
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// slowStop is more than the 10 s that Docker's own shutdown allows.
const slowStop = 13 * time.Second

var (
	guestsOnly = lab.Options{Clients: lab.None}
	// patientServers never mark an allocation lost, which would run its work again whatever drainhold did.
	patientServers = lab.Options{Clients: lab.None, ServerHCL: `server { heartbeat_grace = "20m" }`}

	slowJobs = []lab.Job{job("web", lab.Service, slowStop), job("logs", lab.System, slowStop)}
)

func job(name string, kind lab.JobType, stopTakes time.Duration) lab.Job {
	return lab.Job{Name: name, Type: kind, Tasks: []lab.Task{{StopTakes: stopTakes, KillTimeout: stopTakes + 15*time.Second}}}
}

// wantCleanExit checks that each task of an allocation was signalled, and then left to exit.
func wantCleanExit(l *lab.Lab, allocs ...*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		events := l.Events().Alloc(alloc.ID)
		if started := len(events.Kind(lab.Started)); len(events.Kind(lab.Signalled)) != started || len(events.Kind(lab.Exited)) != started {
			l.Errorf("%s: want one signal and a clean exit for each task, got %v", alloc.Name, events)
		}
	}
}

// wantDrained is wantCleanExit that also checks that the servers have heard of it.
func wantDrained(l *lab.Lab, allocs []*nomad.Allocation) {
	l.Helper()
	wantCleanExit(l, allocs...)
	for _, alloc := range allocs {
		if status := l.Alloc(alloc.ID).ClientStatus; status != nomad.AllocClientStatusComplete {
			l.Errorf("the servers show %s as %s, want complete", alloc.Name, status)
		}
	}
}

// wantUntouched checks that the node was never drained, and no task signalled.
func wantUntouched(l *lab.Lab, guest *lab.Guest) {
	l.Helper()
	if info := guest.Info(); info.LastDrain != nil || !guest.Eligible() {
		l.Fatalf("the node is %s, and its last drain is %+v", info.SchedulingEligibility, info.LastDrain)
	}
	if signals := l.Events().Kind(lab.Signalled); len(signals) > 0 {
		l.Fatalf("tasks were signalled: %v", signals)
	}
}

// await waits for a job's first event of a kind.
func await(l *lab.Lab, job string, kind lab.EventKind) lab.Event {
	l.Helper()
	l.Eventually("job "+job+" to have "+string(kind), func() bool { return len(l.Events().Job(job).Kind(kind)) > 0 })
	return l.Events().Job(job).Kind(kind)[0]
}

func awaitLog(l *lab.Lab, guest *lab.Guest, unit, text string) {
	l.Helper()
	l.Eventually(unit+" to log "+text, func() bool { return strings.Contains(guest.Journal("-u", unit), text) })
}

func wantLog(l *lab.Lab, guest *lab.Guest, unit, text string) {
	l.Helper()
	if journal := guest.Journal("-u", unit); !strings.Contains(journal, text) {
		l.Errorf("%s did not log %q:\n%s", unit, text, journal)
	}
}

func wantInOrder(l *lab.Lab, events ...lab.Event) {
	l.Helper()
	if !slices.IsSortedFunc(events, func(a, b lab.Event) int { return a.Time.Compare(b.Time) }) {
		l.Errorf("want these in order: %v", events)
	}
}
