package stays

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// foreseen is a job's shape, and what is right to say of it.
type foreseen struct {
	job lab.Job
	// stuck is how many of its allocations have nowhere to go, and why has a word of the scheduler's reason.
	stuck int
	why   string
	// listed is set if the node list shows that too.
	listed bool
}

func TestTheForecastComesTrue(t *testing.T) {
	onBothVersions(t, lab.Options{NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		l.WriteFile(node.Name+"/config/own.hcl", hostVolume+"\nclient {\n meta { \"unique.rack\" = \"r1\" }\n}\n")
		node.Restart()
		l.Eventually("the host volume", func() bool { return len(node.Info().HostVolumes) > 0 })
		other.Place(shape("ballast", lab.Service, 1, memory(overHalf), cpu(overHalf)))

		shapes := []foreseen{
			{job: shape("free", lab.Service, 2)},
			{job: shape("db", lab.Service, 1, onHostVolume), stuck: 1, why: "host volume", listed: true},
			{job: shape("named", lab.Service, 1, pinnedTo(node.Node)), stuck: 1, why: "node.unique.name", listed: true},
			{job: shape("racked", lab.Service, 1, constrained("${meta.unique.rack}", "=", "r1")), stuck: 1, why: "unique.rack", listed: true},
			{job: shape("big", lab.Service, 1, memory(overHalf), sticky(true)), stuck: 1, why: "memory"},
			{job: shape("some", lab.Service, 3, cpu(25_000)), stuck: 2, why: "cpu"},
			{job: shape("rolling", lab.Service, 2)},
			{job: shape("report", lab.Batch, 1)},
			{job: shape("tied-report", lab.Batch, 1, onHostVolume), stuck: 1, why: "host volume", listed: true},
		}
		var jobs []lab.Job
		for _, s := range shapes {
			jobs = append(jobs, s.job)
		}
		node.Place(jobs...)
		addCanary(l, node.Node, shape("rolling", lab.Service, 2), 2)
		for _, s := range []foreseen{
			{job: shape("spread", lab.Service, 2, constrained("", nomad.ConstraintDistinctHosts, "true")), stuck: 1, why: "distinct_hosts", listed: true},
			{job: shape("nightly", lab.Batch, 1, pinnedTo(node.Node)), stuck: 1, why: "node.unique.name", listed: true},
			{job: shape("called", lab.Batch, 1, onHostVolume), stuck: 1, why: "host volume", listed: true},
		} {
			if shapes = append(shapes, s); s.job.Type == lab.Batch {
				launch(l, s.job, s.job.Name == "nightly")
			} else {
				l.Submit(s.job)
			}
		}
		standing, versions := node.Standing(), jobVersions(l)

		node.Setenv("NOMAD_TOKEN", tokenWith(l, "drainhold"))
		wantForecast(l, dryRun(l, node, "-force"), shapes, true)
		node.Setenv("NOMAD_TOKEN", planningToken(l))
		wantForecast(l, dryRun(l, node, "-force"), shapes, false)

		text := strings.Join(strings.Fields(node.Drainhold("drain", "-dry-run").WantExit(0).Stdout), " ")
		lab.WantText(l, text, "has nowhere to go", "finishes here", "down until the node returns", "data that would be lost big.group")
		if strings.Contains(text, "drainhold_surge") {
			l.Errorf("the advice is to run a second instance of a job with state:\n%s", text)
		}
		lab.WantText(l, node.Drainhold("drain", "-require-room").WantExit(2).Stderr, "db.group", "nowhere to go", "nothing was stopped")
		if node.Standing() != standing || jobVersions(l) != versions || len(l.Events().Kind(lab.Signalled)) > 0 {
			l.Fatalf("a forecast has changed something: the node is %s, and the jobs are %s", node.Standing(), jobVersions(l))
		}

		// Nomad does not replace batch work that its own deadline stops, so that is stopped by hand.
		before := node.LiveAllocs()
		setEligible(l, node.Node, false)
		for _, alloc := range before {
			if *alloc.Job.Type == string(lab.Batch) {
				_, err := l.Nomad.Allocations().Stop(alloc, nil)
				l.Must(err)
				l.Eventually("its stop", func() bool { return l.Alloc(alloc.ID).DesiredStatus == "stop" })
			}
		}
		node.Drainhold("drain", "-force", "-fail-on-harm").WantExit(3)
		for _, s := range shapes {
			stuck := slices.DeleteFunc(slices.Clone(before), func(a *nomad.Allocation) bool {
				return family(a.JobID) != s.job.Name || l.Alloc(a.ID).NextAllocation != ""
			})
			if len(stuck) != s.stuck {
				l.Errorf("%s: Nomad found no place for %d, and the forecast said %d", s.job.Name, len(stuck), s.stuck)
			}
		}
	})
}

func jobVersions(l *lab.Lab) (text string) {
	l.Helper()
	jobs, _, err := l.Nomad.Jobs().List(nil)
	l.Must(err)
	for _, job := range jobs {
		text += fmt.Sprint(job.ID, "@", job.JobModifyIndex, " ")
	}
	return text
}

func wantForecast(l *lab.Lab, preview drain.Preview, shapes []foreseen, partial bool) {
	l.Helper()
	if preview.Partial != partial {
		l.Errorf("partial is %t: %+v", preview.Partial, preview.Warnings)
	}
	for _, s := range shapes {
		stuck := slices.DeleteFunc(slices.Clone(preview.Stages[0].Allocs), func(a drain.PlannedAlloc) bool {
			return family(a.Job) != s.job.Name || a.Fate != drain.FateNowhere
		})
		if partial && !s.listed {
			s.stuck = 0
		}
		if len(stuck) != s.stuck || (len(stuck) > 0 && !strings.Contains(stuck[0].Why, s.why)) {
			l.Errorf("%s, partial %t: want %d with nowhere to go because of %q, got %+v", s.job.Name, partial, s.stuck, s.why, stuck)
		}
	}
}
