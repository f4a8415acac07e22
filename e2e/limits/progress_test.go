package limits

import (
	"fmt"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// The client waits out a group's delay only when it gets to the stop. Here the delays are
// hidden from drainhold, so it sees what it would on a busy host: stops that begin late, one by one.
func TestLateStopsAreLeftToNomadWhileItGetsOnWithThem(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		l.NeedTaskCgroups()
		node := l.Clients[0]
		var jobs []lab.Job
		for i := range 8 {
			jobs = append(jobs, lab.Job{Name: fmt.Sprint("web", i), Register: lab.InNomad,
				ShutdownDelay: time.Duration(i) * 2 * time.Second, Tasks: []lab.Task{{KillTimeout: 4 * time.Second}}})
		}
		node.Place(jobs...)
		hideDelays(node)

		result := node.Drainhold("drain", "-json", "-force").WantExit(0)

		node.WantVacated()
		story := l.ReadStory(result)
		story.Want(drain.KindStall, "slow_stops")
		story.WantNo(drain.KindCleanup)
		for _, job := range jobs {
			if waited := signalledAt(l, node.Node, job.Name)[0].Sub(story.Events[0].Time); waited < job.ShutdownDelay {
				t.Errorf("%s was signalled after %s, before its client had got to it:\n%s", job.Name, waited, story)
			}
		}
	})
}
