package surges

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestAServiceWithOneInstanceMovesWithNoDowntime(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.11.3"}, "1.9.7") {
		t.Run(version, func(t *testing.T) {
			run(t, lab.Options{Nomad: version, ACL: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				// There is room for the extra instance of "lonely", but none for its replacement.
				lonely := service("lonely", func(job *nomad.Job) { job.Constrain(nomad.NewConstraint("", nomad.ConstraintDistinctHosts, "true")) })
				place(l, node.Node, service("web"), lonely, service("plain", optedOut))

				node.Setenv("NOMAD_TOKEN", tokenWith(l, "drainhold"))
				lab.WantText(l, dryRun(node), "cannot be started first", "nomad-drainhold-scale-job.hcl")
				lab.WantText(l, node.Drainhold("doctor").Stdout, "drainhold_surge", "nomad-drainhold-scale-job.hcl")
				node.Setenv("NOMAD_TOKEN", tokenWith(l, "drainhold", "drainhold-scale-job"))
				if text := dryRun(node) + node.Drainhold("doctor").Stdout; strings.Count(text, "one more instance starts elsewhere first") != 2 || strings.Contains(text, "scale-job.hcl") {
					l.Errorf("want two surges, and no word of the policy:\n%s", text)
				}
				wantJob(l, "web", 1, 0)

				web, alone, plain := l.Call("default", "web"), l.Call("default", "lonely"), l.Call("default", "plain")
				result := node.Drainhold("drain", "-json", "-m", "patch night", "-wait-replacements").WantExit(0)
				story := l.ReadStory(result)
				l.Logf("after %s:\n%s", result.Took(), story)
				node.WantVacated()
				wantJob(l, "web", 1, 2)
				wantJob(l, "lonely", 1, 2)
				wantJob(l, "plain", 1, 0)
				story.WantNo(drain.KindWarning)
				if len(story.Verdict.Harms) > 0 || node.Info().LastDrain.Meta["message"] != "patch night" {
					l.Errorf("want no harm and the message, got %+v and %+v", story.Verdict.Harms, node.Info().LastDrain)
				}
				awaitDeployment(l, "web", nomad.DeploymentStatusSuccessful)
				wantNoMiss(l, web, 3)
				wantNoMiss(l, alone, 2)
				calls := plain.End()
				if l.Logf("without a surge the caller saw %+v", calls); calls.Missed == 0 {
					l.Errorf("the caller missed nothing of a service that was not surged, so it proves nothing")
				}
			})
		})
	}
}

func TestEachObstacleIsForeseenAndNamedAsAHarm(t *testing.T) {
	run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		obstacles := map[string]string{
			"capped": "max = 1", "pinned": "no other node can take it", "sticky": "ephemeral disk",
			"typo": `drainhold_surge is "yes"`, "broken": "last deployment has not succeeded",
		}
		place(l, node.Node,
			service("capped", func(job *nomad.Job) {
				job.TaskGroups[0].Scaling = &nomad.ScalingPolicy{Min: new(int64(1)), Max: new(int64(1))}
			}),
			service("pinned", func(job *nomad.Job) { job.Constrain(nomad.NewConstraint("${node.unique.name}", "=", node.Name)) }),
			service("sticky", func(job *nomad.Job) { job.TaskGroups[0].EphemeralDisk.Sticky = new(true) }),
			service("typo", func(job *nomad.Job) { job.SetMeta("drainhold_surge", "yes") }),
			service("broken"))
		failCanary(l, "broken")

		text := dryRun(node)
		story := l.ReadStory(node.Drainhold("drain", "-json").WantExit(0))
		for name, reason := range obstacles {
			lab.WantText(l, text, reason)
			if event := story.Want(drain.KindWarning, "surge_skipped", reason); event.Alloc.Job != name {
				l.Errorf("%q is said of %s, not of %s", reason, event.Alloc, name)
			}
		}
		if harms := story.Find(drain.KindHarm, "downtime"); len(harms) != len(obstacles) || len(story.Find(drain.KindNotice, "surge")) > 0 {
			l.Errorf("want a harm for each, and no surge:\n%s", story)
		}
		node.WantVacated()
		wantJob(l, "capped", 1, 0)
		wantJob(l, "broken", 1, 1)
	})
}

// failCanary leaves a job with a failed deployment, and its instance on the version before.
func failCanary(l *lab.Lab, name string) {
	l.Helper()
	job := jobOf(l, name)
	job.TaskGroups[0].Update.Canary = new(1)
	job.TaskGroups[0].Tasks[0].Env["RELEASE"] = "2"
	job.Constrain(nomad.NewConstraint("${node.unique.name}", "=", l.Clients[1].Name))
	_, _, err := l.Nomad.Jobs().Register(job, nil)
	l.Must(err)
	awaitDeployment(l, name, nomad.DeploymentStatusRunning)
	deployment, _, err := l.Nomad.Jobs().LatestDeployment(name, nil)
	l.Must(err)
	_, _, err = l.Nomad.Deployments().Fail(deployment.ID, nil)
	l.Must(err)
}
