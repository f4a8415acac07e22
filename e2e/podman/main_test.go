// Package podman holds the scenarios with Podman and Nomad's driver for it.
package podman

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

var (
	oneClient = lab.Options{Clients: 1, NoDocker: true, Podman: true}
	// oneGuest's servers never mark an allocation lost, which would run its work again whatever drainhold did.
	oneGuest = lab.Options{Clients: lab.None, Podman: true, ServerHCL: `server { heartbeat_grace = "20m" }`}
)

func job(name string, kind lab.JobType, task lab.Task) lab.Job {
	return lab.Job{Name: name, Type: kind, Driver: lab.PodmanDriver, Tasks: []lab.Task{task}}
}

// batch is a job that Nomad restarts once after a failure, and never reschedules.
func batch(name string, task lab.Task) lab.Job {
	batch := job(name, lab.Batch, task)
	batch.Edit = func(spec *nomad.Job) {
		spec.TaskGroups[0].RestartPolicy = &nomad.RestartPolicy{Attempts: new(1), Delay: new(time.Second), Mode: new("fail")}
		spec.TaskGroups[0].ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	}
	return batch
}

// protect boots a guest with the package, lab.Emptying and the jobs, and waits until the agent knows them.
func protect(l *lab.Lab, jobs ...lab.Job) (*lab.Guest, []*nomad.Allocation) {
	l.Helper()
	guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{"/etc/drainhold/drainhold.hcl": lab.Emptying}})
	guest.InstallDrainhold()
	allocs := guest.Place(jobs...)
	l.Eventually("the agent to know the allocations", func() bool {
		return strings.Contains(guest.Sh("systemctl show -p StatusText drainhold"), fmt.Sprintf("with %d allocation(s)", len(allocs)))
	})
	return guest, allocs
}

// bypassLogind powers a guest off without the delay lock, and returns how long that took.
func bypassLogind(guest *lab.Guest) time.Duration {
	asked := guest.Exec("systemctl", "start", "--no-block", "--job-mode=replace-irreversibly", "poweroff.target").Began
	return guest.WaitOff().Sub(asked)
}

// wantStopped checks that a job's task got one signal and was left to exit, and returns when each happened.
func wantStopped(l *lab.Lab, job, signal string) (signalled, exited time.Time) {
	l.Helper()
	events := l.Events().Job(job)
	if len(events) != 3 || events[1].Detail != signal || events[2].Kind != lab.Exited {
		l.Fatalf("%s: want the signal %q and a clean exit, got %v", job, signal, events)
	}
	return events[1].Time, events[2].Time
}

func wantRunAgain(l *lab.Lab, alloc *nomad.Allocation) {
	l.Helper()
	l.Eventually(alloc.Name+" to run again", func() bool {
		if l.Alloc(alloc.ID).ClientStatus == nomad.AllocClientStatusComplete {
			l.Fatalf("%s was cut short, and is recorded as a success", alloc.Name)
		}
		return len(l.Events().Job(alloc.JobID).Kind(lab.Started)) == 2
	})
}

// wantFindings checks all that `doctor -json` printed. Each is "SEVERITY CODE WORDS", where the
// words are part of its message or cure.
func wantFindings(l *lab.Lab, doctor lab.Result, wanted ...string) {
	l.Helper()
	var report api.DoctorReport
	l.Must(json.Unmarshal([]byte(doctor.Stdout), &report))
	// The machine that runs the tests may be in a cloud.
	report.Findings = slices.DeleteFunc(report.Findings, func(f api.Finding) bool { return f.Code == api.CloudNotWatched })
	if !slices.EqualFunc(report.Findings, wanted, func(f api.Finding, want string) bool {
		words, isSame := strings.CutPrefix(want, fmt.Sprint(f.Severity, " ", f.Code))
		return isSame && strings.Contains(f.Message+" "+f.Cure, strings.TrimSpace(words))
	}) {
		l.Errorf("doctor found %+v, want %q", report.Findings, wanted)
	}
}
