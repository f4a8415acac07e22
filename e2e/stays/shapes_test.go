package stays

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	// The lab's clients each have 100,000 MB and 100,000 MHz.
	overHalf = 60_000

	hostVolume = `client {
	  host_volume "data" { path = "/srv" }
	}`
	// shortReboot keeps the servers from marking a rebooting host's work lost.
	shortReboot = `server { heartbeat_grace = "20m" }`
	configFile  = "/etc/drainhold/drainhold.hcl"
)

// onBothVersions runs a scenario on the newest Nomad, and under `make test-all` on 1.9.7 too.
func onBothVersions(t *testing.T, opts lab.Options, scenario func(*lab.Lab)) {
	t.Helper()
	t.Parallel()
	for _, opts.Nomad = range lab.Matrix([]string{"1.11.3"}, "1.9.7") {
		opts := opts
		t.Run(opts.Nomad, func(t *testing.T) { lab.Run(t, opts, scenario) })
	}
}

type edit = func(*nomad.Job)

func shape(name string, kind lab.JobType, count int, edits ...edit) lab.Job {
	return lab.Job{Name: name, Type: kind, Count: count, Driver: lab.RawExec, Edit: func(job *nomad.Job) {
		for _, edit := range edits {
			edit(job)
		}
	}}
}

func onHostVolume(job *nomad.Job) {
	job.TaskGroups[0].Volumes = map[string]*nomad.VolumeRequest{"data": {Name: "data", Type: "host", Source: "data"}}
}

func constrained(left, operator, right string) edit {
	return func(job *nomad.Job) { job.Constrain(nomad.NewConstraint(left, operator, right)) }
}

func pinnedTo(node *lab.Node) edit { return constrained("${node.unique.name}", "=", node.Name) }

func memory(mb int) edit {
	return func(job *nomad.Job) { job.TaskGroups[0].Tasks[0].Resources.MemoryMB = &mb }
}

func cpu(mhz int) edit {
	return func(job *nomad.Job) { job.TaskGroups[0].Tasks[0].Resources.CPU = &mhz }
}

func sticky(migrates bool) edit {
	return func(job *nomad.Job) {
		job.TaskGroups[0].EphemeralDisk.Sticky, job.TaskGroups[0].EphemeralDisk.Migrate = new(true), &migrates
	}
}

// neverRetried has batch work run again only if it was not recorded as ended.
func neverRetried(job *nomad.Job) {
	job.TaskGroups[0].RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	if *job.Type == string(lab.Batch) {
		job.TaskGroups[0].ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	}
}

// launch starts one run of a periodic or a parameterized job. Its allocation is on the only node that fits.
func launch(l *lab.Lab, job lab.Job, periodic bool) *nomad.Allocation {
	l.Helper()
	spec, jobs := l.Spec(job), l.Nomad.Jobs()
	if periodic {
		spec.Periodic = &nomad.PeriodicConfig{Spec: new("0 0 1 1 *"), SpecType: new(nomad.PeriodicSpecCron)}
	} else {
		spec.ParameterizedJob = &nomad.ParameterizedJobConfig{}
	}
	_, _, err := jobs.Register(spec, nil)
	l.Must(err)
	if periodic {
		_, _, err = jobs.PeriodicForce(job.Name, nil)
	} else {
		_, _, err = jobs.Dispatch(job.Name, nil, nil, "", nil)
	}
	l.Must(err)
	l.Eventually(job.Name+" to run", func() bool { return len(running(l, job.Name)) == 1 })
	return l.Alloc(running(l, job.Name)[0].ID)
}

func family(jobID string) string { return strings.Split(jobID, "/")[0] }

func allocsOf(l *lab.Lab, job string) []*nomad.AllocationListStub {
	l.Helper()
	stubs, _, err := l.Nomad.Allocations().List(nil)
	l.Must(err)
	return slices.DeleteFunc(stubs, func(a *nomad.AllocationListStub) bool { return family(a.JobID) != job })
}

