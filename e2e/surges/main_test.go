// Package surges holds the scenarios in which a replacement is started first.
package surges

import (
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func run(t *testing.T, opts lab.Options, scenario func(*lab.Lab)) {
	t.Helper()
	opts.NoDocker = true
	lab.Run(t, opts, scenario)
}

// service has one instance, and opts in. Its delay outlasts a caller's round.
func service(name string, edits ...func(*nomad.Job)) lab.Job {
	return lab.Job{Name: name, Driver: lab.RawExec, Register: lab.InNomad, ShutdownDelay: time.Second, Edit: func(job *nomad.Job) {
		lab.Surging(job)
		for _, edit := range edits {
			edit(job)
		}
	}}
}

func optedOut(job *nomad.Job) { job.TaskGroups[0].SetMeta("drainhold_surge", "false") }

// watchedFor gives a scenario time to act while the extra instance is not yet healthy.
func watchedFor(d time.Duration) func(*nomad.Job) {
	return func(job *nomad.Job) { job.TaskGroups[0].Update.MinHealthyTime = &d }
}

// place returns once the jobs' deployments have succeeded.
func place(l *lab.Lab, node *lab.Node, jobs ...lab.Job) {
	l.Helper()
	node.Place(jobs...)
	for _, job := range jobs {
		awaitDeployment(l, job.Name, nomad.DeploymentStatusSuccessful)
	}
}

func awaitDeployment(l *lab.Lab, name, status string) {
	l.Helper()
	l.Eventually("the deployment of "+name+" to be "+status, func() bool {
		d, _, err := l.Nomad.Jobs().LatestDeployment(name, nil)
		return err == nil && d != nil && d.Status == status && d.JobVersion == *jobOf(l, name).Version
	})
}

func jobOf(l *lab.Lab, name string) *nomad.Job {
	l.Helper()
	job, _, err := l.Nomad.Jobs().Info(name, nil)
	l.Must(err)
	return job
}

func countOf(l *lab.Lab, name string) int { return *jobOf(l, name).TaskGroups[0].Count }

func wantJob(l *lab.Lab, name string, count int, version uint64) {
	l.Helper()
	if job := jobOf(l, name); *job.TaskGroups[0].Count != count || *job.Version != version {
		l.Errorf("%s has count %d at version %d, want %d at %d", name, *job.TaskGroups[0].Count, *job.Version, count, version)
	}
}

func awaitCount(l *lab.Lab, name string, count int) {
	l.Helper()
	l.Eventually("the count of "+name, func() bool { return countOf(l, name) == count })
}

// awaitEnd waits until no intent is left, and the job runs as many instances as it asks for.
func awaitEnd(l *lab.Lab, name string) {
	l.Helper()
	l.Eventually("the surge of "+name+" to be over", func() bool {
		variable, _, err := l.Nomad.Variables().Peek("drainhold/surges", nil)
		status, _, statusErr := l.Nomad.Jobs().ScaleStatus(name, nil)
		return err == nil && statusErr == nil && variable != nil && variable.Items["default/"+name] == "" &&
			status.TaskGroups["group"].Placed == status.TaskGroups["group"].Desired
	})
}

func wantNoMiss(l *lab.Lab, caller lab.Caller, instances int) {
	l.Helper()
	calls := caller.End()
	l.Logf("the caller saw %+v", calls)
	if calls.Missed > 0 || calls.Instances < instances {
		l.Errorf("the caller saw %+v, want no miss and %d instances", calls, instances)
	}
}

func tokenWith(l *lab.Lab, policies ...string) string {
	l.Helper()
	token := &nomad.ACLToken{Type: "client"}
	for _, name := range policies {
		token.Policies = append(token.Policies, l.NewToken(l.ShippedPolicy("nomad-"+name+".hcl")).Policies...)
	}
	token, _, err := l.Nomad.ACLTokens().Create(token, nil)
	l.Must(err)
	return token.SecretID
}

func dryRun(node *lab.Client, flags ...string) string {
	result := node.Drainhold(append([]string{"drain", "-dry-run"}, flags...)...).WantExit(0)
	return strings.Join(strings.Fields(result.Stdout), " ")
}

func startAgent(node *lab.Client) *lab.Process {
	agent := node.StartDrainhold("agent")
	agent.WaitLine("is in service")
	return agent
}
