package stays

import (
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var twoNodes = lab.Options{NoDocker: true}

// slowToStop outlasts the 10 s in which Nomad's client passes a change of metadata on.
var slowToStop = lab.Job{Name: "report", Type: lab.Batch, Driver: lab.RawExec, Tasks: []lab.Task{{StopTakes: 15 * time.Second}}}

func state(node *lab.Client) string { return node.Info().Meta["unique.drainhold.state"] }

func TestNodeMetadataStartsNoSecondCopyOfWorkThatIsStopping(t *testing.T) {
	onBothVersions(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		alloc := node.Place(slowToStop)[0]
		// The write for this is still on its way when the drain begins.
		node.StartDrainhold("agent").WaitLine("is in service")
		l.Eventually("the client to have the state", func() bool {
			meta, err := node.API.Nodes().Meta().Read("", nil)
			return err == nil && meta.Meta["unique.drainhold.state"] == "in_service"
		})

		story := l.ReadStory(node.Drainhold("drain", "-force", "-json").WantExit(0))
		l.Eventually("the state on the servers", func() bool { return state(node) == "clear" })

		// Before 1.11 the stock drain itself has the work run again, once.
		want, harm := 1, "has not placed it again"
		if !l.NomadAtLeast("1.11") {
			want, harm = 2, "runs again as "+drain.ShortID(l.Alloc(alloc.ID).NextAllocation)
		}
		story.Want(drain.KindHarm, "batch_cut_short", harm)
		if copies := allocsOf(l, "report"); len(copies) != want {
			l.Errorf("the job has %d allocations, want %d", len(copies), want)
		}
	})
}

func TestResumeWaitsForWorkThatIsStopping(t *testing.T) {
	onBothVersions(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node, job := l.Clients[0], slowToStop
		job.Type, job.Tasks = lab.Service, []lab.Task{{StopTakes: 6 * time.Second}}
		node.Place(job)
		draining := node.StartDrainhold("drain", "-force")
		draining.WaitLine("stopping")

		lab.WantText(l, node.Drainhold("resume").WantExit(0).Stdout, "is eligible")
		draining.Wait().WantExit(1)
		l.Eventually("the service's return", func() bool { return len(starts(l, "report")) == 2 })
		if exits := l.Events().Kind(lab.Exited); len(exits) == 0 || starts(l, "report")[1].Time.Before(exits[0].Time) {
			l.Errorf("two copies ran at once: %v", l.Events())
		}
	})
}

func TestAHarmEndsWhenTheReplacementIsPlacedAfterAll(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		node.Place(shape("web", lab.Service, 1), shape("report", lab.Batch, 1))
		setEligible(l, other.Node, false)
		draining := node.StartDrainhold("drain", "-fail-on-harm", "-json")
		draining.WaitLine("no_replacement")
		setEligible(l, other.Node, true)
		l.Eventually("the replacement", func() bool { return len(starts(l, "web")) == 2 })
		_, _, err := l.Nomad.Jobs().Deregister("report", false, nil)
		l.Must(err)

		story := l.ReadStory(draining.Wait().WantExit(3))
		story.Want(drain.KindNotice, "placed_later", "runs again as")
		if harms := story.Want(drain.KindVerdict, "clear").Verdict.Harms; len(harms) != 1 || harms[0].Alloc.Job != "report" {
			l.Errorf("want only the stopped batch job's harm, got %v", harms)
		}
	})
}

// One node is drained by drainhold and another, with the same jobs, by Nomad alone.
func TestPacingIsThatOfTheStockDrain(t *testing.T) {
	onBothVersions(t, lab.Options{Clients: 3, NoDocker: true}, func(l *lab.Lab) {
		ours, stock := l.Clients[0], l.Clients[1]
		// Each shape gives how many of its two instances leave before the deadline.
		leave := map[string]int{"grown": 0, "never": 0, "slowed": 0, "canary": 2, "plain": 2}
		for _, node := range []*lab.Client{ours, stock} {
			setEligible(l, stock.Node, node == stock)
			setEligible(l, ours.Node, node == ours)
			job := func(name string, edits ...edit) lab.Job { return shape(name+"-"+node.Name, lab.Service, 2, edits...) }
			none := func(job *nomad.Job) { job.TaskGroups[0].Migrate.MaxParallel = new(0) }
			node.Place(job("grown"), job("never", none), job("slowed"), job("canary"), job("plain"))
			addCanary(l, node.Node, job("grown"), 4)
			addCanary(l, node.Node, job("canary"), 2)
			// The allocations keep the old job, since the new version waits for its canary's promotion.
			addCanary(l, node.Node, job("slowed", none), 3)
		}
		setEligible(l, stock.Node, false)
		preview := dryRun(l, ours)
		for name, code := range map[string]string{"grown": "pacing", "never": "pacing", "canary": "canary_counted"} {
			if got := warnings(preview, name+"-"+ours.Name); !slices.Contains(got, code) {
				l.Errorf("%s: the dry run warns of %q, want %s", name, got, code)
			}
		}
		if !slices.ContainsFunc(preview.Outages, func(o drain.Outage) bool { return o.Alloc.Job == "canary-"+ours.Name }) {
			l.Errorf("the dry run's outages are %+v", preview.Outages)
		}

		_, err := l.Nomad.Nodes().UpdateDrain(stock.ID, &nomad.DrainSpec{Deadline: time.Hour}, false, nil)
		l.Must(err)
		draining := ours.StartDrainhold("drain", "-json")
		asNomad := func() bool {
			for name, want := range leave {
				for _, node := range []*lab.Client{ours, stock} {
					if len(l.Events().Job(name+"-"+node.Name).Node(node.Name).Kind(lab.Signalled)) != want {
						return false
					}
				}
			}
			return true
		}
		l.Eventually("both nodes to move the same", asNomad)
		l.Consistently(12*time.Second, "no cure to outrun Nomad", asNomad)
		ours.Drainhold("drain", "-force").WantExit(0)

		story := l.ReadStory(draining.Wait())
		story.WantNo(drain.KindCure)
		if outages := story.Find(drain.KindHarm, "outage"); len(outages) != 1 || outages[0].Alloc.Job != "canary-"+ours.Name {
			l.Errorf("want one outage, for the canary's job:\n%s", story)
		}
	})
}

func TestAServiceThatNeverStartedIsNamedAndStopped(t *testing.T) {
	onBothVersions(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		setEligible(l, l.Clients[1].Node, false)
		_, _, err := l.Nomad.Jobs().Register(l.Spec(shape("web", lab.Service, 1, func(job *nomad.Job) {
			job.TaskGroups[0].Tasks[0].Templates = []*nomad.Template{{
				EmbeddedTmpl: new(`{{ with nomadVar "nomad/jobs/web" }}{{ .key }}{{ end }}`), DestPath: new("local/settings"),
			}}
		})), nil)
		l.Must(err)
		l.Eventually("the allocation", func() bool { return len(node.LiveAllocs()) == 1 })
		setEligible(l, l.Clients[1].Node, true)

		if preview := dryRun(l, node); !slices.Contains(warnings(preview, "web"), "never_started") || len(preview.Outages) > 0 {
			l.Errorf("the dry run has %+v and %+v", preview.Warnings, preview.Outages)
		}
		l.ReadStory(node.Drainhold("drain", "-json", "-deadline", "4m", "-timeout", "1m").WantExit(0)).Want(drain.KindStall, "never_started")
		node.WantVacated()
	})
}