// running goes by the tasks' own word, since the servers' can be from before a reboot.
func running(l *lab.Lab, job string) []*nomad.AllocationListStub {
	l.Helper()
	return slices.DeleteFunc(allocsOf(l, job), func(a *nomad.AllocationListStub) bool {
		events := l.Events().Alloc(a.ID)
		return a.DesiredStatus != "run" || a.ClientStatus != "running" || len(events) == 0 || events[len(events)-1].Kind != lab.Started
	})
}

func starts(l *lab.Lab, job string) lab.Events {
	return slices.DeleteFunc(l.Events().Kind(lab.Started), func(e lab.Event) bool { return family(e.Job) != job })
}

// addCanary submits a new version of a running service, and waits for its one healthy canary on another node.
func addCanary(l *lab.Lab, node *lab.Node, job lab.Job, count int) {
	l.Helper()
	spec := l.Spec(job)
	group := spec.TaskGroups[0]
	group.Count, group.Update.Canary, group.Tasks[0].Env["VERSION"] = &count, new(1), "2"
	setEligible(l, node, false)
	_, _, err := l.Nomad.Jobs().Register(spec, nil)
	l.Must(err)
	l.Eventually("a healthy canary", func() bool {
		return slices.ContainsFunc(allocsOf(l, job.Name), func(a *nomad.AllocationListStub) bool {
			return a.DeploymentStatus != nil && a.DeploymentStatus.Canary && a.DeploymentStatus.Healthy != nil
		})
	})
	setEligible(l, node, true)
}

func setEligible(l *lab.Lab, node *lab.Node, eligible bool) {
	l.Helper()
	_, err := l.Nomad.Nodes().ToggleEligibility(node.ID, eligible, nil)
	l.Must(err)
}

func dryRun(l *lab.Lab, client *lab.Client, args ...string) (preview drain.Preview) {
	l.Helper()
	l.Must(json.Unmarshal([]byte(client.Drainhold(append([]string{"drain", "-dry-run", "-json"}, args...)...).WantExit(0).Stdout), &preview))
	return preview
}

func warnings(preview drain.Preview, job string) (codes []string) {
	for _, w := range preview.Warnings {
		if w.Alloc != nil && w.Alloc.Job == job {
			codes = append(codes, w.Code)
		}
	}
	return codes
}

// tokenWith has the shipped policies of these names.
func tokenWith(l *lab.Lab, policies ...string) string {
	l.Helper()
	for _, name := range policies {
		_, err := l.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: l.ShippedPolicy("nomad-" + name + ".hcl")}, nil)
		l.Must(err)
	}
	token, _, err := l.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: policies}, nil)
	l.Must(err)
	return token.SecretID
}

// planningToken has the least that lets this version's scheduler be asked.
func planningToken(l *lab.Lab) string {
	l.Helper()
	if l.NomadAtLeast("1.11.2") {
		return tokenWith(l, "drainhold", "drainhold-plan-job")
	}
	return tokenWith(l, "drainhold", "drainhold-submit-job")
}

// downtime is the longest time in which no instance of a service but a canary was up.
func downtime(l *lab.Lab, job string) (longest time.Duration) {
	l.Helper()
	canary := map[string]bool{}
	for _, a := range allocsOf(l, job) {
		canary[a.ID] = a.DeploymentStatus != nil && a.DeploymentStatus.Canary
	}
	up, from := map[string]bool{}, time.Time{}
	for _, e := range l.Events().Job(job) {
		switch {
		case canary[e.Alloc]:
		case e.Kind == lab.Started:
			if len(up) == 0 && !from.IsZero() {
				longest = max(longest, e.Time.Sub(from))
			}
			up[e.Alloc] = true
		case up[e.Alloc]:
			delete(up, e.Alloc)
			from = e.Time
		}
	}
	return longest
}
